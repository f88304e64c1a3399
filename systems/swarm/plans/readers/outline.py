"""Splits a Markdown checklist into headings and checkboxes, whatever its dialect.

markdown-it says which lines are headings, code and comments. Boxes are found in the other lines and
nest by their indentation, since people type `-[ ]` and indent by any amount.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from swarm.plans.model import TICKS, Document, Location
from swarm.plans.readers.front_matter import split_header

STEP_ID = r"(?:T\d+[a-z]?|V[A-Z]?\d+[a-z]?|VF|\d+(?:\.(?:\d+[a-z]?|X))+)"
MARKER = r"(?:\[[^\[\]\n]{1,30}\](?!\()|\(P\))"

_LEVELS = 7  # Headings and indents share one scale: a level is an indent plus this.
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
_LIST_ENTRY = re.compile(rf" *{_BULLET} +(.*)")
_SAYS_DONE = re.compile(
    rf"""(?:^|(?<=\s))[{TICKS}]\ufe0f?\W*(?i:done|completed?)?\W*$ | ^[{TICKS}]
    | [-\u2013\u2014:(\[*]\s*(?i:done|completed?)\W*$""",
    re.VERBOSE,
)
_STATUS_DONE = re.compile(r"(?i)\W*status\W+(?:done|completed?)\b")
_NUMBERED = re.compile(
    rf"""(?P<before>(?:{MARKER}\ *)*) (?P<bold>\*\*)? (?:Task\ )?
    (?P<id>{STEP_ID} | \d+(?=\.) | (?<=Task\ )\d+) [.:]? (?:(?(bold)(?P<shut>\*\*)|))?
    (?P<star>{_STAR})? :? (?:\ +|$) (?P<rest>.*)""",
    re.VERBOSE | re.IGNORECASE,
)
_LEADING_MARKERS = re.compile(rf"(?:(?:\*\*)?{MARKER}(?:\*\*)? *)*")
_HEADING_BOX = re.compile(rf"^\[( |{_SIGN})\] |\[( |{_SIGN})\]$")
_HERE_DOCUMENT = re.compile(r"""(?m)<<-? ?["']?([A-Z_]{2,})\b.*\n((?:(?!.*<<).*\n)*?)\1$""")


@dataclass(frozen=True, slots=True)
class Heading:
    """A heading, or a plain bullet that has checkboxes under it."""

    location: Location
    level: int
    text: str

    @property
    def is_bullet(self) -> bool:
        return self.level >= _LEVELS


@dataclass(slots=True)
class Checkbox:
    """A checkbox, or a step written as a heading, with the text that belongs to it."""

    location: Location
    mark: str
    """The mark in its box: "x" for any tick, and nothing for an empty one."""
    indent: int
    """Negative for a heading, so that all lines up to its next sibling count as inside it."""
    text: str
    """Its first line after the box. The title is that, less any number and markers."""
    title: str
    id: str = ""
    optional: bool = False
    markers: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    parent: Checkbox | None = None
    section: tuple[Heading, ...] = ()
    """The headings above it, outermost first."""
    box_lines: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Outline:
    entries: list[Heading | Checkbox] = field(default_factory=list)
    code_blocks: list[tuple[Location, str]] = field(default_factory=list)
    """Fenced blocks that belong to no step."""
    unread: list[tuple[Location, str]] = field(default_factory=list)
    """What looks like a step and is not taken for one, with the reason."""


class _Block(NamedTuple):
    """Lines that are read as one. A heading's `text` is without its signs."""

    kind: Literal["line", "heading", "code", "comment", "pasted"]
    location: Location
    lines: list[str]
    level: int = 0
    text: str = ""


def read_outline(document: Document) -> Outline:
    blocks = _blocks(document)
    outline = _Builder(has_criteria=True).build(blocks)
    boxes = [entry for entry in outline.entries if isinstance(entry, Checkbox)]
    headings = [box for box in boxes if box.id and box.indent < 0]
    # One "Task 12" is the file's title or chance, and must not make criteria of the boxes below.
    if len(headings) == 1 and (headings[0].indent == 1 - _LEVELS or not all(b.id for b in boxes)):
        return _Builder(has_criteria=False).build(blocks)
    return outline


def _blocks(document: Document) -> list[_Block]:
    """The document after its front matter, in order."""
    lines = [_tidy(line) for line in document.text.split("\n")]
    index = document.text.count("\n") - split_header(document)[1].count("\n")
    if any(map(_BOX.match, lines[:index])):  # It was two horizontal rules.
        index = 0
    lines[:index] = [""] * index
    special, blocks = _special_blocks(document, lines), []
    while index < len(lines):
        blocks.append(special.get(index) or _Block("line", document.at(index + 1), [lines[index]]))
        index += len(blocks[-1].lines)
    return blocks


def _special_blocks(document: Document, lines: list[str]) -> dict[int, _Block]:
    """The headings, code, comments and here-documents, by the index of their first line."""
    from markdown_it import MarkdownIt

    # The parser gets no indentation, which CommonMark would take for code or for the end of a
    # fence, and no HTML but comments, since a tag such as <details> hides the lines below it.
    source = re.sub(r"(?m)^ *(?:<(?!!--)|(?:[-*+]|\d+\.) +(?=```|~~~))?", "", "\n".join(lines))
    visible, blocks = source.split("\n"), {}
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
            level, text = int(token.tag[1]), tokens[number + 1].content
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


class _Builder:
    """Gives each block to the step that it belongs to. It is used once."""

    def __init__(self, *, has_criteria: bool) -> None:
        self.has_criteria = has_criteria  # whether boxes under a heading step are its criteria
        self.outline = Outline()
        self.section: list[Heading] = []
        self.enclosing: list[Checkbox] = []
        self.current: Checkbox | None = None  # what the last block belonged to
        self.criteria: dict[Location, list[Checkbox]] = {}  # the boxes under each heading step

    def build(self, blocks: list[_Block]) -> Outline:
        for block, following in zip(blocks, [*blocks[1:], None], strict=False):
            self._read(block, following.lines[0] if following else "")
        for entry in self.outline.entries:
            if isinstance(entry, Checkbox) and entry.indent < 0 and not entry.box_lines:
                _judge_heading(entry, self.criteria.get(entry.location, []))
        return self.outline

    def _read(self, block: _Block, next_line: str) -> None:
        box, is_heading = _checkbox(block), block.kind == "heading"
        if is_heading:
            self._leave(block.level - _LEVELS)
            if not box and (not self.has_criteria or block.text.lower().startswith("phase")):
                self.enclosing.clear()
                self.current = None
        if box and not box.text and _margin(next_line) <= _margin(block.lines[0]):
            self._report(block, "this checkbox has no text, so it is not a task")
        elif box and self._is_task(box):
            self._leave(box.indent)
            box.parent, box.section, self.current = self.current, tuple(self.section), box
            self.enclosing.append(box)
            self.outline.entries.append(box)
            if _has_a_box(f"text {box.text}"):
                self._report(block, "only the first box of a line is a task")
        elif is_heading and not self.enclosing:
            self.section.append(Heading(block.location, block.level, block.text))
            self.outline.entries.append(self.section[-1])
        elif owner := self._owner(block):
            owner.lines += block.lines if owner is self.current else ["", *block.lines]
            self.current = owner
            if not box and any(map(_has_a_box, block.lines)):
                name = owner.id or repr(owner.title[:60])
                self._report(block, f"this is part of the text of {name}, so its box is no task")
        else:
            self._skip(block)

    def _is_task(self, box: Checkbox) -> bool:
        step = next((each for each in reversed(self.enclosing) if each.indent < 0), None)
        if step is None or box.indent < 0:
            return True
        self.criteria.setdefault(step.location, []).append(box)
        return bool(box.id) or not (step.id and self.has_criteria)

    def _leave(self, indent: int) -> None:
        """Close the open boxes and sections that are at `indent` or deeper."""
        while self.enclosing and self.enclosing[-1].indent >= indent:
            self.enclosing.pop()
        while self.section and self.section[-1].level >= indent + _LEVELS:
            self.section.pop()
        self.current = self.enclosing[-1] if self.enclosing else None

    def _owner(self, block: _Block) -> Checkbox | None:
        """The step whose text a block is part of."""
        current, line = self.current, block.lines[0]
        if current is None or block.kind == "pasted" or not line:
            return current
        for box in reversed(self.enclosing):
            if _margin(line) > box.indent and (box is current or box.indent >= 0 or not current.id):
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
        line, has_a_box = block.lines[0], any(map(_has_a_box, block.lines))
        number = _number_without_box(line)
        if block.kind == "code":
            self.outline.code_blocks.append((block.location, "\n".join(block.lines[1:-1])))
        if has_a_box and block.kind in ("code", "comment"):
            self._report(block, f"the checkboxes in this {block.kind} block are not tasks")
        elif has_a_box:
            self._report(block, "this is not a task; write a task as '- [ ] Title'")
        elif number and self.current and self.current.id:
            self._report(block, f"{number} has no checkbox, so it is not a task")
        if entry := _LIST_ENTRY.match(line):  # What is under it is no child of an earlier box.
            self._leave(_margin(line))
            if not (number or self.enclosing):
                self.section.append(Heading(block.location, _margin(line) + _LEVELS, entry[1]))
        self.current = None

    def _report(self, block: _Block, reason: str) -> None:
        self.outline.unread.append((block.location, reason))


def _has_a_box(line: str) -> bool:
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
        mark = re.search(r"\S+", inside) or re.search(r"\s?", inside)
        assert mark is not None  # The second pattern matches the empty string.
        return f"[{inside[: mark.start()]}x{inside[mark.end() :]}{box['end']}"

    box = r"\[(?P<inside>\s*(?:[^\s\[\]\\]\ufe0f?)?\s*)(?P<end>\\?\])"
    if re.match(r"\ufeff?#+\s+(?!\s|\[.\ufe0f?\] )", line):  # A heading may end with its box.
        box += r"(?=\s*$)"
    return re.sub(f"{box}|[☐☑☒]", tick, line, count=1)


def _tidy(line: str) -> str:
    line = line.replace("\xa0", " ").rstrip()
    text = line.lstrip(" \t")
    return line[: len(line) - len(text)].expandtabs(4) + re.sub(r"^([-*+#]+)\t", r"\1 ", text)


def _number_without_box(line: str) -> str | None:
    """The number in a line such as `- 4. Parent`."""
    entry = re.match(r" *[-*+] +(.*)", line)
    found = entry and _NUMBERED.match(entry[1])
    return found["id"] if found else None


def _checkbox(block: _Block) -> Checkbox | None:
    """The step that a block is: a box, `### Task 1.1: Title`, or any heading with a box."""
    location = block.location
    if block.kind == "heading":
        found = _HEADING_BOX.search(block.text)
        text = _HEADING_BOX.sub("", block.text, count=1).strip()
        mark = (found[1] or found[2]) if found else ""
        box = _numbered(text, location, mark, block.level - _LEVELS)
        box.box_lines = [location.line] if found else []
        return box if found or (box.id and re.match(r"(?i)Task \w", text)) else None
    if block.kind != "line" or not (found := _BOX.match(block.lines[0])):
        return None
    mark = found["mark"] or found["plain"] or ("x" if found["ballot"] in ("☑", "☒") else "")
    box = _numbered(found["text"], location, mark, len(found["indent"].replace("> ", "", 1)))
    box.optional |= bool(found["star"])
    box.box_lines = [location.line]
    return box


def _numbered(text: str, location: Location, mark: str, indent: int) -> Checkbox:
    """A checkbox, with the number and the markers taken out of its title if it has a number."""
    mark = "x" if mark and mark[0] in f"xX{TICKS}" else mark.strip()
    box = Checkbox(location, mark, indent, text, title=text)
    found = _NUMBERED.match(text)
    if found is None:
        return box
    rest = found["rest"]
    if found["bold"] and not found["shut"]:  # The whole title is bold.
        rest = rest.replace("**", "", 1)
    leading = _LEADING_MARKERS.match(rest)
    assert leading is not None  # The pattern matches the empty string.
    box.markers = [marker[1:-1] for marker in re.findall(MARKER, found["before"] + leading[0])]
    box.title = rest[leading.end() :]
    if box.title.endswith(" (P)"):
        box.title, box.markers = box.title.removesuffix(" (P)"), [*box.markers, "P"]
    box.id = re.sub(r"^[a-z]+", lambda letters: letters[0].upper(), found["id"])
    box.optional = bool(found["star"])
    return box
