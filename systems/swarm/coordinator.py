"""Map and reduce over a board: one job becomes many tasks, and their results become one."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from inspect import signature
from typing import Any

from swarm._queries import finding
from swarm._storage import side_files
from swarm._util.validation import Duration, check_parent, listed
from swarm.errors import InvalidInput, InvalidState
from swarm.task import ENDED, Task, TaskStatus, new_id
from swarm.task_board import TaskBoard, store_of

Strategy = str | Callable[..., Any]


class SwarmCoordinator:
    """Posts, follows and combines jobs: the tasks that share a `parent_id`, which is any name."""

    def __init__(self, task_board: TaskBoard) -> None:
        self.task_board = task_board

    def map(
        self,
        task_type: str,
        description: str,
        subtask_payloads: Iterable[dict[str, Any]],
        priority: int = 5,
        parent_id: str | None = None,
        **fields: Any,
    ) -> str:
        """Post a task for each payload, all or none, and return their parent's id.

        The tasks are `<parent_id>-0`, `<parent_id>-1` and so on, so with a `parent_id` the call
        is safe to repeat. `fields`, such as `max_retries`, are given to each.
        """
        parent = new_id() if parent_id is None else parent_id
        child = partial(
            Task, task_type=task_type, description=description, priority=priority, parent_id=parent
        )
        self.task_board.post_many(
            child(task_id=f"{parent}-{number}", payload=payload, **fields)
            for number, payload in enumerate(listed(subtask_payloads, "payloads"))
        )
        return parent

    def get_progress(self, parent_id: str) -> dict[str, Any]:
        """A job's progress, as a dict.

        It has `total`, a count for each status in lower case, `progress_pct` (the share COMPLETED)
        and `is_complete` (all have ended, in whatever way).
        """
        counts = self.task_board.counts(check_parent(parent_id))
        total = sum(counts.values())
        return {
            "total": total,
            **{status.lower(): count for status, count in counts.items()},
            "progress_pct": 100 * counts[TaskStatus.COMPLETED] / total if total else 0.0,
            "is_complete": sum(counts[status] for status in ENDED) == total,
        }

    def wait(self, parent_id: str, timeout: Duration | None = None) -> dict[str, Any]:
        """Block until each child has ended or is stuck, and return the progress."""
        self.task_board.wait(parent_id=check_parent(parent_id), timeout=timeout)
        return self.get_progress(parent_id)

    def reduce(
        self,
        parent_id: str,
        strategy: Strategy = "merge_all",
        *,
        partial: bool = False,
        **options: Any,
    ) -> Any:
        """Combine the children's results, in posting order, as `reduce_results` does.

        Raises InvalidState while a child is not COMPLETED, unless `partial`.
        """
        store = store_of(self.task_board)

        def results() -> Iterator[Any]:
            finding.notice_unindexed(store)
            for child in finding.tasks(store, parent_id=check_parent(parent_id)):
                if child.status is TaskStatus.COMPLETED:
                    yield side_files.with_whole_result(store, child).result
                elif not partial:
                    raise InvalidState(
                        f"cannot reduce {parent_id!r} while {child.task_id!r} is {child.status}; "
                        "wait for it, retry it, or pass partial=True"
                    )

        return reduce_results(results(), strategy, **options)

    @staticmethod
    def reduce_results(
        results: Iterable[Any], strategy: Strategy = "merge_all", **options: Any
    ) -> Any:
        """The same as `swarm.reduce_results`."""
        return reduce_results(results, strategy, **options)


def reduce_results(results: Iterable[Any], strategy: Strategy = "merge_all", **options: Any) -> Any:
    """Combine results into one. No results give None, and a tie goes to the earliest.

    - "first": the first result.
    - "best_score": the result with the highest `score_key` (default "score").
    - "majority_vote": the first result with the commonest `vote_key` (default "vote").
    - "merge_all": each key with the list of its values, lists being joined.
    - A callable is given the list of results, and `options`.
    """
    if not callable(strategy):
        if not isinstance(strategy, str) or strategy not in _STRATEGIES:
            known = ", ".join(_STRATEGIES)
            raise InvalidInput(f"{strategy!r} is not a strategy; use a callable or one of {known}")
        if unknown := options.keys() - list(signature(_STRATEGIES[strategy]).parameters)[1:]:
            raise InvalidInput(f"the strategy {strategy!r} has no option {min(unknown)!r}")
        strategy = _STRATEGIES[strategy]
    given = listed(results, "results")
    return strategy(given, **options) if given else None


def _with_key(results: list[Any], key: str, option: str) -> list[Mapping[str, Any]]:
    """The results that have `key`. Raises InvalidInput if none has, as the key must be wrong."""
    found = [r for r in results if isinstance(r, Mapping) and r.get(key) is not None]
    if not found:
        raise InvalidInput(f"no result has the key {key!r}; name the right one with {option}=")
    return found


def _best_score(results: list[Any], score_key: str = "score") -> Any:
    scored = _with_key(results, score_key, "score_key")
    for result in scored:
        # NaN compares false with everything, so it would win or lose by its place alone.
        if not isinstance(score := result[score_key], (int, float)) or score != score:
            raise InvalidInput(f"the score {score!r:.80} is not a number")
    return max(scored, key=lambda result: result[score_key])


def _majority_vote(results: list[Any], vote_key: str = "vote") -> Any:
    voters = _with_key(results, vote_key, "vote_key")
    ballots = [json.dumps(result[vote_key], sort_keys=True, default=repr) for result in voters]
    return voters[ballots.index(Counter(ballots).most_common(1)[0][0])]


def _merge_all(results: list[Any]) -> dict[str, list[Any]]:
    merged: dict[str, list[Any]] = {}
    for result in results:
        if result is not None and not isinstance(result, Mapping):
            raise InvalidInput(
                f'"merge_all" joins objects, and one result is {result!r:.80}; pass a callable, '
                "such as `list` or `sum`, as the strategy"
            )
        for key, value in (result or {}).items():
            merged.setdefault(key, []).extend(value if isinstance(value, list) else [value])
    return merged


_STRATEGIES: dict[str, Callable[..., Any]] = {
    "first": lambda results: results[0],
    "best_score": _best_score,
    "majority_vote": _majority_vote,
    "merge_all": _merge_all,
}
