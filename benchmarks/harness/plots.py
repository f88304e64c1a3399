"""Bar charts of the figures that ask for one. Matplotlib is imported by name, as the peers are."""

from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.harness.report import Report, number, spread
from benchmarks.measurement import Chart, Figure

_OURS, _OTHERS, _INK, _FAINT = "#2563eb", "#b4bcc8", "#1f2937", "#6b7280"
# In inches.
_WIDTH, _HEADER, _FOOTER, _PANEL_TITLE, _BAR = 9.0, 0.85, 0.35, 0.5, 0.38

Panel = dict[str, Figure]


def _draw_panel(axes: Any, title: str, panel: Panel) -> None:
    longest = max(spread(figure)[1] for figure in panel.values())
    for row, (label, figure) in enumerate(panel.items()):
        ours = label.startswith("swarm")
        low, high = spread(figure)
        axes.barh(row, figure.value, height=0.66, color=_OURS if ours else _OTHERS)
        axes.plot([low, high], [row, row], color=_INK, linewidth=1)
        weight = "bold" if ours else "normal"
        text = number(figure.value)
        axes.text(high + longest * 0.02, row, text, va="center", color=_INK, weight=weight)
    axes.set_title(title, loc="left", fontsize=10.5, color=_INK, weight="bold")
    axes.set_yticks(range(len(panel)), list(panel), color=_INK)
    axes.set(xticks=[], xlim=(0, longest * 1.25), ylim=(len(panel) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.spines["left"].set_color(_OTHERS)


def _draw(chart: Chart, panels: dict[str, Panel], footer: str, path: Path) -> None:
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    height = _HEADER + _FOOTER + rows * (_PANEL_TITLE + _BAR * max(map(len, panels.values())))
    canvas = import_module("matplotlib.figure").Figure(figsize=(_WIDTH, height))
    for index, (title, panel) in enumerate(panels.items(), start=1):
        _draw_panel(canvas.add_subplot(rows, columns, index), title, panel)
    canvas.text(0.02, 1 - 0.38 / height, chart.title, fontsize=14, weight="bold", color=_INK)
    canvas.text(0.02, 1 - 0.65 / height, chart.subtitle, fontsize=10, color=_FAINT)
    canvas.text(0.02, 0.14 / height, footer, fontsize=8, color=_FAINT)
    canvas.tight_layout(rect=(0.005, _FOOTER / height, 1, 1 - _HEADER / height), h_pad=1.5)
    canvas.savefig(path, dpi=160, facecolor="white")


def draw_charts(report: Report, folder: Path) -> list[str]:
    """Save each chart in `folder`, and return their names."""
    charts: dict[Chart, dict[str, Panel]] = defaultdict(lambda: defaultdict(dict))
    for figure in report.figures:
        if figure.bar:
            charts[figure.bar.chart][figure.bar.panel][figure.bar.label] = figure
    footer = (
        "Bars are medians, lines the spread; each panel has its own scale. "
        f"{report.machine['Processor']}, {report.machine['File system']}."
    )
    if report.quick:
        footer = "A quick run: its figures do not count."
    for chart, panels in charts.items():
        _draw(chart, panels, footer, folder / f"{chart.name}.png")
    return [chart.name for chart in charts]
