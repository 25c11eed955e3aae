"""As-of joins against plain Python, for keys of every type (promise 2)."""

import random
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
import pytest

from gridbatch.ops.join.asof import DIRECTIONS, Nearness, join_asof
from tests.ops.keyed import (
    FAMILIES,
    NULL,
    as_stream,
    plain_keys,
    plain_sort,
    random_records,
    random_texts,
    random_workspace,
)

FIELDS = [(0, "id", "id"), (1, "id", "partner")]


def expected_pairs(left, right, keys, nearness, tolerance=None):
    rights = list(zip(plain_keys(right, [*keys, "k0"]), right["id"].to_pylist(), strict=True))
    for own, number in zip(plain_keys(left, [*keys, "k0"]), left["id"].to_pylist(), strict=True):
        fitting = [
            (theirs[-1], partner)
            for theirs, partner in rights
            if theirs[:-1] == own[:-1]
            and NULL not in own + theirs
            and not (nearness.is_strict and theirs == own)
            and (tolerance is None or abs(theirs[-1][1] - own[-1][1]) <= tolerance)
        ]
        found = {
            "backward": [each for each in fitting if each[0] <= own[-1]][-1:],
            "forward": [each for each in fitting if each[0] >= own[-1]][:1],
        }
        if nearness.direction == "nearest":
            both = found["backward"] + found["forward"]
            found["nearest"] = sorted(both, key=lambda each: abs(each[0][1] - own[-1][1]))
        yield {"id": number, "partner": next((n for _, n in found[nearness.direction]), None)}


def check(rng, tmp_path, sides, keys, nearness, tolerance=None):
    left, right = (plain_sort(side, [*keys, "k0"]) for side in sides)
    how, ws = rng.choice(["left", "inner"]), random_workspace(rng, tmp_path)
    streams = as_stream(left, rng), as_stream(right, rng)
    result = join_asof(*streams, (keys, keys), nearness, how, FIELDS, ws)
    expected = expected_pairs(left, right, keys, nearness, tolerance)
    assert [record for batch in result.batches for record in batch.to_pylist()] == [
        pair for pair in expected if how == "left" or pair["partner"] is not None
    ]


@pytest.mark.parametrize("seed", range(72))
def test_promise_2_each_record_finds_its_neighbour(seed, tmp_path):
    rng = random.Random(seed)
    families = [FAMILIES[seed % len(FAMILIES)], *rng.choices(FAMILIES, k=rng.choice([0, 1]))]
    texts = random_texts(rng, 5)
    sides = [random_records(rng, list(map(rng.choice, families)), texts) for _ in range(2)]
    nearness = Nearness(("k0", "k0"), rng.choice(DIRECTIONS[:2]), rng.random() < 0.5)
    check(rng, tmp_path, sides, ["k1"][: len(families) - 1], nearness)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("kinds", "values", "tolerance", "exact"),
    [
        ((pa.int8(), pa.int8()), [-128, -127, -100, 0, 1, 3, 100, 127], 200, 200),
        ((pa.int64(), pa.int64()), [-(2**63), -5, 0, 2, 4, 2**63 - 1], None, None),
        ((pa.uint64(), pa.uint64()), [0, 1, 3, 2**64 - 2, 2**64 - 1], 1.5, 1.5),
        ((pa.int32(), pa.float64()), range(9), 0, 0),
        ((pa.decimal128(30, 1), pa.int64()), range(30), Decimal("2.05"), Fraction(41, 20)),
        ((pa.date32(), pa.date32()), range(30), 2, 2 * 86_400 * 10**9),
        ((pa.timestamp("s"), pa.timestamp("ms")), [0, 1, 2, 999, 1000], timedelta(0, 1), 10**9),
    ],
)
def test_distances_are_exact(direction, kinds, values, tolerance, exact, tmp_path):
    rng = random.Random(str(kinds))
    sides = [
        pa.record_batch(
            {
                "k0": pa.array(rng.choices([*values, None], k=count), kind),
                "k1": rng.choices("ab", k=count),
                "id": range(count),
            }
        )
        for kind, count in zip(kinds, (40, 9), strict=True)
    ]
    nearness = Nearness(("k0", "k0"), direction, tolerance=tolerance)
    check(rng, tmp_path, sides, ["k1"], nearness, exact)
