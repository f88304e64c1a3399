"""What a release imported keeps its ids, and importing it again adds only what was missing."""

import json

import pytest

from tests.released.releases import FORMATS, TODAY

GSD = "<context>@a.md</context>\n<tasks>\n<task><name>Fire</name></task>\n</tasks>"
MASTER = [{"id": 1, "title": "A", "details": "B", "subtasks": [{"id": 1, "title": "C"}]}]

# Each file is read differently since 0.1.0. The number is of the tasks that 0.1.0 left out.
FILES = {
    "flags.json": ('[{"title": "A", "complete": true}, {"title": "A", "passes": true}]', 0),
    "held.csv": ("title,status,closed_at,deps\nA,review,2026-01-02,\nB,blocked,,A", 0),
    "fields.csv": ("title,env,unique,wait_for,timeout,priority\nA,prod,yes,ended,1.200,P1", 0),
    "jira.csv": ("Summary,Issue Type,Assignee,Resolution\nA,Bug,Ada,\nA,Bug,Bo,Won't Do", 0),
    "linear.csv": ("ID,Title,Parent issue,Assignee\nK-1,A,,Ada\nK-2,B,K-1,", 0),
    "asana.csv": ("Task ID,Name,Notes,Parent task\n1,A,More,\n2,B,,A", 0),
    "github.json": ('[{"id": "I_1", "number": 7, "title": "A", "state": "OPEN"}]', 0),
    "master.json": (json.dumps({"tasks": MASTER}), 1),
    "01-01-PLAN.md": (GSD, 0),
    "files.md": ("- [ ] T1 Edit `src/Home.razor`\n- [ ] T2 Write a.py per data-model.md", 0),
    "headings.md": ("### Task 1: A\n- [x] B\n#### More\n- [x] C\n### Task 2: D", 0),
    "mixed.md": ("- [ ] 1.1 A\n  - [ ] B\n-[ ] 1.2 C\n- [ ] 1.3 D\n\n- [ ] E", 3),
    "chance.md": ("- [ ] 1.0 notes\n\n- [ ] A\n- [ ] B\n- [ ] C\n- [ ] 2.0 plans", 3),
}
# 0.1.0 gave these rows generated ids, though they have ids of their own.
RENAMED = {
    "keys.csv": ("Summary,Issue key,Issue id\nA,K-1,11\nA,K-2,12\nB,K-3,13", ["K-1", "K-2", "K-3"]),
    "numbers.json": ('[{"number": 7, "title": "A"}, {"number": 8, "title": "A"}]', ["7", "8"]),
}


@pytest.fixture(scope="module", params=FORMATS)
def imports(request, checked_out, tmp_path_factory):
    """By the release; by today's code onto the release's boards; and onto new boards."""
    release, folder = checked_out(FORMATS[request.param]), tmp_path_factory.mktemp("lists")
    for name, (text, _) in (FILES | RENAMED).items():
        (folder / name).write_text(text, encoding="utf-8")
    return [
        code.probe("import_lists", boards, *FILES, *RENAMED, folder=folder)
        for code, boards in ((release, "old"), (TODAY, "old"), (TODAY, "new"))
    ]


@pytest.mark.parametrize("name", FILES)
def test_the_same_ids_and_nothing_twice(imports, name):
    old, again, new = (each[name] for each in imports)
    assert old["ids"]
    assert set(old["ids"]) <= set(new["ids"]) == set(again["ids"])
    assert again["added"] == len(new["ids"]) - len(old["ids"]) in (0, FILES[name][1])


@pytest.mark.parametrize("name", RENAMED)
def test_rows_whose_ids_were_missed_are_not_added_again(imports, name):
    old, again, new = (each[name] for each in imports)
    assert (again["added"], again["ids"], new["ids"]) == (0, old["ids"], RENAMED[name][1])
