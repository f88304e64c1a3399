"""`swarm map`. tests/parallel holds it to the real GNU parallel."""

import logging
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from swarm import Task, TaskStatus, Worker
from swarm._commands import inputs
from swarm._commands.printing import Screen
from swarm._commands.template import Template
from swarm._execution import stamps
from swarm.app.mapping import digest
from swarm.task_board import store_of
from swarm.worker.logs import read_log
from tests.support import until
from tests.swarm.cli.driving import SWARM, data, refusal, swarm
from tests.swarm.cli.one_liners import CASES, write_files

AWKWARD = ["a b", "$(touch pwned); `x` *", "-n", "é {} {%}", "'\""]
# Prints its argument, and counts its runs in a file that is no word of the command.
COUNTED = ("--", "sh", "-c", 'echo "$1" >> runs; echo "$1"', "sh")
# The input `fifo` waits until the test opens that pipe.
CAT = ("--", "sh", "-c", 'echo "$1" >> runs; cat "$1"', "sh")


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch, tmp_path):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # a map that is killed leaves a folder there


def runs():
    return Path("runs").read_text().split()


def started(*arguments):
    pipe = subprocess.PIPE
    return subprocess.Popen([SWARM, "map", *arguments], stdout=pipe, stderr=pipe, process_group=0)


# Inputs and replacement strings


@pytest.mark.parametrize("case", CASES, ids=lambda case: ascii(case.line))
def test_a_one_liner_prints_what_gnu_parallel_prints(board, tmp_path, case):
    write_files(tmp_path)
    reply = swarm("map", "-j", "1", "-k", *case.words, stdin=case.stdin)
    assert os.fsencode(reply.out) == case.stdout, reply.err


def test_each_input_is_one_argument_and_never_code(board, tmp_path):
    board.post(Task(task_id="other", task_type="task", argv=["touch", "pwned"]))
    command = ("sh", "-c", 'printf "%s\\n" "${1}"; cat', "sh", "{}")
    reply = swarm("map", "-kj2", *command, stdin="\n".join(AWKWARD).encode())
    assert (reply.code, reply.out.splitlines()) == (0, AWKWARD)
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffname;size\r\né;1\r\n\r\n".encode(),
        "name;size\né;1".encode("utf-16"),
        "\n  \nname ; size\ré; 1\r".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "table").write_bytes(saved)
    options = ("--dry-run", "--header", ":", "--colsep", ";", "--input", "table")
    assert data("map", *options, "cut", "{size}", "{name}")["commands"] == [["cut", "1", "é"]]


@pytest.mark.parametrize(
    "word", ["{print $1}", "{a: .b}", "%{http_code}", "a{2,3}", "{name}", '{"a": 1}', "{ }", ""]
)
def test_other_braces_are_text(word):
    assert Template(["run", word], inputs.read([":::", "x"])).argv(("x",), 1) == ["run", word, "x"]


