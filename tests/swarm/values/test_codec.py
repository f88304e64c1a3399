import csv
import io
import itertools
import json
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, RootModel, SecretStr
from typing_extensions import TypedDict

from swarm import App, InvalidInput, Task
from swarm._values.codec import Codec
from swarm._values.tagged import untagged
from swarm.app import mapping
from swarm.plans import export_csv
from swarm.testing import run_inline, temporary_board


class Colour(Enum):
    RED = "red"


class Size(StrEnum):
    SMALL = "small"


class Level(IntEnum):
    LOW = 1


class Row(TypedDict):
    a: int
    b: float


class Pair(NamedTuple):
    left: Any
    right: float


@dataclass(frozen=True)
class Point:
    x: float
    when: date


@dataclass
class Box:
    content: Any
    host: IPv4Address | None = None
    size: int = field(init=False, default=0)


class Invoice(BaseModel):
    model_config = ConfigDict(strict=True)

    total_cents: int = Field(0, alias="totalCents")
    due: date


class Overdue(Invoice):
    days: int


class Loose(BaseModel, extra="allow"):
    anything: Any = None
    data: bytes = b""
    ratio: float = 0.0


class Query(BaseModel):
    text: str
    limit: int = Field(10, exclude=True)
    _seen: int = PrivateAttr(0)


T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]


def seen(value):
    value._seen = 1
    return value


DAY = date(2030, 1, 2)
PARIS = ZoneInfo("Europe/Paris")


@pytest.fixture
def app(live_board):
    return App(live_board)


def work(app):
    return run_inline(app.board, app.handlers())


def identity(app, annotation, name="same"):
    def same(value):
        return value

    same.__annotations__ = {"value": annotation, "return": annotation}
    return app.task(task_type=name)(same)


def shown(value):
    """Text that differs for values that differ in any part, type or order."""
    if isinstance(value, set | frozenset):
        return f"{type(value).__name__}{sorted(map(shown, value))}"
    if isinstance(value, Mapping):
        return f"{type(value).__name__}{[(shown(k), shown(v)) for k, v in value.items()]}"
    if isinstance(value, list | tuple | deque):
        return f"{type(value).__name__}{list(map(shown, value))}"
    if isinstance(value, Box):
        return f"Box{shown(sorted((vars(value) | {'size': value.size}).items()))}"
    if isinstance(value, datetime):
        return f"{value.isoformat()} {getattr(value.tzinfo, 'key', '')}"
    return repr(value)


KEPT = [
    (Path, Path("a b/c.txt")),
    (datetime, datetime(2030, 1, 2, 3, 4, tzinfo=UTC)),
    (datetime, datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=PARIS)),
    (timedelta, timedelta(hours=1.5)),
    (Decimal, Decimal("1.10")),
    (UUID, UUID(int=7)),
    (Colour, Colour.RED),
    (Literal[Size.SMALL], Size.SMALL),
    (Size, "small"),
    (Level | int, 1),
    (bytes, b"\xff\x00"),
    (bytes | str, "test"),
    (bytes | str, b"test"),
    (bytes, bytearray(b"a")),
    (str | Path, Path("a")),
    (float, math.inf),
    (float, math.nan),
    (float, 1),
    (int, True),
    (int, 2**200),
    (list[float], [1, 2.0, -0.0]),
    (list[int], (1, 2)),
    (Sequence[int], (1, 2)),
    (Iterable[int], [1, 2]),
    (tuple[float, Path], (1, Path("a"))),
    (dict[str, int], OrderedDict(b=1, a=2)),
    (OrderedDict[str, int], {"b": 1, "a": 2}),
    (dict[int, set[Path]], {1: {Path("a"), Path("b")}}),
    (dict, {1: "a", "1": "b", (1, 2): None}),
    (Row, {"b": 1, "a": 2}),
    (Pair, Pair((1,), 2)),
    (Point, Point(1.5, DAY)),
    (Point, Point(1, DAY)),
    (list[Box], [Box({DAY}, IPv4Address("10.0.0.1"))]),
    (Invoice, Invoice(totalCents=5, due=DAY)),
    (Invoice | Overdue, Overdue(due=DAY, days=3)),
    (Loose, Loose(anything=(1, DAY), data=b"\xff", ratio=math.inf, more=Path("a"))),
    (RootModel[list[Any]], RootModel[list[Any]]([(1,)])),
    (Any, {"a": [1, None, 2.5]}),
    (Box, seen(Box(1))),
    (Any, range(1, 9, 2)),
    (Any, (1, (2, [3]))),
    (Any, [Path("a"), DAY, time(1, 2), 1j, -math.inf, deque([1], 3), Counter("aab")]),
    (Any, defaultdict(list, a=[1])),
    (Any, {"@python": "tuple", "value": [1]}),
    (dict[str, Any], {"$file": f"{'0' * 64}.json", "bytes": 1}),
    (Any, b"\x00" * 100_000),
]


