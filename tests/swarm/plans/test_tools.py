"""Trackers' exports and other agent boards."""

import json

import pytest

from swarm.plans import PlanError, import_plan
from swarm.plans.readers.tools import TOOLS, Tool

JIRA = """\
Summary,Issue key,Issue id,Status,Resolution,Resolved,Priority,Assignee,Labels,Labels,Parent,\
Inward issue link (Blocks),Inward issue link (Blocks),Outward issue link (Blocks),Comment,Comment
Kiln,K-1,11,Analysing,,,Blocker,Ada L,,,,,,,,
Probe,K-2,12,Verified,Fixed,03/Mar/26 9:00 AM,Minor,,hot,new,11,,,K-5,one,two
Bell,K-3,13,Closed,Won't Do,03/Mar/26 9:00 AM,Someday,,,,11,,,,,
Curve,K-4,14,Reopened,Fixed,03/Mar/26 9:00 AM,,Ada L,,,11,K-2,K-3,,,
Door,K-5,15,To Do,,,,,,,,K-4,,,,
"""
LINEAR = """\
ID,Team,Title,Status,Estimate,Priority,Assignee,Labels,Completed,Canceled,Parent issue,Blocked by
K-1,Pots,Kiln,Firing,,Urgent,ada@example.org,,,,,
K-2,Pots,Probe,Live,,No priority,,"hot, new",Tue Mar 03 2026 09:00:00 GMT+0000 (GMT),,K-1,
K-3,Pots,Bell,Icebox,,Low,,,,2026-03-03T09:00:00Z,K-1,
K-4,Pots,Curve,Todo,,,ada@example.org,,,,K-1,"K-2, K-3"
K-5,Pots,Door,Backlog,,,,,,,,"K-4, K-2"
"""
ASANA = """\
Task ID,Created At,Completed At,Name,Section/Column,Assignee,Tags,Notes,Parent task,\
Blocked By (Dependencies),Blocking (Dependencies),Status
K-1,2026-03-01,,Kiln,Doing,Ada L,,Build it,,,,
K-2,2026-03-01,2026-03-03,Probe,,,"hot,new",,Kiln,,K-5,In progress
K-3,2026-03-01,,Bell,,,,,Kiln,,,Cancelled
K-4,2026-03-01,,Curve,,Ada L,,,Kiln,"Probe,K-3",,
K-5,2026-03-01,,Door,,,,,,K-4,,
"""


def issue(number, title, state="OPEN", blocked_by=(), **others):
    links = {"nodes": [{"number": each} for each in blocked_by]}
    fields = {"number": number, "title": title, "state": state, "assignees": [{"login": "ada"}]}
    return fields | {"blockedBy": links} | others


GITHUB = [
    issue(1, "Kiln", closedAt="0001-01-01T00:00:00Z", subIssues={"nodes": [{"number": 3}]}),
    issue(2, "Probe", "CLOSED", labels=[{"id": "L", "name": "hot"}, {"name": "new"}])
    | {"parent": {"id": "I_1", "number": 1}, "stateReason": "COMPLETED"},
    issue(3, "Bell", "CLOSED", stateReason="NOT_PLANNED"),
    issue(4, "Curve", blocked_by=[2, 3], parent={"number": 1}, stateReason="REOPENED"),
    issue(5, "Door", blocked_by=[4, 2]),
]
TRACKERS = {
    "jira": ("a.csv", JIRA),
    "linear": ("a.csv", LINEAR),
    "asana": ("a.csv", ASANA),
    "github": ("a.json", json.dumps(GITHUB)),
}


@pytest.mark.parametrize("tracker", TRACKERS)
def test_trackers(board, write, tasks, rounds, tracker):
    assert import_plan(board, write(*TRACKERS[tracker])).format == tracker
    found = tasks("K-")
    assert [found[key].status[:4] for key in "12345"] == ["PEND", "COMP", "CANC", "PEND", "PEND"]
    assert {found[key].parent_id for key in "234"} == {found["1"].task_id}
    assert found["2"].labels == ["hot", "new"]
    assert set(found["5"].depends_on) == {found["4"].task_id, found["2"].task_id}
    assert rounds("K-") == ["1 4", "5"]  # Neither a person nor abandoned work holds any back.