@pytest.mark.parametrize(
    "word",
    ["> {}.gz", "| wc -l", "&& rm {}", "2> errors", "{}>{.}.out", "cat {} | wc", "$(cat {})"],
)
def test_a_word_with_shell_syntax_is_refused_unless_it_is_said_to_be_text(word):
    refused = swarm("map", "--dry-run", "unknown", "{}", word, ":::", "a")
    assert (refused.code, "-q" in refused.err) == (2, True)
    reply = data("map", "--dry-run", "-q", "unknown", "{}", word, ":::", "a")
    assert reply["commands"] == [["unknown", "a", word.replace("{}", "a").replace("{.}", "a")]]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        *((f"touch {each}", each) for each in ("{..}", "{+/}", "{1+.}", "{##}", "{/a/b}", "{0}")),
        *((f"touch {each}", each) for each in ("{=s/a//=}", "{:-x}", "{%.c}", "{slot}", "{2}")),
        *((f"{each} touch", each) for each in ("--pipe", "-X", "-N", "-d", "-t", "-i", "--delay")),
        *((f"touch {{}} {each} x", repr(each)) for each in (">", "2>&1", "|", "&&", "{};", ">{}")),
        ("touch>{}", "'>'"),
        ("sh -c {}", "as code"),
        ("sh -c", "as code"),
        ("env -S {.}", "as code"),
        ("flock lock -c x{1}", "as code"),
        ("python3 -c print({/})", "as code"),
        ("--dry-run python3 ::: a.py -cprint(1)", "-cprint(1)"),
        ("--dry-run ssh {} uptime ::: -oProxyCommand=id", "gives code"),
        ("--dry-run sed -i s/a/b/ ::: -e1eid", "gives code"),
        ("--header : touch {nmae}", "{nmae}"),
        ("--colsep | touch", r"'\|'"),
        ("--colsep ( touch", r"'\('"),
        ("--halt sometime touch", "sometime"),
        ("-j lots touch", "lots"),
        ("touch :::: absent", "absent"),
        ("touch ::::", "::::"),
        (":::", "command is missing"),
        ("touch" + " ::: 0 1 2 3 4 5 6 7 8 9" * 7, "10,000,000"),
        ("--unique one touch", "--unique"),
        ("--payload [] touch", "payload"),
    ],
)
def test_what_would_not_mean_the_same_is_refused_by_name(tmp_path, line, named):
    reply = swarm("map", "-j1", *line.split(), stdin=b"name\na\n")
    assert (reply.code, reply.out, named in reply.err) == (2, "", True), reply
    assert not list(tmp_path.iterdir())
    assert swarm("where").code == 6


def test_commands_that_run_together_have_different_slots(board):
    os.mkfifo("fifo")  # each of the two waits for the other
    script = 'if [ "$1" = a ]; then cat fifo; else : > fifo; fi; echo {%}'
    reply = swarm("map", "-j2", "sh", "-c", script, "sh", "{}", ":::", "a", "b")
    assert sorted(reply.out.split()) == ["1", "2"]


# Output


def test_output_of_any_size_is_whole_unmixed_and_printed_again_from_the_board(board, tmp_path):
    contents = [random.Random(size).randbytes(size) for size in (1_200_000, 10, 70_000)]
    for number, content in enumerate([*contents, b"x" * 20_000]):
        (tmp_path / str(number)).write_bytes(content)
    command = ("--job", "j", "sh", "-c", 'cat "$1"; cat "$1" >&2', "sh", ":::", "0", "1", "2", "3")
    for _ in ("run", "reused"):
        reply = swarm("map", "-kj3", *command)
        assert os.fsencode(reply.out) == b"".join(contents) + b"x" * 20_000
        assert reply.out in reply.err
    assert board.list_all()[3].result["output"].startswith("[the first 3,616 bytes are cut]\nxx")
    assert board.check().ok


def test_what_another_worker_ran_is_printed_too_even_if_it_failed(board):
    command = ("--job", "j", "sh", "-c", 'echo "out $1"; echo "err $1" >&2; exit $1', "sh")
    posted = swarm("map", "--post-only", *command, stdin=b"0\n3")
    assert (posted.out, "only posted" in posted.err) == ("", True)
    Worker(board, run_commands=True, start_method="fork").run(drain=True)
    reply = swarm("map", "-kj1", *command, stdin=b"0\n3")
    assert (reply.code, reply.out, "err 0\nerr 3\n" in reply.err) == (1, "out 0\nout 3\n", True)


def test_without_jobs_it_runs_the_commands_and_prints_their_output(board):
    assert swarm("map", "-k", "--", "echo", stdin=b"a\nb")[:2] == (0, "a\nb\n")


def test_the_workers_log_is_quiet_only_while_the_map_runs(board, caplog):
    caplog.set_level(logging.INFO, "swarm.worker")
    swarm("map", "false", ":::", "a")
    assert not caplog.records
    assert logging.getLogger("swarm.worker").level == logging.INFO


def test_a_task_that_was_marked_as_done_has_no_output_and_says_so(board):
    swarm("map", "--post-only", "--job", "j", "echo", ":::", "a")
    board.complete(board.claim_next("person"), "did it myself")
    reply = swarm("map", "--job", "j", "echo", ":::", "a")
    assert (reply.code, "is missing" in reply.err) == (1, True)


