"""Importing the library of an extra, and saying whose failure it was when one fails."""

import contextlib
import importlib
import re
from collections.abc import Iterator
from typing import Any

from gridbatch.model.errors import GridBatchError, UsageError

_EXTRAS = {
    "adbc_driver_postgresql": ("postgres", "PostgreSQL"),
    "adbc_driver_sqlite": ("sqlite", "SQLite"),
    "deltalake": ("delta", "A Delta table"),
    "pyiceberg": ("iceberg", "An Iceberg table"),
    "fastexcel": ("excel", "A spreadsheet"),
}


def library(module: str) -> Any:
    package = module.partition(".")[0]
    extra, subject = _EXTRAS[package]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise UsageError(
            f"{subject} needs the library {package}: pip install 'gridbatch[{extra}]'"
        ) from None


@contextlib.contextmanager
def failing_as(kind: type[GridBatchError], preface: str) -> Iterator[None]:
    """These libraries raise anything, down to a bare `Exception`."""
    try:
        yield
    except GridBatchError:
        raise
    except Exception as error:
        cause = re.split(r"\n(?:Context:| +0: )", str(error))[0].strip()  # Rust's trace follows.
        raise kind(f"{preface}: {cause or type(error).__name__}") from error
