"""Storing bytes, arrays and tables, in open formats. Each library is imported when it is met.

The node of a large value is also the reference to its side file. Parquet cannot hold every type,
so each table is read back, and one that differs is refused.

A pandas file has a *field* for each column and then for each level of the index, with its dtype in
the field's metadata. The rest, such as categories and labels that are not text, is the *layout*.
"""

import io
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import partial
from typing import Any

from swarm._storage import Store, side_files
from swarm._values.structure import FILE, INLINE_BYTES, TAG, Refused, difference, library_of, needs
from swarm._values.tagged import Node, Tags

Layout = dict[str, Any]

_LISTED_ITEMS = 64  # an array of so few numbers is shown as a list
_SCHEMA, _DTYPE = b"swarm:schema", b"swarm:dtype"
_TIMES = ("pandas.Timestamp", "pandas.Timedelta")
_MISSING = ("pandas.NaTType", "pandas.NAType")
_PANDAS_ARRAYS = ("Array", "Categorical")  # how their names end
_PANDAS_TABLES = (".DataFrame", ".Series", "Index", *_PANDAS_ARRAYS)
_UNTYPED = Tags(Any)


def write(value: Any, store: Store, inline_bytes: int = INLINE_BYTES) -> Node:
    """A NumPy array of up to `inline_bytes` gets no side file. Raises Refused."""
    kind: Any = type(value)
    library = library_of(kind) or "builtins"
    name = f"{library}.{kind.__name__}"
    if library == "builtins":
        node = side_files.add(store, value, "bin")
    elif library == "numpy":
        node = _write_numpy(value, store, inline_bytes)
    elif name in ("pyarrow.Table", "polars.DataFrame", "polars.Series"):
        node = _write_table(name, value, store)
    elif library == "pandas" and name.endswith(_PANDAS_TABLES):
        node = _write_pandas(name, value, store)
    elif name in _TIMES:
        info = getattr(value, "tzinfo", None)
        zone = getattr(info, "key", None) or getattr(info, "zone", None)
        node = {"value": value.isoformat(), "unit": value.unit, "zone": zone}
    elif name in _MISSING:
        node = {}
    else:
        raise Refused(
            f"holds a {name:.80}, which cannot be stored, by itself or among objects. Use str() of "
            "it, or else a NumPy array, a pandas or Polars frame or series, or an Arrow table"
        )
    return {TAG: name, **node}


def read(node: Node, store: Store) -> Any:
    match node[TAG].split("."):
        case "builtins", "bytes" | "bytearray" as kind:
            content = side_files.path(store, node).read_bytes()
            return content if kind == "bytes" else bytearray(content)
        case "numpy", kind:
            array = _read_numpy(node, store)
            return array if kind == "ndarray" else array[()]
        case "pyarrow", "Table":
            return _read_arrow(node, store)
        case "polars", kind:
            frame = _read_polars(node, store)
            return frame.to_series() if kind == "Series" else frame
        case "pandas", _:
            return _read_pandas(node[TAG], node, store)
    raise Refused(f"was stored as a {node[TAG]:.80}, which is no type that swarm stores")


def _write_part(part: Any, store: Store) -> Any:
    return _UNTYPED.write(part, partial(write, store=store)) if needs(part) else part


def _read_part(data: Any, store: Store) -> Any:
    return _UNTYPED.read(data, partial(read, store=store))


