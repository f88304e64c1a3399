"""Splits a Markdown checklist into headings and checkboxes, whatever its dialect.

markdown-it says which lines are headings, code and comments. Boxes are found in the other lines and
nest by their indentation, since people type `-[ ]` and indent by any amount.
"""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from swarm.plans.model import Document, Location
from swarm.plans.readers.cells import TICKS
from swarm.plans.readers.task_files import split_header

STEP_ID = r"(?:T\d+[a-z]?|V[A-Z]?\d+[a-z]?|VF|\d+(?:\.(?:\d+[a-z]?|X))+)"
MARKER = r"(?:\[[^\[\]\n]{1,30}\](?!\()|\(P\))"

_LEVELS = 7  # A heading's level is its depth minus this, which puts it above any indented box.
_STAR = r"(?:\\?\*)"
_SIGN = r"(?:[xX]|[^\w\s\[\]]\ufe0f?)"
# A letter or a digit is a mark only before a step's id: "- [P] tasks may overlap" is a note.
_MARK = rf"(?:{_SIGN}|\w(?=\] +\**{STEP_ID}\b|\] +\d+\. ))"
_BULLET = r"(?:[-*+\u2022\u2013]|\d+[.)])"
_BOX = re.compile(
    rf"""(?P<indent>\ *+(?:>\ *+)*+)
    (?: {_BULLET}\ +\[\ {{0,3}}(?P<mark>(?-x:{_MARK})?)\ {{0,3}}\]
        (?P<star>{_STAR}(?!\*))? (?:\ +|$)
      # With the bullet or a space left out, only the plainest marks make a box.
      | (?:{_BULLET}\ *){{0,2}} \\?\[\ ?(?P<plain>[xX{TICKS}\ ]|(?=\]\ ))\ ?\\?\] (?![(:])\ *
      | (?:{_BULLET}\ *)? (?P<ballot>[☐☑☒])\ufe0f?\ *
    ) (?P<text>.*)""",
    re.VERBOSE,
)
# What a reader would take for a box, anywhere in a line. If it is no task, that is reported.
_LIKE_A_BOX = re.compile(
    rf"""(?:^[^a-zA-Z]*|\|\ *|\s{_BULLET}\ ) \[[\ xX{TICKS}]\](?![(\[:]) | \s\[\ \]\ \w | [☐☑☒⬜🔲]
    | ^\ *{_BULLET}\ *
      (?: \[(?:[^\W\dPxX]|(?i:xx|done|todo|wip|in\ progress))\]\ | \[\s*\] | \[[xX]\]:
        | [(\uff08\uff3b\u3010][\sxX{TICKS}][)\uff09\uff3d\u3011] )
    | <input\ [^<>]*checkbox""",
    re.VERBOSE,
)
_BOX_SIGN = re.compile(r"[\[(<\uff08\uff3b\u3010☐☑☒⬜🔲]")
_LIST_ENTRY = re.compile(rf" *{_BULLET} +(.*)")
_SAYS_DONE = re.compile(
    rf"""(?:^|(?<=\s))[{TICKS}]\ufe0f?\W*(?i:done|completed?)?\W*$ | ^[{TICKS}]
    | (?:\s[-(\[*]+|:\s|[\u2013\u2014])\s*(?i:done|completed?)[^\w?]*$  # not "auto-complete"
    """,
    re.VERBOSE,
)
# "Status: done", but not a sentence that begins so, such as "Status: done hides the row".
_STATUS_DONE = re.compile(r"(?i)\W*status\W+(?:done|completed?)\b(?!`? +(?!(?:on|in|by|at) )[a-z])")
_NUMBERED = re.compile(
    rf"""(?P<before>(?:{MARKER}\ *)*) (?P<bold>\*\*)? (?:Task\ )?
    (?P<id>{STEP_ID} | \d+(?=\.) | (?<=Task\ )\d+) [.:]? (?:(?(bold)(?P<shut>\*\*)|))?
    (?P<star>{_STAR})? :? (?:\ +|$) (?P<rest>.*)""",
    re.VERBOSE | re.IGNORECASE,
)
_LEADING_MARKERS = re.compile(rf"^(?:(?:\*\*)?{MARKER}(?:\*\*)? *)*")
_HEADING_BOX = re.compile(rf"^\[( |{_SIGN})\] |\[( |{_SIGN})\]$")
_HERE_DOCUMENT = re.compile(r"""(?m)<<-? ?["']?([A-Z_]{2,})\b.*\n((?:(?!.*<<).*\n)*?) *\1$""")
# A list item that opens and closes no block, and is not carried on by an unindented line.
_PLAIN_ITEM = re.compile(r"(?m)^ *(?:[-*+]|1\.) (?!.*(?:```|~~~|<!--|-->)).*(?=\n(?:\n|[-*+] | ))")


