import datetime
import math
import random
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

from gridbatch import field
from gridbatch.columns.batching import head
from gridbatch.columns.encodings import decoded_batch
from gridbatch.columns.keys.hashing import bucket_numbers
from gridbatch.columns.stream import Stream
from gridbatch.execution.scanning import read_chunk
from gridbatch.execution.task import Task, dump_schema
from gridbatch.expr.binding import bind_condition
from gridbatch.expr.evaluate import filter_stream
from gridbatch.model.errors import SchemaError
from gridbatch.model.tables import Chunk, Layout, Segment, TableVersion
from gridbatch.model.task import SegmentFile, TaskCounters
from gridbatch.model.units import MIB
from gridbatch.storage.segments.reader import SegmentReader
from gridbatch.storage.segments.statistics import (
    MAX_STATISTICS_BYTES,
    field_ranges,
    matching_segments,
)
from gridbatch.storage.segments.writer import SegmentWriter

DAY = datetime.date(2024, 2, 28)
NOON = datetime.datetime(2024, 2, 28, 12)
LONG = "é" * 40
VALUES = {
    "int": (pa.int8(), [-128, -1, 0, 1, 127]),
    "unsigned": (pa.uint64(), [0, 1, 2**53 + 1, 2**64 - 1]),
    "float": (pa.float64(), [-math.inf, -0.0, 0.0, 0.1, 2.0**53, math.inf, math.nan]),
    "single": (pa.float32(), [-1.5, 0.1, 1.0, math.nan]),
    "short": (pa.decimal128(18, 2), [Decimal("-" + "9" * 16), Decimal("0.10"), Decimal(1)]),
    "wide": (pa.decimal128(38, 1), [Decimal("0.1"), *(Decimal(10**36 + n) for n in (0, 1))]),
    "text": (pa.string(), ["", "a", "ab", "z", LONG, LONG + "a", LONG + "b"]),
    "bytes": (pa.binary(), [b"", b"\x00", b"\xff" * 70, b"\xff" * 71]),
    "flag": (pa.bool_(), [False, True]),
    "day": (pa.date32(), [datetime.date.min, DAY, datetime.date.max]),
    "naive": (pa.timestamp("s"), [NOON.replace(hour=0), NOON, NOON.replace(year=9999)]),
    "zoned": (
        pa.timestamp("ms", "Pacific/Auckland"),
        [NOON.replace(hour=hour, tzinfo=datetime.UTC) for hour in (0, 12, 23)],
    ),
}
NUMBERS = [-1000, -1, 0, 0.1, Decimal("0.1"), Decimal("0.105"), 0.5, 1, 2**53, 2**53 + 1, math.nan]
OTHER_CONSTANTS = {
    **dict.fromkeys(("int", "unsigned", "float", "single", "short", "wide"), NUMBERS),
    "day": [NOON],
    "naive": [DAY, NOON.replace(microsecond=1)],
    "zoned": [DAY, DAY + datetime.timedelta(1)],
}


def write(folder, groups):
    writer = SegmentWriter(folder, groups[0].schema)
    for group in groups:
        writer.write_group(group)
    return writer.finish()


def scan(files, schema, fields=None, where=None, order=(), batch_bytes=MIB, encoded=()):
    context = SimpleNamespace(
        task_index=0,
        memory_bytes=256 * MIB,
        batch_bytes=batch_bytes,
        scratch_dir=Path(files[0].path).parent,
        counters=TaskCounters(),
        job_state={},
        stage_state={},
        table_schema=lambda _: dump_schema(schema),
        segments=lambda _: files,
    )
    condition = None if where is None else bind_condition(where, schema, "filter")
    wanted = None if fields is None else frozenset(fields)
    return read_chunk(Task(context), 0, wanted, order, condition, encoded=encoded)


def values_of(stream, name):
    return [value for batch in stream.batches for value in batch[name].to_pylist()]


def table_of(chunks, schema, layout=None):
    stored = tuple(
        Chunk(tuple(Segment(f.path, f.num_records, f.num_bytes, (), f.statistics) for f in files))
        for files in chunks
    )
    return TableVersion("t", "t", 1, dump_schema(schema), layout, stored, 1)


