"""The 22 queries of TPC-H in SQL, with the specification's values for validation."""

from pathlib import Path

from bench.general.datasets import TPCH
from bench.general.suite import Job, Suite

_TEXTS = Path(__file__).with_suffix(".sql").read_text().split(";")[:-1]
SUITE = Suite(
    TPCH,
    [Job(f"sql_q{n}", text, is_ordered="order by" in text) for n, text in enumerate(_TEXTS, 1)],
)
