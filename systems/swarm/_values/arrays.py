"""Storing bytes, arrays and tables, in open formats. Each library is imported when it is met.

Each is stored as a *node*: tagged data whose type has a dot in it, such as `numpy.ndarray`. The
node of a large value is also the reference to its side file.
"""

import io
from base64 import b64decode, b64encode
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from swarm._storage import Store, side_files
from swarm._values.structure import FILE, INLINE_BYTES, TAG, Needs, Refused, library_of, needs

Node = dict[str, Any]

_LISTED_ITEMS = 64  # an array of so few numbers is shown as a list


class Shelf(NamedTuple):
    """Where the parts of a value go: large ones to the board's side files, others to the codec."""

    store: Callable[[], Store]
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]

    def add(self, source: Any, suffix: str) -> Node:
        return dict(side_files.add(self.store(), source, suffix))

    def path(self, node: Node) -> Path:
        return side_files.path(self.store(), node)


def write(value: Any, shelf: Shelf) -> Node:
    """Raises Refused."""
    kind = type(value)
    name = f"{library_of(kind) or 'builtins'}.{kind.__name__}"
    if kind in (bytes, bytearray):
        return {TAG: name, **shelf.add(value, "bin")}
    if library_of(kind) == "numpy":
        return _write_numpy(value, shelf)
    return {TAG: name, **_tables(name).write(name, value, shelf)}


def read(node: Node, shelf: Shelf) -> Any:
    name = node[TAG]
    if name == "builtins.bytes":
        return shelf.path(node).read_bytes()
    if name == "builtins.bytearray":
        return bytearray(shelf.path(node).read_bytes())
    if name.startswith("numpy."):
        array = _read_numpy(node, shelf)
        return array if name == "numpy.ndarray" else array[()]
    return _tables(name).read(name, node, shelf)


def _tables(name: str) -> Any:
    from swarm._values import frames, tables

    if not (frames.takes(name) or name in tables.TYPES):
        raise Refused(
            f"holds a {name!s:.80}, which cannot be stored; convert it to a NumPy array, a pandas "
            "or Polars frame or series, or an Arrow table"
        )
    return frames if frames.takes(name) else tables


def _write_numpy(value: Any, shelf: Shelf) -> Node:
    import numpy as np

    if type(value) is not np.ndarray and not isinstance(value, np.generic):
        remedy = "pass str(dtype)" if isinstance(value, np.dtype) else "use a plain array"
        raise Refused(f"holds a NumPy {type(value).__name__}, which cannot be stored; {remedy}")
    array = np.asarray(value)
    dtype = array.dtype
    node: Node = {TAG: f"numpy.{type(value).__name__}", "dtype": str(dtype)}
    if type(value) is np.ndarray:
        node["shape"] = list(array.shape)
    if dtype.kind == "O":  # .npy would hold a pickle
        return node | {"value": shelf.encode(array.ravel().tolist())}
    if dtype.kind == "T" and dtype == np.dtype("T"):
        return node | {"dtype": "T", "value": shelf.encode(array.ravel().tolist())}
    if dtype.hasobject or dtype.kind == "T":
        raise Refused(f"holds an array of {dtype}, which only pickle could store; use a table")
    if array.size <= _LISTED_ITEMS and dtype.kind in "biuf" and dtype.itemsize <= 8:
        items = array.ravel().tolist() if "shape" in node else array.item()
        if needs(items) is Needs.NOTHING:
            return node | {"value": items}

    def save(file: Any) -> None:
        np.lib.format.write_array(file, array, allow_pickle=False)

    if array.nbytes > INLINE_BYTES:
        return node | shelf.add(save, "npy")
    save(buffer := io.BytesIO())
    return node | {"npy": b64encode(buffer.getvalue()).decode()}


def _read_numpy(node: Node, shelf: Shelf) -> Any:
    import numpy as np

    if "value" not in node:
        source = shelf.path(node) if FILE in node else io.BytesIO(b64decode(node["npy"]))
        return np.load(source, allow_pickle=False)
    items, dtype = shelf.decode(node["value"]), np.dtype(node["dtype"])
    array = np.fromiter(items, dtype, len(items)) if dtype.kind == "O" else np.array(items, dtype)
    return array.reshape(node.get("shape", ()))
