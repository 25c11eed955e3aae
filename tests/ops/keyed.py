"""Seeded random records with keys of every type, and plain-Python rules to check operators by."""

import itertools
import math
import random
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa

from gridbatch.columns.keys.kinds import storage, storage_type, tick_nanoseconds
from gridbatch.columns.stream import Stream, Workspace

INTEGERS = [0, 1, -1, 2, 34, 127, -128, 255, 1000, -1000, 86_400, 2**24 + 1, 2**31 - 1, -(2**31)]
INTEGERS += [2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63), 2**63, 2**64 - 1, 2**64, 10**30]
FLOATS = [-0.0, 0.5, -0.5, 0.1, -0.1, 1.25, 1e300, 5e-324, math.inf, -math.inf, math.nan, -math.nan]
FRACTIONS = ["0.5", "-0.5", "0.1", "-0.1", "1.25", "0.10000000000000000001", "-1.250001"]

NUMBER_TYPES = [pa.int8(), pa.int32(), pa.int64(), pa.uint8(), pa.uint64()]
NUMBER_TYPES += [pa.float16(), pa.float32(), pa.float64(), pa.decimal32(9, 2), pa.decimal64(18, 0)]
NUMBER_TYPES += [pa.decimal128(38, 0), pa.decimal128(38, 20), pa.decimal128(10, -3)]
NUMBER_TYPES += [pa.decimal256(76, 0), pa.decimal256(76, 40)]
FAMILIES = [
    NUMBER_TYPES,
    [pa.string(), pa.large_string()],
    [pa.binary(), pa.large_binary(), pa.binary(3), pa.uuid()],
    [pa.bool_()],
    [pa.date32(), pa.date64()],
    [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")],
    [pa.timestamp("s"), pa.timestamp("ms"), pa.timestamp("ns")],
    [pa.timestamp("s", "UTC"), pa.timestamp("us", "Asia/Tokyo")],
    [pa.duration("s"), pa.duration("ns")],
]
KEY_TYPES = [kind for family in FAMILIES for kind in family] + [pa.null()]


def random_texts(rng, count):
    prefix = rng.choice(["", "", "https://example.org/a/long/common/prefix/", "é" * 70])
    alphabet = rng.choice(["0123456789", "ab", "a\0", "az~é\U0001f600"])
    lengths = rng.choice([[20], [8], [0], [0, 1, 2], range(30), [3, 45, 46, 200]])
    stems = ["".join(rng.choices(alphabet, k=200)) for _ in range(3)]

    def text():
        length = rng.choice(lengths)
        shared = rng.choice(stems)[: rng.randint(0, length)]
        return prefix + shared + "".join(rng.choices(alphabet, k=length - len(shared)))

    return [text() for _ in range(count)] + rng.choice([[], [], [""]])


def _fitting(values, kind):
    for value in values:
        try:
            yield pa.array([value], kind)
        except (pa.ArrowInvalid, OverflowError):
            continue


def _integer_type(kind):
    return pa.int64() if kind.byte_width == 8 else pa.int32()


def awkward_values(kind, texts):
    """Values at the edges of a type, many of which other types of its family also hold."""
    if isinstance(kind, pa.BaseExtensionType):
        return awkward_values(kind.storage_type, texts).view(kind)
    if pa.types.is_null(kind):
        return pa.nulls(1)
    if pa.types.is_boolean(kind):
        return pa.array([False, True])
    if pa.types.is_integer(kind):
        return pa.concat_arrays(_fitting(INTEGERS, kind))
    if pa.types.is_floating(kind):
        return pa.array([*map(float, INTEGERS), *FLOATS]).cast(kind, safe=False)
    if pa.types.is_decimal(kind):
        return pa.concat_arrays(_fitting(map(Decimal, INTEGERS + FRACTIONS), kind))
    if pa.types.is_temporal(kind):
        if pa.types.is_date(kind):
            ticks = [day * (1 if kind == pa.date32() else 86_400_000) for day in (-9, 0, 1, 17486)]
        else:
            ticks = [second * 10**9 // tick_nanoseconds(kind) for second in (0, 1, 2, 81068)]
            ticks += [1, 1000] if pa.types.is_time(kind) else [*INTEGERS, -(10**9)]
        return pa.concat_arrays(_fitting(ticks, _integer_type(kind))).view(kind)
    if pa.types.is_fixed_size_binary(kind):
        width = kind.byte_width
        return pa.array([text.encode()[-width:].ljust(width, b"\0") for text in texts], kind)
    return pa.array(texts).cast(kind)


def random_records(rng, key_types, texts=None, max_records=60):
    """A batch with keys k0, k1 and so on, an `id` that counts up, and nested and null payloads."""
    count = rng.choice([0, 1, 2, *[rng.randint(3, max_records)] * 7])
    columns = {}
    for number, kind in enumerate(key_types):
        values = awkward_values(kind, texts or random_texts(rng, 25))
        choices = rng.sample(range(len(values)), rng.randint(1, len(values)))
        choices = rng.choice([choices, choices[:3]]) + rng.choice([[], [None]])
        columns[f"k{number}"] = values.take(pa.array(rng.choices(choices, k=count), pa.int64()))
    nested = pa.struct({"tags": pa.list_(pa.string())})
    columns["id"] = pa.array(range(count), pa.int64())
    columns["nested"] = pa.array([{"tags": ["x" * i] * (i % 3)} for i in range(count)], nested)
    columns["nothing"] = pa.nulls(count)
    return pa.record_batch(columns)


def random_case(seed, max_records=60):
    """A generator, records and their key names. Successive seeds lead with each key type."""
    rng = random.Random(seed)
    leading = pa.string() if seed % 3 == 0 else KEY_TYPES[seed * 2 // 3 % len(KEY_TYPES)]
    key_types = [leading, *rng.choices(KEY_TYPES, k=rng.choice([0, 0, 1, 2]))]
    batch = random_records(rng, key_types, max_records=max_records)
    return rng, batch, batch.schema.names[: len(key_types)]


def random_workspace(rng, folder):
    return Workspace(rng.choice([1, 30_000, 2**28]), rng.choice([1, 300, 2000, 2**20]), folder)


def as_stream(batch, rng=None, rows=None):
    """The batch whole, in slices of `rows`, or cut at random with empty slices among them."""
    count = batch.num_rows
    cuts = [] if rng is None else rng.choices(range(count + 1), k=rng.choice([0, 2, 12]))
    edges = sorted([0, *cuts, *range(rows or count, count, rows or 1), count])
    pieces = [batch.slice(a, b - a) for a, b in itertools.pairwise(edges)]
    return Stream(batch.schema, iter(pieces))


def plain_values(column):
    """Exact Python values, with times in nanoseconds."""
    kind = storage_type(column.type)
    if pa.types.is_temporal(kind):
        ticks = column.view(_integer_type(kind)).to_pylist()
        return [None if tick is None else tick * tick_nanoseconds(kind) for tick in ticks]
    return [Fraction(v) if isinstance(v, Decimal) else v for v in storage(column).to_pylist()]


NULL, NAN = (2,), (1,)


def plain_keys(batch, keys):
    """Tuples that Python compares as gridbatch must compare the keys."""
    columns = [plain_values(batch.column(key)) for key in keys]
    return [
        tuple(NULL if value is None else NAN if value != value else (0, value) for value in row)
        for row in zip(*columns, strict=True)
    ]


def plain_order(batch, keys, descending=None):
    values, order = plain_keys(batch, keys), list(range(batch.num_rows))
    for number in reversed(range(len(keys))):
        order.sort(
            key=lambda row: values[row][number], reverse=bool(descending and descending[number])
        )
        order.sort(key=lambda row: values[row][number] == NULL)
    return order


def take(batch, rows):
    return batch.take(pa.array(rows, pa.int64()))


def plain_sort(batch, keys, descending=None):
    return take(batch, plain_order(batch, keys, descending))


def ids(*batches):
    return [number for batch in batches for number in batch.column("id").to_pylist()]


def checked_ids(stream, source):
    """The ids in a stream, once each record is seen to be that of `source` with its id."""
    batches = list(stream.batches)
    for batch in batches:
        batch.validate(full=True)
        assert batch.schema == stream.schema == source.schema
        assert batch.column("nested") == take(source, ids(batch)).column("nested")
    return ids(*batches)


def id_tuples(aligned):
    rows = []
    for group in aligned.groups:
        assert tuple(batch.schema for batch in group.batches) == aligned.schemas
        for batch, present in zip(group.batches, group.present or [None] * 99, strict=False):
            flags = [True] * batch.num_rows if present is None else present.to_pylist()
            assert batch.column("id").is_valid().to_pylist() == flags
        rows += zip(*map(ids, group.batches), strict=True)
    return rows
