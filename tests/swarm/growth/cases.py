"""How to call each public verb and command, and what its cost may grow with.

`arguments` prepares the scene, which is not counted, and returns the arguments of the call. A
dictionary at their end holds the keywords.
"""

from collections.abc import Callable
from typing import NamedTuple

from tests.swarm.cli.driving import data
from tests.swarm.growth.scene import AGENT, BACKLOG, DIMENSIONS, ONE_TASK, SUBJECT
from tests.swarm.operations.kit import job


class Case(NamedTuple):
    arguments: Callable
    linear_in: frozenset


def case(arguments=lambda scene: (), *dimensions):
    """The cost is linear at worst in `dimensions`, which are names or sets, and flat in others."""
    names = (name for each in dimensions for name in ([each] if isinstance(each, str) else each))
    return Case(arguments, frozenset(names))


def given(*arguments):
    return lambda scene: arguments


def _schedule(s):
    return s.made(lambda name: s.board.schedule(name, job("tick"), every="7d"))


def _limit(s):
    return s.made(lambda name: s.board.set_limit(name, concurrent=2))


def _paused_type(s):
    return s.made(lambda name: s.board.pause(types=name))


def _action(s):
    return s.made(lambda name: s.governance.define_action(name, "intern"))


def _agent(s):
    return s.made(s.governance.register)


def _paused_agent(s):
    s.governance.pause(name := _agent(s))
    return name


def _imported(s):
    data("--board", s.board.storage_path, "import", plan := s.checklist())
    return plan


def _agent_file(s, name):
    """Nothing is sent to the model's address."""
    model = '[model]\nendpoint = "http://127.0.0.1:9/v1"\nmodel_name = "tiny"\n'
    return s.file(f'name = "{name}"\nrole = "assistant"\n{model}', ".toml")


def _model_agent(s):
    path = s.board.storage_path
    return s.made(lambda name: data("--board", path, "agents", "create", _agent_file(s, name)))


TASK = set(ONE_TASK)
TASKS = {*BACKLOG, *ONE_TASK, "batch"}
EVERYTHING = set(DIMENSIONS)

