"""Rules change nothing but speed. For a longer run: python -m tests.plan.test_random_rewrites N"""

import sys
import tempfile
from random import Random

import pytest

from tests.plan.model import bag, comparable, groups, random_plan
from tests.plan.support import Bench


def check_plan(seed, folder):
    random = Random(seed)
    plan = random_plan(random, Bench(folder, random.choice([2, 4])), random.randint(2, 6))
    table, num_slots = plan.table, random.choice([None, 1])
    without_rules = table.rows(rules=())
    assert bag(without_rules) == bag(plan.records), plan.text
    assert not plan.is_ordered or comparable(without_rules) == comparable(plan.records), plan.text
    assert comparable(table.rows(num_slots=num_slots)) == comparable(without_rules), plan.text
    # These observe no order, which frees the planner to choose other joins and to drop sorts.
    assert table.count(num_slots=num_slots) == len(plan.records), plan.text
    names = random.sample("knxs", 2)
    counts = [{**{n: g[0][n] for n in names}, "c": len(g)} for g in groups(plan.records, names)]
    assert bag(table.aggregate({"c": "count"}, by=names).rows()) == bag(counts), plan.text


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 300), marks=pytest.mark.slow)], ids=str
)
def test_promise_2_all_rules_no_rules_and_plain_python_agree(seeds, tmp_path):
    for seed in seeds:
        check_plan(seed, tmp_path)


if __name__ == "__main__":
    first, count = (0, *map(int, sys.argv[1:]))[-2:]
    failures = 0
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                check_plan(seed, folder)
            except Exception as error:
                failures += 1
                print(f"seed {seed}: {error!r}", flush=True)
    print(f"{count:,} plans, {failures} failed")
    sys.exit(failures > 0)
