import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from swarm import (
    Governance,
    InvalidInput,
    InvalidState,
    NotFound,
    PermissionDenied,
    SwarmError,
    Task,
    TaskBoard,
    TaskStatus,
)
from swarm._operations.governing import record_outcome, register
from swarm.governance import Maturity
from swarm.task_board import store_of

ACTIONS = ["read", "post", "chat", "draft", "create", "update", "delete", "execute", "deploy"]


@pytest.fixture
def governance(board):
    return Governance(board)


@pytest.fixture
def held(board, governance):
    """A task that the supervised agent `sam` has asked to take."""
    governance.register("sam", "supervised")
    board.post(Task(task_id="t", task_type="demo", action="update"))
    assert board.claim_next("sam") is None
    return board.get("t")


def events(governance, agent_id=None):
    return [entry.event for entry in governance.audit_log(agent_id)]


@pytest.mark.parametrize(
    ("level", "verdicts"),
    [
        ("student", ["allowed"] + ["blocked"] * 8),
        ("INTERN", ["allowed"] * 4 + ["blocked"] * 5),
        (" Supervised", ["allowed"] * 4 + ["needs_approval"] * 2 + ["blocked"] * 3),
        (Maturity.AUTONOMOUS, ["allowed"] * 9),
    ],
)
def test_the_table(governance, level, verdicts):
    governance.register("ada", level)
    decisions = [governance.check("ada", action) for action in ACTIONS]
    assert [decision.verdict for decision in decisions] == verdicts
    assert list(map(bool, decisions)) == [verdict == "allowed" for verdict in verdicts]
    assert all(action in d.reason for action, d in zip(ACTIONS, decisions, strict=True))


@pytest.mark.parametrize("action", ["READ", "read ", "read_and_delete", "", "../standings/ada"])
def test_an_unknown_action_is_blocked(governance, action):
    governance.register("ada", "autonomous")
    assert governance.check("ada", action).verdict == "blocked"


def test_a_refusal_is_raised_and_audited_but_a_check_is_not(governance):
    governance.register("ada")
    governance.require("ada", "read")
    assert "not registered" in governance.check("Ada", "read").reason
    with pytest.raises(PermissionError, match="not registered") as refusal:
        governance.require("Ada", "read")
    assert isinstance(refusal.value, SwarmError)
    assert (events(governance), events(governance, "Ada")) == (
        ["registered", "refused"],
        ["refused"],
    )


def test_the_table_can_be_extended_for_every_process(governance, board):
    governance.register("sam", "supervised")
    governance.define_action("merge", "Supervised", by="pat")
    governance.define_action("chat", "autonomous")
    with TaskBoard(board.storage_path) as other:
        seen = Governance(other)
        assert seen.check("sam", "merge").verdict == "needs_approval"
        assert seen.check("sam", "chat").verdict == "blocked"
        assert list(seen.actions()) == [*ACTIONS, "merge"]
        assert seen.audit_log()[1].details == {
            "action": "merge",
            "maturity": "supervised",
            "by": "pat",
        }


@pytest.mark.parametrize(
    ("success", "high_impact", "confidence"),
    [(True, False, 0.61), (False, False, 0.58), (True, True, 0.65), (False, True, 0.5)],
)
def test_an_outcome_moves_confidence(governance, success, high_impact, confidence):
    governance.register("ada", "intern")
    standing = governance.record_outcome("ada", success, high_impact=high_impact)
    assert (standing.confidence, standing.maturity) == (confidence, "intern")
    assert (standing.successes, standing.failures) == (success, not success)
    assert governance.get("ada") == standing


def test_levels_change_exactly_at_the_thresholds_and_confidence_is_bounded(governance):
    governance.register("ada")
    assert [governance.record_outcome("ada", True) for _ in range(62)][-1].confidence == 1
    changes = [(e.details["maturity"], e.details["confidence"]) for e in governance.audit_log()[1:]]
    assert changes == [("intern", 0.5), ("supervised", 0.7), ("autonomous", 0.9)]
    fallen = [governance.record_outcome("ada", False, high_impact=True) for _ in range(11)][-1]
    assert (fallen.confidence, fallen.maturity) == (0, "student")


