"""Splits a Markdown checklist into headings and numbered items, whatever its dialect."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from swarm.plans.form import TICKS, Document, Place
from swarm.plans.readers.front_matter import FrontMatter

STEP_ID = r"(?:T\d+[a-z]?|V[A-Z]?\d+[a-z]?|VF|\d+(?:\.(?:\d+[a-z]?|X))+)"
MARKER = r"(?:\[[^\[\]\n]{1,30}\](?!\()|\(P\))"

_STAR = r"(?:\\?\*)"
_SIGN = r"(?:[xX]|[^\w\s\[\]]\ufe0f?)"
# A letter or a digit is a mark only before a step's id: "- [P] tasks may overlap" is a note.
_MARK = rf"(?:{_SIGN}|\w(?=\] +\**{STEP_ID}\b|\] +\d+\. ))"
_BOX = re.compile(
    rf"( *)(?:[-*+]|\d+[.)]) +\[ {{0,3}}({_MARK}?) {{0,3}}\]({_STAR}(?!\*))?(?: +|$)(.*)"
)
_BOXLESS = re.compile(r" *(?:(?P<bullet>[-*+]) +|(?=\d+\. ))(?P<text>.*)")
_COMMENT = re.compile(r"^ *<!--|<!--$")
_NUMBERED = re.compile(
    rf"""(?P<before>(?:{MARKER}\ *)*) (?P<bold>\*\*)? (?:Task\ )?
    (?P<id>{STEP_ID} | \d+(?=\.) | (?<=Task\ )\d+) [.:]? (?:(?(bold)(?P<shut>\*\*)|))?
    (?P<star>{_STAR})? :? (?:\ +|$) (?P<rest>.*)""",
    re.VERBOSE | re.IGNORECASE,
)
_LEADING_MARKERS = re.compile(rf"(?:(?:\*\*)?{MARKER}(?:\*\*)? *)*")
_HEADING = re.compile(r"(#{1,6}) +(.*)")
_HEADING_BOX = re.compile(rf"^\[( |{_SIGN})\] |\[( |{_SIGN})\]$")
_FENCE = re.compile(r" *(?:(?:[-*+]|\d+\.) +)?(`{3,}(?=[^`]*$)|~{3,})(.*)")
_HEREDOC = re.compile(r"""<<-? ?["']?([A-Z_]{2,})\b""")


@dataclass(slots=True)
class Heading:
    place: Place
    level: int
    text: str


@dataclass(slots=True)
class Item:
    place: Place
    id: str
    box: str
    """The mark in its checkbox: "x" for any tick, and nothing for an empty one."""
    indent: int
    optional: bool
    markers: list[str]
    title: str
    lines: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Outline:
    entries: list[Heading | Item] = field(default_factory=list)
    stray_boxes: list[Place] = field(default_factory=list)
    """Checkboxes that have no number and are not indented under a step."""
    code_blocks: list[tuple[Place, str]] = field(default_factory=list)
    """Fenced blocks that belong to no step."""
    commented_out: list[Place] = field(default_factory=list)
    """HTML comments that have steps inside."""
    boxless: list[Item] = field(default_factory=list)
    """Entries of the list that have a number and no checkbox."""


def read_outline(document: Document) -> Outline:
    header = FrontMatter(document)
    lines = [_tidy(line) for line in header.body.split("\n")]
    last_seen = {line.strip(): index for index, line in enumerate(lines)}
    outline = Outline()
    item: Item | None = None
    under_heading = False  # Whether `item` is a heading, whose body need not be indented.
    heredoc = ""  # The word that ends text pasted into a step, whose headings are not the plan's.
    index = comment_end = 0
    while index < len(lines):
        place = document.at(header.body_line + index)
        if index >= comment_end and not heredoc:
            comment_end = _blank_comment(lines, index, place, outline)
        line = lines[index]
        box, heading = _BOX.match(line), None if heredoc else _HEADING.match(line)
        margin = len(line) - len(line.lstrip())
        inside = item and (heredoc or under_heading or not line or margin > item.indent)
        taken = lines[index : _block_end(lines, index, place)]
        index += len(taken)
        if found := _box_item(box, place) or _heading_item(heading, place):
            item, under_heading, heredoc = found, box is None, ""
            outline.entries.append(found)
        elif heading:
            item = None
            outline.entries.append(Heading(place, len(heading[1]), heading[2]))
        elif not inside and (bare := _boxless_item(line, place, item, lines[index : index + 2])):
            item = None
            outline.boxless.append(bare)
        elif item and (inside or (not box and _continues(item, line))):
            item.lines += taken
            if box and heredoc:
                outline.stray_boxes.append(place)
            if line.strip() == heredoc:
                heredoc = ""
            elif (start := _HEREDOC.search(line)) and last_seen.get(start[1], -1) >= index:
                heredoc = start[1]
        else:
            item = None
            if box:
                outline.stray_boxes.append(place)
            elif len(taken) > 1:
                outline.code_blocks.append((place, "\n".join(taken[1:-1])))
    return outline


