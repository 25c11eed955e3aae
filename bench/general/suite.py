"""What a suite is made of. To add one, put a module with a `SUITE` in `suites/`."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.general import suites

Program = Callable[[Any], Any]
"""Takes an engine's `session`, and returns a query of that engine or a `pyarrow.Table`."""


@dataclass(frozen=True)
class Dataset:
    name: str
    generate: Callable[[Path, float], None]
    """Writes TABLE.parquet for each table into a folder, at a scale."""
    indexes: Mapping[str, str | None]
    """For each table, the field by which every engine may arrange it."""
    sized_table: str
    """The table whose size on disk is reported."""
    order_by: Mapping[str, str] = field(default_factory=dict)
    """For some indexed tables, the field that orders each key's records."""


@dataclass(frozen=True)
class Job:
    name: str
    sql: str
    programs: Mapping[str, Program | None] = field(default_factory=dict)
    """By engine, what it runs in place of the SQL. With None, it sits the job out."""
    is_ordered: bool = False
    """Whether the order of the records is part of the answer."""


@dataclass
class Suite:
    dataset: Dataset
    jobs: list[Job] = field(default_factory=list)

    def job(
        self, sql: str, *, is_ordered: bool = False, **peers: Program | None
    ) -> Callable[[Program], Program]:
        """Add a job that is named after the decorated function, which is gridbatch's program."""

        def add(program: Program) -> Program:
            self.jobs.append(
                Job(program.__name__, sql, {"gridbatch": program, **peers}, is_ordered)
            )
            return program

        return add


def suite_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(suites.__path__)]


def suite_named(name: str) -> Suite:
    return importlib.import_module(f"{suites.__name__}.{name}").SUITE