@pytest.mark.parametrize(("level", "success"), [("student", True), ("autonomous", False)])
def test_nothing_but_a_person_undoes_a_level_that_a_person_set(governance, level, success):
    governance.register("ada", "intern")
    governance.set_maturity("ada", level, by="pat")
    for _ in range(3):
        governance.record_outcome("ada", success, high_impact=True)
    assert governance.register("ada", "supervised").maturity == level
    assert governance.audit_log()[-1].details["by"] == "pat"
    assert governance.set_maturity("ada", None).maturity == ("supervised" if success else "student")


def test_nothing_but_resume_undoes_a_pause(governance):
    governance.register("ada", "intern")
    governance.pause("ada", "under review")
    governance.record_outcome("ada", True)
    governance.register("ada", "autonomous")
    assert "paused: under review" in governance.check("ada", "read").reason
    governance.resume("ada")
    governance.resume("ada")
    assert governance.check("ada", "deploy").allowed
    assert events(governance) == ["registered", "paused", "level_changed", "resumed"]


def test_registering_again_keeps_what_was_earned(governance):
    governance.register("ada", "autonomous")
    demoted = governance.record_outcome("ada", False, high_impact=True)
    assert governance.register("ada", "autonomous") == demoted
    assert demoted.maturity == "supervised"


def test_agents_are_listed_until_unregistered(governance):
    for name in ("zoë/1", "ada", "Ada"):
        governance.register(name)
    assert governance.unregister("ada") and not governance.unregister("ada")
    assert [standing.agent_id for standing in governance.agents()] == ["Ada", "zoë/1"]
    assert (governance.get("ada"), events(governance, "ada")) == (
        None,
        ["registered", "unregistered"],
    )


def test_no_outcome_is_lost_in_a_race(governance):
    governance.register("ada")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: governance.record_outcome("ada", True), range(40)))
    assert governance.get("ada").confidence == 0.8


def test_registration_is_undone_with_its_transaction(governance, board):
    def fail(txn):
        assert record_outcome(txn, "ada", True) is None
        register(txn, "ada")
        assert record_outcome(txn, "ada", True).confidence == 0.41
        raise KeyError

    with pytest.raises(KeyError):
        store_of(board).write(fail)
    assert governance.agents() == governance.audit_log() == []


def test_only_an_agent_allowed_the_action_claims_the_task(governance, board):
    governance.register("ada", "intern")
    governance.register("max", "autonomous")
    board.post(Task(task_id="ship", task_type="demo", action="deploy", priority=0))
    board.post(Task(task_id="plain", task_type="demo"))
    assert board.claim_next("stranger").task_id == "plain"
    assert board.claim_next("ada") is None
    with pytest.raises(PermissionDenied, match="autonomous"):
        board.claim("ship", "ada")
    assert governance.audit_log("ada")[-1].details["task_id"] == "ship"
    governance.pause("max")
    assert board.claim_next("max") is None
    governance.resume("max")
    assert board.claim_next("max").task_id == "ship"


def test_an_approved_task_can_be_claimed(governance, board, held):
    board.post(Task(task_id="other", task_type="demo"))
    board.hold("other", "for another reason")
    assert (held.status, governance.pending_approvals()) == (TaskStatus.HELD, [held])
    assert governance.approve("t", "pat").approval.approved_by == "pat"
    assert board.claim_next("sam").task_id == "t"
    assert events(governance, "sam") == ["registered", "approval_requested", "approved"]
    for task_id in ("t", "other"):
        with pytest.raises(InvalidState, match="awaits no approval"):
            governance.approve(task_id)


def test_a_rejected_task_is_cancelled_and_asks_again_if_retried(governance, board, held):
    task = governance.reject("t", "pat", "too risky")
    assert (task.status, task.notes[-1].text) == (TaskStatus.CANCELLED, "rejected: too risky")
    assert (governance.pending_approvals(), events(governance)[-1]) == ([], "rejected")
    board.retry("t")
    assert board.claim_next("sam") is None
    assert len(governance.pending_approvals()) == 1


def test_an_agent_cannot_give_the_approval(governance, held):
    with pytest.raises(PermissionDenied, match="only a person"):
        governance.approve("t", "sam")
    assert (governance.pending_approvals(), events(governance)[-1]) == ([held], "refused")


def test_the_audit_log_is_paged_and_outlives_pruning(governance, board, clock):
    for name in "abc":
        governance.register(name)
    log = governance.audit_log()
    clock.advance(100)
    board.prune(0)
    store_of(board).rebuild()
    assert governance.audit_log(limit=2) == governance.audit_log(after=log[0].seq) == log[1:]
    assert governance.audit_log(before=log[1].seq) == governance.audit_log("a") == log[:1]


