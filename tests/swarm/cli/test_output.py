import re

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm import SocialLayer, Task, TaskBoard
from swarm._frontend import truncation
from swarm.cli.root import root
from swarm.task import Note
from tests.swarm.cli.driving import claim, data, refusal, swarm

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e[bold red]x[/oops] :smile:"


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """2,000 tasks of 5 KB. The first has 1,000 notes, and waits for 200 with long results."""
    with TaskBoard(tmp_path_factory.mktemp("crowded"), durability="process") as board:
        board.post_many(
            Task(task_id=f"t{n}", task_type="code", description="é" * 2500) for n in range(2000)
        )
        board.complete_many((task, "r" * 500) for task in board.claim_many("ada", 200))
        for task in board.claim_many("ada", 100)[:40]:
            board.fail(task, "e" * 3000)
        notes = [Note(text=f"note {n} " + "line\n" * 20, author="ada") for n in range(1000)]
        needs = [f"t{n}" for n in range(200)]
        fields = {"description": "d" * 5000, "notes": notes, "depends_on": needs}
        board.post(Task(task_id="big", task_type="big", **fields))
        for _ in range(30):
            SocialLayer(board).post("bob", "@ada " + "m" * 9000)
        return board.storage_path


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize(
    ("command", "way_to_more"),
    [
        ("list", "--all"),
        ("list --status failed", "--after"),
        ("show big", "swarm show --full big"),
        ("tree big", "--all"),
        ("status", "swarm list"),
        ("log", "--limit"),
        ("messages feed", "swarm messages show"),
        ("messages inbox --peek --agent ada", "There are more"),
        ("context --agent ada", "--full"),
    ],
)
def test_output_is_bounded_and_says_how_to_get_the_rest(crowded, command, way_to_more, form):
    reply = swarm("--board", crowded, *command.split(), *form)
    assert reply.code == 0
    assert reply.size < (2000 if command.startswith("context") else 8000)
    assert way_to_more in reply.out + reply.err


def test_a_bounded_claim_keeps_the_description_and_the_newest_notes(crowded):
    reply = swarm("--board", crowded, "claim", "big", "--json", "--agent", "eve")
    task = reply.data
    data("--board", crowded, "release", "big", "--token", task["claim_token"])
    assert reply.size < 8000
    assert task["description"] == "d" * 5000
    assert task["notes"][-1]["text"].startswith("note 999")
    assert set(task["cut"]) == {"notes", "depends_on", "dependency_results"}
    whole = data("--board", crowded, "show", "big", "--full")
    assert (len(whole["notes"]), len(whole["dependency_results"])) == (1000, 200)


def test_pages_cover_every_task_once(board):
    ids = board.post_many(Task(task_type="t") for _ in range(120))
    seen, page = [], {"after": 0}
    while "after" in page:
        page = data("list", "--after", page["after"])
        seen += [task["task_id"] for task in page["tasks"]]
    assert seen == ids == [line.split("\t")[0] for line in swarm("list", "--all").out.splitlines()]


def test_every_field_may_be_huge(board):
    long, many = "\x1b\n" * 500, [f"{n}" * 300 for n in range(100)]
    fields = dict.fromkeys(("task_type", "parent_id", "description"), long)
    fields |= {"labels": many, "resources": many, "argv": many, "payload": {"k": many}}
    stored = Task(task_id="i" * 200, **fields).model_dump() | {f"x{n}": n for n in range(2000)}
    board.post(Task.from_json(truncation.encode(stored)))
    claimed = swarm("claim", "--json", "--agent", "ada")
    assert (claimed.data["task_id"], len(claimed.data["claim_token"])) == ("i" * 200, 32)
    assert max(claimed.size, swarm("show", "i" * 200).size, swarm("list").size) < 8000
    assert swarm("context", "--agent", "ada").size < 2000


texts = st.builds(str.__mul__, st.text(max_size=5), st.integers(0, 600))


