"""Bringing the rows of an older catalog up to the present format."""

import dataclasses

from gridbatch.storage.namenode import versions
from gridbatch.storage.namenode.catalog import Catalog, count_records
from gridbatch.storage.namenode.rows import Change


def from_format_1(stored: Change, clock_us: int) -> Change:
    """Give each table its mark, and each named one a history that begins with what it holds."""
    catalog, change = Catalog(), Change()
    catalog.load(stored)
    for old in catalog.tables.values():
        table = dataclasses.replace(old, mark=catalog.cluster.sequence)
        change.put.append(table)
        if table.is_listed:
            count, cause = count_records(catalog.files(table)), versions.Cause(clock_us)
            change.put.append(versions.record(catalog, table, "migrate", cause, count, count))
    return change