# By the attribute of the scene that has the verb.
VERBS = {
    "board.post": case(lambda s: [job(s.name(), "other", unique=s.name())]),
    "board.post_new": case(lambda s: [job(s.name(), "other", unique="key-0")]),
    "board.post_many": case(lambda s: [s.new_batch()], "batch"),
    "board.schedule": case(lambda s: [s.name(), job("tick"), {"every": "7d"}]),
    "board.unschedule": case(lambda s: [_schedule(s)]),
    "board.schedules": case(given(), "schedules"),
    "board.set_limit": case(lambda s: [s.name(), {"concurrent": 2}]),
    "board.remove_limit": case(lambda s: [_limit(s)]),
    "board.limits": case(given(), "limits"),
    "board.pause": case(lambda s: [{"types": s.name()}], "pauses"),
    "board.unpause": case(lambda s: [{"types": _paused_type(s)}]),
    "board.pauses": case(given(), "pauses"),
    "board.claim_next": case(lambda s: [AGENT, s.pending()], TASK, "pauses"),
    "board.claim_many": case(lambda s: [AGENT, s.batch_size, s.posted_batch()], "batch", "pauses"),
    "board.claim": case(lambda s: [s.pending(), AGENT], TASK, "pauses"),
    "board.presence": case(given(AGENT)),
    "board.start": case(lambda s: [s.claimed()], TASK),
    "board.heartbeat": case(lambda s: [s.claimed(), {"progress": 0.5}], TASK),
    "board.complete": case(lambda s: [s.claimed(), 1], TASK),
    "board.complete_many": case(lambda s: [[(task, 1) for task in s.claimed_batch()]], "batch"),
    "board.fail": case(lambda s: [s.claimed(), "No"], TASK),
    "board.release": case(lambda s: [s.claimed()], TASK),
    "board.hold": case(lambda s: [s.pending(), "Why?"], TASK),
    "board.resume": case(lambda s: [s.held(), "Because"], TASK),
    "board.cancel": case(lambda s: [s.pending()], TASK),
    "board.cancel_many": case(lambda s: [{"parent_id": s.posted_batch()}], "batch"),
    "board.retry": case(lambda s: [s.cancelled()], TASK),
    "board.retry_many": case(lambda s: [{"parent_id": s.failed_batch()}], "batch", "failed"),
    "board.reopen": case(lambda s: [s.completed(), "Again"], TASK),
    "board.mark_done": case(lambda s: [s.pending()], TASK),
    "board.add_note": case(given(SUBJECT, "More"), TASK),
    "board.update": case(lambda s: [s.pending(), {"description": s.name()}], TASK),
    "board.get": case(given(SUBJECT), TASK),
    "board.dependency_results": case(lambda s: [s.board.get(SUBJECT)], "dependencies"),
    "board.dependency_failures": case(lambda s: [s.board.get(SUBJECT)], "dependencies"),
    "board.failures": case(given(), "failed", "batch"),
    "board.get_pending": case(given(), TASKS, "pauses"),
    "board.get_by_type": case(given("other"), TASKS),
    "board.get_results_by_parent": case(lambda s: [s.completed_batch()], "batch"),
    "board.list_all": case(given(), TASKS),
    "board.iter_tasks": case(lambda s: [{"parent_id": s.posted_batch()}], "batch"),
    "board.counts": case(),
    "board.history": case(given(SUBJECT), TASK),
    "board.steps": case(lambda s: [s.pending()], TASK),
    "board.why": case(lambda s: [s.pending()], TASK, "pauses", "running"),
    "board.workers": case(given(), "running"),
    "board.is_drained": case(given(AGENT, SUBJECT), TASK, "stuck chain"),
    "board.wait": case(
        lambda s: [[*s.ids_in(s.completed_batch()), *s.stuck], 0], "batch", "stuck chain"
    ),
    "board.set_retention": case(given(None)),
    "board.retention": case(),
    "board.check": case(given(), EVERYTHING),
    "board.restore": case(lambda s: [s.quarantined()], "quarantine"),
    "board.backup": case(lambda s: [s.folder / s.name()], EVERYTHING),
    "board.dismiss": case(lambda s: [s.quarantined()], "quarantine"),
    "board.quarantined": case(given(), "quarantine"),
    "board.prune": case(given("1000d"), EVERYTHING),
    "coordinator.map": case(lambda s: ["other", "", [{}] * s.batch_size], "batch"),
    "coordinator.get_progress": case(lambda s: [s.posted_batch()]),
    "coordinator.wait": case(lambda s: [s.completed_batch(), 0], "batch"),
    "coordinator.reduce": case(lambda s: [s.completed_batch()], "batch"),
    "coordinator.reduce_results": case(lambda s: [[{"n": 1}] * s.batch_size], "batch"),
    "governance.register": case(lambda s: [s.name()]),
    "governance.unregister": case(lambda s: [_agent(s)]),
    "governance.get": case(given(AGENT)),
    "governance.agents": case(given(), "agents"),
    "governance.record_outcome": case(lambda s: [_agent(s), True]),
    "governance.set_maturity": case(lambda s: [_agent(s), "autonomous"]),
    "governance.pause": case(lambda s: [_agent(s)]),
    "governance.resume": case(lambda s: [_paused_agent(s)]),
    "governance.check": case(lambda s: [AGENT, _action(s)]),
    "governance.require": case(lambda s: [AGENT, _action(s)]),
    "governance.define_action": case(lambda s: [s.name(), "intern"]),
    "governance.actions": case(given(), "actions"),
    "governance.pending_approvals": case(given(), "held"),
    "governance.approve": case(lambda s: [s.awaiting_approval()]),
    "governance.reject": case(lambda s: [s.awaiting_approval()]),
    "governance.audit_log": case(given({"limit": 5})),
    "social.post": case(given("bob", f"Hello, @{AGENT}")),
    "social.get": case(lambda s: [s.root_post.seq]),
    "social.feed": case(given({"limit": 2})),
    "social.thread": case(lambda s: [s.root_post.seq, {"limit": 2}]),
    "social.inbox": case(given(AGENT, {"limit": 2})),
    "social.unread_count": case(given(AGENT), "posts"),
    "social.mark_read": case(given(AGENT)),
    "social.join": case(lambda s: [s.name()]),
    "social.members": case(given(), "members", "agents", "assigned"),
    "bus.publish": case(given("topic.new", {"n": 1}, {"durable": False})),
    "bus.last_seq": case(),
    "bus.read": case(given("topic.*", {"limit": 2})),
    "bus.page": case(given("topic.*", {"limit": 2})),
    "bus.subscribe": case(lambda s: ["topic.*", {"name": s.name()}]),
    "bus.unsubscribe": case(lambda s: [s.made(lambda name: s.bus.subscribe("a", name=name))]),
}