class Heading(NamedTuple):
    """A heading, or a plain bullet that has checkboxes under it."""

    location: Location
    level: int  # its indent; negative for a heading, so that all lines below it are inside it
    text: str

    @property
    def depth(self) -> int:
        return self.level + _LEVELS


@dataclass(slots=True, eq=False)
class Checkbox:
    """A checkbox, or a step written as a heading, with the text that belongs to it."""

    location: Location
    level: int  # as for a Heading
    mark: str  # "x" for any tick, and nothing for an empty box
    text: str  # its first line, after the box
    title: str  # that, less any number and markers
    box_lines: list[int]
    id: str = ""
    key: str = ""  # unique, unlike its id
    optional: bool = False
    markers: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    parent: "Checkbox | None" = None
    section: tuple[Heading, ...] = ()  # the headings above it, outermost first


class _Block(NamedTuple):
    """Lines that are read as one. A heading's `text` is without its signs."""

    kind: Literal["line", "heading", "code", "comment", "pasted"]
    location: Location
    lines: list[str]
    level: int = 0
    text: str = ""


class Outline:
    """Gives each block to the step that it belongs to."""

    def __init__(self, blocks: list[_Block], *, has_criteria: bool) -> None:
        self.entries: list[Heading | Checkbox] = []
        self.code_blocks: list[tuple[Location, str]] = []  # those that belong to no step
        self.unread: list[tuple[Location, str]] = []  # what only looks like a step, and why
        self._has_criteria = has_criteria  # whether boxes under a heading step are its criteria
        self._criteria: dict[Checkbox, list[Checkbox]] = {}
        self._section: list[Heading] = []
        self._enclosing: list[Checkbox] = []
        self._current: Checkbox | None = None  # what the last block belonged to
        for block, following in zip(blocks, [*blocks[1:], None], strict=False):
            self._read(block, following.lines[0] if following else "")
        self.boxes = [entry for entry in self.entries if isinstance(entry, Checkbox)]
        for step in self.boxes:
            if not step.box_lines:
                _judge_heading(step, self._criteria.get(step, []))

    def _read(self, block: _Block, next_line: str) -> None:
        box, is_heading = _checkbox(block), block.kind == "heading"
        if is_heading:
            self._leave(block.level)
            if not box and (not self._has_criteria or block.text.lower().startswith("phase")):
                self._enclosing, self._current = [], None
        if box and not box.text and _margin(next_line) <= _margin(block.lines[0]):
            self.unread.append((block.location, "this checkbox has no text, so it is not a task"))
        elif box and self._is_task(box):
            self._leave(box.level)
            box.parent, box.section, self._current = self._current, tuple(self._section), box
            self._enclosing.append(box)
            self.entries.append(box)
            if _has_a_box(f"text {box.text}"):
                self.unread.append((block.location, "only the first box of a line is a task"))
        elif is_heading and not self._enclosing:
            self._section.append(Heading(block.location, block.level, block.text))
            self.entries.append(self._section[-1])
        elif owner := self._owner(block):
            owner.lines += block.lines if owner is self._current else ["", *block.lines]
            self._current = owner
            if not box and any(map(_has_a_box, block.lines)):
                reason = f"this is part of the text of {owner.id or repr(owner.title[:60])}"
                self.unread.append((block.location, f"{reason}, so its box is no task"))
        else:
            self._skip(block)

    def _is_task(self, box: Checkbox) -> bool:
        step = next((each for each in reversed(self._enclosing) if each.level < 0), None)
        if step is None or box.level < 0:
            return True
        self._criteria.setdefault(step, []).append(box)
        return bool(box.id) or not (step.id and self._has_criteria)

    def _leave(self, level: int) -> None:
        """Close the open boxes and sections that are at `level` or deeper."""
        for opened in (self._enclosing, self._section):
            while opened and opened[-1].level >= level:
                opened.pop()
        self._current = self._enclosing[-1] if self._enclosing else None

    def _owner(self, block: _Block) -> Checkbox | None:
        """The step whose text a block is part of."""
        current, line = self._current, block.lines[0]
        if current is None or block.kind == "pasted" or not line:
            return current
        for box in reversed(self._enclosing):
            if _margin(line) > box.level and (box is current or box.level >= 0 or not current.id):
                return box
        # An unindented line carries on the step just above, if no blank line is between them.
        if current.lines[-1:] == [""] or block.kind == "comment" or _number_without_box(line):
            return None
        if current.id:
            return None if re.fullmatch(r" *[-*_]{3,}", line) else current
        wraps = re.match(r" *(?!```)[\w(`\"']", line) and not line.endswith(":")
        return current if wraps and not _LIST_ENTRY.match(line) else None

    def _skip(self, block: _Block) -> None:
        """Pass over text that belongs to no step, noting what could be mistaken for one."""
        kind, location, lines = block[:3]
        number, has_a_box = _number_without_box(lines[0]), any(map(_has_a_box, lines))
        if kind == "code":
            self.code_blocks.append((location, "\n".join(lines[1:-1])))
        if has_a_box and kind in ("code", "comment"):
            self.unread.append((location, f"the checkboxes in this {kind} block are not tasks"))
        elif has_a_box:
            self.unread.append((location, "this is not a task; write a task as '- [ ] Title'"))
        elif number and self._current and self._current.id:
            self.unread.append((location, f"{number} has no checkbox, so it is not a task"))
        if entry := _LIST_ENTRY.match(lines[0]):  # What is under it is no child of an earlier box.
            self._leave(_margin(lines[0]))
            if not (number or self._enclosing):
                self._section.append(Heading(location, _margin(lines[0]), entry[1]))
        self._current = None


