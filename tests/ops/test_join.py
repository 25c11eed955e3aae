"""Joins and cartesian products against plain Python (promises 2 and 8)."""

import itertools
import random

import numpy as np
import pyarrow as pa
import pytest

from gridbatch.columns.encodings import cheaper_type
from gridbatch.columns.keys import lookup
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.expr.binding import bind_condition
from gridbatch.expr.expression import field
from gridbatch.model.errors import SchemaError
from gridbatch.ops.join.cartesian import cartesian_pairs
from gridbatch.ops.join.streams import join_pairs, join_records, unmatched_last
from tests.ops.keyed import (
    FAMILIES,
    NULL,
    as_stream,
    awkward_values,
    id_tuples,
    ids,
    plain_keys,
    plain_sort,
    random_records,
    random_texts,
    random_workspace,
)

HOWS = ["inner", "left", "right", "full", "semi", "anti"]


@pytest.fixture
def ws(tmp_path):
    return Workspace(2**26, 2**18, tmp_path)


def plain_join(left, right, keys, how, holds=lambda *_: True):
    """(key, left id, right id) by nested loops: in left order, then the right's unmatched."""
    lefts, rights = (
        list(zip(plain_keys(b, keys) or [()] * len(b), ids(b), strict=True)) for b in (left, right)
    )
    rows, used = [], set()
    for key, number in lefts:
        partners = [other for theirs, other in rights if theirs == key and NULL not in key]
        partners = [other for other in partners if holds(number, other)]
        used.update(partners)
        if how in ("semi", "anti"):
            rows += [(key, number)] * (bool(partners) == (how == "semi"))
        else:
            rows += [
                (key, number, other) for other in partners or [None] * (how in ("left", "full"))
            ]
    if how in ("right", "full"):
        rows += [(key, None, other) for key, other in rights if other not in used]
    return rows


def in_key_order(rows):
    return [row[1:] for row in sorted(rows, key=lambda row: row[0])]


def random_sides(seed):
    rng = random.Random(seed)
    families = rng.choices(FAMILIES + FAMILIES[:2] * 3, k=rng.choice([1, 1, 2]))
    texts = random_texts(rng, 12)
    left, right = (
        random_records(rng, [rng.choice([*f * 9, pa.null()]) for f in families], texts, 30)
        for _ in range(2)
    )
    return rng, left, right, left.schema.names[: len(families)]


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("seed", range(100))
def test_promise_2_every_kind_of_join_at_any_batch_size_and_memory(seed, tmp_path):
    rng, left, right, keys = random_sides(seed)
    left, right = plain_sort(left, keys), plain_sort(right, keys)
    for how in ("full", HOWS[seed % 6]):
        ws = random_workspace(rng, tmp_path)
        pairs = join_pairs(as_stream(left, rng), as_stream(right, rng), keys, keys, how, ws)
        assert id_tuples(pairs) == in_key_order(plain_join(left, right, keys, how))
    assert not list(tmp_path.iterdir())


@pytest.mark.sampled(one_in=7)
@pytest.mark.parametrize("seed", range(100))
def test_promise_2_a_broadcast_join_keeps_the_large_sides_order(seed, tmp_path):
    rng, large, small, keys = random_sides(seed)
    ws = random_workspace(rng, tmp_path)
    how = ["inner", "left", "semi", "anti"][seed % 4]
    expected = [row[1:] for row in plain_join(large, small, keys, how)]
    streams = as_stream(large, rng), as_stream(small, rng)
    assert id_tuples(join_pairs(*streams, keys, keys, how, ws, small_side=1)) == expected
    if mirrored := {"inner": "inner", "left": "right"}.get(how):
        streams = as_stream(small, rng), as_stream(large, rng)
        pairs = join_pairs(*streams, keys, keys, mirrored, ws, small_side=0)
        assert id_tuples(pairs) == [row[::-1] for row in expected]