@pytest.mark.parametrize("rest", ["", "exit 1", "echo more", "echo more >&2"])
def test_the_log_has_a_commands_output_however_short(board, rest):
    swarm("map", "sh", "-c", f"echo first; {rest}", ":::", "a")
    (task,) = board.iter_tasks()
    assert read_log(board, task.task_id) == ("first\nmore\n" if "more" in rest else "first\n")


def test_only_the_last_attempt_is_printed(board):
    script = 'echo "$1" >> runs; wc -l < runs; test "$(wc -l < runs)" -eq 2'
    options = ("--max-retries", "1", "--retry-delay", "0", "--halt", "now,fail=1")
    assert swarm("map", "-j1", *options, "sh", "-c", script, "sh", ":::", "a")[:2] == (0, "2\n")


def test_a_secret_is_printed_and_not_stored_and_a_masked_replay_says_so(board, monkeypatch):
    command = ("map", "-j1", "--job", "j", "--env", "API_KEY", "printenv", ":::", "API_KEY")
    monkeypatch.setenv("API_KEY", "made-up-value")
    first = swarm(*command)
    assert (first.out, "of a secret" in first.err) == ("made-up-value\n", False)
    files = (path for path in board.storage_path.rglob("*") if path.is_file())
    assert not any(b"made-up-value" in path.read_bytes() for path in files)
    monkeypatch.setenv("API_KEY", "a-rotated-value")
    again = swarm(*command)
    assert (again.code, again.out, "in place of a secret" in again.err) == (1, "***\n", True)


def test_an_output_of_which_only_the_end_was_stored_says_so(board):
    swarm("map", "--post-only", "--job", "j", "seq", ":::", "9000")
    board.complete(board.claim_next("old"), {"exit_code": 0, "output": "9" * 16384})
    assert "may be cut" in swarm("map", "-j1", "--job", "j", "seq", ":::", "9000").err


def test_line_buffer_prints_whole_lines_while_the_command_runs(board):
    os.mkfifo("fifo")
    with started("-j1", "--line-buffer", "--tag", "cat", ":::", "fifo") as process:
        with open("fifo", "wb", buffering=0) as fifo:
            fifo.write(b"one\ntw")
            assert process.stdout.readline() == b"fifo\tone\n"
            fifo.write(b"o\nend")
        assert process.communicate()[0] == b"fifo\ttwo\nfifo\tend"