def numbered(start, stop):
    ids = range(start, stop)
    return pa.record_batch(
        {"id": ids, "half": [n // 2 for n in ids], "text": [str(n) for n in ids]}
    )


@pytest.fixture
def reads(monkeypatch):
    """The (row group, field) of everything that is decoded."""
    seen = set()

    def watched(method):
        def read(self, groups, names, *rest):
            seen.update((group, name) for group in groups for name in names)
            return method(self, groups, names, *rest)

        return read

    for name in ("read", "read_pieces"):
        monkeypatch.setattr(SegmentReader, name, watched(getattr(SegmentReader, name)))
    return seen


def random_group(rng, first_id):
    size = rng.choice([1, 3, 40])
    columns = {"id": pa.array(range(first_id, first_id + size))}
    for name, (kind, values) in VALUES.items():
        few = rng.sample([None, *values], rng.choice([1, 1, 2]))
        columns[name] = pa.array(rng.choices(few, k=size), kind)
    return pa.record_batch(columns)


def random_condition(rng, depth):
    if depth and rng.random() < 0.6:
        a, b = random_condition(rng, depth - 1), random_condition(rng, depth - 1)
        return rng.choice([a & b, a | b, ~a, ~(a & b)])
    name = rng.choice(list(VALUES))
    x, constants = field(name), VALUES[name][1] + OTHER_CONSTANTS.get(name, [])
    c = rng.choice(constants)
    tests = [x == c, x != c, x < c, x <= c, x > c, x >= c, x.is_null(), x.is_not_null()]
    if name == "text":
        tests = [*tests, x.str.starts_with(c), x.str.like(c + "%"), x.str.like("_" + c[1:])]
    if name in ("day", "naive", "zoned"):
        tests += [x.dt.year() == 2024, x.dt.year() > 1, x.dt.date() <= DAY, x.dt.date() == DAY]
    return rng.choice([*tests, x.isin(rng.sample(constants, 2)), field("flag")])


@pytest.mark.parametrize("seed", range(3))
def test_a_scan_gives_what_a_filter_of_every_record_gives(tmp_path, seed):
    rng = random.Random(seed)
    groups = [random_group(rng, 100 * number) for number in range(12)]
    schema = groups[0].schema
    files = [write(tmp_path, groups[a:b]) for a, b in ((0, 1), (1, 3), (3, 12))]
    for _ in range(60):
        where = random_condition(rng, 2)
        fields = [name for name in schema.names if name == "id" or rng.random() < 0.3]
        batch_bytes, encoded = rng.choice([64, 2000, MIB]), rng.choice([(), fields])
        found = scan(files, schema, fields, where, (), batch_bytes, encoded)
        expected = filter_stream(Stream(schema, iter(groups)), bind_condition(where, schema, ""))
        assert repr(
            [r for batch in found.batches for r in decoded_batch(batch, found.schema).to_pylist()]
        ) == repr([r for batch in expected.batches for r in batch.select(fields).to_pylist()]), (
            where
        )


def test_a_range_reads_only_its_groups_and_tests_only_those_at_its_ends(tmp_path, reads):
    groups = [numbered(start, start + 10) for start in range(0, 100, 10)]
    where = (field("id") >= 25) & (field("id") < 55)
    found = scan([write(tmp_path, groups)], groups[0].schema, ["text"], where, batch_bytes=200)
    assert values_of(found, "text") == [str(n) for n in range(25, 55)]
    assert reads == {(2, "id"), (5, "id"), *((group, "text") for group in (2, 3, 4, 5))}


def test_other_fields_are_read_only_for_groups_with_matches(tmp_path, reads):
    groups = [numbered(start, start + 10) for start in range(0, 100, 10)]
    found = scan([write(tmp_path, groups)], groups[0].schema, ["text"], field("id") % 45 == 44)
    assert values_of(found, "text") == ["44", "89"]
    assert {group for group, name in reads if name == "text"} == {4, 8}


def test_a_segment_that_cannot_match_is_not_opened(tmp_path):
    files = [write(tmp_path, [numbered(start, start + 10)]) for start in (0, 10)]
    Path(files[0].path).unlink()
    assert values_of(scan(files, numbered(0, 1).schema, ["id"], field("half") == 7), "id") == [
        14,
        15,
    ]


def test_a_segment_without_statistics_is_read(tmp_path):
    file = write(tmp_path, [numbered(0, 10)])
    bare, schema = SegmentFile(file.path, file.num_records, file.num_bytes), numbered(0, 1).schema
    assert values_of(scan([bare], schema, ["id"], field("id") > 8), "id") == [9]
    assert field_ranges(table_of([[file], [bare]], schema), ["id"]) == {}


def test_a_limit_stops_the_scan(tmp_path, reads):
    groups = [numbered(start, start + 10) for start in range(0, 100, 10)]
    found = scan([write(tmp_path, groups)], groups[0].schema, ["id"], batch_bytes=80)
    assert values_of(head(found, 15), "id") == list(range(15))
    assert reads == {(0, "id"), (1, "id")}


def test_an_earlier_term_guards_a_later_one(tmp_path):
    batch = numbered(0, 10)
    files, divided = [write(tmp_path, [batch])], field("id") % field("half") == 1
    assert values_of(scan(files, batch.schema, None, (field("half") > 0) & divided), "id") == [
        5,
        7,
        9,
    ]
    with pytest.raises(SchemaError, match="cannot compute"):
        values_of(scan(files, batch.schema, None, divided), "id")


def test_a_term_that_is_null_also_guards_a_later_one(tmp_path):
    batch = pa.record_batch({"known": [None, True, False], "n": [0, 2, 0]})
    found = scan(
        [write(tmp_path, [batch])], batch.schema, ["n"], field("known") & (4 % field("n") == 0)
    )
    assert values_of(found, "n") == [2]


@pytest.mark.parametrize(
    "where",
    [
        field("at").dt.year() == 2024,
        field("at").dt.date() == DAY,
        field("text").str.starts_with("2024"),
        field("text").str.like("2024-_2%"),
    ],
    ids=str,
)
def test_a_part_of_a_time_or_the_start_of_a_text_skips_groups(tmp_path, reads, where):
    times = [NOON.replace(year=year) for year in (2023, 2024, 2025)]
    groups = [pa.record_batch({"at": [at], "text": [str(at)]}) for at in times]
    assert values_of(scan([write(tmp_path, groups)], groups[0].schema, None, where), "at") == [NOON]
    assert {group for group, _ in reads} == {1}


def test_only_the_fields_named_come_in_their_cheaper_form(tmp_path):
    price, kind = pa.array([Decimal("1.50")] * 50, pa.decimal128(9, 2)), ["a", "b"] * 25
    batch = pa.record_batch({"price": price, "kind": kind, "cost": price, "sort": kind})
    found = scan([write(tmp_path, [batch, batch[1:]])], batch.schema, encoded={"price", "kind"})
    (read,) = found.batches
    cheaper = [pa.decimal64(9, 2), pa.dictionary(pa.int32(), pa.string())]
    assert read.schema.types == [*cheaper, price.type, pa.string()]
    assert decoded_batch(read, found.schema) == pa.concat_batches([batch, batch[1:]])


@pytest.mark.parametrize(
    "segments",
    [[[1, 2], [3, 4]], [[1, 3], [2, 4]], [[1, None], [2, 3]], [[1.0, math.nan], [2.0, 3.0]]],
)
def test_sorted_segments_come_in_order(tmp_path, segments):
    batches = [pa.record_batch({"key": keys}) for keys in segments]
    found = scan([write(tmp_path, [b]) for b in batches], batches[0].schema, order=["key"])
    expected = pa.concat_batches(batches).sort_by("key")["key"].to_pylist()
    assert repr(values_of(found, "key")) == repr(expected)


def test_the_catalog_rules_out_chunks_by_hash_and_segments_by_range(tmp_path):
    batch = numbered(0, 400)
    homes = pa.array(bucket_numbers(batch, ["id"], 4))
    chunks = [batch.filter(pa.compute.equal(homes, number)) for number in range(4)]
    files = [[write(tmp_path, [chunk[:50]]), write(tmp_path, [chunk[50:]])] for chunk in chunks]

    def opened(where, **layout):
        table = table_of(files, batch.schema, Layout(("id",), (), 4, **layout))
        kept = matching_segments(table, bind_condition(where, batch.schema, "filter"))
        return [segment.id for segments in kept for segment in segments]

    first = files[homes[20].as_py()][0].path
    assert opened(field("id") == 20) == opened(field("id") == 20.0) == [first]
    assert opened(field("id").isin([20, 380]) & (field("half") > 180)) == [
        files[home][1].path for home in sorted({homes[20].as_py(), homes[380].as_py()})
    ]
    assert opened(field("id") == 20, has_copies=True) == [each[0].path for each in files]
    assert opened(field("id") < 0) == opened(field("id").isin([0.5])) == []
    assert field_ranges(table_of(files, batch.schema), ["half"])["half"] == (0, 199, 0, 400, None)


def test_a_wide_tables_statistics_stay_small_and_its_other_fields_still_skip(tmp_path, reads):
    groups = [pa.record_batch({f"field_{n}": [value] for n in range(300)}) for value in (1, 2)]
    file = write(tmp_path, groups)
    assert len(file.statistics) <= MAX_STATISTICS_BYTES
    found = scan([file], groups[0].schema, ["field_0"], field("field_299") == 2)
    assert values_of(found, "field_0") == [2] and reads == {(1, "field_0")}