@pytest.mark.sampled(one_in=7)
@pytest.mark.parametrize("seed", range(108))
def test_promise_2_every_kind_of_join_by_either_side_and_with_a_condition(seed, tmp_path):
    rng, left, right, keys = random_sides(seed)
    how, small_side = HOWS[seed % 6], [None, 0, 1][seed // 6 % 3]
    where, holds = None, lambda *_: True
    if seed >= 36:
        schema = pa.schema({"x": pa.int64(), "y": pa.int64()})
        where = bind_condition((field("x") * field("y")) % 5 == 1, schema, "join")
        holds, keys = lambda x, y: x * y % 5 == 1, keys if seed < 90 else []
    if small_side is None:
        left, right = plain_sort(left, keys), plain_sort(right, keys)
        expected = in_key_order(plain_join(left, right, keys, how, holds))
    elif small_side == 1 or how in ("semi", "anti"):
        expected = [row[1:] for row in plain_join(left, right, keys, how, holds)]
    else:
        mirrored = {"left": "right", "right": "left"}.get(how, how)
        expected = [row[:0:-1] for row in plain_join(right, left, keys, mirrored, holds)]
    for ws in (random_workspace(rng, tmp_path), Workspace(2**28, 2**20, tmp_path)):
        pairs = join_pairs(
            as_stream(left, rng),
            as_stream(right, rng),
            keys,
            keys,
            how,
            ws,
            small_side=small_side,
            where=where,
            where_fields=[(0, "id", "x"), (1, "id", "y")],
        )
        assert id_tuples(pairs) == expected
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("spread", [1, 1000, 2**50])
@pytest.mark.parametrize("keys", [["k"], ["k", "j"]], ids=str)
def test_integer_keys_are_found_however_far_apart(spread, keys, ws):
    rng = np.random.default_rng(1)
    left, right = (
        keyed(rng.integers(-n, n, 3000) * spread).append_column(
            "j", pa.array(rng.integers(n // 999, size=3000))
        )
        for n in (3000, 2000)
    )
    pairs = join_pairs(as_stream(left), as_stream(right), keys, keys, "inner", ws, small_side=1)
    rows = {}
    for row, key in enumerate(plain_keys(right, keys)):
        rows.setdefault(key, []).append(row)
    lefts = enumerate(plain_keys(left, keys))
    assert id_tuples(pairs) == [(row, other) for row, key in lefts for other in rows.get(key, [])]


@pytest.mark.sampled(one_in=19)
@pytest.mark.parametrize("small_side", [None, 0, 1])
@pytest.mark.parametrize("how", HOWS)
def test_cheaper_forms_give_the_same_records(how, small_side, tmp_path):
    rng = random.Random(how)
    key = rng.choice(["text", "price"])
    schema = pa.schema({"text": pa.string(), "price": pa.decimal128(9, 2)})
    cheaper = pa.schema([(each.name, cheaper_type(each.type)) for each in schema])
    sides = [
        plain_sort(
            pa.record_batch([rng.choices(texts, k=20), rng.choices(prices, k=20)], schema), [key]
        )
        for texts, prices in ((["a", "b", None], [1, 2, None]), (["b", "c", None], [2, 3]))
    ]
    fields = [
        (side, name, f"{name}{side}")
        for side in range(1 + (how in HOWS[:4]))
        for name in schema.names
    ]

    def joined(forms, ws, **options):
        streams = [
            Stream(schema, iter([b[:9].cast(forms), b[9:12], b[12:].cast(forms)])) for b in sides
        ]
        result = join_records(*streams, [key], [key], how, ws, fields, small_side, **options)
        batches = list(result.batches)
        assert options or all(batch.schema == result.schema for batch in batches)
        return [record for batch in batches for record in batch.to_pylist()]

    for ws in (Workspace(2**26, 2**18, tmp_path), Workspace(1, 100, tmp_path)):
        assert joined(cheaper, ws) == joined(cheaper, ws, keeps_forms=True) == joined(schema, ws)


def test_tasks_that_share_a_small_side_read_it_once(ws):
    def joined(small, name):
        streams = as_stream(keyed([2, 1])), as_stream(keyed(small))
        return id_tuples(
            join_pairs(*streams, ["k"], ["k"], "inner", ws, small_side=1, shared_as=name)
        )

    assert joined([1], "first") == joined([2], "first") == [(1, 0)]
    assert joined([2], "second") == [(0, 0)]


def test_a_broadcast_join_tells_colliding_fingerprints_apart(ws, monkeypatch):
    monkeypatch.setattr(lookup, "key_fingerprints", lambda k: np.zeros(k.num_rows, np.uint64))
    left, right = keyed([c * 99 for c in "391"]), keyed([c * 99 for c in "123"])
    pairs = join_pairs(as_stream(left), as_stream(right), ["k"], ["k"], "left", ws, small_side=1)
    assert id_tuples(pairs) == [(0, 2), (1, None), (2, 0)]


def keyed(values, kind=None):
    return pa.record_batch({"k": pa.array(values, kind), "id": np.arange(len(values))})


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: str(family[0]))
def test_keys_of_two_types_match_exactly_where_their_values_are_equal(family, ws):
    texts = ["", "abc", "abc\0", "sixteen bytes..."]
    sides = [plain_sort(keyed(awkward_values(kind, texts)), ["k"]) for kind in family]
    for left, right in itertools.combinations_with_replacement(sides, 2):
        pairs = join_pairs(as_stream(left), as_stream(right), ["k"], ["k"], "full", ws)
        expected = in_key_order(plain_join(left, right, ["k"], "full"))
        assert id_tuples(pairs) == expected, (left.schema, right.schema)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (pa.string(), pa.int64()),
        (pa.string(), pa.binary()),
        (pa.bool_(), pa.int8()),
        (pa.timestamp("s"), pa.timestamp("s", "UTC")),
        (pa.date32(), pa.timestamp("s")),
    ],
)
def test_keys_that_cannot_be_compared_are_refused_by_name(left, right, ws):
    streams = as_stream(keyed([], left)), as_stream(keyed([], right).rename_columns(["j", "id"]))
    with pytest.raises(SchemaError, match=r"left key 'k'.*right key 'j'"):
        join_pairs(*streams, ["k"], ["j"], "inner", ws)


