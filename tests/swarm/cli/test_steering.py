"""Steering from the command line: in bulk, by field, and on a schedule."""

import os

import pytest

from swarm.cli.root import root
from swarm.task import AUTHOR_FIELDS
from tests.swarm.cli.driving import claim, data, installed, refusal, swarm
from tests.swarm.operations.kit import claimed, job

pytestmark = pytest.mark.usefixtures("board")


def test_add_says_whether_a_unique_task_was_new():
    first, second = (data("add", "Reindex", "--unique", "k") for _ in range(2))
    assert (first["new"], second["new"], second["task_id"]) == (True, False, first["task_id"])
    reply = swarm("add", "Reindex", "--unique", "k")
    assert (reply.code, reply.out.strip()) == (0, first["task_id"])
    assert "nothing was added" in reply.err


def test_a_command_keeps_its_folder_and_the_chosen_variables(monkeypatch):
    monkeypatch.setenv("SEED", "7")
    task = data("add", "--command", "./train.sh 'a b' '$HOME'", "--env", "SEED", "--env", "A=b=c")
    assert (task["argv"], task["cwd"]) == (["./train.sh", "a b", "$HOME"], os.getcwd())
    assert task["env"] == {"SEED": None, "A": "b=c"}


@pytest.mark.parametrize(
    "arguments",
    [
        ("add", "--command", "echo hi >> out.log"),
        ("schedule", "nightly", "--every", "1d", "--command", "~/backup"),
        ("worker", "--drain", "--exec", "cat | wc"),
    ],
)
def test_a_command_with_shell_syntax_is_refused(board, arguments):
    reply = installed(*arguments) if arguments[0] == "worker" else swarm(*arguments)
    assert (reply.code, f"sh -c '{arguments[-1]}'" in reply.err) == (2, True)
    assert board.list_all() == board.schedules() == []


def test_edit_has_an_option_for_every_field_that_an_author_sets():
    assert set(AUTHOR_FIELDS) <= {param.name for param in root.get_command(None, "edit").params}


def test_edit_sets_and_clears_fields():
    data("add", "One", "--id", "a", "--parent", "job")
    data("add", "Two", "--id", "b", "-d", "a", "--after-children-of", "job", "--assignee", "ada")
    task = data("edit", "b", "--wait-for", "ended", "-l", "x", "--clear", "assignee")
    assert (task["wait_for"], task["labels"], task["assignee"]) == ("ended", ["x"], None)
    data("edit", "b", "--no-dependencies")
    assert data("claim", "b")["after_children_of"] is None


def test_failures_are_grouped_and_retried_by_cause(board):
    for number, error in enumerate(["row 1 is bad", "disk full", "row 3 is bad", "disk full"]):
        board.fail(claimed(board, f"t{number}", parent_id="job"), error)
    assert swarm("failures").out == "2\trow … is bad\tt0\n2\tdisk full\tt1\n"
    retried = data("retry", "--failed", "--error", "row … is bad", "--note", "Fixed")
    assert retried == {"retried": 2, "task_ids": ["t0", "t2"]}
    assert board.get("t0").notes[0].text == "Fixed"
    assert data("failures", "--all", "--parent", "job")["causes"][0]["task_ids"] == ["t1", "t3"]
    assert refusal("retry", "--failed", "--parent", "typo") == (6, "not_found")
    assert "retried 1 task, but" in swarm("retry", "t0", "t1").err
    assert data("retry", "--failed", "-t", "other,work")["task_ids"] == ["t3"]


def test_mark_done_and_reopen(board):
    data("add", "One", "--id", "a")
    assert refusal("reopen", "a") == (1, "invalid_state")
    assert refusal("mark-done", "a", "--revision", 0) == (1, "task_changed")
    assert data("mark-done", "a", "--result", "[1]")["status"] == "COMPLETED"
    assert board.get("a").result == [1]
    assert data("reopen", "a", "--note", "Not quite")["status"] == "PENDING"


def test_the_next_holder_reads_the_question_and_the_asker_the_answer():
    data("add", "One", "--id", "a")
    data("hold", *claim("--agent", "ada"), "--reason", "Drop the table?")
    data("resume", "a", "--note", "Yes", "--agent", "pat")
    assert "- ada asked: Drop the table?\n  pat: Yes" in swarm("claim", "--agent", "bob").out
    assert "Drop the table?" in swarm("context", "--agent", "bob").out
    assert "The answer: Yes" in swarm("messages", "inbox", "--agent", "ada").out


def test_a_schedule_is_declared_listed_and_removed(board):
    line = (
        "schedule",
        "nightly",
        "--cron",
        "0 3 * * *",
        "--timezone",
        "Europe/Paris",
        "-t",
        "backup",
    )
    assert data(*line) == data(*line)
    assert board.schedules()[0].task.task_type == "backup"
    assert swarm("schedule").out.startswith("nightly\t0 3 * * * Europe/Paris\t")
    data("schedule", "often", "--every", "0.01", "--command", "true")
    assert data("claim", "--wait", 60)["argv"] == ["true"]
    assert data("schedule")["schedules"][1]["last_status"] == "CLAIMED"
    data("schedule", "often", "--remove")
    assert refusal("schedule", "often", "--remove") == (6, "not_found")


@pytest.mark.parametrize(
    "arguments",
    [
        "add Work --env A=b",
        "add --command 'open",
        "add --command -- true",
        "add --command true --env =nameless",
        "edit a --clear status",
        "edit a --no-dependencies --after-children-of job",
        "retry",
        "retry a --failed",
        "retry a --type code",
        "retry a b --revision 1",
        "schedule list",
        "schedule --every 5m",
        "schedule a --cron daily",
        "schedule a --every 5m --remove",
    ],
)
def test_a_mistake_is_refused(arguments):
    assert refusal(*arguments.split()) == (2, "invalid_input")


def test_retention_is_set_shown_and_turned_off(board):
    assert data("retention") == {"retention": None}
    assert "archived after 30 d" in swarm("retention", "--keep", "30d", "--archive").out
    assert (board.retention().keep, data("retention")["retention"]["archive"]) == (30 * 86400, True)
    for mistake in (["--archive"], ["--keep", "1d", "--off"], ["--keep", "soon"]):
        assert refusal("retention", *mistake) == (2, "invalid_input")
    assert data("retention", "--off") == {"retention": None}


def test_cancel_takes_several_ids(board):
    board.post_many([job(name) for name in "abcd"])
    board.mark_done("d")
    assert refusal("cancel", "a", "typo") == (6, "not_found")
    assert board.get("a").status == "PENDING"
    assert data("cancel", "a", "b", "a") == {"cancelled": 2, "task_ids": ["a", "b"]}
    assert "cancelled 1 task, but these had already ended: 'd'" in swarm("cancel", "d", "c").err
    assert board.get("c").status == "CANCELLED"
