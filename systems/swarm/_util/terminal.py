"""The console and the progress bar. Import it only when drawing: rich is slow to load."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


def console(stderr: bool = False) -> Console:
    plain = bool(os.environ.get("NO_COLOR"))  # rich itself would keep bold and dim
    return Console(
        stderr=stderr,
        markup=False,
        highlight=False,
        color_system=None if plain else "auto",
        force_jupyter=False,  # in a notebook, rich would draw no bar without ipywidgets
    )


@contextmanager
def progress_bar(keep: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of title, done and total. The bar is on stderr, and goes unless kept."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    # Redirected, what is printed appears above the bar, but on stderr: right only on a terminal.
    with Progress(
        *columns,
        console=console(stderr=True),
        transient=not keep,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        line = bar.add_task("", total=None)

        def draw(title: str, done: int, total: int) -> None:
            bar.update(line, description=title, completed=done, total=total or None)

        yield draw
