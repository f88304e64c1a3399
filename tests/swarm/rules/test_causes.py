import pytest

from swarm._rules.causes import cause_of, summary_of


@pytest.mark.parametrize(
    "errors",
    [
        (
            "FileNotFoundError: [Errno 2] No such file: 'a.txt'",
            "FileNotFoundError: [Errno 2] No such file: 'b c'",
        ),
        ("cannot open /data/a (is it there?)", "cannot open data/b (is it there?)"),
        ("can't read a.txt, don't know why", "can't read notes.md, don't know why"),
        ("KeyError: 'ada'", "KeyError: 'bob'"),
        ("ValueError: 417 is odd", "ValueError: 3 is odd"),
        ("no commit 3fa9c0 for item_7", "no commit abf310 for item_12"),
        (
            "sh exited with status 1: step 1\nof many\nout of memory",
            "sh exited with status 1: step 9\n\x1b[31mout of memory\x1b[0m",
        ),
    ],
)
def test_errors_that_differ_in_particulars_have_one_cause(errors):
    assert len(set(map(cause_of, errors))) == 1


@pytest.mark.parametrize(
    "errors",
    [
        ("KeyError: 'a'", "ValueError: 'a'"),
        ("S3Error: denied", "Ec2Error: denied"),
        ('RuntimeError: "database is locked"', 'RuntimeError: "invalid API key"'),
        ("ModuleNotFoundError: No module named 'a'", "ModuleNotFoundError: No module named 'b'"),
        ("HTTP 404", "HTTP 503"),
        ("OSError: 404 from the server", "OSError: 503 from the server"),
        ("sh exited with status 1", "sh exited with status 127"),
        ("sh exited with status 1: go\nout of memory", "sh exited with status 1: go\ndisk full"),
    ],
)
def test_errors_that_need_different_remedies_do_not(errors):
    assert len(set(map(cause_of, errors))) == 2


@pytest.mark.parametrize(
    "error",
    [
        "\x1b[?25l\x1b[38:5:196mdisk\x1b[m\x1b(B full",
        "\x1b]0;a title\x07disk \x1b]8;;file:///a\x1b\\full\x1b]8;;\x1b\\",
        'Traceback (most recent call last):\n  File "a.py", line 1\ndisk full\n',
    ],
)
def test_terminal_codes_and_the_heading_of_a_traceback_are_left_out(error):
    assert summary_of(error) == cause_of(error) == "disk full"
