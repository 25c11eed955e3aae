"""The default hash, which stored tables depend on, and fingerprints."""

import datetime as dt
import math
import random
import struct
import uuid
from decimal import Decimal

import mmh3
import numpy as np
import pyarrow as pa
import pytest

from gridbatch.columns.keys.hashing import bucket_numbers, fingerprints, key_hashes
from tests.ops.keyed import KEY_TYPES, awkward_values, plain_keys, plain_values, random_case

MOMENT = dt.datetime(2017, 11, 16, 22, 31, 8)


def signed_hash(*values):
    batch = pa.record_batch({str(i): pa.array([value]) for i, value in enumerate(values)})
    return int(key_hashes(batch, batch.schema.names).view(np.int32)[0])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (34, 2017239379),
        ("iceberg", 1210000089),
        (MOMENT.date(), -653330422),
        (MOMENT.time(), -662762989),
        (MOMENT, -2047944441),
        (MOMENT.replace(microsecond=1), -1207196810),
        (MOMENT.replace(hour=14, tzinfo=dt.timezone(dt.timedelta(hours=-8))), -2047944441),
        (uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7").bytes, 1488055340),
        (bytes([0, 1, 2, 3]), -188683207),
    ],
)
def test_the_hash_is_icebergs(value, expected):
    assert signed_hash(value) == expected


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ([None], 0),
        ([True], 1392991556),
        ([34.0], 2017239379),
        ([Decimal("34.00")], 2017239379),
        ([-0.0], 1669671676),
        ([0.5], -1617438816),
        ([Decimal("14.20")], -515280412),
        ([math.nan], 1428788237),
        ([np.uint64(2**64 - 1)], 1651860712),
        ([dt.timedelta(seconds=1)], 1669527334),
        ([34, "iceberg"], 642014008),
        ([34, None], -68112432),
    ],
)
def test_the_hash_of_other_keys_never_changes(key, expected):
    assert signed_hash(*key) == expected


def documented_hash(value, kind):
    if value is None:
        return 0
    if isinstance(value, str | bytes):
        return mmh3.hash(value, signed=False)
    if pa.types.is_temporal(kind):
        value //= 86_400 * 10**9 if pa.types.is_date(kind) else 1000
    if value != value:
        data = bytes.fromhex("000000000000f87f")
    elif math.isfinite(value) and value == int(value):
        data = struct.pack("<Q", int(value) % 2**64)
    else:
        data = struct.pack("<d", float(value))
    return mmh3.hash(data, signed=False)


def documented_hashes(column):
    return [documented_hash(value, column.type) for value in plain_values(column)]


@pytest.mark.parametrize("kind", KEY_TYPES, ids=str)
def test_a_hash_depends_on_the_value_alone(kind):
    column = awkward_values(kind, [("abcdé\0" * 40)[:length] for length in range(140)])
    assert key_hashes(pa.record_batch({"k": column}), ["k"]).tolist() == documented_hashes(column)


@pytest.mark.parametrize("seed", range(90))
def test_buckets_of_random_keys_follow_the_documented_rule(seed):
    rng, batch, keys = random_case(seed)
    batch, num_chunks = batch[rng.randint(0, 3) :], rng.choice([1, 16, 129, 100_003])
    expected = []
    for combined, *others in zip(*(documented_hashes(batch[key]) for key in keys), strict=True):
        for other in others:
            combined = mmh3.hash(struct.pack("<II", combined, other), signed=False)
        expected.append((combined & 0x7FFFFFFF) % num_chunks)
    assert bucket_numbers(batch, keys, num_chunks).tolist() == expected


def test_a_long_column_hashes_as_mmh3_does():
    rng = random.Random(0)
    values = [rng.randbytes(rng.randrange(12)) for _ in range(70_000)]
    hashes = key_hashes(pa.record_batch({"k": values}), ["k"])
    assert hashes.tolist() == [mmh3.hash(value, signed=False) for value in values]


@pytest.mark.sampled(one_in=7)
@pytest.mark.parametrize("seed", range(90))
def test_fingerprints_are_equal_just_where_keys_are_whatever_their_neighbours(seed):
    _, batch, keys = random_case(seed)
    prints, values = fingerprints(batch, keys).tolist(), plain_keys(batch, keys)
    assert len(set(prints)) == len(set(values)) == len(set(zip(prints, values, strict=True)))
    assert [fingerprints(batch.slice(i, 1), keys)[0] for i in range(len(batch))] == prints


@pytest.mark.parametrize("kind", [pa.int64(), pa.string()])
def test_fingerprints_of_consecutive_keys_are_well_mixed(kind):
    prints = fingerprints(pa.record_batch({"k": pa.array(np.arange(50_000)).cast(kind)}), ["k"])
    assert len(np.unique(prints)) == 50_000
    assert all(0.48 < ((prints >> np.uint64(bit)) & 1).mean() < 0.52 for bit in range(64))