def test_what_a_tracker_has_besides(board, write):
    warnings = import_plan(board, write("a.csv", JIRA)).warnings
    assert [warning.split(".csv:")[1] for warning in warnings] == [
        "2: unknown status 'Analysing'; taken as pending",
        "3: unknown status 'Verified'; taken as completed",
        "4: unknown priority 'Someday'; taken as medium",
        "5: marked as finished, but taken as reopened, since the status is 'Reopened'",
    ]
    assert [task.priority for task in board.list_all()] == [0, 8, 5, 5, 5]
    assert board.get("K-1").payload == {"Issue id": "11", "Assignee": "Ada L"}
    assert board.get("K-2").payload["Comment"] == ["one", "two"]


def test_jiras_columns_when_issues_are_called_work_items(board, write):
    import_plan(
        board, write("a.csv", JIRA.replace("Issue", "Work item").replace("issue", "work item"))
    )
    assert (board.get("K-4").parent_id, board.get("K-4").depends_on) == ("K-1", ["K-2"])


def test_a_github_issue_with_an_id_keeps_its_number(board, write):
    import_plan(board, write("a.json", json.dumps([issue(7, "Kiln", id="I_7")])))
    assert board.get("I_7").payload["number"] == 7


def test_a_parent_that_the_export_leaves_out_is_reported(board, write):
    [warning] = import_plan(board, write("a.csv", "Summary,Issue key,Parent\nA,K-2,11")).warnings
    assert warning.endswith(":2: not in the file, so only a parent id: '11'")


def test_a_later_export_is_the_same_plan(board, write):
    import_plan(board, write("Jira.csv", JIRA))
    report = import_plan(board, write("Jira (1).csv", JIRA.replace("To Do", "Done")), update=True)
    assert (report.added, report.updated, board.get("K-5").status) == (0, 1, "COMPLETED")


def test_a_trackers_cycles_and_repeats_are_warnings(board, write, rounds):
    text = "Summary,Issue key,Inward issue link (Blocks)\nA,K-1,K-2\nB,K-2,K-1\nB,K-2,\nC,K-2,"
    report = import_plan(board, write("a.csv", text))
    assert (report.tasks, len(report.warnings)) == (3, 3)
    assert "K-2 does not wait for K-1: that closes a cycle" in report.warnings[0]
    assert rounds()[1] == "K-1"


def test_asana_subtasks_go_under_the_nearest_parent_of_that_name(board, write):
    text = "Task ID,Name,Notes,Parent task\n1,Fire,Hot,\n2,Load,,Fire\n3,Fire,,\n4,Load,,Fire"
    import_plan(board, write("a.csv", text))
    assert [task.parent_id for task in board.list_all()] == [None, "1", None, "3"]
    assert board.get("1").description == "Fire\n\nHot"


@pytest.mark.parametrize(
    ("column", "done", "open"),
    [
        ("complete", True, False),
        ("isDone", 1, 0),
        ("Completed", "3 March 2026", None),
        ("closed_at", "2026-03-03T09:00:00Z", ""),
        ("Date Completed", "03/03/26", "-"),
        ("finishedAt", 1772528400, None),
        ("Completed At", "46025", ""),
        ("Resolved", "2026年3月3日", ""),
        ("% Complete", "100%", "40%"),
        ("state", "Resolved", "WIP"),
    ],
)
def test_completion_under_any_usual_name(board, write, column, done, open):
    rows = [{"title": "A", column: done}, {"title": "B", column: open}]
    assert import_plan(board, write("a.json", json.dumps(rows))).warnings == []
    assert [task.status for task in board.list_all()] == ["COMPLETED", "PENDING"]


