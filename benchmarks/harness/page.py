"""Write docs/benchmarks.md from the reports of full runs. A later report's sections win.

The page is for users: it has a section's method, its charts and its main figures, which are those
with a target and the rates of inputs, or all if it has none of these. The targets, and the minor
sections, stay in the reports.
"""

import argparse
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness.report import Report, charts_of, figure_table
from benchmarks.harness.suite import Section

_INTRODUCTION = Path(__file__).with_name("page.md")
_MINOR = {
    *("backlog", "batch", "cli", "creation", "idle"),
    *("importing", "messaging", "release", "resources", "schedules"),
}


def _blocks(section: Section) -> Iterator[str]:
    method = section.description.partition("\n\n")[0]
    yield f"## {section.title}\n\n{method}"
    for chart in charts_of(section):
        yield f"![{chart.title}](images/{chart.name}.png)"
    main = [figure for figure in section.figures if figure.target or figure.unit == "inputs/s"]
    yield figure_table(main or section.figures)


def render(reports: Sequence[Report]) -> str:
    """Raises ValueError for a report whose figures do not count."""
    sections: dict[str, Section] = {}
    for report in reports:
        if report.quick or any(section.failed for section in report.sections):
            raise ValueError(f"`{report.command}` was a quick run, or failed; run it in full")
        sections |= {section.name: section for section in report.sections if section.figures}
    facts = {"date": reports[0].date, **reports[0].machine}
    shown = (section for name, section in sections.items() if name not in _MINOR)
    blocks = [block for section in shown for block in _blocks(section)]
    return "\n\n".join([_INTRODUCTION.read_text("utf-8").strip().format_map(facts), *blocks]) + "\n"


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each holds a report.json")
    parser.add_argument("--docs", type=Path, default=Path("docs"))
    options = parser.parse_args(arguments)
    try:
        texts = [(folder / "report.json").read_text("utf-8") for folder in options.folders]
        page = render([Report.from_json(text) for text in texts])
    except (OSError, ValueError) as error:
        parser.error(str(error))
    (options.docs / "benchmarks.md").write_text(page, "utf-8")
    for image in (image for folder in options.folders for image in folder.glob("*.png")):
        shutil.copy(image, options.docs / "images")


if __name__ == "__main__":
    main(sys.argv[1:])
