"""Converting a value to JSON data and back, by its annotation.

An annotation checks a value, and never converts it. A value is stored as the plain JSON that
pydantic makes of it if it comes back from that unchanged, and else as tagged data.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import reduce
from math import isfinite
from operator import getitem
from types import UnionType
from typing import Any, NoReturn, Protocol, Union, get_args, get_origin

from pydantic import ConfigDict, PydanticUserError, RootModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from swarm._storage import side_files
from swarm._util.secrets import refuse_secrets
from swarm._util.validation import describe
from swarm._values import arrays, structure
from swarm._values.structure import FILE, SCALARS, TAG, Future, Needs, Refused, difference, needs
from swarm._values.tagged import JSON_CONFIG, Node, Tags
from swarm.errors import InvalidInput, SwarmError
from swarm.task_board import TaskBoard, store_of

_RESULT = "swarm.result"  # the type of the node that stands for a future
_TAG_TEXT = to_json(TAG) + b":"
_JSON_TYPES: frozenset[Any] = SCALARS | {list, dict}
_SMALL_BYTES = 64 * 1024  # JSON of this size surely fits in a task
# A side file costs several syncs, which is much for one embedding. An argument still gets one
# sooner, since many tasks may share it.
_INLINE_RESULT_BYTES = 32 * 1024
_SMALL_INTEGER = 2**64
_CHECKING = ConfigDict(revalidate_instances="always")


class HasBoard(Protocol):
    """An app or a task's context. Its board is opened only for a side file."""

    @property
    def board(self) -> TaskBoard: ...


class Sharing:
    """Stands for an app while no value can change, so that an array is written or read once."""

    def __init__(self, app: HasBoard) -> None:
        self._app = app
        self.nodes: dict[int, tuple[object, Node]] = {}  # by id, which the value keeps taken
        self.values: dict[bytes, Any] = {}  # by the JSON of the node

    @property
    def board(self) -> TaskBoard:
        return self._app.board


