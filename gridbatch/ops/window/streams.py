"""Windows over a stream in which each key's records are side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from gridbatch.columns.batching import concatenate
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.window.blocks import Block, Blocks, Outline
from gridbatch.ops.window.computing import Computation, Shared
from gridbatch.ops.window.functions import Windowing
from gridbatch.ops.window.pieces import LargeKey, small_batches, sorted_pieces


def window(stream: Stream, windowing: Windowing, ws: Workspace, *, is_sorted: bool) -> Stream:
    """The records with their new fields. Unless `is_sorted`, each key's are put in order first."""
    schema = windowing.result_schema(stream.schema)
    order_by = () if is_sorted else windowing.order_by

    def batches() -> Iterator[pa.RecordBatch]:
        for piece in sorted_pieces(stream, windowing.by, order_by, windowing.descending, ws):
            if isinstance(piece, tuple):
                yield from _of_whole_keys(Block(*piece, windowing), schema, ws)
            else:
                yield from _of_large_key(piece, windowing, schema, ws)

    return Stream(schema, batches())


def _of_whole_keys(block: Block, schema: pa.Schema, ws: Workspace) -> Iterator[pa.RecordBatch]:
    return computed(Blocks(lambda _: block), [0], schema, ws)


def _of_large_key(
    key: LargeKey, windowing: Windowing, schema: pa.Schema, ws: Workspace
) -> Iterator[pa.RecordBatch]:
    with Spool(ws) as spool:
        rows = []
        for batch in small_batches(key, ws):
            spool.append(batch)
            rows.append(Block.of_one_key(batch, windowing).outlined())
        outline = Outline(concatenate(rows), windowing)
        blocks = Blocks(lambda number: Block.of_one_key(spool[number], windowing), outline)
        yield from computed(blocks, range(spool.num_batches), schema, ws)


def computed(
    blocks: Blocks, numbers: Sequence[int], schema: pa.Schema, ws: Workspace
) -> Iterator[pa.RecordBatch]:
    shared, functions = Shared(), blocks.open(numbers[0]).windowing.functions
    num_sorters = max(1, sum(function.needs_all_values for function in functions))
    share = replace(ws, memory_bytes=ws.memory_bytes // 2 // num_sorters)
    for number in numbers:
        yield from Computation(blocks, number, shared, share).batches(schema)
