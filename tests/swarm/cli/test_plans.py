import errno
import os
from pathlib import Path

import pytest

from swarm import Task
from swarm._storage import side_files
from swarm.task_board import store_of
from tests.swarm.cli.driving import data, refusal, swarm


def test_a_checklist_is_imported_claimed_ticked_and_updated(board):
    plan = Path("TODO.md")
    plan.write_bytes(b"- [ ] Load\r\n- [ ] Fire\r\n")
    data("import", "TODO.md", "--in-order", "--label", "kiln,today", "--max-retries", "2")
    claim = data("claim")
    assert claim["plan_file"] == str(plan.resolve())
    assert (claim["labels"][1:], claim["max_retries"]) == (["kiln", "today"], 2)
    data("done", claim["task_id"], "--token", claim["claim_token"])

    assert data("sync", "TODO.md", "--dry-run")["ticked"] == [claim["task_id"]]
    assert "Ticked 1 task in TODO.md" in swarm("sync", "TODO.md", terminal=True).out
    assert plan.read_bytes() == b"- [x] Load\r\n- [ ] Fire\r\n"

    plan.write_text("- [x] Load\n- [ ] Dry\n- [ ] Fire\n")
    assert (
        "Added 1 task and updated 1." in swarm("import", "TODO.md", "--update", terminal=True).out
    )
    assert [task.description for task in board.get_pending()] == ["Dry"]


def test_a_data_set_needs_rows(board):
    Path("a.csv").write_text("n,question\n7,Why?\n")
    assert refusal("import", "a.csv")[1] == "bad_plan"
    data("import", "a.csv", "--rows", "--type", "answer", "--id", "n")
    task = board.get("7")
    assert (task.task_type, task.payload) == ("answer", {"n": "7", "question": "Why?"})


def test_a_chart_too_large_to_draw_is_written_with_advice(board):
    Path("a.csv").write_text("id\n" + "\n".join(map(str, range(502))))
    data("import", "a.csv", "--in-order")
    reply = swarm("export", "--format", "mermaid")
    assert reply.out.count("-->") == 501
    assert "maxEdges" in reply.err


def test_a_chart_names_rows_by_their_data_and_the_suffix_gives_the_format(board):
    Path("a.csv").write_text("zip\n19901\n")
    data("import", "a.csv", "--rows")
    assert swarm("export", "-o", "a.mmd").err == ""
    assert Path("a.mmd").read_text().startswith("flowchart")
    assert "19901" in Path("a.mmd").read_text()


def test_a_csv_has_all_of_a_long_output(board):
    whole = side_files.add(store_of(board), b"the start and the end", "txt")
    task_id = board.post(Task(task_type="task", argv=["cat"]))
    board.mark_done(task_id, {"output": "the end", "stdout": whole})
    assert ",the start and the end," in data("export", "--format", "csv")["text"]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
@pytest.mark.parametrize("name", ["old.jsonl", "new.jsonl"])
def test_an_export_that_fails_leaves_the_output_as_it_was(board, monkeypatch, name, error):
    def half(tasks, file):
        file.write("half")
        raise error

    (folder := Path("out")).mkdir()
    (folder / "old.jsonl").write_text("old")
    monkeypatch.setattr("swarm.cli.plans.export_jsonl", half)
    assert swarm("export", "-o", f"out/{name}").code != 0
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"old.jsonl": "old"}


def test_an_export_goes_through_a_link_or_a_pipe_and_keeps_the_mode(board):
    board.post(Task(task_type="task", task_id="kiln"))
    (private := Path("private.jsonl")).touch(0o600)
    Path("link.jsonl").symlink_to(private)
    data("export", "-o", "link.jsonl")
    assert ("kiln" in private.read_text(), private.stat().st_mode & 0o777) == (True, 0o600)

    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        data("export", "-o", "pipe")
        assert pipe.read() == private.read_text()
    assert refusal("export", "-o", "absent/a.csv")[1] == "invalid_input"


def test_an_export_to_dev_stdout_is_not_mixed_with_the_summary(board):
    board.post(Task(task_type="task"))
    assert swarm("export", "-o", "/dev/stdout").out == swarm("export").out
