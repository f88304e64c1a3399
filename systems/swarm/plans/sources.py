"""Finds a plan's files, recognises their format and hands their text to its reader."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from swarm._util.text_files import UnreadableFile, read_text
from swarm.errors import InvalidInput
from swarm.plans.model import Document, Location, OnProgress, Plan, PlanError, some_of
from swarm.plans.readers import gsd, rows, task_files
from swarm.plans.readers.checklist import DIALECTS, PLAIN, read_checklist
from swarm.plans.readers.rows import SUFFIXES, SYNTAXES, USE_ROWS, NoHeader, syntax_of
from swarm.plans.readers.task_list import read_data_set, read_task_list
from swarm.plans.readers.tools import TOOLS

FORMATS = (*SYNTAXES, "trellis", "gsd", PLAIN, *DIALECTS, *TOOLS)
LARGEST_FILE = 2**30

_NOT_READ = {
    "todo.txt": "todo.txt",
    ".org": "Org mode",
    ".ics": "iCalendar",
    ".rst": "reStructuredText",
    ".gz": "gzip",
    ".db": "SQLite",
    **{f".{name.lower()}": name for name in ("TOML", "XML", "HTML", "OPML", "INI", "PDF")},
    **{f".{name.lower()}": name for name in ("Parquet", "TaskPaper")},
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
_MANIFESTS = ("package.json", "package-lock.json", "composer.json")  # with a "name", as tasks have
_NOT_SEARCHED = frozenset([".git", ".hg", ".venv", "venv", "node_modules", "__pycache__"])


def read_plans(
    path: Path,
    format: str | None,
    progress: OnProgress = lambda stage, done, total: None,
    data_set: tuple[str, str | None] | None = None,
) -> list[Plan]:
    """The plan at `path`; or the plans, if it is a folder of several checklists.

    `data_set` is the tasks' type, and the column of their ids if any.
    """
    if format is not None and (format := format.lower()) not in FORMATS:
        raise InvalidInput(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    if os.path.isdir(path) and not data_set:
        plans = _read_folder(path, format) or read_plans(_only_list(path, format), format, progress)
        for checklist in _checklists(path):
            if checklist.resolve() != plans[0].home:
                plans[0].warn(Location(checklist, 1), "not read; name this file to import it")
        return plans
    suffix = path.suffix.lower()
    other = None if format else _NOT_READ.get(suffix) or _NOT_READ.get(path.name.lower())
    try:
        plan = _read_file(_read(path), format, progress, data_set)
    except PlanError as error:
        if other and error.line:
            reason = f"{other} is not a format that is read; {_FORMATS_READ}"
        elif isinstance(error, NoHeader) and not format and suffix not in SUFFIXES:
            reason = f"its format is not recognised; {_FORMATS_READ}; {USE_ROWS}"
        else:
            raise
        raise Location(path).error(reason) from None
    if other and suffix in _NOT_READ:
        reason = f"{other} is not a format that is read; taken as {plan.format}"
        plan.warn(Location(path, 1), reason)
    return [plan]


def _read_file(
    document: Document,
    format: str | None,
    progress: OnProgress,
    data_set: tuple[str, str | None] | None,
) -> Plan:
    path = document.path
    if data_set:
        plan = Plan(format or syntax_of(document), path.resolve(), is_data_set=True)
        if plan.format not in ("csv", "json", "jsonl") or path.suffix.lower() == ".md":
            raise Location(path).error("--rows reads only CSV, JSON and JSON Lines")
        return read_data_set(_rows(document, plan, progress), plan, *data_set)
    format = format or _recognise(document)
    if format == "trellis":
        return task_files.read_trellis([document], path.parent)
    if format == "gsd":
        return gsd.read_gsd([document], _files(path.parent, recurse=False))
    if format == "backlog-md":
        return _read_backlog([document])
    if format in (PLAIN, *DIALECTS):
        return read_checklist(document, format)
    plan = Plan(format if format in SYNTAXES else syntax_of(document), path.resolve())
    return read_task_list(list(_rows(document, plan, progress)), plan, format)


def _rows(document: Document, plan: Plan, progress: OnProgress) -> Iterator[rows.Row]:
    """The rows of a list whose syntax is the plan's format."""
    # A list copied from a chat often comes inside a code fence. The lines keep their numbers.
    if fenced := re.fullmatch(r"(?s)(\s*)```\w*(\n.*\n)```\s*", document.text):
        document = document._replace(text=fenced[1] + fenced[2])
    if plan.format == "yaml":
        from swarm.plans.readers.yaml_rows import yaml_rows

        found = yaml_rows(document, plan)
    else:
        found = (rows.csv_rows if plan.format == "csv" else rows.json_rows)(document, plan)
    lines = document.text.count("\n") + 1
    for number, row in enumerate(found):
        if number % 1000 == 0:
            progress("reading", row.location.line - 1, lines)
        yield row
    progress("reading", lines, lines)


