"""Other tools' names for columns and statuses. To read another tool's export, add it to TOOLS.

Names are written as `rows.fold` spells them. A column stands for a field of a task, or for:

    alias      another id, by which other rows may name this one; it stays in the payload
    body       a further paragraph of the description
    blocks     the rows that wait for this one
    children   the rows whose parent this one is
    links      beads' typed dependencies
    subtasks   rows nested in this one
    done       a flag or a date: the work is finished
    cancelled  a flag or a date: the work was given up
    outcome    how it ended
    category   what kind of status a custom one is
    data       a value for the payload, whatever our own lists mean by that name
"""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from swarm.plans.model import TICKS
from swarm.task import TaskStatus


class SourceTool(NamedTuple):
    name: str
    signatures: tuple[str, ...]
    """Sets of columns, any of which identifies the tool."""
    columns: dict[str, str]
    syntaxes: tuple[str, ...] = ("csv",)
    parents_wait: bool = False
    defers_children: bool = False
    stable_ids: bool = True
    status_wins: bool = True
    """Whether an open status outranks a date of completion, which reopening may leave behind."""


def _columns(**names: str) -> dict[str, str]:
    return {name: meaning for meaning, each in names.items() for name in each.split()}


def _spellings(words: str) -> str:
    """The names of a flag or a date: for `done`, also `is_done`, `date_done` and `done_at`."""
    forms = ("{}", "is{}", "date{}", "{}at", "{}on", "{}date", "{}time", "percent{}")
    return " ".join(form.format(word) for word in words.split() for form in forms)


_JSON = ("json", "jsonl")
_GITHUB_FIELDS = (
    "state statereason body url labels assignees milestone closed closedat createdat updatedat "
    "parent subissues blockedby blocking"
)

TOOLS = {
    tool.name: tool
    for tool in (
        SourceTool(
            "jira",
            (
                "issuekey",
                "workitemkey",
                "summary issueid",
                "summary issuetype",
                "summary statuscategory",
            ),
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
        SourceTool(
            "linear",
            (
                "id title cyclenumber",
                "id title parentissue",
                "id title team estimate",
                "id title team completed",
                "id title team creator",
                "id title completed canceled",
            ),
            _columns(alias="uuid", parent_id="parentissue", blocks="blocks", data="assignee"),
        ),
        SourceTool(
            "asana",
            (
                "name sectioncolumn",
                "name assigneeemail",
                "name blockedbydependencies",
                "taskid name parenttask",
                "taskid name createdat completedat",
            ),
            _columns(
                body="notes",
                parent_id="parenttask",
                depends_on="blockedbydependencies",
                blocks="blockingdependencies",
                data="assignee type",  # A type would be one of the project's custom fields.
            ),
            status_wins=False,  # A status would be a custom field too.
        ),
        SourceTool(
            "github",
            # Numbered rows with titles may as well be a book's chapters.
            tuple(f"number title {name}" for name in _GITHUB_FIELDS.split()),
            _columns(alias="number", blocks="blocking", children="subissues", data="assignee type"),
            _JSON,
        ),
        SourceTool(
            "beads",
            ("id title issuetype",),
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
        SourceTool(
            "taskmaster",
            ("subtasks", "id title teststrategy", "id title description details dependencies"),
            _columns(body="details teststrategy", subtasks="subtasks"),
            (*_JSON, "yaml"),
            stable_ids=False,
            status_wins=False,
            parents_wait=True,
            defers_children=True,
        ),
        SourceTool(
            "ralph",
            ("passes acceptancecriteria", "passes steps"),
            _columns(body="acceptancecriteria steps"),
            _JSON,
            stable_ids=False,
            status_wins=False,
        ),
        SourceTool(
            "backlog-md",
            (),
            _columns(parent_id="parenttaskid"),
            (),
            parents_wait=True,
        ),
    )
}

STATUS_COLUMNS = _columns(
    done=_spellings("done complete completed finished closed resolved checked")
    + " passes passed passing completiondate resolutiondate",
    cancelled=_spellings("canceled cancelled"),
    outcome="resolution statereason",
    category="statuscategory statustype statetype",
)
"""Columns that show a status in any list. They also stay in the payload, for handlers."""

STATUS_WORDS = {
    word: status
    for status, words in {
        # Work in progress elsewhere has no holder on this board, so it waits for one.
        TaskStatus.PENDING: "pending open opened reopened todo new backlog ready planned triage "
        "notstarted unstarted started inprogress doing wip claimed hooked unresolved incomplete "
        "notdone selectedfordevelopment no n false 0 ☐",
        TaskStatus.HELD: "held hold onhold blocked deferred waiting paused review inreview draft "
        "pinned",
        TaskStatus.COMPLETED: "completed complete done closed finished resolved fixed merged "
        "shipped released yes y true x 1 " + " ".join(TICKS),
        TaskStatus.FAILED: "failed",
        TaskStatus.CANCELLED: "cancelled canceled wontdo wontfix notplanned duplicate declined "
        "rejected invalid obsolete abandoned dropped cannotreproduce deleted skipped notabug "
        "worksforme",
    }.items()
    for word in words.split()
}

PRIORITY_WORDS = {
    word: priority
    for priority, words in {
        0: "critical urgent blocker",
        1: "highest",
        2: "high",
        4: "major",
        5: "medium normal",
        8: "low minor",
        9: "lowest trivial",
    }.items()
    for word in words.split()
}

NOT_WORK = frozenset(["message", "event", "agent", "role", "rig"])
"""The types of beads records that are its own bookkeeping."""


def tool_for(columns: Set[str], syntax: str) -> SourceTool | None:
    """The tool that wrote a list with these folded column names, if we know it."""
    if syntax in _JSON and columns == {"number", "title"}:
        return TOOLS["github"]
    for tool in TOOLS.values():
        if syntax in tool.syntaxes and any(
            set(each.split()) <= columns for each in tool.signatures
        ):
            return tool
    return None
