import json
import os
import random
from itertools import pairwise
from urllib.parse import quote

import pytest

from swarm._util.secrets import Masker, mask


@pytest.mark.parametrize(
    "name",
    [
        "OPENAI_API_KEY",
        "HF_TOKEN",
        "PGPASSWORD",
        "AWS_SECRET_ACCESS_KEY",
        "db_pass",
        "MYSQL_PWD",
        "APIKEY_2",
    ],
)
def test_the_value_of_a_secret_variable_is_masked(monkeypatch, name):
    monkeypatch.setenv(name, "hunter2")
    assert mask("it is hunter2, hunter2 é\udc80") == "it is ***, *** é\udc80"


@pytest.mark.parametrize(
    "name",
    ["PWD", "MAX_TOKENS", "TOKENIZERS_MODE", "SSH_AUTH_SOCK", "API_KEY_FILE", "KEYBOARD", "MONKEY"],
)
def test_other_variables_are_left_alone(monkeypatch, name):
    monkeypatch.setenv(name, "ordinary")
    assert mask("ordinary") == "ordinary"


@pytest.mark.parametrize("value", ["false", "True", "1", "yes"])
def test_a_switch_is_left_alone(monkeypatch, value):
    monkeypatch.setenv("USE_TOKEN", value)
    assert mask(value) == value


def test_a_short_value_is_masked_as_a_word_wherever_chunks_end(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "root")
    data = b"root roots chroot ada:root@db root"
    for first in range(len(data)):
        for second in range(first, len(data)):
            masker, chunks = Masker(), (data[:first], data[first:second], data[second:])
            masked = b"".join(map(masker.feed, chunks)) + masker.flush()
            assert masked == b"*** roots chroot ada:***@db ***"


def test_a_secret_is_masked_however_it_is_printed(monkeypatch):
    secret = 'pä/ss"wo\\rd'
    monkeypatch.setenv("A_SECRET", secret + "\n")
    monkeypatch.setenv("PRIVATE_KEY", "first line\nsecond line")
    monkeypatch.setenv("DATABASE_URL", "postgres://ada:s3cret%21@db/shop")
    assert mask(f"{secret!r} {json.dumps(secret)} {quote(secret, safe='')}") == "'***' \"***\" ***"
    assert mask(repr(os.environ["PRIVATE_KEY"])) == "'***\\n***'"
    assert mask(os.environ["DATABASE_URL"] + " s3cret!") == "postgres://ada:***@db/shop ***"
    assert mask("given elsewhere", also=["elsewhere"]) == "given ***"


def test_a_stream_is_masked_wherever_its_chunks_end(monkeypatch):
    monkeypatch.setenv("SHORT_KEY", "abcdab")
    monkeypatch.setenv("LONG_KEY", "abcdab-long")
    data, chance = b"abc abcdab-long \xff abcdab abcdab-lo abcdab", random.Random(1)
    for _ in range(200):
        cuts = [0, *sorted(chance.sample(range(len(data)), 6)), len(data)]
        masker = Masker()
        masked = b"".join(masker.feed(data[a:b]) for a, b in pairwise(cuts))
        assert masked + masker.flush() == b"abc *** \xff *** ***-lo ***"


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://db/shop?user=ada&password={}&ssl=1",
        "https://example.org/feed?access_token={}",
        "Server=db;Uid=ada;Pwd={};",
        "AccountName=a;AccountKey={}",
        "host=db password={} port=1",
        "Authorization: Bearer {}",
    ],
)
def test_a_secret_inside_any_variable_is_masked(monkeypatch, form):
    monkeypatch.setenv("SERVICE", value := form.format("s3cret-s3cret"))
    assert mask(value) == form.format("***")


def test_an_exported_shell_function_has_no_secret(monkeypatch):
    monkeypatch.setenv("BASH_FUNC_f%%", value := '() { token=$FIRST; password="$2"; pwd=/home; }')
    assert mask(value) == value
