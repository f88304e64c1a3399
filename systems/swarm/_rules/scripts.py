"""Which words of a command another program will run as code, such as the one after `sh -c`."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class _Interpreter(NamedTuple):
    """How a program is given code on its command line. The texts are regular expressions."""

    names: str
    flag: str | None  # the option that takes the code; None if the code is an operand
    valued: str = ""  # the other options that take the next word
    operands: int = 0  # how many may come before the code, as the user does in `su USER -c`
    takes_rest: bool = False  # whether all later words are code too


_INTERPRETERS = (
    _Interpreter(
        "(a|ba|c|da|fi|k|mk|rba|tc|ya|z)?sh",
        "-[a-zA-Z]*c[a-zA-Z]*|--command",
        "[-+][a-zA-Z]*[oO][a-zA-Z]*|--rcfile|--init-file",
    ),
    _Interpreter("env", "-[iv]*S|--split-string", "-[uC]|--unset|--chdir", takes_rest=True),
    _Interpreter(
        "su|runuser|sg|flock|script",
        "-[a-zA-Z]*c|--(session-)?command",
        "-[sgGwE]|--(shell|group|timeout|wait|conflict-exit-code)",
        operands=1,
    ),
    _Interpreter("sudo", "-[EHn]*[is]$|--login|--shell", "-[ugD]", takes_rest=True),
    _Interpreter("i?python|pypy", "-[bBdEiIOPqRsSuvx]*c", "-[WX]"),
    _Interpreter("perl|ruby", "-[0-9acilnpstuvwTW]*[eE]", "-[ICr]"),
    _Interpreter("node|nodejs|bun|deno", "-pe|-[ep]|--eval|--print|eval", "-r|--require|--import"),
    _Interpreter("php", "-[rBRE]", "-[cd]"),
    _Interpreter("lua|luajit|R|Rscript|julia|osascript|octave|emacs", "-[eE]|--eval", "-[lt]"),
    _Interpreter("pwsh|powershell", "(?i:-c(ommand)?$)", takes_rest=True),
    _Interpreter("nix-shell|sbatch", "--(run|command|wrap)", operands=1000),
    _Interpreter("npx|expect", "-c|--call", "-p|--package"),
    # These languages can start a shell too.
    _Interpreter("psql", "-[a-zA-Z]*c$|--command", operands=1000),
    _Interpreter("mysql|mariadb", "-[a-zA-Z]*e$|--execute", operands=1000),
    _Interpreter("sqlite|duckdb", None, "-(separator|init)", operands=1, takes_rest=True),
    _Interpreter("g?sed", "-[Enrsuz]*e|--expression", operands=1000),
    _Interpreter("[gmn]?awk|g?sed", None, "-[vF]"),
    _Interpreter("ssh", None, "-[a-zA-Z]*[BbcDEeFIiJLlmOoPpQRSWw]", operands=1, takes_rest=True),
    _Interpreter("watch|parallel", None, "-[nj]", takes_rest=True),
)
_CODE_IS_ELSEWHERE = "-f|--file|--expression="  # the operand after one of these is no code
# Programs that run the rest of their command line.
_WRAPPERS = "env|nice|ionice|nohup|time|timeout|sudo|doas|stdbuf|setsid|taskset|flock|sshpass|xargs"


def positions(words: Sequence[str]) -> set[int]:
    """The indexes of the words that are code.

    An interpreter with a flag for its code is known anywhere in the command. One without is known
    only where it is run, so that `grep ssh FILE` has no code.
    """
    found: set[int] = set()
    names = [os.path.basename(word).rstrip("0123456789.") for word in words]
    for at, name in enumerate(names):
        is_run = at == 0 or re.fullmatch(_WRAPPERS, names[0])
        for interpreter in _INTERPRETERS:
            if (interpreter.flag or is_run) and re.fullmatch(interpreter.names, name):
                for code in _code(interpreter, words, at + 1):
                    found.update(range(code, len(words)) if interpreter.takes_rest else [code])
    return found


def _code(interpreter: _Interpreter, words: Sequence[str], start: int) -> Iterator[int]:
    flag, operands = interpreter.flag, interpreter.operands
    is_next = is_value = False
    for at, word in enumerate(words[start:], start):
        if is_value and not word.startswith("-"):
            is_value = False
            continue
        is_value = bool(re.fullmatch(interpreter.valued, word))
        if flag and re.match(flag, word):
            yield at  # the code may be attached, as in --eval=CODE
            is_next = bool(re.fullmatch(flag, word))
        elif is_value or word.startswith(("-", "+")):
            continue
        elif is_next:
            yield at
            is_next = False
        elif operands:
            operands -= 1
        else:
            if flag is None and not re.match(_CODE_IS_ELSEWHERE, words[at - 1]):
                yield at
            return