def test_a_reader_that_leaves_ends_the_map_quietly(board):
    os.mkfifo("fifo")
    Path("large").write_text("line\n" * 100_000)
    with started("-j1", "cat", ":::", "large", "fifo", "never") as process:
        assert process.stdout.readline() == b"line\n"
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")
    assert [task.status for task in board.list_all()] == ["COMPLETED", "CANCELLED", "CANCELLED"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redirection", "code", "lines"), [(">/dev/full", 1, 1), (">&-", 0, 1), ("2>&-", 0, 0)]
)
def test_a_stream_that_cannot_be_written_gives_no_traceback(board, redirection, code, lines):
    if "full" in redirection and not os.path.exists("/dev/full"):
        pytest.skip("this system has no /dev/full")
    line = f"swarm map -j1 echo ::: a {redirection}"
    done = subprocess.run(["sh", "-c", line], capture_output=True, check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (code, lines), done


def test_a_terminal_has_a_bar_that_output_erases(board, monkeypatch):
    monkeypatch.setattr("swarm._commands.printing._BAR_SECONDS", -1)
    reply = swarm("map", "-j1", "echo", ":::", "a", terminal=True)
    assert reply.out == "a\n"
    assert "] 1/1, 0:00:00 left\r\x1b[Kswarm: " in reply.err


# Running it again


def test_without_a_name_every_line_runs_each_time(board):
    for _ in range(2):
        assert swarm("map", "-j2", *COUNTED, stdin=b"x\nx\nx\n")[:2] == (0, "x\nx\nx\n")
    assert runs() == ["x"] * 6


@pytest.mark.parametrize(
    "stop", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_without_a_name_a_run_that_did_not_finish_resumes(board, stop):
    os.mkfifo("fifo")
    Path("first").write_text("one\n")
    command = ("-kj1", *CAT, ":::", "first", "first", "fifo")
    with started(*command) as process, open("fifo", "w"):
        assert process.stdout.readline() == process.stdout.readline() == b"one\n"
        os.killpg(process.pid, stop)
        process.communicate()  # its worker has the pipes too, so this waits for that as well
    assert process.returncode == (130 if stop is signal.SIGINT else -stop)
    assert Worker(board, run_commands=True).run(drain=True) == 0
    assert [task.failures for task in board.list_all()] == [0, 0, 0]
    os.remove("fifo")
    Path("fifo").write_text("two\n")
    assert swarm("map", *command)[:2] == (0, "one\none\ntwo\n")
    assert runs() == ["first", "first", "fifo", "fifo"]


def test_a_run_whose_output_was_not_all_printed_did_not_finish(board, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("swarm._commands.printing.Screen.write", lambda *_: open("/", "w"))  # noqa: SIM115
        assert swarm("map", "-j1", *COUNTED, ":::", "a").code == 1
    assert swarm("map", "-j1", *COUNTED, ":::", "a").out == "a\n"
    assert runs() == ["a"]


def test_with_a_name_results_are_reused_and_equal_lines_share_one(board):
    assert swarm("map", "-kj1", "--job", "j", *COUNTED, stdin=b"a\nb\na").out == "a\nb\na\n"
    assert swarm("map", "-kj1", "--job", "j", *COUNTED, stdin=b"c\nb\na").out == "c\nb\na\n"
    assert runs() == ["a", "b", "c"]


def test_a_changed_input_stops_a_named_map_until_it_is_told_what_to_do(board):
    for name in "ab":
        Path(name).write_text(f"old {name}\n")
    command = ("-kj1", "--job", "j", *CAT, ":::", "a", "b")
    swarm("map", *command)
    Path("a").write_text("edited\n")
    stopped = swarm("map", *command, "c")
    assert (stopped.code, stopped.out, runs()) == (1, "", ["a", "b"])
    assert all(words in stopped.err for words in ("'a' has changed", "--on-change rerun"))
    assert swarm("map", "--on-change", "keep", *command).out == "old a\nold b\n"
    again = swarm("map", "--on-change", "rerun", *command)
    assert (again.out, "reusing 1 of 2" in again.err) == ("edited\nold b\n", True)
    swarm("map", "--rerun", *command)
    assert runs() == ["a", "b", "a", "a", "b"]


@pytest.mark.parametrize("command", [("./run",), ("sh", "run"), ("sh", "-c", '. ./run "$1"', "sh")])
def test_an_edited_script_is_a_change_and_what_it_wrote_is_none(board, command):
    Path("run").write_text('#!/bin/sh\necho "$1" | tee "$1"\n')
    Path("run").chmod(0o755)
    arguments = ("map", "-j1", "--job", "j", "--", *command, ":::", "made")
    assert swarm(*arguments)[:2] == swarm(*arguments)[:2] == (0, "made\n")
    Path("run").write_text("#!/bin/sh\necho edited\n")
    reply = swarm(*arguments)
    assert (reply.code, reply.out, "run' has changed" in reply.err) == (1, "", True)


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ((sys.executable, "-m", "tool"), "tool.py"),
        (("echo", "-ftool.py"), "tool.py"),
        (("sh", "-c", "cat data/*.py", "sh"), "data/rows.py"),
    ],
)
def test_a_module_a_joined_option_and_a_pattern_name_files_too(board, command, file):
    os.mkdir("data")
    Path(file).write_text("print(1)")
    arguments = ("map", "-j1", "--job", "j", "--", *command, ":::", "a")
    assert (swarm(*arguments).code, swarm(*arguments).code) == (0, 0)
    Path(file).write_text("print(22)")
    assert "has changed" in swarm(*arguments).err


def test_a_long_options_name_is_no_file(board):
    os.mkdir("input")
    for name in ("input/a", "input/b"):
        Path(name).write_text("")
        assert swarm("map", "--job", "j", "--", "echo", "--input", ":::", "a").code == 0


def interrupted(monkeypatch, *arguments):
    """Run a map that gets Ctrl-C as it prints `stop`."""
    write = Screen.write

    def interrupt(screen, stream, data):
        if data == b"stop\n":
            raise KeyboardInterrupt
        write(screen, stream, data)

    with monkeypatch.context() as patch:
        patch.setattr(Screen, "write", interrupt)
        reply = swarm("map", *arguments)
    assert (reply.code, "the same command resumes" in reply.err) == (130, True)


@pytest.mark.parametrize("change", ["file", "variable"])
def test_a_change_stops_a_run_without_a_name_from_resuming(board, monkeypatch, change):
    Path("a").write_text("stop\n")
    command = ("-j1", "sh", "-c", 'cat "$1"; printf "$RATE" >&2', "sh", ":::", "a")
    interrupted(monkeypatch, *command)
    monkeypatch.setenv("SSH_TTY", "/dev/pts/7")
    if change == "file":
        Path("a").write_text("edited\n")
    else:
        monkeypatch.setenv("RATE", "2")
    reply = swarm("map", *command)
    named = "'a' has changed" if change == "file" else "differs in RATE."
    assert (reply.code, reply.out, named in reply.err) == (1, "", True)
    reply = swarm("map", "--on-change", "rerun", *command)
    assert reply.out == "edited\n" if change == "file" else reply.err.startswith("2")
    assert len(board.list_all()) == 1


def test_a_run_does_not_resume_past_an_output_that_was_deleted(board, monkeypatch):
    command = ("-j1", "sh", "-c", 'echo stop | tee "$1"', "sh", ":::", "made")
    interrupted(monkeypatch, *command)
    os.remove("made")
    assert "'made' has gone" in swarm("map", *command).err
    swarm("map", "--on-change", "rerun", *command)
    assert os.path.exists("made")


def test_a_run_resumes_with_more_inputs_and_tries_its_failures_again(board, monkeypatch):
    os.mkfifo("fifo")
    Path("a").write_text("stop\n")
    interrupted(monkeypatch, "-kj1", *CAT, ":::", "absent", "a", "fifo")
    assert [task.status for task in board.list_all()] == ["FAILED", "COMPLETED", "CANCELLED"]
    os.remove("fifo")
    for name in ("absent", "fifo", "more", "other"):
        Path(name).write_text(f"{name}\n")
    assert "resuming" not in swarm("map", "-j1", *CAT, ":::", "other").err
    reply = swarm("map", "-kj1", *CAT, ":::", "absent", "a", "fifo", "more")
    assert (reply.out, runs().count("a")) == ("absent\nstop\nfifo\nmore\n", 1)
    assert "resuming the run of 2" in reply.err


def test_the_same_map_inside_a_running_one_is_another_run(board):
    Path("run").write_text(
        'test -e inner || { touch inner; swarm map -j1 sh run ::: a; }; echo "$1"'
    )
    assert swarm("map", "-j1", "sh", "run", ":::", "a").out == "a\na\n"


def test_the_default_job_of_format_2_resumes(board, tmp_path):
    name = f"echo-{digest(['echo', '{}'], str(tmp_path), {}, size=4)}"
    swarm("map", "--post-only", "--job", name, "echo", ":::", "a", "b")
    assert data("map", "--post-only", "echo", ":::", "b", "c")["job"] == name
    assert data("map", "echo", ":::", "d")["job"] != name


def test_an_old_failure_says_so(board):
    first, again = (swarm("map", "-j1", "--job", "j", "false", ":::", "a").err for _ in range(2))
    assert ("an old one" in first, "an old one" in again) == (False, True)


def test_a_function_of_bash_is_refused_with_the_way_to_call_it(monkeypatch):
    monkeypatch.setenv("BASH_FUNC_tidy%%", "() { :; }")
    assert """bash -c 'tidy "$@"' bash {}""" in swarm("map", "-j1", "tidy", ":::", "a").err


def test_many_equal_failures_are_no_outage(board):
    assert swarm("map", "--json", "-j1", "false", ":::", *range(12)).data["failed"] == 12


def test_inputs_that_differ_each_run_though_their_commands_are_equal(board):
    swarm("map", "-j1", "--job", "j", "--colsep", ",", *COUNTED, "{1}", stdin=b"a,1\na,2")
    assert runs() == ["a", "a"]


def test_a_named_variable_is_part_of_the_command(board, monkeypatch):
    command = ("map", "-j1", "--job", "j", "--env", "SEED", "printenv", ":::", "SEED")
    for seed in "12":
        monkeypatch.setenv("SEED", seed)
        assert swarm(*command).out == f"{seed}\n"


def test_failures_are_grouped_and_only_they_are_retried(board):
    Path("1.txt").write_text("one\n")
    command = ("-kj2", *CAT, ":::", "1.txt", "2.txt", "3.txt")
    reply = swarm("map", "--json", *command)
    assert (reply.code, reply.data["completed"]) == (1, 1)
    assert [group["count"] for group in reply.data["causes"]] == [2]
    Path("2.txt").write_text("two\n")
    reply = swarm("map", "--retry-failed", *command)
    assert (reply.code, reply.out, runs().count("1.txt")) == (1, "one\ntwo\n", 1)
    assert "2 of 3 inputs completed" in reply.err
    assert "swarm: 1 failed (3.txt): " in reply.err


def test_a_halt_kills_what_runs_and_retry_failed_goes_on_from_there(board):
    os.mkfifo("fifo")
    command = ("-j2", "--halt", "now,fail=1", *CAT, ":::", "fifo", "absent", "later")
    reply = swarm("map", *command)
    assert (reply.code, "2 did not run" in reply.err, "later" in runs()) == (1, True, False)
    os.remove("fifo")
    for name in ("fifo", "absent", "later"):
        Path(name).touch()
    assert swarm("map", "--retry-failed", *command).code == 0
    assert len(board.list_all()) == 3


def test_lines_and_commands_that_were_dropped_do_not_run(board, tmp_path):
    swarm("map", "--post-only", "--job", "j", "--", "touch", "{}.wrong", stdin=b"a")
    swarm("map", "--post-only", "--job", "j", "--", "touch", "{}.txt", stdin=b"dropped\na")
    command = ("map", "-j", "1", "--job", "j", "--", "touch", "{}.txt")
    reply = swarm(*command, stdin=b"a\nb")
    assert (reply.code, "not running the 2 waiting" in reply.err) == (0, True)
    assert sorted(path.name for path in tmp_path.glob("*.[tw]*")) == ["a.txt", "b.txt"]
    assert swarm(*command, stdin=b"dropped").code == 0
    assert not (tmp_path / "a.wrong").exists()


# The board


def test_it_makes_a_board_out_of_the_way_and_other_commands_find_it(tmp_path):
    reply = swarm("map", "-j1", "echo", ":::", "a")
    assert (reply.out, list(tmp_path.iterdir())) == ("a\n", [])
    assert f"on the board {swarm('where').out}" in reply.err
    assert "echo a" in swarm("list").out
    earlier = data("where")["path"]
    assert f"earlier maps stay on {earlier}" in swarm("init").out
    assert data("where")["path"] == str(tmp_path / ".swarm")


def test_a_name_that_is_not_utf_8_is_spelled_out_for_people(board):
    swarm("map", "--post-only", "cat", stdin=b"caf\xe9")
    assert "cat 'caf\\xe9'" in swarm("list").out
    assert "cat 'caf\\xe9'" in swarm("export", "--format", "csv").out
    assert "not UTF-8" in swarm("map", "--cwd", "caf\udce9", "cat", ":::", "a").err


def test_it_makes_no_board_among_other_json_files(tmp_path):
    (tmp_path / "settings.json").write_text("{}")
    assert refusal("map", "--board", ".", "echo", ":::", "a") == (6, "no_board")


def test_it_runs_tasks_for_an_assignee_and_waits_for_no_other_jobs_task(board):
    board.post(Task(task_id="twin", task_type="other", unique="key-a"))
    options = ("--assignee", "ada", "--unique", "key-{}", "--tag")
    reply = swarm("map", "-kj1", *options, "--", "echo", stdin=b"a\nb")
    assert (reply.code, reply.out, "did not run (twin)" in reply.err) == (1, "b\tb\n", True)


@pytest.mark.slow
def test_it_says_why_nothing_moves(board):
    board.pause(reason="deploying")
    with started("-j1", "echo", ":::", "a") as process:
        assert b"paused: deploying" in process.stderr.readline()
        board.unpause()
        assert process.communicate()[0] == b"a\n"


def test_it_can_only_post_with_the_options_of_add(board, tmp_path):
    options = ("--resource", "host:{/}", "--env", "SEED", "--max-retries", "2", "--label", "x")
    posted = data("map", "--post-only", "-0", *options, "--", "ping", "-c1", stdin=b"d/a\0b\r\nc\0")
    assert (posted["total"], posted["new"]) == (2, 2)
    first, second = board.iter_tasks(parent_id=posted["job"], status=TaskStatus.PENDING, labels="x")
    assert (first.argv, first.resources) == (["ping", "-c1", "d/a"], ["host:a"])
    assert (first.cwd, first.env, first.max_retries) == (str(tmp_path), {"SEED": None}, 2)
    assert second.argv[-1] == "b\r\nc"
    assert "ping -c1 d/a" in swarm("list").out
    assert refusal("map", "--post-only", "-k", "true", ":::", "a") == (2, "invalid_input")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a program has written")
@pytest.mark.parametrize(
    ("script", "is_edit"),
    [
        ('read line < "$1"', True),
        ('exec 3< "$1"; echo > out', True),
        ('echo more >> "$1"; exec 3< "$1"', False),
        ('touch "$1"', False),
        ('echo rewritten > "$1"; exec 3< "$1"', False),
        ('exec 3>> "$1"; echo more >&3', False),
    ],
)
def test_an_input_that_is_edited_while_its_command_runs_is_a_change(
    board, monkeypatch, script, is_edit
):
    def edit_and_look(watch, output, look=stamps._CommandWatch.look):
        if output and is_edit:
            Path("input").write_text("edited\n")
        look(watch, output)
        if output:
            Path("fifo").write_text("go on\n")

    monkeypatch.setattr(stamps, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(stamps._CommandWatch, "look", edit_and_look)
    os.mkfifo("fifo")
    Path("input").write_text("old\n")
    command = ("--job", "j", "sh", "-c", f"{script}; echo; read x < fifo", "sh", ":::", "input")
    assert swarm("map", *command).code == 0
    assert ("'input' has changed" in swarm("map", *command).err) is is_edit


@pytest.mark.parametrize(
    "writes",
    ['echo 22 > "$1"', 'echo 2 > "$1"', 'touch "$1"', ': > "$1"', 'mv old "$1"', 'rm "$1"'],
)
def test_a_shared_file_that_one_quick_command_overwrote_is_no_change(board, writes):
    Path("run").write_text(f'if [ "$2" = b ]; then {writes}; fi; echo "$2"')
    Path("best").write_text("1\n")
    Path("old").write_text("older\n")
    os.utime("old", (1, 1))
    command = ("map", "-kj1", "--job", "j", "sh", "run", "best", ":::", "a", "b", "c")
    assert swarm(*command)[:2] == swarm(*command)[:2] == (0, "a\nb\nc\n")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a program has written")
@pytest.mark.parametrize("is_edit", [False, True])
def test_after_ctrl_c_a_shared_file_has_changed_only_if_it_was_edited(board, is_edit):
    os.mkfifo("fifo")
    writes = ":" if is_edit else 'echo 22 > "$1"'
    Path("run").write_text(f'if [ -p fifo -a "$2" = b ]; then {writes}; read x < fifo; fi; echo $2')
    Path("shared").write_text("1\n")
    command = ("-kj1", "--job", "j", "sh", "run", "shared", ":::", "a", "b")
    with started(*command) as process, open("fifo", "w"):
        assert process.stdout.readline() == b"a\n"
        if is_edit:
            Path("shared").write_text("22\n")
            until(lambda: "edited" in store_of(board).read(lambda v: v.record("jobs", "j")))
        os.killpg(process.pid, signal.SIGINT)
        process.communicate()
    os.remove("fifo")
    reply = swarm("map", *command)
    assert (reply.code, reply.out) == ((1, "") if is_edit else (0, "a\nb\n"))
    assert ("'shared' has changed" if is_edit else "give --rerun") in reply.err