@pytest.mark.parametrize(
    "date",
    [
        *("03/Mar/26 9:00 AM", "Tue Mar 03 2026 09:00:00 GMT+0100", "March 3, 2026", "Mar 3"),
        *("3-Mar", "3. März 2026", "3 janv. 2026", "3.3.2026", "2026. 3. 3.", "2026/03/03 09:00"),
    ],
)
def test_a_date_of_completion_in_any_usual_form(board, write, date):
    assert import_plan(board, write("a.csv", f"title;done\nA;{date}")).warnings == []
    assert board.list_all()[0].status == "COMPLETED"


@pytest.mark.parametrize(
    "words",
    ["done?", "3 of 5", "about 50%", "Sprint 4", "needs 2 reviews", "due 2027-03-01", "ETA Jan 5"],
)
def test_words_that_only_resemble_a_flag_or_a_date_complete_nothing(board, write, words):
    [warning] = import_plan(board, write("a.csv", f"title,done\nA,{words}")).warnings
    assert (words in warning, board.list_all()[0].status) == (True, "HELD")


def test_an_unknown_status_holds_a_task_that_may_be_finished(board, write):
    path = write("a.csv", "id,status,priority\na,Fertig,1000\nb,Open,P1 - High")
    assert len(import_plan(board, path).warnings) == 2
    assert [(t.status, t.priority) for t in board.list_all()] == [("HELD", 5), ("PENDING", 1)]


def test_assignees_of_a_plain_list_are_reported_and_can_be_dropped(board, write):
    path = write("a.csv", "title,assignee\nFire,Ada L")
    [warning] = import_plan(board, path).warnings
    assert "'Ada L'" in warning
    assert "--update --ignore-assignees" in warning
    assert board.claim_next("worker") is None
    assert import_plan(board, path, update=True, ignore_assignees=True).warnings == []
    assert board.claim_next("worker")


@pytest.mark.parametrize(
    ("first", "second", "read"), [("1,5", "1.200", 1200), ("2", "1,200", 1200), ("2", "1.200", 1.2)]
)
def test_thousands_are_never_guessed_in_silence(board, write, first, second, read):
    [warning] = import_plan(board, write("a.csv", f"id;timeout\na;{first}\nb;{second}")).warnings
    assert f"is read as {read};" in warning
    assert board.get("b").timeout == read


def test_columns_that_may_be_data_are_fields_only_beside_a_program(board, write):
    rows = [{"id": "a", "env": "prod", "unique": True}, {"id": "b", "argv": ["ls"], "cwd": "/"}]
    import_plan(board, write("a.json", json.dumps(rows)))
    assert (board.get("a").payload, board.get("b").cwd) == ({"env": "prod", "unique": True}, "/")


def test_beads(board, write, tasks, rounds):
    def bead(name, *links, **others):
        dependencies = [{"depends_on_id": target, "type": kind} for kind, target in links]
        fields = {"id": name, "title": name, "issue_type": "task", "dependencies": dependencies}
        return json.dumps(fields | others)

    lines = [
        bead("epic", ("blocks", "first"), assignee="ada"),
        bead("part", ("parent-child", "epic"), ("related", "other"), design="Thick walls"),
        bead("first", priority=0),
        bead("other", ("conditional-blocks", "first")),
        bead("later", defer_until="2999-01-01T00:00:00Z"),
        bead("gone", status="tombstone"),
        bead("mail", issue_type="message"),
        '{"_type": "memory", "key": "a", "value": "b"}',
    ]
    report = import_plan(board, write("repo/.beads/issues.jsonl", "\n".join(lines)).parents[1])
    assert (report.format, report.tasks) == ("beads", 5)
    assert "'tombstone', 'message', 'memory'" in report.warnings[0]
    assert tasks()["part"].description == "part\n\nDesign:\nThick walls"
    assert rounds() == ["first", "part", "epic"]


