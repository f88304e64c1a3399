"""What operators do to agents: register, promote, pause, approve."""

from dataclasses import dataclass
from typing import Any

from swarm._operations import governing, steering
from swarm._operations.governing import Approver
from swarm._queries import authorization, finding
from swarm._queries.authorization import Decision, Maturity, Standing, Verdict
from swarm._rules import transitions
from swarm._storage import ACTIONS, STANDINGS, Transaction, View
from swarm._util.validation import check_name, storable
from swarm.errors import InvalidInput, InvalidState, NotFound, PermissionDenied
from swarm.messaging.paging import Window
from swarm.task import Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

__all__ = ["AuditEntry", "Decision", "Governance", "Maturity", "Standing", "Verdict"]


@dataclass(frozen=True)
class AuditEntry:
    """One line of the audit log. `details` has the facts of its kind of `event`."""

    seq: int
    at: float
    event: str
    agent_id: str | None
    details: dict[str, Any]


class Governance:
    """Limits on what each agent may do, shared by every process on the board.

    It guards against mistakes. The security boundary is the file permissions of the board.
    `by` names the person who acts, for the audit log, and defaults to $SWARM_AGENT or else the
    user's login name.
    Methods that change an agent raise NotFound if it is not registered.
    """

    def __init__(self, board: TaskBoard) -> None:
        self.board = board

    # Agents

    def register(self, agent_id: str, maturity: str | None = None) -> Standing:
        """Enrol an agent at a starting level, "student" by default, from which outcomes move it.

        Repeating the call, with the same level or with none, changes nothing, so a program may
        make it at every start. Naming another level starts the agent afresh there, but undoes no
        pause and no `set_maturity`.
        """
        return store_of(self.board).write(lambda txn: governing.register(txn, agent_id, maturity))

    def unregister(self, agent_id: str, *, by: str | None = None) -> bool:
        """Forget an agent's standing, though not its audit log. False if it had none."""
        person = Approver.of(by).name
        return store_of(self.board).write(lambda txn: governing.unregister(txn, agent_id, person))

    def get(self, agent_id: str) -> Standing | None:
        """An agent's standing, or None if it is not registered."""
        check_name(agent_id, "an agent id")
        return store_of(self.board).read(lambda view: authorization.standing_of(view, agent_id))

    def agents(self) -> list[Standing]:
        """Every registered agent, in order of id."""
        return store_of(self.board).read(
            lambda view: [_require(view, name) for name in sorted(view.records(STANDINGS))]
        )

    def record_outcome(
        self, agent_id: str, success: bool, *, high_impact: bool = False
    ) -> Standing:
        """Move confidence by +0.01 or -0.02, or with `high_impact` by +0.05 or -0.10.

        The level follows, unless a person has set it. A pause stays. Call this only for work done
        off the board: the outcome of a task that names an action is recorded as its claim ends.
        """

        def change(txn: Transaction) -> Standing:
            new = governing.record_outcome(txn, agent_id, success, high_impact=high_impact)
            return new or _require(txn, agent_id)

        return store_of(self.board).write(change)

    def set_maturity(
        self, agent_id: str, maturity: str | None, *, by: str | None = None
    ) -> Standing:
        """Fix an agent's level, whatever its outcomes. None lets its confidence decide again."""
        if maturity is None:
            return self._change(agent_id, by, pinned=False)
        return self._change(agent_id, by, pinned=True, maturity=Maturity(maturity))

    def pause(self, agent_id: str, reason: str | None = None, *, by: str | None = None) -> Standing:
        """Block an agent's claims and actions until `resume`. It keeps the claims that it has."""
        return self._change(agent_id, by, paused=True, pause_reason=_reason(reason))

    def resume(self, agent_id: str, *, by: str | None = None) -> Standing:
        """End an agent's pause."""
        return self._change(agent_id, by, paused=False, pause_reason=None)

    def _change(self, agent_id: str, by: str | None, **fields: Any) -> Standing:
        def change(txn: Transaction) -> Standing:
            old = _require(txn, agent_id)
            if fields.get("pinned") is False:
                fields["maturity"] = authorization.earned_level(old.confidence)
            new = old.model_copy(update=fields)
            return governing.save_standing(txn, old, new, Approver.of(by).name)

        return store_of(self.board).write(change)

    # Actions

    def check(self, agent_id: str, action: str) -> Decision:
        """Whether the agent may take the action, and why. Asking leaves no trace."""
        if not (isinstance(agent_id, str) and isinstance(action, str)):
            raise InvalidInput(f"an agent id and an action are text, not {agent_id, action!r:.80}")
        return store_of(self.board).read(lambda view: authorization.decide(view, agent_id, action))

    def require(self, agent_id: str, action: str) -> None:
        """Raise PermissionDenied, and audit that, unless the action is allowed outright.

        A malformed id or action raises InvalidInput and is not audited, as the log is never pruned.
        """
        agent_id, action = check_name(agent_id, "an agent id"), check_name(action, "an action")
        if self.check(agent_id, action).allowed:
            return
        store = store_of(self.board)
        decision = store.write(lambda txn: governing.authorize(txn, agent_id, action))
        if not decision.allowed:
            raise PermissionDenied(f"{agent_id} may not {action}: {decision.reason}")

    def define_action(self, action: str, maturity: str, *, by: str | None = None) -> None:
        """Add an action to the table, or move one: `maturity` is the least level that may take it.

        An action of the level "supervised" needs a person's approval for agents of that level.
        """
        check_name(action, "an action")
        level = Maturity(maturity).value

        def change(txn: Transaction) -> None:
            if txn.record(ACTIONS, action) != {"maturity": level}:
                txn.put_record(ACTIONS, action, {"maturity": level})
                facts = {"action": action, "maturity": level, "by": Approver.of(by).name}
                governing.audit(txn, "action_defined", None, **facts)

        store_of(self.board).write(change)

    def actions(self) -> dict[str, Maturity]:
        """The table: each action, with the least level that may take it."""

        def table(view: View) -> dict[str, Maturity]:
            names = [*authorization.BUILT_IN_ACTIONS, *sorted(view.records(ACTIONS))]
            return {n: level for n in names if (level := authorization.least_level(view, n))}

        return store_of(self.board).read(table)

    # Approvals

    def pending_approvals(self) -> list[Task]:
        """The tasks HELD for approval, in posting order. `approval.agent_id` is who asked."""
        held = finding.tasks(store_of(self.board), {TaskStatus.HELD})
        return list(filter(transitions.awaits_approval, held))

    def approve(
        self,
        task_id: str,
        by: str | None = None,
        reason: str | None = None,
        *,
        revision: int | None = None,
    ) -> Task:
        """Return a task that awaits approval to the backlog, open to supervised agents.

        Raises NotFound, InvalidState if it awaits none, TaskChanged if it has changed since
        `revision`, at which the person saw it, and PermissionDenied if `by` is a registered agent,
        or if `by` or $SWARM_AGENT made the request.
        """
        return self._settle(task_id, "approve", Approver.of(by), _reason(reason), revision)

    def reject(
        self,
        task_id: str,
        by: str | None = None,
        reason: str | None = None,
        *,
        revision: int | None = None,
    ) -> Task:
        """Cancel a task that awaits approval, with a note that says why. Raises as `approve`."""
        return self._settle(task_id, "reject", Approver.of(by), _reason(reason), revision)

    def _settle(
        self, task_id: str, verb: str, by: Approver, reason: str | None, revision: int | None
    ) -> Task:
        def change(txn: Transaction) -> Task | str:
            """Returns a refusal as text: raising would roll back its entry in the audit log."""
            task = steering.as_seen(txn, task_id, revision)
            if task.approval is None or not transitions.awaits_approval(task):
                raise InvalidState(f"{task_id!r} is {task.status} and awaits no approval")
            if refusal := by.refusal(txn, verb, task_id, task.approval.agent_id, agents_may=False):
                return refusal
            event = "approved" if (yes := verb == "approve") else "rejected"
            facts = {"action": task.action, "task_id": task_id, **by.signature(), "reason": reason}
            governing.audit(txn, event, task.approval.agent_id, **facts)
            new = transitions.approve(task, by.name) if yes else transitions.cancel(task, txn.now)
            assert new
            if reason or not yes:
                note = f"{event}: {reason}" if reason else event
                new = transitions.add_note(new, txn.now, note, by.name)
            return txn.put(new, "approve" if yes else "cancel")

        if isinstance(outcome := store_of(self.board).write(change), str):
            raise PermissionDenied(outcome)
        return outcome

    def audit_log(
        self,
        agent_id: str | None = None,
        *,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = 100,
    ) -> list[AuditEntry]:
        """A page of the log, oldest first: the newest entries, or those that follow `after`."""
        window, stream = Window(after, before, limit), governing.audit_stream(agent_id)
        entries = []
        for each in store_of(self.board).read(lambda view: window.cut(window.walk(view, stream))):
            facts = dict(each.body)
            event, agent = facts.pop("event"), facts.pop("agent_id")
            entries.append(AuditEntry(each.seq, each.at, event, agent, facts))
        return entries


def _require(view: View, agent_id: str) -> Standing:
    if standing := authorization.standing_of(view, check_name(agent_id, "an agent id")):
        return standing
    raise NotFound(f"{agent_id!r} is not registered with governance; register it first")


def _reason(text: str | None) -> str | None:
    return storable(str(text), transitions.MAX_ERROR_LENGTH) if text else None