@pytest.mark.parametrize(("how", "count"), [("inner", 2), ("left", 3), ("full", 4), ("anti", 1)])
def test_null_keys_match_nothing(how, count, ws):
    batch = keyed([1, 2, None])
    result = join_records(as_stream(batch), as_stream(batch), ["k"], ["k"], how, ws, [])
    assert sum(map(len, result.batches)) == count


@pytest.mark.parametrize("rows", [1, 10])
def test_a_missing_left_takes_the_rights_key_in_a_type_that_holds_both(rows, ws):
    left, right = keyed([1, 2], pa.int8()), keyed([2, 2**40]).rename_columns(["j", "id"])
    fields = [(0, "k", "k"), (0, "id", "id"), (1, "id", "id_right")]
    streams = as_stream(left, rows=rows), as_stream(right, rows=rows)
    result = join_records(*streams, ["k"], ["j"], "full", ws, fields)
    assert pa.Table.from_batches(result.batches, result.schema).to_pydict() == {
        "k": [1, 2, 2**40],
        "id": [0, 1, None],
        "id_right": [None, 0, 1],
    }


def test_a_key_that_the_output_type_would_change_is_an_error(ws):
    streams = as_stream(keyed([0.5])), as_stream(keyed([2**53 + 1]))
    with pytest.raises(SchemaError, match="9007199254740993"):
        list(join_records(*streams, ["k"], ["k"], "full", ws, [(0, "k", "k")]).batches)


@pytest.mark.parametrize("memory_bytes", [1, 2**20])
@pytest.mark.parametrize("right_fields", [["id"], []])
def test_unmatched_rows_come_last_in_calls_of_their_own(memory_bytes, right_fields, tmp_path):
    ws = Workspace(memory_bytes, 2**20, tmp_path)
    streams = as_stream(keyed([1, 2, 4, None])), as_stream(keyed([0, 2, 3, 4, 5]))
    pairs = join_pairs(*streams, ["k"], ["k"], "full", ws, ["id"], right_fields)
    calls = [
        (None if left is None else ids(left), None if right is None else len(right))
        for left, right in unmatched_last(pairs, ws)
    ]
    assert calls == [([1, 2], 2), ([0, 3], None), (None, 3)]
    assert not list(tmp_path.iterdir())


def test_promise_8_a_hot_key_streams_a_hundred_million_pairs(tmp_path):
    ws = Workspace(2**26, 2**20, tmp_path)
    batch = keyed([7] * 10_000)
    streams = as_stream(batch, rows=3000), as_stream(batch, rows=3000)
    count = 0
    for pair in join_pairs(*streams, ["k"], ["k"], "inner", ws, [], ["id"]).groups:
        assert pair.batches[1].nbytes <= 2 * ws.batch_bytes
        assert pair.batches[1]["id"][0].as_py() == count % 10_000
        count += pair.batches[0].num_rows
    assert count == 100_000_000


def test_promise_8_a_key_larger_than_memory_spills(tmp_path):
    ws = Workspace(2**16, 2**12, tmp_path)
    streams = as_stream(keyed([6, 7, 7, 8])), as_stream(keyed([7] * 10_000 + [8]))
    expected = [*itertools.product([1, 2], range(10_000)), (3, 10_000)]
    assert id_tuples(join_pairs(*streams, ["k"], ["k"], "inner", ws)) == expected
    assert ws.counters.bytes_spilled > 100_000
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("small_side", [None, 1])
@pytest.mark.parametrize("wrap", [str, lambda text: [{"text": text}]])
def test_promise_8_one_wide_record_that_matches_often_is_cut_by_bytes(wrap, small_side, ws):
    payloads = [wrap("x" * 100_000), *[wrap("")] * 999]
    right = keyed(range(1000)).append_column("payload", pa.array(payloads))
    streams = as_stream(keyed([0] * 200)), as_stream(right)
    pairs = join_pairs(*streams, ["k"], ["k"], "inner", ws, small_side=small_side)
    batches = [pair.batches[1] for pair in pairs.groups]
    assert sum(map(len, batches)) == 200
    assert max(batch.nbytes for batch in batches) <= 3 * ws.batch_bytes


@pytest.mark.parametrize("seed", range(25))
def test_promise_2_cartesian_pairs_come_in_left_then_right_order(seed, tmp_path):
    rng = random.Random(seed)
    left, right = (random_records(rng, [], max_records=15) for _ in range(2))
    ws = random_workspace(rng, tmp_path)
    pairs = cartesian_pairs(as_stream(left, rng), as_stream(right, rng), ws)
    assert id_tuples(pairs) == list(itertools.product(ids(left), ids(right)))
    assert not list(tmp_path.iterdir())