@pytest.mark.parametrize(("annotation", "value"), KEPT, ids=range(len(KEPT)))
def test_a_value_arrives_equal_and_of_the_same_type(app, annotation, value):
    handle = identity(app, annotation).submit(value)
    work(app)
    assert shown(handle.arguments["value"]) == shown(handle.result(0)) == shown(value)


@dataclass
class Doubled:
    x: int

    def __post_init__(self):
        self.x *= 2


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (float, 2**60 + 1),
        (float | None, 10**30 + 1),
        (list[float], [2**60 + 1, 0.5]),
        (Sequence[int], range(3)),
        (list[Doubled], [Doubled(1)]),
    ],
)
def test_what_a_type_checker_accepts_arrives_as_given(app, annotation, value):
    codec = Codec(annotation, "it")
    assert repr(codec.decode(codec.encode(value, app), app)) == repr(value)


def test_a_class_that_was_defined_again_is_named_as_the_cause(app):
    again = make_dataclass("Doubled", ["x"])
    with pytest.raises(InvalidInput, match="define the function again"):
        Codec(Doubled, "it").encode(again(1), app)


def test_a_table_shows_a_small_array_as_its_rows():
    node = {"@python": "numpy.ndarray", "dtype": "int64", "shape": [2, 1], "value": [[0], [1]]}
    assert untagged({"a": node}) == {"a": [[0], [1]]}


def test_a_generic_model_is_the_same_type_with_or_without_its_parameters(app):
    plain = identity(app, Page[int], "plain").submit(Page(items=[1]))
    tagged = identity(app, Page, "tagged").submit(Page[tuple](items=[(1,)]))
    work(app)
    assert (plain.result(0), tagged.result(0)) == (Page(items=[1]), Page(items=[(1,)]))


def cycle():
    value = {"a": []}
    value["a"] += [value, value]
    return value


@pytest.mark.parametrize(
    ("annotation", "value", "complaint"),
    [
        (int, "many", "is not valid"),
        (int, "5", "would turn '5' into 5"),
        (bytes, "test", "would turn 'test' into b'test'"),
        (Path, "a", r"would turn 'a' into PosixPath\('a'\)"),
        (date, datetime(2030, 1, 2), "would turn datetime"),
        (set[int], [1, 1], "would turn"),
        (Row, {"a": 1, "b": 2, "c": 3}, "would turn .*'c': 3"),
        (Point, {"x": 1, "when": DAY}, "would turn"),
        (Point, Point("one", DAY), "x: Input should be a valid number"),
        (Annotated[float, AfterValidator(lambda cents: cents / 100)], 500, "500 into 5.0"),
        (Any, Point(1, DAY), "holds a Point, which its annotation does not name"),
        (Any, [Size.SMALL], "holds a Size"),
        (Any, object(), "holds a object"),
        (Invoice, Overdue(due=DAY, days=3), "holds a Overdue"),
        (SecretStr, SecretStr("key"), "would not survive"),
        (Query, Query(text="a", limit=3), "3 would come back as 10"),
        (Query, seen(Query(text="a")), "1 would come back as 0"),
        (Any, defaultdict(lambda: 1), "would not survive"),
        (list[int], itertools.count(), "can be read only once"),
        (str, "\udc80", "a lone surrogate|not valid"),
        (Any, 10**5000, "cannot be stored"),
        (Any, cycle(), "contains itself"),
        (dict[str, list[Any]], cycle(), "contains itself"),
        (Box, Box(cycle()), "contains itself"),
    ],
    ids=itertools.count(),
)
def test_a_value_that_would_change_is_refused_by_name(app, annotation, value, complaint):
    with pytest.raises(InvalidInput, match=f"the argument value of same .*({complaint})"):
        identity(app, annotation).submit(value)
    assert app.board.list_all() == []

    def give():
        return value

    give.__annotations__ = {"return": annotation}
    handle = app.task(max_retries=3)(give).submit()
    assert len(work(app)) == 1
    assert "the result of give" in handle.exception(0).error


