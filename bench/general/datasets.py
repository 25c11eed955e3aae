"""The tables that suites run on."""

import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench.general.suite import Dataset

_FACTS_AT_SCALE_ONE = 10_000_000
_FEW = 100
_WORDS = 50_000
_WORDS_IN_A_NOTE = 4


def _generate_tpch(folder: Path, scale: float) -> None:
    program = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
    subprocess.run([program, "parquet", f"-s{scale}", f"-o{folder}", "--quiet"], check=True)


def _generate_shapes(folder: Path, scale: float) -> None:
    """`facts` has the fields of db-benchmark's group-bys, a unique `id`, and a `note` of words.

    Each other table has a record for nine in ten values of a key of the facts, in no order.
    """
    random = np.random.default_rng(0)
    count = round(_FACTS_AT_SCALE_ONE * scale)
    many = max(count // _FEW, 1)

    def draw(most: int) -> np.ndarray:
        return random.integers(1, most + 1, count, np.int32)

    def measures(count: int) -> np.ndarray:
        return random.uniform(0, 100, count).round(6)

    def most_of(count: int) -> np.ndarray:
        return random.permutation(count)[: count - count // 10] + 1

    facts = {
        "id": random.permutation(count) + 1,
        "id1": _labels(draw(_FEW), 3),
        "id2": _labels(draw(_FEW), 3),
        "id3": _labels(draw(many), 10),
        "id4": draw(_FEW),
        "id5": draw(_FEW),
        "id6": draw(many),
        "v1": draw(5),
        "v2": draw(15),
        "v3": measures(count),
        "note": _notes(random, count),
    }
    pq.write_table(pa.table(facts), folder / "facts.parquet")
    small, medium, big = most_of(_FEW), most_of(many), most_of(count)
    for name, keys in {
        "small": {"id4": small.astype(np.int32)},
        "medium": {"id6": medium.astype(np.int32), "label": _labels(medium, 10)},
        "big": {"id": big},
    }.items():
        table = pa.table(keys)
        weighted = table.append_column("weight", [measures(len(table))])
        pq.write_table(weighted, folder / f"{name}.parquet")


def _labels(numbers: np.ndarray, digits: int) -> pa.Array:
    padded = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), digits, "0")
    return pc.binary_join_element_wise("id", padded, "")


def _notes(random: np.random.Generator, count: int) -> pa.Array:
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = pa.array(["".join(random.choice(letters, n)) for n in random.integers(3, 9, _WORDS)])
    words = words.cast(pa.large_string())
    picks = (words.take(random.integers(0, _WORDS, count)) for _ in range(_WORDS_IN_A_NOTE))
    return pc.binary_join_element_wise(*picks, pa.scalar(" ", pa.large_string()))


TPCH = Dataset(
    "tpch",
    _generate_tpch,
    {
        "lineitem": "l_orderkey",
        "orders": "o_orderkey",
        "customer": "c_custkey",
        "part": "p_partkey",
        "partsupp": "ps_partkey",
        "supplier": "s_suppkey",
        "nation": None,
        "region": None,
    },
    sized_table="lineitem",
)
SHAPES = Dataset(
    "shapes",
    _generate_shapes,
    dict.fromkeys(("facts", "small", "medium", "big")),
    sized_table="facts",
)
