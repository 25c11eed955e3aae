import random
from collections import Counter

import pyarrow as pa
import pytest
import xxhash

from gridbatch.columns.keys.digests import digests, spelt
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.columns.types.casting import cast_exactly
from gridbatch.columns.types.widening import holds_every
from gridbatch.model.tables import PLACE
from gridbatch.ops.changes.edits import DIGEST, ORDINAL, having, numbered
from gridbatch.ops.changes.net import CHANGE, WEIGHT, net_changes
from gridbatch.ops.changes.upsert import DELETES, UpsertRule, upsert
from tests.ops.keyed import (
    FAMILIES,
    KEY_TYPES,
    NULL,
    as_stream,
    awkward_values,
    plain_keys,
    plain_values,
    random_case,
    random_workspace,
    take,
)


def whole(stream):
    return pa.Table.from_batches(stream.batches, stream.schema).combine_chunks()


@pytest.mark.sampled(one_in=7)
@pytest.mark.parametrize("seed", range(60))
def test_an_upsert_gives_the_edits_that_its_rules_ask_for(seed, tmp_path):
    rng, records, keys = random_case(seed)
    key_of = plain_keys(records, keys)
    seq_of = [rng.randint(0, 3) for _ in key_of]
    deletes = [rng.random() < 0.3 for _ in key_of]
    records = records.select([*keys, "id"]).append_column("seq", pa.array(seq_of, pa.int8()))
    records = records.append_column("old", records["id"])
    new = [row for row, key in enumerate(key_of) if NULL not in key and rng.random() < 0.5]
    stored = sorted(set(range(len(records))) - set(new))
    latest_by = rng.choice([(), ("seq",)])
    rule = UpsertRule("t", records.schema, tuple(keys), (0,) * len(keys), latest_by, ("old",))

    def rank(row):
        return seq_of[row] if latest_by else 0, row in new, row

    removed, added, num_markers = [], {}, 0
    for key in {key_of[row] for row in new}:
        rivals = sorted((row for row in (*stored, *new) if key_of[row] == key), key=rank)
        if (winner := rivals[-1]) in new:
            replaced = [row for row in rivals if row in stored]
            removed += replaced
            num_markers += bool(deletes[winner] and latest_by)
            if not deletes[winner]:
                added[winner] = replaced[-1] if replaced else None

    flagged = records.drop_columns("old").append_column(DELETES, pa.array(deletes, pa.bool_()))
    placed = take(records.append_column(PLACE, records["id"].cast(pa.int64())), stored)
    edits = upsert(
        numbered(as_stream(take(flagged, new), rng), 0),
        as_stream(placed.select(rule.stored_fields), rng),
        lambda: Stream(records.schema, iter(())),
        rule,
        random_workspace(rng, tmp_path),
    )
    edits = whole(edits)
    assert sorted(edits[PLACE].drop_null().to_pylist()) == sorted(removed)
    assert len(edits[DIGEST].drop_null()) == num_markers
    found = [
        row
        for batch in edits.to_batches()
        for row in having(batch, ORDINAL).select(["id", "old"]).to_pylist()
    ]
    assert sorted((row["id"], row["old"]) for row in found) == sorted(added.items())


def test_promise_8_an_upsert_larger_than_memory_spills(tmp_path):
    keys = random.Random(0).sample(range(6_000), 4_000)
    stored = pa.record_batch({"id": range(4_000), "old": range(4_000), PLACE: range(4_000)})
    rule = UpsertRule("t", stored.drop_columns(PLACE).schema, ("id",), (0,), kept=("old",))
    ws = Workspace(100_000, 8_000, tmp_path)
    new = numbered(as_stream(pa.record_batch({"id": keys}), rows=500), 0)
    batches = list(upsert(new, as_stream(stored, rows=500), None, rule, ws).batches)
    assert ws.counters.bytes_spilled and max(batch.nbytes for batch in batches) < 50_000
    added = [row for batch in batches for row in having(batch, ORDINAL).to_pylist()]
    assert {row["id"]: row["old"] for row in added} == {k: k if k < 4_000 else None for k in keys}


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("seed", range(20))
def test_equal_records_cancel_however_they_are_cut(seed, tmp_path):
    rng = random.Random(seed)
    tags = [None, [], [None], [""], ["", ""], ["a", "b"], ["ab"]]
    choices = [(n, tag, size) for n in (1, None) for tag in tags for size in (None, {"kg": None})]
    chosen = rng.choices(rng.sample(choices, 5), k=60)
    weights = rng.choices([1, -1], k=60)
    kinds = pa.int8(), pa.list_(pa.string()), pa.struct({"kg": pa.float32()}), pa.int8()
    columns = map(pa.array, [*zip(*chosen, strict=True), weights], kinds)
    batch = pa.record_batch(list(columns), ["n", "tags", "size", WEIGHT])
    expected, found = Counter(), Counter()
    for record, weight in zip(chosen, weights, strict=True):
        expected[repr(record)] += weight
    net = whole(net_changes(as_stream(batch, rng), [], random_workspace(rng, tmp_path)))
    for row in net.to_pylist():
        change = row.pop(CHANGE)
        found[repr(tuple(row.values()))] += 1 if change == "added" else -1
    assert found == expected and len(net) == sum(map(abs, expected.values()))


@pytest.mark.parametrize("kind", KEY_TYPES, ids=str)
def test_spellings_tell_values_apart_and_outlast_every_widening(kind):
    values = awkward_values(kind, ["", "a", "a\0", "é"])
    if getattr(kind, "unit", "ns") != "ns":  # Not the ends of 64 bits, which no clock reaches.
        values = values.filter([abs(ticks) < 2**63 for ticks in plain_values(values)])
    keys = plain_keys(pa.record_batch({"key": values}), ["key"])
    spellings = spelt(values).to_pylist()
    assert len(set(spellings)) == len(set(keys)) == len(set(zip(keys, spellings, strict=True)))
    for wider in (each for family in FAMILIES for each in family if holds_every(kind, each)):
        assert spelt(cast_exactly(values, wider, "key")).to_pylist() == spellings, wider


def test_a_digest_is_as_the_format_says():
    (digest,) = digests([pa.array([-1200]), pa.array(["é"])], b"0,2,").to_pylist()
    assert digest == xxhash.xxh3_128_digest("0,2,5:-12e22:é".encode())