def read_outline(document: Document) -> Outline:
    lines = [_tidy(line) for line in document.text.split("\n")]
    index = document.text.count("\n") - split_header(document)[1].count("\n")
    boxes = {n: box for n, line in enumerate(lines[:index], 1) if (box := _BOX.match(line))}
    if not all(box["indent"] for box in boxes.values()):  # two horizontal rules, not front matter
        index, boxes = 0, {}
    lines[:index] = [""] * index
    special, blocks = _special_blocks(document, lines), []
    while index < len(lines):
        blocks.append(special.get(index) or _Block("line", document.at(index + 1), [lines[index]]))
        index += len(blocks[-1].lines)

    outline = Outline(blocks, has_criteria=True)
    headings = [box for box in outline.boxes if box.id and box.level < 0]
    # A lone heading such as "Task 12" is likely the file's title. The boxes below it stay tasks.
    is_mixed = not all(box.id for box in outline.boxes)
    if len(headings) == 1 and (headings[0].level == 1 - _LEVELS or is_mixed):
        outline = Outline(blocks, has_criteria=False)
    reason = "this box is in the front matter, so it is not a task"
    outline.unread += [(document.at(n), reason) for n, box in boxes.items() if box["text"]]
    return outline


def _special_blocks(document: Document, lines: list[str]) -> dict[int, _Block]:
    """The headings, code, comments and here-documents, by the index of their first line."""
    from markdown_it import MarkdownIt

    # The parser gets no indentation, which CommonMark would take for code or for the end of a
    # fence, and no HTML but comments, since a tag such as <details> hides the lines below it.
    margins = re.compile(r"(?m)^ *(?:<(?!!--)|(?:[-*+]|\d+\.) +(?=```|~~~))?")
    source, blocks = "\n".join(lines), {}
    # Nor does it get the plain list items, which would take nearly all of its time.
    visible = margins.sub("", _PLAIN_ITEM.sub("", source)).split("\n")
    start = position = 0
    for found in _HERE_DOCUMENT.finditer(source):  # A pull request's text has headings and boxes.
        start, position = start + source.count("\n", position, found.start(2)), found.start(2)
        end = start + found[2].count("\n") + 1
        blocks[start] = _Block("pasted", document.at(start + 1), lines[start:end])
        visible[start:end] = [""] * (end - start)

    tokens = MarkdownIt("commonmark").disable("inline").parse("\n".join(visible) + "\n")
    for number, token in enumerate(tokens):
        start, end = token.map or (0, 0)
        location, is_open = document.at(start + 1), False
        if token.type == "heading_open" and token.level == _margin(lines[start]) == 0:
            level, text = int(token.tag[1]) - _LEVELS, tokens[number + 1].content
            if not any(map(_BOX.match, lines[start:end])):  # `-[ ] A` above a horizontal rule
                blocks[start] = _Block("heading", location, lines[start:end], level, text)
        elif token.type == "fence":
            blocks[start] = _Block("code", location, lines[start:end])
            is_open = token.content.count("\n") > end - start - 2
        elif token.type == "html_block" and token.level == 0:
            blocks[start] = _Block("comment", location, lines[start:end])
            is_open = "-->" not in token.content
        elif token.type == "inline":
            is_open = token.content.endswith("<!--")  # which CommonMark ends with its paragraph
        if is_open and any(map(_BOX.match, lines[start + 1 :])):
            what = "code fence" if token.type == "fence" else "comment"
            raise location.error(
                f"this {what} is never closed, or does not begin its line, and may hide steps; "
                "open it on a line of its own, and close it"
            )
    return blocks


