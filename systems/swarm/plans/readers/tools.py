"""Our names for a list's columns, and other tools'. To read another tool's export, add it to TOOLS.

Names are written as `fold` spells them. A column stands for a field of a task, or for:

    alias      another id, by which other rows may name this one; it stays in the payload
    body       a further paragraph of the description
    blocks     the rows that wait for this one
    children   the rows whose parent this one is
    links      beads' typed dependencies
    subtasks   rows nested in this one
    data       a value for the payload, whatever our own lists mean by that name
"""

import re
from collections.abc import Iterable, Set
from functools import lru_cache
from typing import NamedTuple

from swarm.task import Task


class Tool(NamedTuple):
    signatures: str  # sets of columns, divided by commas, any of which identifies the tool
    columns: dict[str, str]
    syntaxes: tuple[str, ...] = ("csv",)
    parents_wait: bool = False
    defers_children: bool = False
    stable_ids: bool = True
    status_wins: bool = True  # over a date of completion, which reopening may leave behind


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """One spelling for a name, however it is cased, spaced or punctuated."""
    return re.sub(r"[\W_]+", "", name).casefold()


def _columns(**names: str) -> dict[str, str]:
    return {name: meaning for meaning, each in names.items() for name in each.split()}


def _spellings(words: str) -> str:
    """The names of a flag or a date: for `done`, also `is_done`, `date_done` and `done_at`."""
    forms = ("{}", "is{}", "date{}", "{}at", "{}on", "{}date", "{}time", "percent{}")
    return " ".join(form.format(word) for word in words.split() for form in forms)


_FIELDS = {fold(name): name for name in Task.model_fields} | _columns(
    task_id="id key",
    task_type="type",
    title="title name summary task taskname tasktitle",
    description="body details",
    parent_id="parent",
    depends_on="depends dependency dependencies deps blockedby prerequisite prerequisites "
    "predecessor predecessors needs requires after",
    resources="files",
    labels="tags",
    assignee="assignedto",
    status="state",
    done="done completed",
)
TITLE_FIELDS = frozenset(["task_id", "task_type", "title", "description"])  # A task needs one.

# These show a status in any list. They also stay in the payload, for handlers.
STATUS_COLUMNS = _columns(
    done=_spellings("done complete completed finished closed resolved checked")
    + " passes passed passing completiondate resolutiondate",
    cancelled=_spellings("canceled cancelled"),
    outcome="resolution statereason",
    category="statuscategory statustype statetype",  # of a custom status
)

_JSON = ("json", "jsonl")
_GITHUB_FIELDS = (
    "state statereason body url labels assignees milestone closed closedat createdat updatedat "
    "parent subissues blockedby blocking"
)
TOOLS = {
    "jira": Tool(
        "issuekey, workitemkey, summary issueid, summary issuetype, summary statuscategory",
        _columns(
            task_id="issuekey workitemkey",
            alias="issueid workitemid",
            parent_id="parent parentid parentkey customfieldepiclink epiclink",
            depends_on="inwardissuelinkblocks inwardissuelinkblocker outwardissuelinkdepends "
            "outwardissuelinkdependson outwardissuelinkdependency inwardworkitemlinkblocks",
            blocks="outwardissuelinkblocks outwardissuelinkblocker inwardissuelinkdepends "
            "inwardissuelinkdependson inwardissuelinkdependency outwardworkitemlinkblocks",
            body="customfieldacceptancecriteria",
            data="assignee",
        ),
    ),
    "linear": Tool(
        "id title cyclenumber, id title parentissue, id title team estimate, "
        "id title team completed, id title team creator, id title completed canceled",
        _columns(alias="uuid", parent_id="parentissue", blocks="blocks", data="assignee"),
    ),
    "asana": Tool(
        "name sectioncolumn, name assigneeemail, name blockedbydependencies, "
        "taskid name parenttask, taskid name createdat completedat",
        _columns(
            body="notes",
            parent_id="parenttask",
            depends_on="blockedbydependencies",
            blocks="blockingdependencies",
            data="assignee type",  # A type would be one of the project's custom fields.
        ),
        status_wins=False,  # A status would be a custom field too.
    ),
    "github": Tool(
        # `number` and `title` alone could be any list, so one more of GitHub's fields is required.
        ",".join(f"number title {name}" for name in _GITHUB_FIELDS.split()),
        _columns(alias="number", blocks="blocking", children="subissues", data="assignee type"),
        _JSON,
    ),
    "beads": Tool(
        "id title issuetype",
        _columns(
            body="design acceptancecriteria notes",
            links="dependencies",
            run_at="deferuntil",
            data="assignee timeout payload",
        ),
        _JSON,
        parents_wait=True,
        defers_children=True,
    ),
    "taskmaster": Tool(
        "subtasks, id title teststrategy, id title description details dependencies",
        _columns(body="details teststrategy", subtasks="subtasks"),
        (*_JSON, "yaml"),
        stable_ids=False,
        status_wins=False,
        parents_wait=True,
        defers_children=True,
    ),
    "ralph": Tool(
        "passes acceptancecriteria, passes steps",
        _columns(body="acceptancecriteria steps"),
        _JSON,
        stable_ids=False,
        status_wins=False,
    ),
    "backlog-md": Tool("", _columns(parent_id="parenttaskid"), (), parents_wait=True),
}
NO_TOOL = Tool("", {}, stable_ids=False, status_wins=False)


def field_for(name: str) -> str | None:
    return _FIELDS.get(fold(name))


def describes_a_task(names: Iterable[str]) -> bool:
    return not TITLE_FIELDS.isdisjoint(map(field_for, names))


def tool_for(columns: Set[str], syntax: str) -> str:
    """The name of the tool that wrote a list with these folded columns. Empty if we know none."""
    if syntax in _JSON and columns == {"number", "title"}:
        return "github"
    for name, tool in TOOLS.items():
        signatures = (set(each.split()) for each in tool.signatures.split(","))
        if syntax in tool.syntaxes and any(each <= columns for each in signatures):
            return name
    return ""