def test_plain_json_is_stored_where_it_is_enough(app):
    calls = [(Point, Point(1.5, DAY)), (float, 1), (set[int], {9, 1}), (Any, [(1, 2)])]
    assert [
        identity(app, annotation, f"f{n}").as_task(value).payload["value"]
        for n, (annotation, value) in enumerate(calls)
    ] == [{"x": 1.5, "when": "2030-01-02"}, 1, [1, 9], [{"@python": "tuple", "value": [1, 2]}]]


def test_a_table_of_results_shows_no_tags(app):
    identity(app, Point, "point").map([Point(1.5, DAY), Point(1, DAY)])
    identity(app, Any).submit({1: (Path("a"), 2)})
    work(app)
    export_csv(app.board.list_all(), file := io.StringIO())
    rows = list(csv.DictReader(io.StringIO(file.getvalue())))
    assert [row["result.when"] for row in rows] == ["2030-01-02", "2030-01-02", ""]
    assert (rows[2]["result.1"], "@python" in file.getvalue()) == ('["a", 2]', False)


def test_a_call_keeps_its_argument_as_it_was(app):
    def reused():
        row = {"n": []}
        for n in range(2):
            row["n"].append(n)
            yield row

    job = identity(app, Any).map(reused())
    work(app)
    assert job.results(0) == [{"n": [0]}, {"n": [0, 1]}]


@pytest.mark.parametrize("tag", ["Popen", "os.system", "numpy.load", 7])
def test_stored_data_cannot_name_a_class_of_its_own_choice(app, tag):
    identity(app, Any)
    task = Task(task_type="same", payload={"value": {"@python": tag}}, max_retries=2)
    handle = app.handle(app.board.post(task))
    work(app)
    assert "the argument value of same" in handle.exception(0).error


def test_what_stands_beside_a_handle_follows_the_same_rule(app):
    text = identity(app, str, "text").submit("test")
    loose, strict = identity(app, Any, "loose"), identity(app, list[bytes | SecretStr], "strict")
    boxed = identity(app, Box, "boxed").submit(Box({1: (DAY, text)}))
    kept, late = loose.submit((b"a", {"value": [text]})), strict.submit([b"a", text])
    with pytest.raises(InvalidInput, match="would not survive"):
        strict.submit([SecretStr("key"), text])
    with pytest.raises(InvalidInput, match="0: Input should be a valid integer"):
        identity(app, list[int], "numbers").submit(["one", text])
    work(app)
    assert kept.result(0) == (b"a", {"value": ["test"]})
    assert boxed.result(0) == Box({1: (DAY, "test")})
    assert "would turn 'test' into" in late.exception(0).error


def test_a_named_map_tells_apart_what_a_function_can(app):
    inputs = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, (1,), [1], [1.0], [True], {1, 9}, {9, 1}]
    job = identity(app, Any).map(inputs, job="j")
    assert len(work(app)) == len(inputs) - 1
    assert list(map(shown, job.results(0))) == list(map(shown, inputs))


def test_large_values_pass_in_side_files_and_equal_ones_share_one(app):
    blob, text = bytes(range(256)) * 100, "é" * 9_000_000
    job = identity(app, Any).map([{"n": n, "blob": blob} for n in range(3)])
    long = identity(app, list[str], "long").submit([text, identity(app, str, "s").submit("a")])
    work(app)
    assert ([row["blob"] for row in job.results(0)], long.result(0)) == ([blob] * 3, [text, "a"])
    assert [file.read_bytes() for file in app.board.storage_path.rglob("*.bin")] == [blob]