def _write_numpy(value: Any, store: Store, inline_bytes: int) -> Node:
    import numpy as np

    if type(value) is not np.ndarray and not isinstance(value, np.generic):
        remedy = "pass str(dtype)" if isinstance(value, np.dtype) else "use a plain array"
        raise Refused(f"holds a NumPy {type(value).__name__}, which cannot be stored; {remedy}")
    array = np.asarray(value)
    dtype = array.dtype
    node: Node = {"dtype": str(dtype)}
    if type(value) is np.ndarray:
        node["shape"] = list(array.shape)
    if dtype.kind == "O" or (dtype.kind == "T" and dtype == np.dtype("T")):  # .npy would pickle
        return node | {"dtype": dtype.kind, "value": _write_part(array.ravel().tolist(), store)}
    if dtype.hasobject or dtype.kind == "T":
        raise Refused(f"holds an array of {dtype}, which only pickle could store; use a table")
    is_listed = 0 < array.size <= _LISTED_ITEMS and dtype.kind in "biuf" and dtype.itemsize <= 8
    if is_listed and np.isfinite(array).all():
        return node | {"value": array.tolist()}
    save = partial(np.lib.format.write_array, array=array, allow_pickle=False)
    if array.nbytes > inline_bytes:
        return node | side_files.add(store, save, "npy")
    save(buffer := io.BytesIO())
    return node | {"npy": b64encode(buffer.getvalue()).decode()}


def _read_numpy(node: Node, store: Store) -> Any:
    import numpy as np

    if FILE in node:
        return np.load(side_files.path(store, node), allow_pickle=False)
    if "npy" in node:
        return np.load(io.BytesIO(b64decode(node["npy"])), allow_pickle=False)
    items, dtype = _read_part(node["value"], store), np.dtype(node["dtype"])
    array = np.fromiter(items, dtype, len(items)) if dtype.kind == "O" else np.array(items, dtype)
    return array.reshape(node.get("shape", ()))


def _write_table(name: str, value: Any, store: Store) -> Node:
    if name == "pyarrow.Table":
        node = _write_arrow(value, store)
        back, names = _read_arrow(node, store), enumerate(value.column_names)
        changed = [column for at, column in names if not _same_arrow(value[at], back[at])]
    else:
        frame = value.to_frame() if name == "polars.Series" else value
        node = side_files.add(store, frame.write_parquet, "parquet")
        back = _read_polars(node, store)
        changed = [our.name for our in frame if not our.equals(back[our.name], check_dtypes=True)]
    if changed:
        raise Refused(f"has the column {changed[0]!r:.80}, which Parquet would change; cast it")
    return {"shape": list(value.shape), **node}


def _read_polars(node: Node, store: Store) -> Any:
    import polars as pl

    with side_files.path(store, node).open("rb") as file:  # a path would be read as a pattern
        return pl.read_parquet(file)


def _write_arrow(table: Any, store: Store) -> Node:
    """The schema is kept too, since Parquet has no times in seconds, for example."""
    import pyarrow.parquet as pq

    schema = b64encode(table.schema.serialize().to_pybytes())
    table = table.replace_schema_metadata({**(table.schema.metadata or {}), _SCHEMA: schema})
    return side_files.add(store, partial(pq.write_table, table), "parquet")


def _read_arrow(node: Node, store: Store) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def as_type(column: Any, kind: Any) -> Any:
        is_decoded = pa.types.is_dictionary(kind) and not pa.types.is_dictionary(column.type)
        return (column.dictionary_encode() if is_decoded else column).cast(kind)

    with pq.ParquetFile(side_files.path(store, node)) as file:
        table = file.read()
    schema = pa.ipc.read_schema(pa.py_buffer(b64decode(table.schema.metadata[_SCHEMA])))
    return pa.Table.from_arrays(list(map(as_type, table.columns, schema.types)), schema=schema)


def _same_arrow(ours: Any, theirs: Any) -> bool:
    import pyarrow as pa

    kind = ours.type
    if ours.equals(theirs):
        return True
    if pa.types.is_dictionary(kind):  # the same values may be numbered in another way
        return not kind.ordered and _same_arrow(*(c.cast(kind.value_type) for c in (ours, theirs)))
    return "float" in str(kind) or "double" in str(kind)  # NaN is stored, but equals nothing