COMMANDS = {
    "init": case(),
    "where": case(),
    "add": case(given("More", "--type", "other")),
    "edit": case(lambda s: [s.pending(), "--description", s.name()], TASK),
    "schedule": case(given(), "schedules"),
    "import": case(lambda s: [s.checklist()], "batch", "imported"),
    "sync": case(lambda s: [_imported(s)], "batch", "imported"),
    "map": case(lambda s: ["--post-only", "--input", s.checklist(), "true", s.name()], "batch"),
    "run": case(lambda s: ["--agent", s.name(), "--", "true"], "running", "batch"),
    "export": case(given(), TASKS),
    "claim": case(lambda s: ["--type", s.pending(), "--agent", AGENT], TASK, "pauses"),
    "done": case(lambda s: s.with_token(), TASK),
    "fail": case(lambda s: [*s.with_token(), "--error", "No"], TASK),
    "release": case(lambda s: s.with_token(), TASK),
    "note": case(given(SUBJECT, "More"), TASK),
    "heartbeat": case(lambda s: s.with_token(), TASK),
    "context": case(given("--agent", AGENT), TASK, "running", "batch"),
    "hold": case(lambda s: [s.pending(), "--reason", "Why?"], TASK),
    "resume": case(lambda s: [s.held(), "--note", "Because"], TASK),
    "cancel": case(lambda s: ["--parent", s.posted_batch()], "batch"),
    "retry": case(lambda s: ["--failed", "--parent", s.failed_batch()], "batch", "failed"),
    "reopen": case(lambda s: [s.completed()], TASK),
    "mark-done": case(lambda s: [s.pending()], TASK),
    "approve": case(lambda s: [s.awaiting_approval()]),
    "reject": case(lambda s: [s.awaiting_approval()]),
    "limit": case(given(), "limits", "running"),
    "pause": case(lambda s: ["--type", s.name()], "pauses"),
    "unpause": case(lambda s: ["--type", _paused_type(s)], "pauses"),
    "list": case(given("--limit", 5, "--newest-first")),
    "show": case(lambda s: [s.pending()], TASK, "pauses", "running"),
    "tree": case(given("--all"), TASKS),
    "wait": case(lambda s: ["--parent", s.completed_batch()], "batch"),
    "log": case(given(SUBJECT), TASK),
    "status": case(given(), EVERYTHING),
    "report": case(given(), EVERYTHING),
    "workers": case(given(), "running"),
    "failures": case(given(), "failed", "batch"),
    "messages feed": case(given("--limit", 2)),
    "messages inbox": case(given("--agent", AGENT, "--limit", 2)),
    "messages send": case(given("Hello", "--to", AGENT)),
    "messages show": case(lambda s: [s.root_post.seq]),
    "messages thread": case(lambda s: [s.root_post.seq, "--limit", 2]),
    "agents action": case(lambda s: [s.name(), "intern"]),
    "agents actions": case(given(), "actions"),
    "agents audit": case(given("--limit", 5)),
    "agents budget": case(given(), "agents", "pauses"),
    "agents cancel": case(lambda s: [_model_agent(s)]),
    "agents create": case(lambda s: [_agent_file(s, s.name())], "pauses"),
    "agents delete": case(lambda s: [_model_agent(s)], "pauses"),
    "agents level": case(lambda s: [_agent(s), "autonomous"]),
    "agents list": case(given(), "agents"),
    "agents pause": case(lambda s: [_agent(s)]),
    "agents register": case(lambda s: [s.name()]),
    "agents resume": case(lambda s: [_paused_agent(s)], "pauses"),
    "agents show": case(given(AGENT)),
    "check": case(given(), EVERYTHING),
    "retention": case(),
    "backup": case(lambda s: [s.folder / s.name()], EVERYTHING),
    "quarantine list": case(given(), "quarantine"),
    "quarantine restore": case(lambda s: [s.quarantined()], "quarantine"),
    "prune": case(given("--older-than", "1000d"), EVERYTHING),
}

_NO_BOARD = "it opens no board"
_GIT = "its work is done by git"
NOT_MEASURED = {
    "board.close": "it ends the scene",
    "App.task": _NO_BOARD,
    "App.step": "tests/swarm/steps counts what the steps of a long task cost",
    "App.workers": "it is the worker, in another process",
    "TaskFunction.as_task": _NO_BOARD,
    "TaskFunction.options": _NO_BOARD,
    "completion": _NO_BOARD,
    "doctor": "it tests a folder with a board of its own, which no user can grow",
    "diff": _GIT,
    "land": _GIT,
    "revert": _GIT,
    "dashboard": "its routes are measured",
    "mcp": "its tools are measured",
    "/": _NO_BOARD,
    "/api/diff": _GIT,
    "/api/land": _GIT,
    "/api/live": "it sends what /api/state does",
}
