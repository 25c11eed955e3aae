"""Batch sizes, blocks and spools."""

import numpy as np
import pyarrow as pa
import pytest

from gridbatch.columns.batching import detach, head, rebatch, record_sizes, workable
from gridbatch.columns.blocks import decode_block, encode_block
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Workspace
from gridbatch.model.errors import StorageError
from tests.ops.keyed import as_stream, ids, random_case

NUMBERS = pa.record_batch({"id": np.arange(10_000)})


@pytest.mark.parametrize("rows", [1, 70, 10_000])
def test_rebatch_joins_small_batches_and_cuts_large_ones(rows):
    batches = list(rebatch(as_stream(NUMBERS, rows=rows).batches, 8000))
    assert ids(*batches) == ids(NUMBERS)
    assert all(4000 <= batch.nbytes <= 12_000 for batch in batches[:-1])


def test_rebatch_bounds_bytes_where_records_differ_in_size():
    batch = pa.record_batch({"text": ["x" * 5000] * 50 + [""] * 5000})
    batches = list(rebatch([batch], 8000))
    assert pa.concat_batches(batches) == batch
    assert max(piece.nbytes for piece in batches) <= 12_000


def test_rebatch_keeps_unlike_schemas_apart():
    other = pa.record_batch({"id": ["a"]})
    assert list(rebatch([NUMBERS[:1], NUMBERS[1:2], other], 8000)) == [NUMBERS[:2], other]


def test_a_small_part_does_not_keep_its_parent_alive():
    assert detach(NUMBERS) is NUMBERS
    assert detach(NUMBERS[:3]).get_total_buffer_size() < 100
    wide = pa.record_batch({"id": [1], "text": ["x" * 100_000]})
    narrow = detach(decode_block(encode_block(wide, False)).select(["id"]))
    assert ids(narrow) == [1] and narrow["id"].buffers()[1].parent is None


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        (pa.large_string(), str),
        (pa.large_list(pa.string()), lambda text: [text]),
        (pa.list_(pa.string(), 2), lambda text: ["", text]),
        (pa.map_(pa.int8(), pa.string()), lambda text: [(1, text)]),
        (pa.struct({"a": pa.string(), "b": pa.null()}), lambda text: {"a": text}),
    ],
)
def test_record_sizes_see_into_nested_slices(kind, wrap):
    column = pa.array([wrap("x" * 5000), None, wrap("x" * 1000), wrap("")], kind)
    assert (record_sizes(pa.record_batch({"v": column})[1:]) // 100).tolist() == [0, 10, 0]


def test_head_reads_no_further_than_it_must():
    stream = as_stream(NUMBERS, rows=10)
    assert ids(*head(stream, 0).batches) == []
    assert ids(*head(stream, 20).batches) == list(range(20))
    assert ids(*head(stream, 3).batches) == [20, 21, 22]


@pytest.mark.parametrize("compress", [False, True])
def test_a_block_keeps_records_and_metadata(compress):
    _, batch, _ = random_case(3)
    for original in (batch[1:].replace_schema_metadata({"a": "b"}), batch[:0], NUMBERS.select([])):
        decoded = decode_block(encode_block(original, compress).to_pybytes())
        assert decoded.equals(original, check_metadata=True) and len(decoded) == len(original)


@pytest.mark.parametrize(("memory_bytes", "spills"), [(1, True), (400_000, True), (2**24, False)])
def test_a_spool_repeats_its_batches_and_leaves_nothing(memory_bytes, spills, tmp_path):
    ws = Workspace(memory_bytes, 1000, tmp_path)
    batches = [NUMBERS, pa.record_batch({"text": ["a"]}), NUMBERS, NUMBERS[:1]]
    with Spool(ws) as spool:
        for batch in batches:
            spool.append(batch)
        assert list(spool) == list(spool) == batches
        assert spool.num_records == 20_002
        assert ws.counters.bytes_spilled == sum(path.stat().st_size for path in tmp_path.iterdir())
    assert (ws.counters.bytes_spilled > 0) == spills
    assert not list(tmp_path.iterdir())


def test_a_spill_that_cannot_be_written_names_the_folder(tmp_path):
    with pytest.raises(StorageError, match=r"Cannot spill to .*gone"):
        Spool(Workspace(1, 1, tmp_path / "gone")).append(NUMBERS)


def test_codes_are_measured_and_cut_as_the_text_that_they_stand_for():
    texts = pa.array([letter * 10_000 for letter in "ab"])
    batch = pa.record_batch({"text": pa.DictionaryArray.from_arrays([0, 1] * 50, texts)})
    assert [len(piece) for piece in workable([batch], 101_000)] == [10] * 10