def test_a_standing_edited_by_hand_counts_and_a_spoilt_one_blocks(governance, board):
    governance.register("ada")
    (path,) = board.storage_path.glob("records/standings/*")

    def edit(**data):
        record = json.loads(path.read_text("utf-8-sig")) | {"data": data}
        path.write_text(json.dumps(record, indent=1), "utf-8-sig", newline="\r\n")

    edit(Maturity="Autonomous", confidence=1)
    assert governance.check("ada", "deploy").allowed
    edit(maturity="wizard", confidence=1)
    assert "cannot be read" in governance.check("ada", "read").reason
    assert governance.unregister("ada")


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda g: g.register("ada", "wizard"), InvalidInput, "student, intern"),
        (lambda g: g.register(""), InvalidInput, "agent id"),
        (lambda g: g.define_action("merge", None), InvalidInput, "use one of student, intern"),
        (lambda g: g.check(None, "read"), InvalidInput, "text"),
        (lambda g: g.record_outcome("ada", "failed"), InvalidInput, "True or False"),
        (lambda g: g.record_outcome("ada", True), NotFound, "register it"),
        (lambda g: g.pause("ada"), NotFound, "register it"),
        (lambda g: g.set_maturity("ada", "intern"), NotFound, "register it"),
        (lambda g: g.approve("missing"), NotFound, "no task"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(governance, call, error, cause):
    with pytest.raises(error, match=cause):
        call(governance)
    assert governance.agents() == governance.audit_log() == []


def test_registering_with_no_level_demotes_nobody(governance):
    assert governance.register("new").maturity == "student"
    standing = governance.register("ada", "autonomous")
    assert governance.register("ada") == standing
    assert events(governance, "ada") == ["registered"]
    assert governance.register("ada", "student").maturity == "student"


@pytest.mark.parametrize("name", ["x" * 1001, "", "\ud800"], ids=["long", "empty", "surrogate"])
def test_what_is_no_name_stays_out_of_the_audit_log(governance, name):
    for arguments in ((name, "read"), ("ada", name)):
        with pytest.raises(InvalidInput, match="1 to 1,000 printable"):
            governance.require(*arguments)
    assert governance.audit_log() == []


@pytest.mark.parametrize(
    ("finish", "counts"),
    [
        (lambda board, task: board.complete(task, 1), (1, 0)),
        (lambda board, task: board.complete_many([(task, 1), (task, 2)]), (1, 0)),
        (lambda board, task: board.fail(task, "no"), (0, 1)),
        (lambda board, task: board.release(task), (0, 0)),
        (lambda board, task: board.cancel(task.task_id) and board.complete(task, 1), (0, 0)),
    ],
)
def test_the_outcome_of_a_task_counts_if_it_names_an_action(board, finish, counts):
    Governance(board).register("sam", "intern")
    for action in ("draft", None):
        finish(board, board.claim(board.post(Task(task_type="t", action=action)), "sam"))
    standing = Governance(board).get("sam")
    assert (standing.successes, standing.failures) == counts


def test_only_the_lost_claim_that_fails_a_task_counts(board, clock):
    Governance(board).register("sam", "intern")
    board.post(Task(task_id="t", task_type="t", action="draft", max_lost_claims=2))
    while board.claim_next("sam"):
        assert Governance(board).get("sam").failures == 0
        clock.advance(1000)
    assert (board.get("t").status, Governance(board).get("sam").failures) == ("FAILED", 1)


def test_an_agents_process_cannot_approve_under_a_persons_name(board, monkeypatch):
    governance = Governance(board)
    governance.register("sam", "supervised")
    board.post(Task(task_id="a", task_type="t", action="update"))
    assert board.claim_next("sam") is None
    monkeypatch.setenv("SWARM_AGENT", "sam")
    for name in (None, "pat"):
        with pytest.raises(PermissionDenied):
            governance.approve("a", by=name)
    governance.register("assistant")
    monkeypatch.setenv("SWARM_AGENT", "assistant")
    with pytest.raises(PermissionDenied, match="registered agent"):
        governance.approve("a")
    governance.approve("a", by="pat")
    *_, refused, approved = governance.audit_log()
    assert (refused.event, refused.agent_id) == ("refused", "assistant")
    assert (approved.details["by"], approved.details["run_by"]) == ("pat", "assistant")