class Codec:
    """Converts values of one annotated type. Errors are InvalidInput, and call the value `what`."""

    def __init__(self, annotation: Any, what: str) -> None:
        self._what, self._is_any, self._tags = what, annotation is Any, Tags(annotation)
        self._scalars = SCALARS if self._is_any else _scalars_in(annotation)
        kinds = [kind for kind in self._tags.classes if isinstance(kind, type)]
        self._is_json = _JSON_TYPES.union([Any, UnionType, Union]).issuperset(kinds)
        self._has_sets = any(issubclass(kind, Set) for kind in kinds)
        config = ConfigDict(arbitrary_types_allowed=any(map(structure.library_of, kinds)))
        try:
            adapter = _adapter(annotation, config | JSON_CONFIG)
            checking = adapter if self._is_any else _adapter(annotation, config | _CHECKING)
        except (PydanticUserError, NameError, TypeError) as error:
            reason = str(error).partition("\n")[0].partition(" Set `")[0]
            raise InvalidInput(
                f"{what} cannot be stored as JSON: {reason} Annotate it with a type that "
                "pydantic supports, or pass a path or a name instead"
            ) from None
        self._checker = checking.validator
        self._reader, self._writer = adapter.validator, adapter.serializer

    def encode(self, value: Any, at: HasBoard, futures: list[Future] | None = None) -> Any:
        """Check a value, and return it as JSON data that shares nothing with it.

        With `futures`, each handle or job in it is added there, and stored as its index.
        """
        kind = type(value)
        if kind in self._scalars and (
            -_SMALL_INTEGER < value < _SMALL_INTEGER
            if kind is int
            else len(value) < _SMALL_BYTES and value.isascii()
            if kind is str
            else kind is not float or isfinite(value)
        ):
            if kind is str and futures is None:
                refuse_secrets(value, self._what)
            return value
        try:
            needed = needs(value)
            plain = self._encode_plain(value, needed) if needed <= Needs.TYPES else None
            data, size = plain or self._encode_tagged(value, needed, at, futures)
        except Exception as error:
            self._refuse(error)
        if futures is None:  # a result
            refuse_secrets(data, self._what)
        return data if size < _SMALL_BYTES else side_files.fit(store_of(at.board), data)

    def decode(self, data: Any, at: HasBoard) -> Any:
        if type(data) in self._scalars:
            return data
        if type(data) is dict and FILE in data:
            data = side_files.whole(store_of(at.board), data)
        text = to_json([data])
        if _TAG_TEXT in text:
            self.check(value := self.decode_with(data, at, ()))
            return value
        if self._is_any:
            return from_json(text)[0]
        value = self._read_plain(text)
        return from_json(text)[0] if self._is_read_as(data, value) else value

    def decode_with(self, data: Any, at: HasBoard, results: Sequence[Any]) -> Any:
        """Read tagged data, with these results in place of its futures. It is not checked."""

        def load(node: Node) -> Any:
            if node[TAG] == _RESULT:
                return results[node["index"]]
            shared = at.values if isinstance(at, Sharing) and FILE in node else {}
            if (key := to_json(node)) not in shared:
                shared[key] = arrays.read(node, store_of(at.board))
            return shared[key]

        if side_files.is_reference(data):
            data = side_files.whole(store_of(at.board), data)
        try:
            return self._tags.read(data, load)
        except Exception as error:
            self._refuse(error)

    def check(self, value: object) -> None:
        """Raise InvalidInput unless the value fits the annotation as it is."""
        if self._is_any or type(value) in self._scalars:
            return
        try:
            (valid,) = self._checker.validate_python((value,))
            if isinstance(valid, Iterator):  # pydantic checks an Iterable as it is read
                valid, value = list(valid), list(value)  # type: ignore[call-overload]
        except ValidationError as error:
            raise self._invalid(error) from None
        if change := difference(value, valid, types=False):
            raise InvalidInput(
                f"{self._what} does not fit its annotation, which would turn {change[0]!r:.80} "
                f"into {change[1]!r:.80}; convert it yourself, or change the annotation"
            )

    def convert(self, data: object) -> Any:
        """Convert as pydantic does. Format 2 stored what stands beside a future for this."""
        try:
            return self._reader.validate_python((data,))[0]
        except ValidationError as error:
            raise self._invalid(error) from None

    def as_in_format_2(self, value: object, has_futures: bool) -> Any:
        """The data from which format 2 made a task's id. Raises InvalidInput if there was none."""
        try:
            if has_futures:
                return to_jsonable_python(value, bytes_mode="base64")
            value = self.convert(value)
            return _sorted_sets(value, from_json(self._write_plain(value))[0])
        except PydanticSerializationError as error:
            self._refuse(error)

    def _encode_tagged(
        self, value: Any, needed: Needs, at: HasBoard, futures: list[Future] | None
    ) -> tuple[Any, int]:
        """The data, and its size as JSON."""
        if needed is not Needs.RESULTS:
            self.check(value)
        elif futures is None:
            raise Refused(
                "holds a handle or a job, which cannot be stored; wait for its result, or "
                "return a handle's task_id or a job's name"
            )
        else:
            self._check_beside_futures(value)
        inline_bytes = _INLINE_RESULT_BYTES if futures is None else structure.INLINE_BYTES
        written = at.nodes if isinstance(at, Sharing) else {}

        def store(part: Any) -> Node:
            if futures is not None and isinstance(part, Future):
                futures.append(part)
                return {TAG: _RESULT, "index": len(futures) - 1}
            if id(part) in written:
                return written[id(part)][1]
            if FILE in (node := arrays.write(part, store_of(at.board), inline_bytes)):
                written[id(part)] = part, node
            return node

        tree = self._tags.write(value, store)
        # Without a tag, JSON data would be read by its annotation.
        text = to_json({TAG: "json", "value": tree} if needed is Needs.NOTHING else tree)
        return from_json(text), len(text)

    def _encode_plain(self, value: Any, needed: Needs) -> tuple[Any, int] | None:
        """None unless the value comes back unchanged, which also shows that it fits."""
        try:
            if needed is Needs.NOTHING:
                text = to_json([value])
                (data,) = from_json(text)
                is_kept = self._is_any or self._is_read_as(data, self._read_plain(text))
                return (data, len(text)) if is_kept else None
            if self._is_any:
                return None
            text = self._write_plain(value)
            (data,), back = from_json(text), self._read_plain(text)
        except ValueError:  # the tagged form is tried next, or names the fault
            return None
        if difference(value, data if self._is_read_as(data, back) else back):
            return None
        return _sorted_sets(value, data) if self._has_sets else data, len(text)

    def _check_beside_futures(self, value: object) -> None:
        """Refuse what is wrong whatever the results will be. The rest is checked with them."""
        try:
            self._checker.validate_python((value,))
        except ValidationError as error:
            for problem in error.errors(include_url=False):
                with suppress(LookupError, TypeError):  # its place is in one branch of a union
                    place = problem["loc"][1:]
                    if needs(reduce(getitem, place, value)) is not Needs.RESULTS:  # type: ignore[arg-type]
                        where = ".".join(map(str, place))
                        raise Refused(f"is not valid: {where}: {problem['msg']}") from None
        except Exception:  # a validator of the user's has met a handle
            return

    def _write_plain(self, value: object) -> bytes:
        return self._writer.to_json((value,), by_alias=False, round_trip=True, warnings=False)

    def _read_plain(self, text: bytes) -> Any:
        try:
            (value,) = self._reader.validate_json(text, by_name=True, by_alias=False)
            return list(value) if type(value).__name__ == "ValidatorIterator" else value
        except ValidationError as error:
            raise self._invalid(error) from None

    def _is_read_as(self, data: Any, value: Any) -> bool:
        """Whether JSON data arrives as it was stored, and not as `value`: 1 stays 1 for a float."""
        if type(value) not in _JSON_TYPES or value != data:
            return False
        return self._is_json or needs(value) is Needs.NOTHING

    def _invalid(self, error: ValidationError) -> InvalidInput:
        given = type(error.errors()[0]["input"])
        if any(k is not given and k.__name__ == given.__name__ for k in self._tags.classes):
            return InvalidInput(
                f"{self._what} holds another {given.__name__} than its annotation names. If that "
                "class was defined again, as in a notebook, define the function again too"
            )
        return InvalidInput(f"{self._what} is not valid: {describe(error, skip=1)}")

    def _refuse(self, error: Exception) -> NoReturn:
        """Tagged data meets the user's classes and other libraries, and may have been edited."""
        if isinstance(error, SwarmError | OSError | MemoryError):
            raise error
        if isinstance(error, ValidationError):
            error = Refused(f"is not valid: {describe(error)}")
        if "surrogates not allowed" in str(error):
            error = Refused("holds a lone surrogate, which cannot be stored; use bytes")
        reason = error if type(error) is Refused else f"cannot be stored or read: {error!r:.300}"
        raise InvalidInput(f"{self._what} {reason}") from None


