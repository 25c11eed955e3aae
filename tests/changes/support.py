import pyarrow as pa
import pyarrow.parquet as pq

from tests.client.support import rows


def of(grid, **columns):
    return grid.from_arrow(pa.table(columns))


def values(table):
    return [tuple(row.values()) for row in rows(table)]


def files_holding(folder, text):
    """Those with the text among their bytes or, as Parquet compresses, their values or footer."""

    def holds(path):
        found = text.encode() in path.read_bytes()
        return found or (path.suffix == ".parquet" and text in str(pq.read_table(path).to_pydict()))

    return [
        path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and holds(path)
    ]
