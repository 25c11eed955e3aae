"""Promise 2: random chains of operators give the plain-Python answer, under any settings."""

from random import Random

import pyarrow as pa
import pytest

import gridbatch
from gridbatch.columns.keys.hashing import bucket_numbers
from tests.client import reference
from tests.client.support import bag, rows

MAX_RECORDS = 300


@pytest.fixture(scope="module")
def cramped_grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cramped")
    with gridbatch.sync.connect(data_dir=folder, slots=1, memory="16KiB", batch_size=150) as grid:
        yield grid


def random_steps(grid, seed):
    random = Random(seed)
    key_type = random.choice(list(reference.KEY_TYPES))
    other_type = (
        random.choice(reference.NUMBERS[:3]) if key_type in reference.NUMBERS[:3] else key_type
    )
    table, other = (
        grid.from_arrow(reference.random_records(random, t)) for t in (key_type, other_type)
    )
    for _ in range(random.randrange(3)):
        other = random.choice(reference.LAYOUT_STEPS)(random, other, [], None).table
    records = rows(table)
    for choices in [reference.LAYOUT_STEPS] + [reference.STEPS] * 4:
        step = random.choice(choices)(random, table, records, other)
        table, records = step.table, rows(step.table)
        yield step, records
        if len(records) > MAX_RECORDS:
            return


def check_plan(grid, seed):
    names = []
    for step, records in random_steps(grid, seed):
        names.append(step.name)
        assert bag(records) == bag(step.expected), names
        assert not step.is_ordered or records == step.expected, names
    assert step.table.count() == len(records), names
    assert rows(step.table.select("n")) == [{"n": record["n"]} for record in records], names
    stored = step.table.cache()
    assert rows(stored) == records, names
    check_claimed_index(stored, names)
    return records


def check_claimed_index(stored, names):
    facts, start = stored.describe(), 0
    if not facts.index:
        return
    whole = stored.collect()
    for chunk, size in enumerate(facts.chunk_records):
        part, start = whole.slice(start, size), start + size
        records = part.to_pylist()
        assert records == reference.ordered(records, facts.index + facts.order_by), names
        for batch in part.to_batches() if "copies" not in names else ():
            assert set(bucket_numbers(batch, facts.index, facts.num_chunks)) <= {chunk}, names


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(s, marks=pytest.mark.slow) for s in range(20, 150))]
)
def test_a_random_plan_matches_plain_python(grid, seed):
    check_plan(grid, seed)


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize(
    "seed",
    [*range(1000, 1004), *(pytest.param(s, marks=pytest.mark.slow) for s in range(1004, 1040))],
)
def test_tiny_batches_and_memory_give_the_same_records_in_the_same_order(grid, cramped_grid, seed):
    *_, (_, roomy_records) = random_steps(grid, seed)
    assert check_plan(cramped_grid, seed) == roomy_records


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize(
    "seed",
    [*range(2000, 2004), *(pytest.param(s, marks=pytest.mark.slow) for s in range(2004, 2030))],
)
def test_four_workers_match_plain_python(remote_grid, seed):
    check_plan(remote_grid, seed)


@pytest.mark.parametrize("num_chunks", [1, 5])
def test_duplicates_by_fingerprint_match_a_full_shuffle(grid, num_chunks):
    random = Random(num_chunks)
    keys = [random.choice([None, f"k{random.randrange(900)}"]) for _ in range(2000)]
    table = grid.from_arrow(pa.table({"k": keys, "n": range(2000)})).rechunk(num_chunks)
    of_unknown_size = table.map(lambda batch: batch, batch=True)
    assert "fingerprints" in of_unknown_size.duplicates("k").explain()
    assert "fingerprints" not in table.duplicates("k").explain()
    assert rows(of_unknown_size.duplicates("k")) == rows(table.duplicates("k")) != []