@pytest.mark.parametrize(
    ("annotation", "value", "stored"),
    [
        (Any, (1, 2), [1, 2]),
        (float, 1, 1.0),
        (Any, {"b": (1,), "a": 2}, {"b": [1], "a": 2}),
        (Point, Point(1, DAY), {"x": 1.0, "when": "2030-01-02"}),
        (datetime, datetime(2030, 1, 2, tzinfo=PARIS), "2030-01-02T00:00:00+01:00"),
        (bytes, b"\0" * 6000, "A" * 8000),
    ],
    ids=itertools.count(),
)
def test_the_identity_that_format_2_gave_a_call_is_known(app, annotation, value, stored):
    signature = identity(app, annotation)._signature
    former = signature.former(signature.encode({"value": value}, app)[0], app)
    assert json.dumps(former) == json.dumps({"value": stored})
    assert signature.stands_for({"value": stored}, former, app)


def test_a_call_of_format_2_does_not_stand_for_a_dict_in_another_order(app):
    signature = identity(app, Any)._signature
    former = signature.former({"value": {"a": 1, "b": 2}}, app)
    stored = {"value": {"b": 2, "a": 1}}
    assert mapping.digest(former) == mapping.digest(stored)
    assert not signature.stands_for(stored, former, app)
    assert signature.former({"value": [1, "a"]}, app) is None


def test_format_2s_values_beside_a_handle_are_read_and_known(app):
    first, both = identity(app, bytes, "first").submit(b"b"), identity(app, tuple[bytes, bytes])
    stored = {"value": ["YQ==", None], "@results": [{"into": ["value", 1], "task": first.task_id}]}
    task = Task(task_type="same", payload=stored, depends_on=[first.task_id])
    handle = app.handle(app.board.post(task))
    work(app)
    assert handle.result(0) == (b"a", b"b")
    assert both._signature.former(both.as_task((b"a", first)).payload, app) == stored


LEAVES = {
    type(None): st.none(),
    bool: st.booleans(),
    int: st.integers(),
    float: st.floats(),
    str: st.text(max_size=4) | st.sampled_from(["test", "1", "2030-01-02", "@python", "$file"]),
    bytes: st.binary(max_size=4),
    date: st.dates(),
    datetime: st.datetimes(datetime(1980, 1, 1), timezones=st.sampled_from([None, UTC, PARIS])),
    timedelta: st.timedeltas(timedelta(-9999), timedelta(9999)),
    Decimal: st.decimals(-9, 9, places=2),
    Path: st.sampled_from([Path("a"), Path("/b c")]),
}
KEYS = st.one_of(*(each for kind, each in LEAVES.items() if kind not in (float, datetime)))
ANYTHING = st.recursive(
    st.one_of(*LEAVES.values()),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(LEAVES[str], inner, max_size=3)
        | st.dictionaries(KEYS, inner, max_size=2).map(OrderedDict)
        | st.frozensets(KEYS, max_size=3)
    ),
    max_leaves=6,
)
# Each annotation, with a strategy for the values that fit it.
TYPED = st.recursive(
    st.sampled_from(
        [
            *LEAVES.items(),
            (Any, ANYTHING),
            (float, st.integers(-9, 9)),
            (Colour, st.just(Colour.RED)),
            (Box, st.builds(Box, ANYTHING)),
            (Point, st.builds(Point, st.integers(0, 9) | st.floats(), st.dates())),
        ]
    ),
    lambda inner: st.one_of(
        inner.map(lambda a: (list[a[0]], st.lists(a[1], max_size=3))),
        inner.map(lambda a: (dict[str, a[0]], st.dictionaries(LEAVES[str], a[1], max_size=3))),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), inner, inner),
        st.builds(lambda a, b: (a[0] | b[0] | None, a[1] | b[1]), inner, inner),
    ),
    max_leaves=3,
)


def test_a_call_through_the_board_equals_the_direct_call():
    @settings(max_examples=150, derandomize=True, database=None, deadline=None)
    @given(TYPED, st.data())
    def check(typed, data):
        (annotation, fitting), app = typed, App(board)
        same, beside = identity(app, annotation), identity(app, list[annotation], "beside")
        value, stranger = data.draw(fitting), data.draw(ANYTHING)
        handle = same.submit(value)
        expected = {handle: same(value), beside.submit([value, handle]): [value, value]}
        try:
            expected[same.submit(stranger)] = stranger
        except InvalidInput as error:
            assert "the argument value of same" in str(error)
        work(app)
        assert [shown(each.result(0)) for each in expected] == list(map(shown, expected.values()))

    with temporary_board() as board:
        check()