def _adapter(annotation: Any, config: ConfigDict) -> TypeAdapter[Any]:
    # In a tuple, since pydantic takes no configuration for a bare model or dataclass.
    adapter: TypeAdapter[Any] = TypeAdapter(tuple[annotation], config=config)
    adapter.rebuild()
    return adapter


def _scalars_in(annotation: Any) -> frozenset[type]:
    """The types of JSON scalar that the annotation takes with no further check."""
    is_union = get_origin(annotation) in (Union, UnionType)
    kinds = get_args(annotation) if is_union else [annotation]
    is_scalar = all(isinstance(kind, type) and kind in SCALARS for kind in kinds)
    return frozenset([*kinds, *([int] if float in kinds else [])] if is_scalar else ())


def _sorted_sets(value: Any, data: Any) -> Any:
    """`data`, which is `value` as plain JSON, with each list that stands for a set sorted."""
    if not isinstance(data, list | dict):
        return data
    if isinstance(value, RootModel):
        return _sorted_sets(value.root, data)
    if isinstance(data, list):
        if not isinstance(value, list | tuple | set | frozenset) or len(value) != len(data):
            return data
        items = map(_sorted_sets, value, data)
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else list(items)
    if isinstance(value, Mapping) and len(value) == len(data):
        return dict(zip(data, map(_sorted_sets, value.values(), data.values()), strict=True))
    return {key: _sorted_sets(getattr(value, key, None), item) for key, item in data.items()}


UNTYPED = Codec(Any, "a value")
