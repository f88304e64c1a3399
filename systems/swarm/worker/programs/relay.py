"""A private folder through which runners tell their `swarm map` what the board cannot.

The board has a command's output only after its end, and with secrets masked. It also hears of a
failure only when the next command may have begun, which is too late for `--halt`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from swarm.errors import StopWorker
from swarm.task import Task, TaskStatus


@dataclass(frozen=True)
class Relay:
    """Runners start no command once `halt_after` have ended with a status in `halt_on`.

    The default, with no folder, does nothing.
    """

    folder: str = ""
    is_live: bool = False
    halt_on: frozenset[TaskStatus] = frozenset()
    halt_after: int = 0

    def live(self, task_id: str, stream: int) -> Path:
        """With `is_live`, what the task's attempts have written so far."""
        return Path(self.folder, f"{task_id}.{stream}.live")

    def unmasked(self, task_id: str, stream: int) -> Path:
        """What the task's last attempt wrote, if the board's copy is masked."""
        return Path(self.folder, f"{task_id}.{stream}.unmasked")

    @property
    def has_halted(self) -> bool:
        if not self.halt_on or not (tally := Path(self.folder, "tally")).exists():
            return False
        return tally.stat().st_size >= self.halt_after

    def before_start(self) -> None:
        if self.has_halted:
            raise StopWorker("the map has halted")

    def wrote(self, task: Task, stream: int, chunk: bytes) -> None:
        if self.is_live and chunk:
            with self.live(task.task_id, stream).open("ab") as file:
                file.write(chunk)

    def keep_unmasked(self, task: Task, stream: int, chunks: Iterable[bytes]) -> None:
        if self.folder:
            unfinished = Path(self.folder, f"{task.task_id}.new")
            with unfinished.open("wb") as file:
                file.writelines(chunks)
            unfinished.rename(self.unmasked(task.task_id, stream))

    def ended(self, task: Task, status: TaskStatus) -> None:
        """Count the end of an attempt towards the halt, unless the task will be retried."""
        is_final = status is TaskStatus.COMPLETED or task.failures >= task.max_retries
        self.count(is_final and status in self.halt_on)

    def count(self, endings: int) -> None:
        """The tally is the length of a file, since an append needs no lock."""
        if endings:
            with Path(self.folder, "tally").open("ab") as tally:
                tally.write(b"." * endings)
