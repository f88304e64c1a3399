"""The failed tasks, by cause."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from swarm._frontend import task_views, truncation
from swarm._frontend.filters import types
from swarm._frontend.truncation import Data
from swarm._queries.attention import FailureGroup
from swarm._rules.causes import error_of
from swarm.cli import formatting
from swarm.cli.call import Call, command
from swarm.cli.inputs import all_option

F = TypeVar("F", bound=Callable[..., Any])

_EXAMPLE_BYTES = 400


def failure_filters(function: F) -> F:
    """Give a command `parent_id`, `types` and `error`, for `checked_filters`."""
    for option in (
        click.option("--error", metavar="TEXT", help="Only errors with this text, or this cause."),
        click.option("--type", "-t", "types", multiple=True, help="Only these types."),
        click.option("--parent", "parent_id", metavar="ID", help="Only tasks below this parent."),
    ):
        function = option(function)
    return function


def checked_filters(call: Call, filters: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `failures` and `retry_many`. A mistyped parent raises NotFound."""
    task_views.require_parent(call.board, filters["parent_id"])
    return filters | {"types": types(filters["types"])}


@command("swarm failures", "swarm failures --parent crawl --type fetch")
@failure_filters
@all_option
def failures(call: Call, everything: bool, **filters: Any) -> None:
    """Group the failed tasks by cause.

    `swarm retry --failed --error CAUSE` retries a group.
    """
    reply_with_groups(call, call.board.failures(**checked_filters(call, filters)), {}, everything)


def reply_with_groups(
    call: Call, groups: list[FailureGroup], facts: Data, everything: bool = False
) -> None:
    """Print a table of the groups. With --json, `facts` join the reply."""
    rows, more = task_views.page((_row(g, everything) for g in groups), everything=everything)
    data = facts | {"failed": sum(group.count for group in groups), "causes": rows}
    cells = [[row["count"], row["cause"], row["example"]["task_id"]] for row in rows]
    headings = ("TASKS", "CAUSE", "EXAMPLE")
    formatting.reply_with_table(
        call, data | formatting.hint_if_more(more), headings, cells, "No task has failed."
    )


def _row(group: FailureGroup, whole: bool) -> Data:
    error = error_of(group.example)
    example = {
        "task_id": group.example.task_id,
        "error": error if whole else truncation.clip(error, _EXAMPLE_BYTES),
    }
    row = {"count": group.count, "cause": group.cause, "example": example}
    return row | {"task_ids": group.task_ids} if whole else row
