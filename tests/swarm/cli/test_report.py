"""A night under a preset, with a shell script for the agent, and the report on it."""

import shlex

import pytest
from markdown_it import MarkdownIt

from swarm import Governance, InvalidInput, TaskBoard, Worker
from swarm._frontend.report import report
from swarm._operations.spending import record_run
from swarm.agents import set_budget
from swarm.task import RunUsage
from swarm.task_board import store_of
from tests.swarm.cli.driving import data, swarm
from tests.swarm.landing.project import Project
from tests.swarm.operations.kit import claimed, job

AGENT = """
hold=$(sed -n 's/.*`\\([^`]* hold [^`]*\\) QUESTION`.*/\\1/p')
case $SWARM_TASK_ID in
  asks) $hold 'Which one?' ;;
  fails) echo '{"error": "The disk is full", "dollars": 0.5}'; exit 1 ;;
  *) echo new > "$SWARM_TASK_ID.md" ;;
esac
echo '{"said": "Wrote it", "dollars": 0.5, "session": "s1"}'
"""
PRESET = """
command = ["sh", "{board}/../agent.sh"]
[read]
message = { path = "said" }
error = { path = "error" }
session_id = { path = "session" }
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch)
    (project.root / ".git/agent.sh").write_text(AGENT)
    (tmp_path / "unpriced.toml").write_text(PRESET)
    (tmp_path / "mine.toml").write_text(PRESET + 'cost = { path = "dollars" }')
    with project.board:
        yield project


def run(command):
    return swarm(*shlex.split(command)[1:]).code


def test_a_night_is_reported_with_the_commands_that_answer_it(project):
    for name in ("writes", "asks", "fails"):
        project.add(name, description=f"It {name}", max_retries=0)
    Worker(project.board, preset="../mine.toml", agent_id="ada").run(drain=True)

    night = data("report")
    (landed,), (waiting,), (failed,) = night["landed"], night["waiting"], night["failed"]
    assert (landed["commit"], landed["summary"]) == (project.main(), "Wrote it")
    assert (waiting["why"], waiting["spent"]["cost"]) == ("Which one?", 0.5)
    assert failed["cause"].endswith("mine exited with status 1: The disk is full")
    assert night["spent"] == {"runs": 3, "unpriced_runs": 0, "cost": 1.5, "tokens": 0}
    assert project.board.get("writes").attempts[0].usage.session_id == "s1"
    assert f"{project.main()[:12]} by ada; 1 file, +1 -0; 1 run, cost 0.5" in swarm("report").out
    assert list(map(run, waiting["commands"] + failed["commands"])) == [0, 0]
    assert project.status("asks") == project.status("fails") == "PENDING"


def test_a_spent_budget_ends_a_drain_once_its_work_has_landed(project, caplog):
    for name in "abc":
        project.add(name)
    set_budget(project.board, cost=1)
    Worker(project.board, preset="../mine.toml").run(drain=True)
    assert (project.landed(), project.board.get("c").attempts) == (["a", "b"], [])
    assert "the budget of the board is spent" in caplog.text
    assert "cost 1.00 of 1.00" in swarm("report").out


def test_a_preset_that_reports_no_cost_does_not_run_under_a_cap_on_cost_alone(project, caplog):
    project.add("a")
    set_budget(project.board, cost=1)
    assert Worker(project.board, preset="../unpriced.toml").run(drain=True) == 0
    assert "swarm agents budget --tokens N" in caplog.text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"preset": "../mine.toml", "program": "true"}, "not both"),
        ({"run_commands": True, "arguments": ["-v"]}, "for no program"),
    ],
)
def test_options_that_do_not_go_together_are_refused(project, options, words):
    with pytest.raises(InvalidInput, match=words):
        Worker(project.board, **options)


def test_only_questions_are_shown_from_before_the_time(tmp_path, clock):
    def work(name):
        task = claimed(board, name)
        store_of(board).write(lambda txn: record_run(txn, task, RunUsage(cost=2), 0))
        board.fail(task, f"{name} error")
        board.hold(board.post(job(f"{name}-question")), "Why?")

    with TaskBoard(tmp_path / "timed", durability="process", clock=clock) as board:
        work("old")
        clock.advance(100)
        work("new")
        night = report(board, 50)
    assert [group["task_ids"] for group in night["failed"]] == [["new"]]
    assert (night["waiting_count"], night["spent"]["cost"]) == (2, 2)


def test_a_long_report_is_cut_and_a_group_is_retried_by_its_command(board):
    for number in range(12):
        board.fail(claimed(board, f"t{number}"), f"-x: it's page {number}")
    assert "t9 and 2 more" in swarm("report").out
    (group,) = data("report", "--all")["failed"]
    assert (len(group["task_ids"]), run(*group["commands"])) == (12, 0)
    assert board.counts()["PENDING"] == 12


def test_an_agents_words_stay_text(board):
    words = "# Hi\n$ rm -r ~\n![x](http://example.org) <b>*y*</b> `z` \x1b[2J"
    board.hold(board.post(job("-a `b`", description="1. [c](d)")), words)
    text = swarm("report").out
    assert [line.strip() for line in text.splitlines() if line.strip().startswith("$")] == [
        "$ swarm resume --note ANSWER -- '-a `b`'"
    ]
    assert "\x1b" not in text
    page = MarkdownIt().parse(swarm("report", "--format", "markdown").out)
    inline = [child for token in page for child in token.children or ()]
    assert [each.content for each in inline if each.type != "text"] == [
        "swarm resume --note ANSWER -- '-a `b`'"
    ]
    assert sum(token.type == "heading_open" for token in page) == 2


def test_status_lists_the_queue_apart_from_the_running_tasks(project):
    project.hand_in("second", {"b.md": "b"}), project.hand_in("third", {"c.md": "c"})
    project.claim("first")
    state = data("status")
    assert [row["task_id"] for row in state["landing"]] == ["second", "third"]
    assert [row["task_id"] for row in state["running"]] == ["first"]
    assert "2 tasks in the queue to land" in swarm("report").out


def test_it_shows_what_needed_no_change_and_what_was_undone(project):
    project.claim("same").done("--no-change", "--result", "It works already")
    project.claim("undone").write({"a.md": "a"}).done()
    project.board.reopen("undone")
    night, text = data("report"), swarm("report").out
    assert [(row["task_id"], row["summary"]) for row in night["unchanged"]] == [
        ("same", "It works already")
    ]
    assert "since reverted or reopened" in text


def test_a_reports_approval_is_refused_once_the_task_has_changed(board):
    Governance(board).register("sam", "supervised")
    board.post(job("pay", action="update", payload={"amount": 10}))
    board.claim_next("sam")
    stale = data("report")["waiting"][0]["commands"][0]
    board.update("pay", payload={"amount": 99_999})
    assert (run(stale), board.get("pay").status) == (1, "HELD")
    assert run(data("report")["waiting"][0]["commands"][0]) == 0
    assert board.get("pay").status == "PENDING"
