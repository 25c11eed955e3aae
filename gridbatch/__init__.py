"""Batch jobs on cheap clusters: partition a table once, then join, window and group it in place.

Names load on first use, so that a node that only moves bytes never imports pyarrow, and so
that the command can take charge of Ctrl-C before anything loads.
"""

import importlib

from gridbatch.model.version import VERSION

TYPE_CHECKING = False  # As in `typing`, which is slow to load.
if TYPE_CHECKING:
    from gridbatch import sync
    from gridbatch.client.actions.changes import KeptVersion
    from gridbatch.client.actions.table import TableDescription
    from gridbatch.client.asynchronous import Grid, Job, Table, Writer
    from gridbatch.client.connecting import connect
    from gridbatch.client.modes import Replace, Upsert
    from gridbatch.cluster.launch.local import LocalCluster
    from gridbatch.cluster.launch.ray.cluster import RayCluster
    from gridbatch.expr.constructors import coalesce, greatest, least, literal, when
    from gridbatch.expr.expression import Expression, field
    from gridbatch.model.errors import (
        AuthenticationError,
        CheckError,
        ConflictError,
        DataLossError,
        ExportError,
        GridBatchError,
        InputError,
        JobCancelledError,
        JobError,
        NetworkError,
        ProtocolError,
        SchemaError,
        StorageError,
        TableExistsError,
        TableNotFoundError,
        UnreachableError,
        UsageError,
        VersionError,
    )
    from gridbatch.model.reports import JobReport
    from gridbatch.model.warnings import GridBatchWarning, InputWarning
    from gridbatch.udf.records import Record

__version__ = VERSION
__all__ = [
    "AuthenticationError",
    "CheckError",
    "ConflictError",
    "DataLossError",
    "ExportError",
    "Expression",
    "Grid",
    "GridBatchError",
    "GridBatchWarning",
    "InputError",
    "InputWarning",
    "Job",
    "JobCancelledError",
    "JobError",
    "JobReport",
    "KeptVersion",
    "LocalCluster",
    "NetworkError",
    "ProtocolError",
    "RayCluster",
    "Record",
    "Replace",
    "SchemaError",
    "StorageError",
    "Table",
    "TableDescription",
    "TableExistsError",
    "TableNotFoundError",
    "UnreachableError",
    "Upsert",
    "UsageError",
    "VersionError",
    "Writer",
    "coalesce",
    "connect",
    "field",
    "greatest",
    "least",
    "literal",
    "sync",
    "when",
]

_HOMES = {
    **dict.fromkeys((name for name in __all__ if name.endswith("Error")), "model.errors"),
    **dict.fromkeys(("GridBatchWarning", "InputWarning"), "model.warnings"),
    **dict.fromkeys(("Grid", "Job", "Table", "Writer"), "client.asynchronous"),
    "connect": "client.connecting",
    **dict.fromkeys(("Expression", "field"), "expr.expression"),
    **dict.fromkeys(("coalesce", "greatest", "least", "literal", "when"), "expr.constructors"),
    **dict.fromkeys(("Replace", "Upsert"), "client.modes"),
    "KeptVersion": "client.actions.changes",
    "JobReport": "model.reports",
    "LocalCluster": "cluster.launch.local",
    "RayCluster": "cluster.launch.ray.cluster",
    "Record": "udf.records",
    "TableDescription": "client.actions.table",
}


def __getattr__(name: str) -> object:
    if name == "sync":
        return importlib.import_module("gridbatch.sync")
    if name not in _HOMES:
        raise AttributeError(f"module 'gridbatch' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gridbatch.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