def _tidy(line: str) -> str:
    line = line.replace("\xa0", " ").rstrip()
    text = line.lstrip(" \t")
    return line[: len(line) - len(text)].expandtabs(4) + re.sub(r"^([-*+#]+)\t", r"\1 ", text)


def _block_end(lines: list[str], start: int, place: Place) -> int:
    """The index after the fenced block that opens at `start`, or else after that one line."""
    opening = _FENCE.match(lines[start])
    if opening is None:
        return start + 1
    for index in range(start + 1, len(lines)):
        text = lines[index].strip()
        if text.startswith(opening[1]) and not text.strip(opening[1][0]):
            return index + 1
    if any(_box_item(_BOX.match(line), place) for line in lines[start:]):
        raise place.error("this code fence is never closed, and hides the steps below; close it")
    return len(lines)


def _blank_comment(lines: list[str], start: int, place: Place, outline: Outline) -> int:
    """Blank out an HTML comment that opens at `start`, if it has steps or headings inside.

    Any other stays, as part of its step's text. Returns the index after the comment.
    """
    opening = _COMMENT.search(lines[start])
    if opening is None:
        return start
    end = next((n for n in range(start, len(lines)) if "-->" in lines[n]), len(lines) - 1)
    text = "\n".join(lines[start : end + 1])[opening.end() :]
    inner, closing, after = text.partition("-->")
    hidden = [line.strip() for line in inner.split("\n")]
    headings = list(filter(None, map(_HEADING.match, hidden)))
    if any(_box_item(_BOX.match(line), place) for line in hidden) or any(
        _heading_item(heading, place) for heading in headings
    ):
        if not closing:
            raise place.error("this comment is never closed, and hides the steps below; close it")
        outline.commented_out.append(place)
    elif not headings:
        return end + 1
    lines[start : end + 1] = [lines[start][: opening.start()].rstrip(), *[""] * (end - start)]
    lines[end] += after.strip()
    return end


def _boxless_item(line: str, place: Place, above: Item | None, below: list[str]) -> Item | None:
    """A line such as `- 4. Parent`, if it stands among the steps and is not just prose."""
    entry = _BOXLESS.match(line)
    found = entry and _item(entry["text"], place, box="", indent=0, optional=False)
    if not entry or not found:
        return None
    following = _box_item(_BOX.match(next(filter(None, below), "")), place)
    is_parent = following and following.id.startswith(found.id + ".")
    return found if is_parent or (above and entry["bullet"]) else None


def _continues(item: Item, line: str) -> bool:
    """Whether an unindented line carries on the step just above, with no blank line between."""
    return item.lines[-1:] != [""] and not re.fullmatch(r" *[-*_]{3,}", line)


def _box_item(box: re.Match[str] | None, place: Place) -> Item | None:
    if box is None:
        return None
    return _item(box[4], place, box=box[2], indent=len(box[1]), optional=bool(box[3]))


def _heading_item(heading: re.Match[str] | None, place: Place) -> Item | None:
    """A step written as `### Task 1.1: Title [x]`."""
    if heading is None or not re.match(r"(?i)(?:\[.\ufe0f?\] )?Task \w", heading[2]):
        return None
    box = _HEADING_BOX.search(heading[2])
    text = heading[2][: box.start()] + heading[2][box.end() :] if box else heading[2]
    mark = (box[1] or box[2]) if box else ""
    return _item(text.strip(), place, box=mark, indent=-1, optional=False)


def _item(text: str, place: Place, *, box: str, indent: int, optional: bool) -> Item | None:
    found = _NUMBERED.match(text)
    if found is None:
        return None
    rest = found["rest"]
    if found["bold"] and not found["shut"]:  # The whole title is bold.
        rest = rest.replace("**", "", 1)
    leading = _LEADING_MARKERS.match(rest)
    assert leading is not None  # The pattern matches the empty string.
    markers = [marker[1:-1] for marker in re.findall(MARKER, found["before"] + leading[0])]
    title = rest[leading.end() :]
    if title.endswith(" (P)"):
        title, markers = title.removesuffix(" (P)"), [*markers, "P"]
    key = re.sub(r"^[a-z]+", lambda letters: letters[0].upper(), found["id"])
    mark = "x" if box and box[0] in f"X{TICKS}" else box.strip()
    return Item(place, key, mark, indent, optional or bool(found["star"]), markers, title)
