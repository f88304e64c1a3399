"""Programs that share a board keep their own calls and schedules."""

import importlib.machinery
import shutil

import pytest

from swarm import App, InvalidInput, Task
from swarm.testing import run_inline

WORK = "@app.task({options})\ndef work(n: int) -> str: return {who!r}\n"


@pytest.fixture
def start(tmp_path):
    """Write a file, and run it as a script or import it. Returns its variables."""

    def start(name, text, *, imported=False, board="board"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(text := f"import swarm\napp = swarm.App({str(tmp_path / board)!r})\n{text}")
        spec = importlib.machinery.ModuleSpec(path.stem, None) if imported else None
        scope = {
            "__name__": path.stem if spec else "__main__",
            "__file__": str(path),
            "__spec__": spec,
        }
        exec(compile(text, path, "exec"), scope)
        return scope

    return start


def serve(program):
    return [task.result for task in run_inline(program["app"].board, program["app"].handlers())]


@pytest.mark.parametrize("names", [("north.py", "south.py"), ("a/main.py", "b/main.py")])
def test_a_worker_takes_only_its_own_programs_calls(start, capsys, names):
    north, south = (start(name, WORK.format(options="", who=name)) for name in names)
    handles = north["work"].submit(1), south["work"].submit(1)
    assert serve(south) == [names[1]]
    said = capsys.readouterr().err
    assert "passing over the waiting calls of work from" in said
    assert names[0] in said
    assert serve(start(names[0], WORK.format(options="", who=names[0]))) == [names[0]]
    assert tuple(handle.result(0) for handle in handles) == names
    assert handles[0].task.task_type == "work"


def test_a_file_is_one_program_whether_it_is_run_imported_or_deployed_elsewhere(start):
    script = start("jobs.py", text := WORK.format(options="", who="me"))
    for name in ("jobs.py", "release/jobs.py"):
        script["work"].submit(1)
        assert serve(start(name, text, imported=True)) == ["me"]


def test_a_project_that_is_copied_with_its_board_keeps_its_calls(start, tmp_path):
    text = WORK.format(options="", who="me")
    start("a/jobs.py", text, board="a/board")["work"].submit(1)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert serve(start("b/jobs.py", text, board="b/board")) == ["me"]


def test_an_explicit_type_is_shared(start):
    start("north.py", WORK.format(options="task_type='work'", who="north"))["work"].submit(1)
    assert serve(start("south.py", WORK.format(options="task_type='work'", who="south"))) == [
        "south"
    ]


def test_a_renamed_script_resumes_its_maps(start, tmp_path):
    start("old.py", text := WORK.format(options="", who="me"))["work"].map([1], job="j")
    (tmp_path / "old.py").unlink()
    renamed = start("new.py", text)
    job = renamed["work"].map([1], job="j")
    assert (serve(renamed), job.results(0)) == (["me"], ["me"])


def test_a_schedule_ends_with_its_decorator_and_others_stay(start, tmp_path):
    def names_after(name, *functions):
        text = "".join(f"@app.task({timing})\ndef {each}(): ...\n" for each, timing in functions)
        start(name, text)["app"].handlers()
        return [each.name for each in board.schedules()]

    board, hourly = App(tmp_path / "board").board, "every='1h'"
    board.schedule("by-hand", Task(task_type="digest"), every=60)
    names_after("other.py", ("backup", hourly))
    assert names_after("mail.py", ("digest", hourly)) == ["backup", "by-hand", "digest"]
    assert names_after("mail.py", ("summary", hourly)) == ["backup", "by-hand", "summary"]
    assert names_after("mail.py", ("summary", "")) == ["backup", "by-hand"]
    board.schedule("backup", Task(task_type="backup"), every=60)
    assert names_after("other.py", ("backup", "")) == ["backup", "by-hand"]


def test_two_apps_of_one_file_keep_their_schedules(start):
    text = "other = swarm.App(app.board)\n@app.task(every=60)\ndef a(): ...\n"
    program = start("both.py", text + "@other.task(every=60)\ndef b(): ...\n")
    program["app"].handlers()
    again = start("both.py", text + "@other.task(every=60)\ndef b(): ...\n")
    del program
    again["other"].handlers()
    assert [each.name for each in again["app"].board.schedules()] == ["a", "b"]


def test_a_job_is_one_programs(start):
    north, south = (start(name, WORK.format(options="", who=name)) for name in ("a.py", "b.py"))
    north["work"].map([1], job="j")
    with pytest.raises(InvalidInput, match=r"'j' is that of work in .*a\.py"):
        south["work"].map([1], job="j")


def test_a_renamed_script_takes_its_schedule_along(start, tmp_path):
    text = "@app.task(every=60)\ndef tick(): ...\n"
    for name in ("a.py", "b.py"):
        start(name, text)["app"].handlers()
    (tmp_path / "b.py").unlink()
    (app := start("c.py", text)["app"]).handlers()
    assert [each.name for each in app.board.schedules()] == ["tick", "tick@c"]


def test_two_modules_of_one_name_are_two_programs(start):
    north, south = (
        start(f"{who}/tasks.py", WORK.format(options="", who=who), imported=True)
        for who in ("north", "south")
    )
    north["work"].submit(1), south["work"].submit(1)
    assert (serve(south), serve(north)) == (["south"], ["north"])


def test_copies_of_a_module_that_differ_say_so_and_are_one_once_they_are_equal(start, capsys):
    old, new = (WORK.format(options="", who=who) for who in ("old", "new"))
    worker = start("deployed/jobs.py", old, imported=True)
    serve(worker)
    start("edited/jobs.py", new, imported=True)["work"].map([1], job="j")
    said = capsys.readouterr().err
    assert all(words in said for words in ("deployed/jobs.py", "edited/jobs.py", "task_type="))
    assert serve(worker) == []
    worker = start("deployed/jobs.py", new, imported=True)
    job = start("edited/jobs.py", new, imported=True)["work"].map([1], job="j")
    assert (serve(worker), job.results(0)) == (["new"], ["new"])