@pytest.mark.parametrize("tag", [None, "master", "glaze"])
def test_task_master(board, write, tasks, rounds, tag):
    subtasks = [
        {"id": 1, "title": "Open", "dependencies": [2]},
        {"id": 2, "title": "Parse", "dependencies": [2]},
    ]
    listed = [
        {"id": 1, "title": "Probe", "description": "A", "details": "B", "testStrategy": "C"},
        {"id": "2", "title": "Bell", "priority": "high", "dependencies": [1], "subtasks": subtasks},
        {"id": 3, "title": "Door", "subtasks": [{"id": 1, "title": "Cut", "dependencies": [2.1]}]},
        {"id": 4, "title": "Lid", "status": "deferred", "subtasks": [{"id": 1, "title": "Cast"}]},
    ]
    content = {tag: {"tasks": listed, "metadata": {}}} if tag else {"tasks": listed}
    report = import_plan(board, write("tasks.json", json.dumps(content)))
    assert (report.format, report.tasks, len(report.warnings)) == ("taskmaster", 8, 1)
    prefix = "glaze-" if tag == "glaze" else ""
    assert tasks(prefix)["1"].description == "Probe\n\nA\n\nB\n\nTest strategy:\nC"
    assert (tasks(prefix)["2.1"].priority, tasks(prefix)["2.1"].parent_id) == (2, f"{prefix}2")
    assert rounds(prefix) == ["1", "2.2", "2.1", "2 3.1", "3"]


def test_ralph(board, write):
    stories = [
        {"id": "US-1", "title": "Probe", "acceptanceCriteria": ["Reads"], "passes": False},
        {"id": "US-2", "title": "Bell", "priority": 2, "passes": True, "notes": ""},
    ]
    path = write("prd.json", json.dumps({"description": "A kiln", "userStories": stories}))
    report = import_plan(board, path.parent)
    assert (report.format, report.tasks, report.done) == ("ralph", 2, 1)
    assert board.get("US-1").description == "Probe\n\nAcceptance criteria:\n- Reads"


def test_a_task_with_a_list_of_its_own_is_one_task(board, write):
    path = write("a.json", '{"title": "Ship", "items": [{"name": "Mug"}, {"name": "Jug"}]}')
    assert import_plan(board, path).tasks == 1


def test_backlog_md(board, write, tasks, rounds):
    def task(folder, key, status, more=""):
        header = f"id: {key}\ntitle: In {folder}\nstatus: {status}\nassignee: @ada\n{more}"
        write(f"backlog/{folder}/{key} - A.md", f"---\n{header}\n---\n- [ ] #1 A criterion\n")

    task("tasks", "POT-4", "Wet", "dependencies: [task-2, '3']\ntype: feature")
    task("tasks", "POT-4.10", "To Do", "parent_task_id: task-04\nlabels:\n  - hot")
    task("tasks", "POT-3", "To do")
    task("tasks", "POT-2", "Fired")
    task("archive/tasks", "POT-3", "To Do")
    task("drafts", "DRAFT-3", "To Do")
    task("decisions", "decision-1", "accepted")
    config = write("backlog/config.yml", 'statuses: ["To Do", "Wet", "Fired"]')
    report = import_plan(board, config.parents[1])
    assert (report.format, report.tasks, report.done) == ("backlog-md", 6, 1)
    assert (tasks()["POT-4.10"].labels, tasks()["POT-4"].task_type) == (["hot"], "task")
    assert rounds("POT-") == ["3", "4.10", "4"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ({"name": "Pots", "lists": [], "cards": []}, "Trello"),
        ({"issues": [{"key": "K-1", "self": "", "fields": {}}]}, "Jira's REST API"),
    ],
)
def test_exports_that_are_not_read_are_named(write, refused, content, reason):
    refused(write("a.json", json.dumps(content)), 1 if "cards" in content else None, reason)


