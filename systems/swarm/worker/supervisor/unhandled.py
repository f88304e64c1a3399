"""Which waiting tasks a worker has no way to run, so that it can say so when it ends."""

from itertools import islice

from swarm._storage import Filter, View
from swarm.task import TaskStatus
from swarm.worker.settings import Routes

# These keep the exit quick on a board of any size.
_MOST_ROWS, _MOST_FILES, _MOST_TYPES = 100_000, 1000, 20


def unhandled_types(view: View, routes: Routes) -> list[str]:
    """The types of the pending tasks that `routes` cannot run, in posting order."""
    if routes.program and routes.commands:
        return []
    found: list[str] = []
    known, files_read = Filter(types=routes.handled_types), 0
    for row in islice(view.rows(Filter([TaskStatus.PENDING])), _MOST_ROWS):
        if row.status is not TaskStatus.PENDING or known.matches(row):
            continue
        files_read += 1
        if (task := view.task_at(row)) and not routes.can_run(task):
            found.append(task.task_type)
            known = Filter(types=[*routes.handled_types, *found])
        if files_read == _MOST_FILES or len(found) == _MOST_TYPES:
            break
    return found