def _write_pandas(name: str, value: Any, store: Store) -> Node:
    import pandas as pd

    if name.endswith(_PANDAS_ARRAYS):
        name, value = "pandas.Series", pd.Series(value, dtype=value.dtype)
    layout: Layout = {"attrs": value.attrs} if getattr(value, "attrs", None) else {}
    if isinstance(value, pd.Index):
        fields = _index_fields(value, layout)
    else:
        fields = _column_fields(value, layout) + _index_fields(value.index, layout)
    node = {"shape": list(value.shape), **(_write_fields(fields, layout, store) if fields else {})}
    if layout:
        node["layout"] = _write_part(layout, store)
    back, testing = _read_pandas(name, node, store), pd.testing
    try:
        if isinstance(value, pd.Index):
            testing.assert_index_equal(value, back, exact=True)
        else:
            check = testing.assert_frame_equal if value.ndim == 2 else testing.assert_series_equal
            check(value, back, check_exact=True, check_index_type=True)
    except AssertionError as error:
        reason = " ".join(str(error).split())
        raise Refused(f"holds a table that Parquet would change: {reason:.300}") from None
    return node


def _read_pandas(name: str, node: Node, store: Store) -> Any:
    import pandas as pd

    if name in _MISSING:
        return pd.NaT if name == "pandas.NaTType" else pd.NA
    if name in _TIMES:
        value = (pd.Timestamp if name == "pandas.Timestamp" else pd.Timedelta)(node["value"])
        return (value.tz_convert(node["zone"]) if node["zone"] else value).as_unit(node["unit"])
    layout = _read_part(node.get("layout", {}), store)
    names, fields = _read_fields(node, layout, store) if FILE in node else ([], [])
    width = len(fields) - layout.get("levels", 0)
    index = _index_of(fields[width:], layout, node["shape"][0])
    if name.endswith("Index"):
        return index
    if name == "pandas.DataFrame":
        value = pd.DataFrame(dict(enumerate(fields[:width])), range(len(index)), copy=False)
        value.index, value.columns = index, layout.get("columns", names[:width])
    else:
        value = fields[0].set_axis(index)
        value.name = layout.get("name")
    value.attrs = layout.get("attrs", {})
    return value.array if name.endswith(_PANDAS_ARRAYS) else value


def _column_fields(value: Any, layout: Layout) -> list[tuple[str, Any]]:
    import pandas as pd

    if isinstance(value, pd.Series):
        if value.name is not None:
            layout["name"] = value.name
        return [("value" if value.name is None else str(value.name), value)]
    labels = list(value.columns)
    are_text = labels and set(map(type, labels)) == {str} and value.columns.is_unique
    if not (are_text and value.columns.identical(pd.Index(labels))):
        layout["columns"] = value.columns
    return [(str(label), column) for label, column in value.items()]


def _index_fields(index: Any, layout: Layout) -> list[tuple[str, Any]]:
    import pandas as pd

    if any(name is not None for name in index.names):
        layout["names"] = list(index.names)
    if isinstance(index, pd.RangeIndex):
        if (index.start, index.step) != (0, 1):
            layout["range"] = [index.start, index.stop, index.step]
        return []
    layout["levels"] = index.nlevels
    if isinstance(index, pd.MultiIndex):
        layout["is_multi"] = True
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq:
        layout["freq"] = index.freqstr
    levels = map(index.get_level_values, range(index.nlevels))
    return [(str(level.name or "index"), level.to_series()) for level in levels]


def _index_of(levels: list[Any], layout: Layout, length: int) -> Any:
    import pandas as pd

    arrays = [pd.Index(level, dtype=level.dtype, tupleize_cols=False) for level in levels]
    if not arrays:
        index = pd.RangeIndex(*layout.get("range", [length]))
    elif layout.get("is_multi"):
        index = pd.MultiIndex.from_arrays(arrays)
    else:
        index = type(arrays[0])(arrays[0], freq=layout["freq"]) if "freq" in layout else arrays[0]
    index.names = layout.get("names", [None] * index.nlevels)
    return index


