"""pandas frames, series and indexes, as Parquet.

The file has a *field* for each column and then for each level of the index, with its pandas dtype
in the field's metadata. What Parquet cannot hold, such as categories and labels that are not
text, is in the node, under `layout`. Each file is read back, and a frame that differs is refused.
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from swarm._values import tables
from swarm._values.structure import FILE, Refused, difference

if TYPE_CHECKING:
    from swarm._values.arrays import Node, Shelf

_SCALARS = ("pandas.Timestamp", "pandas.Timedelta", "pandas.NaTType", "pandas.NAType")
_ARRAYS = ("Array", "Categorical")  # how the names of its own arrays end

_DTYPE = b"swarm:dtype"
Layout = dict[str, Any]


def takes(name: str) -> bool:
    is_table = name.endswith((".DataFrame", ".Series", "Index", *_ARRAYS))
    return name.startswith("pandas.") and (is_table or name in _SCALARS)


def write(name: str, value: Any, shelf: "Shelf") -> "Node":
    import pandas as pd

    if name in _SCALARS:
        return _write_scalar(name, value)
    if name.endswith(_ARRAYS):
        return write("pandas.Series", pd.Series(value, dtype=value.dtype), shelf)
    layout: Layout = {}
    if isinstance(value, pd.Index):
        fields = _index_fields(value, layout)
    else:
        fields = _column_fields(value, layout) + _index_fields(value.index, layout)
        if value.attrs:
            layout["attrs"] = value.attrs
    node = {"shape": list(value.shape), **(_write_fields(fields, layout, shelf) if fields else {})}
    if layout:
        node["layout"] = shelf.encode(layout)
    _check(value, read(name, node, shelf))
    return node


def read(name: str, node: "Node", shelf: "Shelf") -> Any:
    import pandas as pd

    if name in _SCALARS:
        return _read_scalar(name, node)
    if name.endswith(_ARRAYS):
        return read("pandas.Series", node, shelf).array
    layout = shelf.decode(node.get("layout", {}))
    names, fields = _read_fields(node, layout, shelf) if FILE in node else ([], [])
    width = len(fields) - layout.get("levels", 0)
    index = _index_of(fields[width:], layout, node["shape"][0])
    if name.endswith("Index"):
        return index
    if name == "pandas.Series":
        value = fields[0].set_axis(index)
        value.name = layout.get("name")
    else:
        value = pd.DataFrame(dict(enumerate(fields[:width])), range(len(index)), copy=False)
        value.index, value.columns = index, layout.get("columns", names[:width])
    value.attrs = layout.get("attrs", {})
    return value


def _check(value: Any, back: Any) -> None:
    import pandas as pd
    from pandas import testing

    try:
        if isinstance(value, pd.Index):
            testing.assert_index_equal(value, back, exact=True)
        elif isinstance(value, pd.Series):
            testing.assert_series_equal(value, back, check_exact=True, check_index_type=True)
        else:
            testing.assert_frame_equal(value, back, check_exact=True, check_index_type=True)
    except AssertionError as error:
        reason = " ".join(str(error).split())
        raise Refused(f"holds a table that Parquet would change: {reason:.300}") from None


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


def _write_fields(fields: list[tuple[str, Any]], layout: Layout, shelf: "Shelf") -> "Node":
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
    return tables.write_arrow(pa.Table.from_arrays(columns, schema=pa.schema(schema)), shelf)


def _read_fields(node: "Node", layout: Layout, shelf: "Shelf") -> tuple[list[str], list[Any]]:
    table, rests = tables.read_arrow(node, shelf), layout.get("fields", {})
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


def _write_scalar(name: str, value: Any) -> "Node":
    if name == "pandas.Timedelta":
        return {"value": value.isoformat(), "unit": value.unit}
    if name == "pandas.Timestamp":
        zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
        return {"value": value.isoformat(), "unit": value.unit} | ({"zone": zone} if zone else {})
    return {}


def _read_scalar(name: str, node: "Node") -> Any:
    import pandas as pd

    if "value" not in node:
        return pd.NaT if name == "pandas.NaTType" else pd.NA
    value = (pd.Timestamp if name == "pandas.Timestamp" else pd.Timedelta)(node["value"])
    return (value.tz_convert(node["zone"]) if "zone" in node else value).as_unit(node["unit"])
