"""Running the measurements, so that one that fails costs the report only its own figures."""

import gc
import os
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from benchmarks import measurement
from benchmarks.measurement import Figure, Measurement, Run, Skipped


@dataclass
class Section:
    """What came of one measurement. Figures given before a failure are kept."""

    name: str
    title: str
    description: str = ""
    figures: list[Figure] = field(default_factory=list)
    seconds: float = 0.0
    skipped: str | None = None
    failed: str | None = None


@contextmanager
def _step(section: Section, doing: str) -> Iterator[None]:
    print(f"{doing} {section.name}", file=sys.stderr, flush=True)
    started = time.monotonic()
    try:
        yield
    except Skipped as reason:
        section.skipped = str(reason)
    except Exception as error:
        traceback.print_exc()
        section.failed = f"{type(error).__name__}: {error}"
    finally:
        section.seconds += time.monotonic() - started


def run_suite(names: Sequence[str], run: Run) -> list[Section]:
    """Prepare all the measurements, then take them one at a time. Sections come in given order."""
    sections = {name: Section(name, title=name) for name in names}
    with ExitStack() as everything:
        prepared: list[tuple[Measurement, list[object], ExitStack]] = []
        # The idle workers start first, so that the rest prepare during their minute, and are
        # measured first, so that they are gone before anything else is timed.
        for name in sorted(names, key=lambda name: name != "idle"):
            section = sections[name]
            with _step(section, "Preparing"):
                found = measurement.load(name)
                section.title, section.description = found.title, found.description
                held = everything.enter_context(ExitStack())
                state = [held.enter_context(found.prepare(run))] if found.prepare else []
                prepared.append((found, state, held))
        for found, state, held in prepared:
            section = sections[found.name]
            with _step(section, "Measuring"), held:
                # Leave none of the previous measurement's work to be done during this one.
                gc.collect()
                os.sync()
                for figure in found.measure(run, *state):
                    section.figures.append(figure)
    return list(sections.values())