def test_another_issue_is_other_work_whatever_its_title(board, write):
    import_plan(board, write("a.csv", "Summary,Issue key,Status\nSweep,K-1,Done"))
    assert import_plan(board, write("a.csv", "Summary,Issue key,Status\nSweep,K-2,")).added == 1


@pytest.mark.parametrize(
    ("column", "done", "not_done"),
    [
        ("Date Resolved", "2024-01-31", ""),
        ("is_resolved", "true", "false"),
        ("Completed Time", "2024-01-31 10:00", ""),
        ("% Complete", "100", "0"),
        ("Percent Done", "100%", "40%"),
    ],
)
def test_more_names_for_completion(board, write, column, done, not_done):
    import_plan(board, write("a.csv", f"title,{column}\nRead,{done}\nRing,{not_done}"))
    assert [task.status for task in board.list_all()] == ["COMPLETED", "PENDING"]


@pytest.mark.parametrize("above", ["", "Sprint 4\n\n", "Summary\n"])
@pytest.mark.parametrize("header", ["Issue key;Status", "Ticket;Status"])
def test_a_header_is_known_by_a_tools_own_names(board, write, tasks, monkeypatch, above, header):
    monkeypatch.setitem(TOOLS, "desk", Tool("ticket", {"ticket": "task_id"}))
    import_plan(board, write("export.csv", f"{above}{header}\nK-1;Done\nK-2;To Do\n"))
    statuses = {name: task.status for name, task in tasks().items()}
    assert statuses == {"K-1": "COMPLETED", "K-2": "PENDING"}


@pytest.mark.parametrize(
    "deferral", [{"defer_until": "2999-01-01T00:00:00Z"}, {"status": "deferred"}]
)
def test_all_that_is_under_a_deferred_epic_is_deferred_until_it_no_longer_is(
    board, write, deferral
):
    def ready(**epic):
        beads = [
            {"id": name, "dependencies": [{"depends_on_id": parent, "type": "parent-child"}]}
            for name, parent in (("leaf", "part"), ("part", "epic"), ("note", "guide"))
        ]
        beads[0]["defer_until"] = "2001-01-01T00:00:00Z"
        beads += [{"id": "epic"} | epic, {"id": "guide", "status": "pinned"}]
        lines = (json.dumps(each | {"title": each["id"], "issue_type": "task"}) for each in beads)
        import_plan(board, write("issues.jsonl", "\n".join(lines)), update=True)
        return [task.task_id for task in board.get_pending()]

    assert ready(**deferral) == ["note"]
    assert ready() == ["leaf", "note"]
    assert ready(**deferral) == ["note"]


def test_a_later_export_with_a_retitled_issue_is_asked_about(board, write):
    import_plan(board, write("Jira.csv", JIRA))
    later = write("Jira (1).csv", JIRA.replace("Door", "Lid"))
    with pytest.raises(PlanError, match="add --name jira if it is that plan"):
        import_plan(board, later)
    report = import_plan(board, later, name="jira", update=True)
    assert (report.added, board.get("K-5").description) == (0, "Lid")


def test_a_subtask_may_depend_on_the_tenth_subtask_of_another(board, write):
    parts = json.dumps([{"id": number, "title": f"Part {number}"} for number in (1, 10)])
    later = '{"id": 2, "subtasks": [{"id": 1, "title": "Join", "dependencies": [1.10]}]}'
    import_plan(board, write("tasks.json", f'[{{"id": 1, "subtasks": {parts}}}, {later}]'))
    assert board.get("2.1").depends_on == ["1.10"]


def test_a_trackers_cycle_of_parents_is_opened_with_a_warning(board, write):
    path = write("a.csv", "Summary,Issue key,Parent\nA,K-1,K-2\nB,K-2,K-1")
    [warning] = import_plan(board, path).warnings
    assert warning.endswith(":3: K-2 is not put under K-1: that closes a cycle")
    assert [task.parent_id for task in board.list_all()] == ["K-2", None]
