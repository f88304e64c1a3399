"""A command with replacement strings, and the command that it becomes for a row of inputs."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from typing import NamedTuple

from swarm._commands.inputs import Inputs, Row
from swarm._rules import commands, scripts
from swarm.errors import InvalidInput


def _stem(path: str) -> str:
    return re.sub(r"\.[^/.]*\Z", "", path)


def _folder(path: str) -> str:
    """As dirname(1) gives it."""
    return os.path.dirname(path.rstrip("/")).rstrip("/") or ("/" if path[:1] == "/" else ".")


_MODIFIERS: dict[str, Callable[[str], str]] = {
    "": str,
    ".": _stem,
    "/": os.path.basename,
    "//": _folder,
    "/.": lambda path: _stem(os.path.basename(path)),
}
_COUNTERS = ("#", "%")
_BRACES = re.compile(r"(\{=.*?=\}|\{[^{}]*\})", re.DOTALL)
_OURS = re.compile(r"(?P<column>.*?)(?P<modifier>/\.|//|/|\.|)", re.DOTALL)
_PARALLELS = re.compile(  # those of GNU parallel 20221122 that we lack, with --plus included
    r"""
    =.*= | 0[./]* | -?\d*\s*(?:
        \+/ | \+?\.{1,3} | /\.{2,3} | [#%^].* | ,(?!\d*\Z).* | :-.+ | :\d+(?::\d+)? | /.+/.*
        | choose_k | uniq | slot | host | sshlogin | hgrp | agrp
    ) | -?\d+\s+[./]*
    """,
    re.VERBOSE | re.DOTALL,
)
_OPERATOR = re.compile(r"\s*(\d?>|<(?!.*>)|[|&;])|\{\S*\};\Z")  # at the start of a word
_COMMAND_LINE = re.compile(r"[\s}](\d?>|[<|]|&&)|;\s|\$\(|`")
_AS_ARGUMENT = """pass the input as an argument, as in sh -c 'gzip < "$1" > "$1.gz"' sh {}"""


class _Field(NamedTuple):
    column: int | None  # an index into the row; None is all of it
    modifier: str

    def values(self, row: Row, number: int) -> list[str]:
        if self.modifier in _COUNTERS:
            return [str(number) if self.modifier == "#" else commands.PROCESS_NUMBER]
        if self.column is not None:
            row = (row[self.column],) if -len(row) <= self.column < len(row) else ()
        return [_MODIFIERS[self.modifier](value) for value in row]


_Word = list[str | _Field]


class Template:
    """Raises InvalidInput for a command that would not do what it does under GNU parallel.

    With `is_quoted`, words that a shell would act on are meant as text.
    """

    def __init__(self, command: Sequence[str], inputs: Inputs, is_quoted: bool = False) -> None:
        self._inputs, self._is_quoted = inputs, is_quoted
        self.words = list(command) if is_quoted else _without_shell_syntax(command)
        self._parts = self._parse_command()
        if not any(isinstance(part, _Field) for word in self._parts for part in word):
            self.words.append("{}")
            self._parts = self._parse_command()

    def argv(self, row: Row, number: int) -> list[str]:
        """The command for the row that comes `number`th, counting from 1."""
        absent = [""] if self._is_quoted else []  # for a column that this row lacks
        argv = [word for parts in self._parts for word in _expand(parts, row, number) or absent]
        options = [value for value in row if re.match("--?[a-zA-Z]", value)]
        for at in scripts.positions(argv) if options else ():
            if argv[at] in options:
                raise InvalidInput(
                    f"the input {argv[at]!r:.80} would be taken for an option that gives code; if "
                    "it names a file, write ./{} for {}"
                )
        return argv

    def line(self, row: Row, number: int) -> str:
        """That command as a line for a shell, quoted as GNU parallel would."""
        if self._is_quoted:
            words = list(map(_quote, self.argv(row, number)))
        else:
            quoted = ([shlex.quote(p) if isinstance(p, str) else p for p in w] for w in self._parts)
            words = [word for parts in quoted for word in _expand(parts, row, number, _quote)]
        return " ".join(words).replace(commands.PROCESS_NUMBER, "1")

    def text(self, text: str) -> Callable[[Row, int], str]:
        """A function that fills in another text, such as a description."""
        parts = self._parse(text, is_code=False)
        return lambda row, number: commands.readable(" ".join(_expand(parts, row, number)))

    def _parse_command(self) -> list[_Word]:
        code = scripts.positions(self.words)
        parsed = [self._parse(word, at in code) for at, word in enumerate(self.words)]
        for at, (word, parts) in enumerate(zip(self.words, parsed, strict=True)):
            # Any program may hand such a word to a shell, and GNU parallel would.
            if (
                parts != [word]
                and _COMMAND_LINE.search(word)
                and not (self._is_quoted or at in code)
            ):
                raise InvalidInput(
                    f"{word!r:.80} has an input among shell syntax. If no shell will see it, add "
                    f"-q. Otherwise {_AS_ARGUMENT}"
                )
        return parsed

    def _parse(self, word: str, is_code: bool) -> _Word:
        parts: _Word = []
        text, *rest = _BRACES.split(word)
        for braces, after in zip(rest[::2], rest[1::2], strict=True):
            # ${1} and ${name%.txt} are a script's own.
            is_variable = is_code and text.endswith("$") and braces != "{}"
            field = None if is_variable else self._field(braces[1:-1])
            if field is None:
                if not is_variable:
                    self._refuse_unknown(braces, may_be_name=not is_code and text[-1:] != "%")
                text += braces + after
                continue
            if is_code and field.modifier not in _COUNTERS:
                raise InvalidInput(
                    f"{braces} is inside a script, which would run each input as code; "
                    f"{_AS_ARGUMENT}"
                )
            self._check_column(braces, field)
            parts += [text, field] if text else [field]
            text = after
        return [*parts, text] if text or not parts else parts

    def _field(self, inside: str) -> _Field | None:
        names = self._inputs.names or []
        if inside in _COUNTERS:
            return _Field(None, inside)
        if inside and inside in names:
            return _Field(names.index(inside), "")
        found = _OURS.fullmatch(inside)
        assert found is not None, "it matches any text"
        column, modifier = found.groups()
        if not column:
            return _Field(None, modifier)
        if column in names:
            return _Field(names.index(column), modifier)
        if re.fullmatch(r"-?0*[1-9][0-9]{0,8}", column):
            return _Field(int(column) - 1 if int(column) > 0 else int(column), modifier)
        return None

    def _check_column(self, braces: str, field: _Field) -> None:
        width = self._inputs.width
        if self._inputs.rows and field.column is not None and not -width <= field.column < width:
            raise InvalidInput(
                f"{braces} stands for a column, and no input has more than {width}; split the "
                "lines with --colsep, or add a source with :::. In a regular expression, write "
                "{2,2} for {2}"
            )

    def _refuse_unknown(self, braces: str, may_be_name: bool) -> None:
        names = self._inputs.names
        if names == []:  # there is not even a header, so nothing will run
            return
        if names and may_be_name and re.fullmatch(r"\{\w[\w -]*[./]*\}", braces):
            raise InvalidInput(
                f"{braces:.80} names no column. The first line gave {names!r:.300}; it must be "
                "the header, and --colsep must match what separates its names"
            )
        if _PARALLELS.fullmatch(braces[1:-1]):
            raise InvalidInput(
                f"GNU parallel's replacement string {braces:.80} is not supported; use {{}}, "
                f"{{.}}, {{/}}, {{//}}, {{/.}}, {{#}}, {{%}} or {{2}}, or {_AS_ARGUMENT}"
            )


def _without_shell_syntax(command: Sequence[str]) -> list[str]:
    """The words of the command, which may have been given in quotes as one.

    GNU parallel hands the words to a shell, so one such as '>' would mean something else there.
    """
    first, *rest = command
    code = scripts.positions(command)
    texts = (word for at, word in enumerate(rest, 1) if at not in code or " " not in word)
    words, syntax = [first], next(filter(_OPERATOR.match, texts), None)
    if not shutil.which(first):
        syntax = commands.shell_syntax(first, "the command") or syntax
        words = commands.words_of(first, "the command") or words
    if f"BASH_FUNC_{words[0]}%%" in os.environ:
        raise InvalidInput(
            f"{words[0]} is a function of bash, and no shell runs the command; write "
            f"""bash -c '{words[0]} "$@"' bash {{}}"""
        )
    if syntax:
        raise InvalidInput(
            f"no shell runs the command, so {syntax!r:.80} would be passed on as text. If it is "
            f"text, give each word apart and add -q. Otherwise name the shell, and {_AS_ARGUMENT}"
        )
    return [*words, *rest]


def _expand(parts: _Word, row: Row, number: int, quote: Callable[[str], str] = str) -> list[str]:
    """The words that one becomes. Each value of a row after the first begins a new word."""
    words = [""]
    for part in parts:
        values = [part] if isinstance(part, str) else list(map(quote, part.values(row, number)))
        if not values and len(parts) == 1:
            return []
        words[-1] += "".join(values[:1])
        words += values[1:]
    return words


def _quote(value: str) -> str:
    if re.fullmatch(r"[-+./\w]+", value.replace(commands.PROCESS_NUMBER, "1"), re.ASCII):
        return value
    quoted = "'" + value.replace("'", "'\"'\"'") + "'"
    return quoted.removeprefix("''").removesuffix("''") or "''"
