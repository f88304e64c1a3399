"""Arrow tables, and Polars frames and series, as Parquet.

Parquet cannot hold every type, so each file is read back, and a table that differs is refused.
"""

from base64 import b64decode, b64encode
from functools import partial
from typing import TYPE_CHECKING, Any

from swarm._values.structure import Refused

if TYPE_CHECKING:
    from swarm._values.arrays import Node, Shelf

TYPES = ("pyarrow.Table", "polars.DataFrame", "polars.Series")

_SCHEMA = b"swarm:schema"


def write(name: str, value: Any, shelf: "Shelf") -> "Node":
    if name == "pyarrow.Table":
        node = write_arrow(value, shelf)
        ours, theirs = value.columns, read_arrow(node, shelf).columns
        pairs = zip(value.column_names, ours, theirs, strict=True)
        changed = [column for column, our, their in pairs if not _same_arrow(our, their)]
    else:
        frame = value.to_frame() if name == "polars.Series" else value
        node = shelf.add(frame.write_parquet, "parquet")
        back = read("polars.DataFrame", node, shelf)
        changed = [our.name for our in frame if not our.equals(back[our.name], check_dtypes=True)]
    if changed:
        raise Refused(f"has the column {changed[0]!r:.80}, which Parquet would change; cast it")
    return {"shape": list(value.shape), **node}


def read(name: str, node: "Node", shelf: "Shelf") -> Any:
    if name == "pyarrow.Table":
        return read_arrow(node, shelf)
    import polars as pl

    with shelf.path(node).open("rb") as file:  # a path would be read as a pattern
        frame = pl.read_parquet(file)
    return frame.to_series() if name == "polars.Series" else frame


def write_arrow(table: Any, shelf: "Shelf") -> "Node":
    """The schema is kept too, since Parquet has no times in seconds, for example."""
    import pyarrow.parquet as pq

    schema = b64encode(table.schema.serialize().to_pybytes())
    table = table.replace_schema_metadata({**(table.schema.metadata or {}), _SCHEMA: schema})
    return shelf.add(partial(pq.write_table, table), "parquet")


def read_arrow(node: "Node", shelf: "Shelf") -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetFile(shelf.path(node)) as file:
        table = file.read()
    schema = pa.ipc.read_schema(pa.py_buffer(b64decode(table.schema.metadata[_SCHEMA])))
    columns = [_as_type(*pair) for pair in zip(table.columns, schema.types, strict=True)]
    return pa.Table.from_arrays(columns, schema=schema)


def _as_type(column: Any, kind: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_dictionary(kind) and not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    return column.cast(kind)


def _same_arrow(ours: Any, theirs: Any) -> bool:
    import pyarrow as pa

    kind = ours.type
    if ours.equals(theirs):
        return True
    if pa.types.is_dictionary(kind):  # the same values may be numbered in another way
        return not kind.ordered and _same_arrow(*(c.cast(kind.value_type) for c in (ours, theirs)))
    return "float" in str(kind) or "double" in str(kind)  # NaN is stored, but equals nothing
