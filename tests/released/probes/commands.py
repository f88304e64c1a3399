"""Describe each command's arguments and flags, as its help gives them."""

import io
import json
import re
import subprocess
import sys
from contextlib import redirect_stdout

from swarm.cli import main

# "  -t, --type TEXT   The help", or "  --types A,B". A value is one space after its flag.
FLAG = re.compile(r"^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)(?: (\S+))?(.*(?:\n {6,}.*)*)", re.MULTILINE)
COMMAND = re.compile(r"^  ([a-z][\w-]*)(?:  |$)", re.MULTILINE)
SECTION = re.compile(r"^  [A-Z][a-z ]+?  +([a-z].*)", re.MULTILINE)  # "  Watch   list show"


def choices(text):
    found = re.fullmatch(r"[\[{]+([\w-]+(?:[|,][\w-]+)+)[\]}]+", text)
    return dict.fromkeys(re.split("[|,]", found[1]), True) if found else {}


def flags(text):
    return {
        name: {
            "takes a value": bool(value),
            "required": bool(re.search(r"\brequired\]", explanation)),
            "choices": choices(value),
        }
        for names, value, explanation in FLAG.findall(text)
        for name in re.split(", | / ", names)
    }


def arguments(text, command):
    usage = text.split("\n\n")[0].partition(command)[2]
    return [
        {"required": not word.startswith("["), "many": "..." in word, "choices": choices(word)}
        for word in re.sub(r"\[OPTIONS\]|\[-[^\]]*\]", "", usage).split()
    ]


def describe(text, command):
    return {"arguments": arguments(text, command), "flags": flags(text)}


def walk(*words):
    with redirect_stdout(io.StringIO()) as output:
        assert main([*words, "--help"]) == 0, words
    text, command = output.getvalue(), " ".join(["swarm", *words])
    yield command, describe(text, command)
    if "COMMAND [ARGS]" in text.split("\n\n")[0]:
        for name in {*COMMAND.findall(text), *" ".join(SECTION.findall(text)).split()}:
            yield from walk(*words, name)


commands = dict(walk())
for module in ("swarm", "swarm.worker"):
    text = subprocess.check_output([sys.executable, "-m", module, "--help"], text=True)
    commands[f"python -m {module}"] = describe(text, module)
print(json.dumps(commands))
