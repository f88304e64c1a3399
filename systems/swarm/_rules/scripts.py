"""Which words of a command another program will run as code, such as the one after `sh -c`."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class _Interpreter(NamedTuple):
    """How a program is given code on its command line. The texts are regular expressions."""

    names: str
    flag: str | None  # the option that takes the code; None if the code is an operand
    valued: str = "-.*"  # the options that may take the next word
    operands: int = 0  # how many may come before the code, as the user does in `su USER -c`
    takes_rest: bool = False  # whether all later words are code too
    unless: str = "(?!)"  # the options that give the code instead of an operand


_ANY = 1000
_SHELL = _Interpreter(
    "(a|ba|c|da|elvi|fi|hu|k|lk|mk|o|ok|po|rba|tc|xon|ya|z)?sh|nu",
    "-[a-zA-Z]*c[a-zA-Z]*|--commands?",
    "[-+][a-zA-Z]*[oO][a-zA-Z]*|--rcfile|--init-file",
)
_INTERPRETERS = (
    _SHELL,
    _Interpreter("env", "-[0iv]*S|--s[a-z-]*", "-i?[auC]|--unset|--chdir", takes_rest=True),
    _Interpreter("su|runuser|script", "-[a-zA-Z]*c|--(session-)?command", operands=_ANY),
    _Interpreter("flock", "-c|--command", "-[a-z]*[wE]|--(timeout|wait|conf.*)", operands=1),
    _Interpreter(
        "sudo",
        "-[AbEHknPS]*[is][a-zA-Z]*|--login|--shell",
        "-[a-zA-Z]*[CDghpRTu]|--(user|group|chdir)",
        takes_rest=True,
    ),
    _Interpreter("i?python|pypy", "-[bBdEiIOPqRsSuvx]*c", "-[a-zA-Z]*[WX]"),
    _Interpreter("perl|ruby|raku", "-[0-9acdilnpsStTuUvwWX]*[eE]"),
    _Interpreter("node|nodejs|bun|deno|tsx|ts-node", "-pe|-[ep]|--eval|--print|eval"),
    _Interpreter("php", "-[rBRE]|--run"),
    _Interpreter("lua|luajit|R|Rscript|julia|osascript|octave|emacs|gnuplot", "-[eE]|--eval"),
    _Interpreter("pwsh|powershell|cmd", "(?i:[-/]c(om[a-z]*)?$)", takes_rest=True),
    _Interpreter("npx|npm|expect|guile|sage", "-c|--call", operands=1),
    _Interpreter("matlab", "-r$|-batch"),
    _Interpreter("gdb", "--?(i?ex$|eval-command)", operands=_ANY),
    _Interpreter("n?vim?|ex", r"-c|--cmd|\+(?=.)", operands=_ANY),
    _Interpreter("nix-shell|sbatch|gcloud", "--(run|command|wrap)(?!-)", operands=_ANY),
    _Interpreter("vagrant", "-c|--command", operands=_ANY),
    _Interpreter("git", "(foreach|--exec|--[a-z]+-filter(?<!diff-filter))(?=$|=)", operands=_ANY),
    _Interpreter("tar", "--to-command|--use-compress-program", operands=_ANY),
    _Interpreter("adb", "shell$", takes_rest=True),
    _Interpreter("tmux", "(new|split|send|run)[a-z-]*$", takes_rest=True),
    _Interpreter("sg", None, "", operands=1),
    _Interpreter("ssh", None, "-[a-zA-Z]*[BbcDEeFIiJLlmOoPpQRSWw]", operands=1, takes_rest=True),
    _Interpreter("ssh|scp|sftp", "(?i:(-o)?(proxy|remote|local)command)", operands=_ANY),
    _Interpreter(
        "watch|parallel|sem|hyperfine|bsub|pdsh|clush|pssh", None, "-[njwh]", takes_rest=True
    ),
    # These languages can start a shell too.
    _Interpreter("psql|duckdb", "-[a-zA-Z]*c$|--command", operands=_ANY),
    _Interpreter("mysql|mariadb|mongo|mongosh", "-[a-zA-Z]*e$|--execute|--eval", operands=_ANY),
    _Interpreter("sqlite|duckdb", "--?cmd", operands=_ANY),
    _Interpreter("sqlite|duckdb", None, "-(separator|init|cmd)", operands=1, takes_rest=True),
    _Interpreter("g?sed|g?awk", "-[Enrsuz]*e|--expression|--source", operands=_ANY),
    _Interpreter("g?sed", None, "-l", unless="-[Enrsuz]*[ef]|--file|--expression"),
    _Interpreter("[gmn]?awk", None, "-[vFilW]|--(assign|field-.*|include)", unless="-[efE]|--file"),
)
# Programs that run a later part of their command line.
_WRAPPERS = (
    "env|nice|ionice|chrt|nohup|time|timeout|sudo|doas|runuser|stdbuf|setsid|taskset|numactl|flock"
    "|sshpass|xargs|find|busybox|chroot|unshare|nsenter|strace|systemd-run|srun|mpirun|docker"
    "|podman|kubectl|apptainer|singularity|uv|poetry|pixi|conda|mamba|micromamba"
)


def positions(words: Sequence[str], *, only_shells: bool = False) -> set[int]:
    """The indexes of the words that are code.

    An interpreter with a flag for its code is known anywhere in the command. One without is known
    only where it is run, so that `grep ssh FILE` has no code.
    """
    found: set[int] = set()
    names = [os.path.basename(word).removesuffix(".exe").rstrip("0123456789.-") for word in words]
    for at, name in enumerate(names):
        is_run = at == 0 or re.fullmatch(_WRAPPERS, names[0])
        for interpreter in [_SHELL] if only_shells else _INTERPRETERS:
            if (interpreter.flag or is_run) and re.fullmatch(interpreter.names, name):
                for code in _code(interpreter, words, at + 1):
                    found.update(range(code, len(words)) if interpreter.takes_rest else [code])
    return found


def _code(interpreter: _Interpreter, words: Sequence[str], start: int) -> Iterator[int]:
    flag, operands = interpreter.flag, interpreter.operands
    is_next = takes_value = False
    for at, word in enumerate(words[start:], start):
        is_value, takes_value = takes_value, bool(re.fullmatch(interpreter.valued, word))
        if flag and re.match(flag, word):
            yield at  # the code may be attached, as in --eval=CODE
            is_next = bool(re.fullmatch(flag, word))
            takes_value &= interpreter is _SHELL  # as in bash -ceo pipefail CODE
        elif is_value or not word or word.startswith(("-", "+")):
            if is_next and interpreter is not _SHELL:  # only a shell has options before its code
                yield at
        elif is_next:
            yield at
            is_next = False
        elif operands:
            operands -= 1
        else:
            if flag is None and not any(re.match(interpreter.unless, w) for w in words[start:at]):
                yield at
            return
