"""Reads Parquet files within the limit on memory, for datasets and users' tables alike.

Parquet stores a million equal cells in a few bytes, so a file's size says nothing of its table's.
Its footer counts the rows and the cells. Text is read as a dictionary of distinct values, and
is measured before anyone spells it out for each row.
"""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cinnpy.files import check_expansion

PARQUET_SIGNATURE = b"PAR1"
PAGE_COPIES = 3  # A page of text, its dictionary, and the one dictionary of all the pages.


def read_parquet(
    path: str | Path, source: str | Path | pa.NativeFile, row_bytes: int, cell_bytes: int
) -> pa.Table:
    """Read `source`, the content of `path`, for a caller who needs so much memory for each part."""
    footer = pq.read_metadata(source)
    columns = [footer.schema.column(number) for number in range(footer.num_columns)]
    memory = 0
    for group in map(footer.row_group, range(footer.num_row_groups)):
        memory += row_bytes * group.num_rows
        for number, column in enumerate(columns):
            chunk = group.column(number)
            memory += PAGE_COPIES * chunk.total_uncompressed_size
            memory += chunk.num_values * (cell_bytes + max(column.length, 0))
    check_expansion(path, memory)
    texts = [column.path for column in columns if column.physical_type == "BYTE_ARRAY"]
    return pq.ParquetFile(source, metadata=footer, read_dictionary=texts).read()


def text_bytes(column: pa.Array | pa.ChunkedArray) -> int:
    """Return the size that a column's text has once each cell holds a copy of its own."""
    if isinstance(column, pa.ChunkedArray):
        return sum(map(text_bytes, column.chunks))
    if isinstance(column, pa.StructArray):
        return sum(map(text_bytes, column.flatten()))
    if pa.types.is_nested(column.type):
        return text_bytes(column.values)
    if isinstance(column, pa.DictionaryArray) and not pa.types.is_primitive(column.type.value_type):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    return column.nbytes