def _write_fields(fields: list[tuple[str, Any]], layout: Layout, store: Store) -> Node:
    try:
        import pyarrow as pa
    except ImportError:
        raise Refused("holds a pandas table, and storing one needs `pip install pyarrow`") from None
    columns, schema, taken = [], [], set[str]()
    for at, (name, series) in enumerate(fields):
        column, dtype, rest = _to_arrow(series)
        if rest is not None:
            layout.setdefault("fields", {})[str(at)] = rest
        while name in taken:
            name += f".{at}"
        taken.add(name)
        columns.append(column)
        schema.append(pa.field(name, column.type, metadata={_DTYPE: dtype}))
    return _write_arrow(pa.Table.from_arrays(columns, schema=pa.schema(schema)), store)


def _read_fields(node: Node, layout: Layout, store: Store) -> tuple[list[str], list[Any]]:
    table, rests = _read_arrow(node, store), layout.get("fields", {})
    return table.column_names, [
        _from_arrow(table[at], field.metadata[_DTYPE].decode(), rests.get(str(at)))
        for at, field in enumerate(table.schema)
    ]


def _to_arrow(series: Any) -> tuple[Any, str, Any]:
    """A series as an Arrow column, the name of its dtype, and what else is needed to restore it."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa

    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        column = pa.array(codes, mask=codes < 0)
        if dtype.categories.inferred_type == "string":  # for other readers of the file
            column = pa.array(list(dtype.categories), pa.large_string()).take(column)
        return column, "ordered" if dtype.ordered else "category", dtype.categories
    if isinstance(dtype, pd.SparseDtype):
        raise Refused("holds a sparse column, which Parquet cannot store; use .sparse.to_dense()")
    if isinstance(dtype, pd.ArrowDtype):
        return pa.array(series), "arrow", None
    if isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA:
        return pa.array(series), f"string[{dtype.storage}]", None
    if dtype.kind == "c":
        return pa.nulls(len(series)), "values", series.to_numpy()
    if dtype != np.dtype(object):
        column = pa.array(series)
        is_extension = isinstance(column.type, pa.BaseExtensionType)  # unknown to a new process
        return column.storage if is_extension else column, str(dtype), None
    cells = series.tolist()
    kinds = {(cell.dtype, cell.ndim) if type(cell) is np.ndarray else None for cell in cells}
    with suppress(pa.ArrowException, OverflowError):
        if len(kinds) == 1 and (kind := kinds.pop()) and kind[0].kind in "biuf":
            return pa.array(cells), "arrays", None
        column = pa.array(cells)
        if "struct" not in str(column.type) and not difference(cells, column.to_pylist()):
            return column, "object", None
    return pa.nulls(len(series)), "values", series.to_numpy()


def _from_arrow(column: Any, dtype: str, rest: Any) -> Any:
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    if dtype in ("category", "ordered"):
        if not pa.types.is_integer(column.type):
            column = pc.index_in(column, pa.array(list(rest), column.type))
        codes = column.fill_null(-1).to_numpy()
        return pd.Series(pd.Categorical.from_codes(codes, rest, ordered=dtype == "ordered"))
    if dtype == "values":
        return pd.Series(rest, dtype=rest.dtype)
    if dtype in ("object", "arrays"):
        cells = column.to_pylist() if dtype == "object" else map(np.array, column.to_numpy())
        return pd.Series(np.fromiter(cells, object, len(column)), dtype=object)
    kind = pd.ArrowDtype(column.type) if dtype == "arrow" else pd.api.types.pandas_dtype(dtype)
    if hasattr(kind, "__from_arrow__"):
        return pd.Series(kind.__from_arrow__(column), copy=True)
    return pd.Series(column.to_numpy(), dtype=kind, copy=True)  # Arrow's memory is read-only
