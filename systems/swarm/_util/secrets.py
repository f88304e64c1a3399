"""Masking the values of secret environment variables in text that is stored or sent to a model.

A variable is secret if a word of its name says so, as in OPENAI_API_KEY or PGPASSWORD. A password
or token in a URL or a connection string is secret whatever the variable's name. Masking would
corrupt a result, so one that holds an unmistakable secret is refused.
"""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from pydantic_core import to_json

from swarm.errors import InvalidInput

MASK = "***"
# A value that is shorter than _LONG is found inside ordinary words, so it is masked only as a word
# of its own. A switch, or one that is shorter still, is no secret.
_SHORTEST, _LONG = 4, 6
_SWITCHES = ("true", "false", "none", "null", "auto")
# Refusing a result loses its work, so there both the name and the value must leave no doubt.
_SURE_NAME = re.compile(r"(?i)((API|ACCESS|SECRET|PRIVATE)_?KEY|TOKEN|SECRET|PASSWORD|PASSWD)$")
_SURE_VALUE = re.compile(r"[^<\[].{11,}", re.DOTALL)  # not a model's `<|endoftext|>`
_SECRET_NAME = re.compile(
    r"(^|_)((API|ACCESS|SECRET|PRIVATE)?KEYS?|[A-Z]*(TOKEN|SECRETS?|PASSWORD|PASSWD)"
    r"|PASS|PASSPHRASE|CREDENTIALS?|AUTHORIZATION)\d*(_|$)|_(PWD|PAT|AUTH)$",
    re.IGNORECASE,
)
# These say where a secret is, or are keys in another sense. A claim's token is in its task's file.
_HARMLESS_NAME = re.compile(
    r"_(FILE|PATH|DIR)$|^SWARM_CLAIM_TOKEN$|(SORT|PARTITION|CACHE|OBJECT|ROUTING|PUBLIC)_KEY$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^\s:/@]*:([^\s/]+)@")
_PARAMETER = re.compile(
    r"(?i)(?:(?:^|[?&;\s])(?:\w*(?:password|token|secret)|(?:api|account|\w*access)[-_]?key)"
    r"|;pwd|[?&]sig)=(?![$\"'])([^\s&;]+)"  # not an assignment in an exported shell function
)
_BEARER = re.compile(r"(?i)\bbearer +([\w.~+/=-]{12,})")


def is_secret(name: str) -> bool:
    """Whether a variable's name says that its value is secret."""
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def mask(text: str, also: Iterable[str] = ()) -> str:
    """Replace each secret of the environment, and each value in `also`, with `***`.

    Mask a text before cutting it, since half a secret is not recognised.
    """
    masker = Masker(also)
    data = masker.feed(text.encode(errors="surrogatepass")) + masker.flush()
    return data.decode(errors="surrogatepass")


def mask_variables(variables: Mapping[str, str | None]) -> dict[str, str | None]:
    """Variables as they may be shown, with `***` for each secret value and each URL's password."""

    def masked(name: str, value: str) -> str:
        for secret in filter(None, secrets_among([(name, value)])):
            value = value.replace(secret, MASK)
        return value

    return {name: value and masked(name, value) for name, value in variables.items()}


def refuse_secrets(data: object, what: str) -> None:
    """Raise InvalidInput if JSON data holds the value of a secret variable."""
    if secrets := _environment().unmistakable:
        text = to_json(data)
        for secret, name in secrets:
            if secret in text:
                raise InvalidInput(
                    f"{what} holds the value of the secret variable {name}, and is not stored; "
                    "leave that out, or rename the variable if it is no secret"
                )


class _Environment:
    def __init__(self) -> None:
        self.variables = dict(vars(os.environ)["_data"])
        found = [(s, pair[0]) for pair in os.environ.items() for s in secrets_among([pair])]
        self.secrets = tuple(secret for secret, _ in found)
        self.unmistakable = [
            (json.dumps(secret.strip(), ensure_ascii=False)[1:-1].encode(errors="replace"), name)
            for secret, name in found
            if (_SURE_NAME.search(name) or secret != os.environ.get(name))  # part of a value
            and _SURE_VALUE.fullmatch(secret.strip())
        ]