@given(st.dictionaries(st.text(max_size=8), texts | st.lists(texts)), st.integers(100, 3000))
def test_fields_fit_their_budget(record, budget):
    assert truncation.cost(truncation.fields(record, budget)) <= budget


@given(texts, st.integers(50, 500))
def test_parts_add_up_to_the_whole_and_a_tail_is_its_end(text, budget):
    pieces, offset = [], 0
    while offset is not None:
        piece, offset = truncation.part(text, offset, budget)
        pieces.append(piece)
    assert "".join(pieces) == text
    assert text.endswith(truncation.tail(text, budget).removeprefix(truncation.MARK))


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize(
    "command", ["list", "show a", "tree", "status", "context", "messages feed", "claim b"]
)
def test_escape_codes_and_markup_print_as_text(board, monkeypatch, command, terminal):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "300")
    data("add", HOSTILE, "--id", "a", "--type", HOSTILE), data("add", "Other", "--id", "b")
    data("note", *claim(), HOSTILE), data("hold", "b", "--reason", HOSTILE)
    data("messages", "send", HOSTILE)
    reply = swarm(*command.split(), terminal=terminal)
    assert r"\x1b[2J\x9b1m\r\u202e[bold red]x[/oops] :smile:" in reply.out + reply.err
    assert not re.search("[\x1b\x07\x9b\r\u202e]", reply.out + reply.err)
    assert swarm(*command.split(), "--json").out[:-1].isprintable()


def test_text_cannot_pass_for_a_field(board):
    data("add", "Work\nclaim_token: forged")
    assert len(re.findall("^claim_token:", swarm("claim").out, re.MULTILINE)) == 1


def test_a_terminal_gets_a_coloured_table_and_a_pipe_bare_lines(board):
    data("add", "Work", "--id", "a"), claim("--agent", "ada")
    assert swarm("list").out == "a\tCLAIMED\t5\ttask\tada\tWork\n"
    table = swarm("list", terminal=True).out
    assert "DESCRIPTION" in table
    assert "\x1b[36mCLAIMED" in table


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "clam",
        "messages",
        "add",
        "add Work --priority 1000",
        "add Work --id a/b",
        "add Work --payload [1]",
        "add Work --payload {",
        "add Work --depends-on nothing",
        "add Work --run-at 2030-01-01T09:00",
        "add Work --run-at tomorrow",
        "add Work --file missing.md",
        "add --file missing.md",
        "add --file .",
        "add \udcff",
        "claim --wait soon",
        "claim --wait nan",
        "claim --claim-timeout 0",
        "claim --agent \x1b",
        "done a",
        "edit a",
        "cancel",
        "heartbeat a --token t --progress nan",
        "list --status asleep",
        "list --limit 0",
        "list --after 99999999999999999999",
        "prune",
        "run -- no-such-program",
        "import missing.md",
        "export -o no/such/folder",
        "messages show -- -1",
        "agents create missing.toml",
    ],
)
def test_a_mistake_gets_one_message_and_exit_code_2(board, arguments):
    assert refusal(*arguments.split())[0] == 2
    reply = swarm(*arguments.split())
    assert (reply.code, reply.out) == (2, "")
    assert reply.err
    assert not board.list_all()


def test_every_command_has_help_with_examples():
    def leaves(group, path):
        for name in group.list_commands(None):
            command = group.get_command(None, name)
            is_group = isinstance(command, click.Group)
            yield from leaves(command, [*path, name]) if is_group else [[*path, name]]

    overview = swarm("--help").out
    for path in leaves(root, []):
        reply = swarm(*path, "--help")
        assert reply.code == 0
        assert "examples:" in reply.out.lower(), path
        assert path[0] in overview.split()


def test_the_help_leads_with_the_most_used_commands_and_fits_a_screen():
    lines = swarm("--help").out.splitlines()
    first = lines.index("Most used:") + 1
    assert [line.split()[0] for line in lines[first : first + 3]] == ["map", "init", "add"]
    assert (first < 6, len(lines) < 45) == (True, True)