def _recognise(document: Document) -> str:
    path, text = document
    if format := SUFFIXES.get(path.suffix.lower()):
        return format
    if task_files.is_trellis(document):
        return "trellis"
    if task_files.is_backlog_task(document):
        return "backlog-md"
    if gsd.is_summary(document):
        plan = re.sub("(?i)SUMMARY", "PLAN", path.name)
        reason = "this is a get-shit-done SUMMARY, the report on a finished plan"
        raise Location(path).error(f"{reason}; import {plan}, or its folder")
    if path.stem.lower() != "tasks" and gsd.is_plan(document):
        return "gsd"
    has_box = re.search(r"(?m)^ *(?:[-*+]|\d+[.)]) \[.\]|^ *\[[ x]\] +\w", text)
    return PLAIN if has_box or path.suffix.lower() in (".md", ".markdown") else syntax_of(document)


def _read_folder(folder: Path, format: str | None) -> list[Plan]:
    """The plans in a folder's Markdown files, if they hold any."""
    markdown = [path for path in _files(folder) if path.suffix.lower() == ".md"]
    found = {
        "gsd": [p for p in markdown if gsd.PLAN_FILE.fullmatch(p.name) and gsd.is_plan(_read(p))],
        "trellis": [path for path in markdown if _is_trellis_file(path)],
        PLAIN: [path for path in markdown if path.name.lower() == "tasks.md"],
    }
    wanted = PLAIN if format in DIALECTS else format
    found = {kind: paths for kind, paths in found.items() if paths and wanted in (None, kind)}
    if len(found) > 1:
        kinds = " and ".join(f"{kind} ({paths[0]})" for kind, paths in found.items())
        raise Location(folder).error(f"it holds plans of {kinds}; name one of them, or the format")
    if paths := found.get("gsd"):
        return [gsd.read_gsd([_read(path) for path in paths], markdown)]
    if paths := found.get("trellis"):
        root = Path(os.path.commonpath([path.parent for path in paths]))
        documents = [_read(path) for path in markdown if path.is_relative_to(root)]
        return [task_files.read_trellis(documents, folder)]
    if found or format not in (None, "backlog-md"):
        return [read_checklist(_read(path), format or PLAIN) for path in found.get(PLAIN, ())]
    documents = [_read(p) for p in markdown if p.resolve().parent.name in task_files.TASK_FOLDERS]
    homes = {task_files.backlog_of(each) for each in documents if task_files.is_backlog_task(each)}
    if len(homes) > 1:
        names = some_of(sorted(map(str, homes)))
        raise Location(folder).error(f"name one backlog: it holds {names}")
    documents = [each for each in documents if task_files.backlog_of(each) in homes]
    return [_read_backlog(documents)] if documents else []


def _read_backlog(documents: list[Document]) -> Plan:
    config = task_files.backlog_of(documents[0]) / "config.yml"
    return task_files.read_backlog(documents, _read(config) if os.path.isfile(config) else None)


def _is_trellis_file(path: Path) -> bool:
    try:
        return task_files.is_trellis(_read(path))
    except PlanError:
        if re.fullmatch(r"(?:[\d_]+-)?[PEFT]-.*\.md|(?:project|epic|feature)\.md", path.name):
            raise
        return False


def _only_list(folder: Path, format: str | None) -> Path:
    """The one file of a folder that could be a plan: where a tool keeps it, or else at the top."""
    top = [path for path in _files(folder, recurse=False) if path.name not in _MANIFESTS]
    usual = [folder / name for name in _USUAL_FILES if os.path.isfile(folder / name)]
    lists = usual or [path for path in top if path.suffix.lower() in SUFFIXES]
    if format is None:
        found = lists or _checklists(folder)
    else:
        found = lists if format in (*SYNTAXES, *TOOLS) else _checklists(folder)
    if len(found) == 1:
        return found[0]
    if names := some_of([str(path.relative_to(folder)) for path in found]):
        raise Location(folder).error(f"name the file to import: this folder has {names}")
    raise Location(folder).error(f"no plan here; name its file if there is one: {_FORMATS_READ}")


def _checklists(folder: Path) -> list[Path]:
    return [p for p in _files(folder, recurse=False) if p.name.lower() in ("todo.md", "roadmap.md")]


def _files(folder: Path, *, recurse: bool = True) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise Location(Path(error.filename)).error(f"cannot be listed: {error.strerror}")

    for root, folders, names in os.walk(folder, onerror=refuse):
        searched = set(folders) - _NOT_SEARCHED if recurse else ()
        # A checkout inside this one, such as a worktree, repeats its plans.
        folders[:] = sorted(name for name in searched if not os.path.exists(f"{root}/{name}/.git"))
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
