"""Finds a plan's files, recognises their format and hands their text to its reader."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from swarm._util.text_files import UnreadableFile, read_text
from swarm.errors import InvalidInput
from swarm.plans.model import Document, Location, OnProgress, Plan, PlanError, file_error, some_of
from swarm.plans.readers.backlog_md import TASK_FOLDERS, is_backlog_task, read_backlog
from swarm.plans.readers.checklist import DIALECTS, read_checklist
from swarm.plans.readers.csv_rows import NoHeader, csv_rows
from swarm.plans.readers.data_set import read_data_set
from swarm.plans.readers.gsd import PLAN_FILE, SUMMARY_FILE, is_gsd, is_summary, read_gsd
from swarm.plans.readers.json_rows import json_rows
from swarm.plans.readers.rows import USE_ROWS, SourceRow
from swarm.plans.readers.task_list import read_task_list
from swarm.plans.readers.tools import TOOLS
from swarm.plans.readers.trellis import is_trellis, read_trellis

_SYNTAXES = ("json", "jsonl", "yaml", "csv")
FORMATS = (*_SYNTAXES, "trellis", "gsd", "checklist", *DIALECTS, *TOOLS)
LARGEST_FILE = 2**30

DataSet = tuple[str, str | None]
"""How to read a file as a data set: the tasks' type, and the column of their ids if any."""

_SUFFIXES = {f".{name}": name for name in _SYNTAXES}
_SUFFIXES |= {".ndjson": "jsonl", ".yml": "yaml", ".tsv": "csv"}
_NOT_READ = {
    "todo.txt": "todo.txt",
    ".org": "Org mode",
    ".taskpaper": "TaskPaper",
    ".ics": "iCalendar",
    ".rst": "reStructuredText",
    **{f".{name.lower()}": name for name in ("TOML", "XML", "HTML", "OPML", "INI", "PDF")},
    ".parquet": "Parquet",
    ".gz": "gzip",
    ".db": "SQLite",
}
_FORMATS_READ = (
    "the formats are Markdown checklists, CSV, JSON, JSON Lines and YAML, and the files of beads, "
    "Task Master, Backlog.md, Ralph, Task Trellis and get-shit-done"
)
_USUAL_FILES = (
    *(f"{folder}issues.jsonl" for folder in (".beads/", "")),
    *(f"{folder}tasks/tasks.json" for folder in (".taskmaster/", "")),
    "prd.json",
)
# These have a "name", as a task may, but are no plans.
_MANIFESTS = ("package.json", "package-lock.json", "composer.json")
_NOT_SEARCHED = frozenset([".git", ".hg", ".venv", "venv", "node_modules", "__pycache__"])
_NUMBERED_PLAN = re.compile(r"\d[\d.-]*-PLAN\.md")
_TRELLIS_FILE = re.compile(r"(?:[\d_]+-)?[PEFT]-.*\.md|(?:project|epic|feature)\.md")


