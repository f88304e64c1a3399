"""Drawing for people. Import it only when drawing: rich is slow to load.

Users' words reach rich as `Text` alone, so that they are never read as markup.
"""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from swarm._frontend import truncation
from swarm._util.terminal import console as console

Section = tuple[Sequence[str], Sequence[Sequence[object]]]

_GAP, _LEAST_LAST_COLUMN = 2, 12
_STYLES = {
    "CLAIMED": "cyan",
    "IN_PROGRESS": "cyan",
    "HELD": "yellow",
    "COMPLETED": "green",
    "FAILED": "red",
    "CANCELLED": "dim",
}


def text(words: str) -> Text:
    return Text(truncation.visible(words))


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> RenderableType:
    """A table for the screen.

    If that is narrow, only the last column is shortened. The others stay whole, so that they can be
    copied. Where they leave the last no room, rich would crop them, so each row becomes a line that
    wraps.
    """
    lines = [list(headings), *map(truncation.cells, rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    needed = sum(width + _GAP for width in widths[:-1]) + min(widths[-1], _LEAST_LAST_COLUMN)
    if needed > console().width:
        return Text("\n".join((" " * _GAP).join(filter(None, line)) for line in lines[1:]))
    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for at, heading in enumerate(headings, 1):
        drawn.add_column(heading, no_wrap=at < len(headings), overflow="fold")
    for line in lines[1:]:
        pairs = zip(headings, line, strict=True)
        drawn.add_row(*(Text(c, _STYLES.get(c, "") if h == "STATUS" else "") for h, c in pairs))
    return drawn


def overview(done: int, total: int, summary: str, sections: Sequence[Section]) -> RenderableType:
    parts: list[RenderableType] = [text(summary)]
    if total:
        bar = Table.grid()  # A bar does not end its own line.
        bar.add_row(ProgressBar(total, done, width=60))
        parts.insert(0, bar)
    for headings, rows in sections:
        parts += [Text(), table(headings, rows)] if rows else []
    return Group(*parts)


def draw_over_each_other(drawings: Iterable[RenderableType]) -> None:
    with Live(console=console(), auto_refresh=False) as display:
        for drawing in drawings:
            display.update(drawing, refresh=True)