def _has_a_box(line: str) -> bool:
    if not _BOX_SIGN.search(line):  # Most lines have none, and this is quick to see.
        return False
    return bool(_BOX.match(line) or _LIKE_A_BOX.search(re.sub("`[^`]*`", "", line)))


def _margin(line: str) -> int:
    return len(line) - len(line.lstrip())


def _judge_heading(step: Checkbox, boxes: list[Checkbox]) -> None:
    """A heading without a box is done if it says so, or if all the boxes under it are ticked."""
    step.box_lines = [box.location.line for box in boxes if not box.id]
    says_done = _SAYS_DONE.search(step.title[-60:]) or any(map(_STATUS_DONE.match, step.lines))
    if says_done or (boxes and all(box.mark == "x" for box in boxes)):
        step.mark = "x"


def ticked(line: str) -> str:
    """A checkbox's line, just as it is in the file, with the box ticked."""

    def tick(box: re.Match[str]) -> str:
        if box[0] == "☐":
            return "☑"
        if re.search(f"[xX{TICKS}☒]", box[0]):
            return box[0]
        inside = box["inside"]
        mark = r"\S+" if inside.strip() else r"\s?"
        return f"[{re.sub(mark, 'x', inside, count=1)}{box['end']}"

    box = r"\[(?P<inside>\s*(?:[^\s\[\]\\]\ufe0f?)?\s*)(?P<end>\\?\])"
    if re.match(r"\ufeff?#+\s+(?!\s|\[.\ufe0f?\] )", line):  # A heading may end with its box.
        box += r"(?=\s*$)"
    return re.sub(f"{box}|[☐☑☒]", tick, line, count=1)


def _tidy(line: str) -> str:
    line = line.replace("\xa0", " ").rstrip()
    if "\t" not in line:
        return line
    text = line.lstrip(" \t")
    return line[: len(line) - len(text)].expandtabs(4) + re.sub(r"^([-*+#]+)\t", r"\1 ", text)


def _number_without_box(line: str) -> str | None:
    """The number in a line such as `- 4. Parent`."""
    entry = re.match(r" *[-*+] +(.*)", line)
    found = entry and _NUMBERED.match(entry[1])
    return found["id"] if found else None


def _checkbox(block: _Block) -> Checkbox | None:
    """The step that a block is: a box, `### Task 1.1: Title`, or any heading with a box."""
    if block.kind == "heading":
        found = _HEADING_BOX.search(block.text)
        text, level = _HEADING_BOX.sub("", block.text, count=1).strip(), block.level
        mark = (found[1] or found[2]) if found else ""
    elif found := _BOX.match(block.lines[0]) if block.kind == "line" else None:
        text, level = found["text"], len(found["indent"].replace("> ", "", 1))
        mark = found["mark"] or found["plain"] or ("x" if found["ballot"] in ("☑", "☒") else "")
    else:
        return None
    mark = "x" if mark and mark[0] in f"xX{TICKS}" else mark.strip()
    box = Checkbox(block.location, level, mark, text, text, [block.location.line] if found else [])
    box.optional = bool(found and level >= 0 and found["star"])
    if numbered := _NUMBERED.match(text):
        _take_number(box, numbered)
    return box if found or (box.id and re.match(r"(?i)Task \w", text)) else None


def _take_number(box: Checkbox, found: re.Match[str]) -> None:
    """Move a box's number and markers out of its title."""
    rest = found["rest"]
    if found["bold"] and not found["shut"]:  # The whole title is bold.
        rest = rest.replace("**", "", 1)
    box.title = _LEADING_MARKERS.sub("", rest)
    markers = found["before"] + rest.removesuffix(box.title)
    box.markers = [marker[1:-1] for marker in re.findall(MARKER, markers)]
    if box.title.endswith(" (P)"):
        box.title, box.markers = box.title.removesuffix(" (P)"), [*box.markers, "P"]
    box.id = re.sub(r"^[a-z]+", lambda letters: letters[0].upper(), found["id"])
    box.optional |= bool(found["star"])