def read_plans(
    path: Path,
    format: str | None,
    progress: OnProgress = lambda stage, done, total: None,
    data_set: DataSet | None = None,
) -> list[Plan]:
    """The plan at `path`; or the plans, if it is a folder of several checklists."""
    if format is not None and (format := format.lower()) not in FORMATS:
        raise InvalidInput(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    if os.path.isdir(path) and not data_set:
        plans = _read_folder(path, format, progress)
        for checklist in _checklists(path):
            if checklist.resolve() != plans[0].home:
                plans[0].warn(Location(checklist, 1), "not read; name this file to import it")
        return plans
    other = (
        None if format else _NOT_READ.get(path.suffix.lower()) or _NOT_READ.get(path.name.lower())
    )
    try:
        document = _read(path)
        if data_set:
            plan = _read_data_set(document, format, progress, data_set)
        else:
            plan = _read_file(document, format or _recognise(document), progress)
    except PlanError as error:
        if other and error.line:
            reason = f"{other} is not a format that is read; {_FORMATS_READ}"
            raise file_error(path, reason) from None
        is_guess = not (format or path.suffix.lower() in _SUFFIXES)
        if is_guess and isinstance(error, NoHeader):
            reason = f"its format is not recognised; {_FORMATS_READ}; {USE_ROWS}"
            raise file_error(path, reason) from None
        raise
    if other and path.suffix.lower() in _NOT_READ:
        plan.warn(document.at(1), f"{other} is not a format that is read; taken as {plan.format}")
    return [plan]


def _read_file(document: Document, format: str, progress: OnProgress) -> Plan:
    path = document.path
    if format == "trellis":
        return _trellis([document], path.parent)
    if format == "gsd":
        return _gsd([document], _files(path.parent, recurse=False))
    if format == "backlog-md":
        return _backlog([document])
    if format in _SYNTAXES or format in TOOLS:
        plan = Plan(format if format in _SYNTAXES else _syntax(document))
        read_task_list(list(_rows(document, plan, progress)), plan, TOOLS.get(format))
    else:
        plan = read_checklist(document, format if format in DIALECTS else None)
    return replace(plan, home=path.resolve())


def _read_data_set(
    document: Document, format: str | None, progress: OnProgress, data_set: DataSet
) -> Plan:
    plan = Plan(format or _syntax(document), home=document.path.resolve())
    if plan.format not in ("csv", "json", "jsonl") or document.path.suffix.lower() == ".md":
        raise file_error(document.path, "--rows reads only CSV, JSON and JSON Lines")
    return read_data_set(_rows(document, plan, progress, as_data=True), plan, *data_set)


def _read_folder(folder: Path, format: str | None, progress: OnProgress) -> list[Plan]:
    markdown = [path for path in _files(folder) if path.suffix.lower() == ".md"]
    found = {
        "gsd": [path for path in markdown if _is_gsd_file(path)],
        "trellis": [path for path in markdown if _is_trellis_file(path)],
        "checklist": [path for path in markdown if path.name.lower() == "tasks.md"],
    }
    wanted = "checklist" if format in DIALECTS else format
    found = {kind: paths for kind, paths in found.items() if paths and wanted in (None, kind)}
    if len(found) > 1:
        kinds = " and ".join(f"{kind} ({paths[0]})" for kind, paths in found.items())
        raise file_error(folder, f"it holds plans of {kinds}; name one of them, or the format")
    if paths := found.get("gsd"):
        return [_gsd([_read(path) for path in paths], markdown)]
    if paths := found.get("trellis"):
        root = Path(os.path.commonpath([path.parent for path in paths]))
        return [_trellis([_read(path) for path in markdown if path.is_relative_to(root)], folder)]
    if paths := found.get("checklist"):
        return [_read_file(_read(path), format or "checklist", progress) for path in paths]
    if format in (None, "backlog-md"):
        documents = [_read(p) for p in markdown if p.resolve().parent.name in TASK_FOLDERS]
        if homes := {_backlog_home(each.path) for each in documents if is_backlog_task(each)}:
            if len(homes) > 1:
                raise file_error(
                    folder, f"name one backlog: it holds {some_of(sorted(map(str, homes)))}"
                )
            return [_backlog([each for each in documents if _backlog_home(each.path) in homes])]
    return read_plans(_only_list(folder, format), format, progress)


def _only_list(folder: Path, format: str | None) -> Path:
    """The one file of a folder that could be a plan: where a tool keeps it, or else at the top."""
    top = [path for path in _files(folder, recurse=False) if path.name not in _MANIFESTS]
    usual = [folder / name for name in _USUAL_FILES if os.path.isfile(folder / name)]
    lists = [path for path in top if path.suffix.lower() in _SUFFIXES]
    checklists = _checklists(folder)
    if format in (*_SYNTAXES, *TOOLS):
        found = usual or lists
    else:
        found = usual or lists + checklists if format is None else checklists
    if len(found) == 1 or (len(lists) == 1 and not usual and not format):
        return found[0]
    if found:
        names = some_of([str(path.relative_to(folder)) for path in found])
        raise file_error(folder, f"name the file to import: this folder has {names}")
    raise file_error(folder, f"no plan here; name its file if there is one: {_FORMATS_READ}")


def _checklists(folder: Path) -> list[Path]:
    top = _files(folder, recurse=False)
    return [path for path in top if path.name.lower() in ("todo.md", "roadmap.md")]


def _recognise(document: Document) -> str:
    path, text = document
    if format := _SUFFIXES.get(path.suffix.lower()):
        return format
    if is_trellis(document):
        return "trellis"
    if is_backlog_task(document):
        return "backlog-md"
    if is_summary(document):
        plan = re.sub("(?i)SUMMARY", "PLAN", path.name)
        reason = "this is a get-shit-done SUMMARY, the report on a finished plan"
        raise file_error(path, f"{reason}; import {plan}, or its folder")
    if _NUMBERED_PLAN.fullmatch(path.name) or (path.stem.lower() != "tasks" and is_gsd(document)):
        return "gsd"
    has_box = re.search(r"(?m)^ *(?:[-*+]|\d+[.)]) \[.\]|^ *\[[ x]\] +\w", text)
    if has_box or path.suffix.lower() in (".md", ".markdown"):
        return "checklist"
    return _syntax(document)


def _syntax(document: Document) -> str:
    if syntax := _SUFFIXES.get(document.path.suffix.lower()):
        return syntax
    if opening := re.match(r"\s*([\[{])", document.text):
        return "json" if opening[1] == "[" else "jsonl"
    return "yaml" if re.search(r"(?im)^(?:tasks:|- +[\w{][\w ]*:)", document.text) else "csv"


def _is_gsd_file(path: Path) -> bool:
    # A spec-kit feature has a plan.md as well. A numbered one is surely ours, even if damaged.
    if _NUMBERED_PLAN.fullmatch(path.name):
        return True
    return bool(PLAN_FILE.fullmatch(path.name)) and is_gsd(_read(path))


def _is_trellis_file(path: Path) -> bool:
    try:
        return is_trellis(_read(path))
    except PlanError:
        if _TRELLIS_FILE.fullmatch(path.name):
            raise
        return False


def _trellis(documents: list[Document], folder: Path) -> Plan:
    home = _enclosing(documents[0].path.resolve().parent, ".trellis", "planning")
    return replace(read_trellis(documents), home=home or folder.resolve())


def _gsd(documents: list[Document], neighbours: Iterable[Path]) -> Plan:
    summaries = [path for path in neighbours if SUMMARY_FILE.fullmatch(path.name)]
    folder = Path(os.path.commonpath([document.path.resolve().parent for document in documents]))
    phases = folder.parent if re.match(r"\d[\d.]*-", folder.name) else folder
    return replace(read_gsd(documents, summaries), home=_enclosing(folder, ".planning") or phases)


def _backlog(documents: list[Document]) -> Plan:
    home = _backlog_home(documents[0].path)
    config = _read(home / "config.yml") if os.path.isfile(home / "config.yml") else None
    return replace(read_backlog(documents, config), home=home)


def _backlog_home(task_file: Path) -> Path:
    folder = task_file.resolve().parent.parent
    return folder.parent if folder.name == "archive" else folder


def _enclosing(folder: Path, *names: str) -> Path | None:
    return next((each for each in (folder, *folder.parents) if each.name in names), None)


def _rows(
    document: Document, plan: Plan, progress: OnProgress, *, as_data: bool = False
) -> Iterator[SourceRow]:
    """The rows of a list whose syntax is the plan's format."""
    # A list copied from a chat often comes inside a code fence. The lines keep their numbers.
    if fenced := re.fullmatch(r"(?s)(\s*)```\w*(\n.*\n)```\s*", document.text):
        document = document._replace(text=fenced[1] + fenced[2])
    if plan.format == "csv":
        rows = csv_rows(document, plan.warnings, as_data=as_data)
    elif plan.format != "yaml":
        one_per_line = _SUFFIXES.get(document.path.suffix.lower()) == "jsonl"
        rows = json_rows(document, plan.warnings, as_data=as_data, one_per_line=one_per_line)
    else:
        from swarm.plans.readers.yaml_rows import yaml_rows

        rows = yaml_rows(document, plan.warnings)
    lines = document.text.count("\n") + 1
    for number, row in enumerate(rows):
        if number % 1000 == 0:
            progress("reading", row.location.line - 1, lines)
        yield row
    progress("reading", lines, lines)


def _files(folder: Path, *, recurse: bool = True) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise file_error(Path(error.filename), f"cannot be listed: {error.strerror}")

    for root, folders, names in os.walk(folder, onerror=refuse):
        # A checkout inside this one, such as a worktree, repeats its plans.
        folders[:] = sorted(
            name
            for name in folders
            if recurse and name not in _NOT_SEARCHED and not os.path.exists(f"{root}/{name}/.git")
        )
        # Dot files are editors' locks and the like, and macOS's `._` twins.
        yield from (Path(root, name) for name in sorted(names) if not name.startswith("."))


def _read(path: Path) -> Document:
    try:
        text = read_text(path, limit=LARGEST_FILE).lstrip("\ufeff").rstrip("\x1a")
    except UnreadableFile as error:
        raise PlanError(str(error), path, error.line) from None
    if (index := text.find("\0")) >= 0:
        location = Location(path, text.count("\n", 0, index) + 1)
        raise location.error("there is a NUL byte here: the file is damaged, or is not text")
    return Document(path, text)
