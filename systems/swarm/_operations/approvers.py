"""Who gives an approval, and whether they may."""

import getpass
import os
from typing import NamedTuple, Self

from swarm._operations import auditing
from swarm._queries import authorization
from swarm._storage import Transaction
from swarm._util.validation import check_name

AGENT_VARIABLE = "SWARM_AGENT"


class Approver(NamedTuple):
    """Who decides: the `name` that they give, and any `agent` that their process runs as."""

    name: str
    agent: str | None

    @classmethod
    def of(cls, name: str | None, agent: str | None = None) -> Self:
        """The approver of this name.

        By default it is the process's agent, or else the login name.
        """
        agent = agent or os.environ.get(AGENT_VARIABLE) or None
        if name is None:
            name = agent or login_name("operator")
        return cls(check_name(name, "a person's name"), agent and check_name(agent, AGENT_VARIABLE))

    def signature(self) -> dict[str, str]:
        """The facts for an entry of the audit log."""
        if self.agent and self.agent != self.name:
            return {"by": self.name, "run_by": self.agent}
        return {"by": self.name}

    def refusal(
        self, txn: Transaction, verb: str, task_id: str, requester: str, *, agents_may: bool
    ) -> str | None:
        """Audit and return the reason why they may not decide, if any. Raise it after the commit.

        An agent's process may pass on a person's decision, but not an approval of its own request.
        """
        is_own_process = verb == "approve" and self.agent == requester
        name = requester if is_own_process else self.name
        if not (agents_may or is_own_process) and authorization.is_registered(txn, name):
            fact, rule = "is a registered agent", f"only a person may {verb} a task"
        elif verb == "approve" and name == requester:
            fact, rule = "made this request", "nobody may approve their own request"
        else:
            return None
        auditing.audit(txn, "refused", name, action=verb, task_id=task_id, reason=rule)
        if is_own_process:
            return f"this runs as {name!r}, who {fact}, and {rule}; leave it to someone else"
        return f"{name!r} {fact}, and {rule}; give the name of the person who decides"


def login_name(fallback: str) -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return fallback