_latest = lru_cache(maxsize=1)(_Environment)


def _environment() -> _Environment:
    """Decoding the environment for each task would be slow, and comparing its bytes is quick."""
    if _latest().variables != vars(os.environ)["_data"]:
        _latest.cache_clear()
    return _latest()


class Masker:
    """Masks a stream of bytes, in which a secret may be split between two chunks."""

    def __init__(self, also: Iterable[str] = ()) -> None:
        self._secrets = _spellings((*_environment().secrets, *also))
        self._held = self._previous = b""  # the latter is the last byte that was passed on

    def feed(self, chunk: bytes) -> bytes:
        """The masked chunk, less an end that may be the start of a secret, which comes later."""
        if not self._secrets:
            return chunk
        data = self._held + chunk
        end = min(_start_of_partial(data, secret) for secret in self._secrets)
        while (earlier := min(_start_across(data, end, each) for each in self._secrets)) < end:
            end = earlier
        self._held = data[end:]
        return self._masked(data[:end])

    def flush(self) -> bytes:
        """What was held back. Call it at the end of the stream."""
        data, self._held = self._held, b""
        data, self._previous = self._masked(data), b""
        return data

    def _masked(self, data: bytes) -> bytes:
        previous, self._previous = self._previous, data[-1:] or self._previous
        following = self._held[:1]
        for secret in self._secrets:
            if len(secret) >= _LONG:
                data = data.replace(secret, MASK.encode())
            elif secret in data:
                word = rb"(?<=\W)%s(?=\W)" % re.escape(secret)
                around = (previous or b" ") + data + (following or b" ")
                data = re.sub(word, MASK.encode(), around)[1:-1]
        return data


def secrets_among(variables: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """The secrets in these pairs of a name and a value."""
    found = []
    for name, value in variables:
        if is_secret(name) and not (value.startswith("/") and os.path.isfile(value)):
            found.append(value)
        for pattern in (_URL_PASSWORD, _PARAMETER, _BEARER):
            found += pattern.findall(value)
    return tuple(found)


@lru_cache(maxsize=4)
def _spellings(values: tuple[str, ...]) -> tuple[bytes, ...]:
    """Each way in which the values may be printed, longest first, since one may contain another."""

    def spell(line: str) -> Iterator[bytes]:
        from urllib.parse import quote, unquote

        yield os.fsencode(line)
        yield os.fsencode(unquote(line))
        yield quote(os.fsencode(line), safe="").encode()
        yield json.dumps(line)[1:-1].encode()
        yield repr(line)[1:-1].encode()
        for shift in range(3) if len(line) > _LONG else ():  # base64, wherever the value begins
            data = bytes(shift) + os.fsencode(line)
            yield base64.b64encode(data)[(4 * shift + 2) // 3 : 4 * len(data) // 3]

    lines = (line.strip() for value in values for line in value.splitlines())
    found = {each for line in lines if _is_worth_masking(line) for each in spell(line)}
    return tuple(sorted(found, key=lambda each: (-len(each), each)))


def _is_worth_masking(line: str) -> bool:
    return len(line) >= _SHORTEST and line.lower() not in _SWITCHES


def _start_of_partial(data: bytes, secret: bytes) -> int:
    """Where `data` ends with `secret` or with its start, or else its length."""
    start = max(len(data) - len(secret), 0)
    while (start := data.find(secret[:1], start)) >= 0:
        if secret.startswith(data[start:]):
            return start
        start += 1
    return len(data)


def _start_across(data: bytes, cut: int, secret: bytes) -> int:
    """Where a secret starts that a cut at this place would split, or else the place itself."""
    start = data.find(secret, max(cut - len(secret) + 1, 0), cut + len(secret) - 1)
    return start if start >= 0 else cut
