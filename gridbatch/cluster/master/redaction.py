"""Past jobs without the parts that may show a record. Which of them do cannot be told."""

from dataclasses import replace
from typing import TypeVar

from gridbatch.cluster.views import AttemptReport
from gridbatch.model.errors import Failure
from gridbatch.model.reports import JobReport
from gridbatch.model.tables import TableVersion

Report = TypeVar("Report", JobReport, AttemptReport)
_REMOVED = "The message of this error was removed when records were erased."


def without_message(report: Report) -> Report:
    return replace(report, failure=report.failure and Failure(report.failure.kind, _REMOVED))


def without_messages(report: JobReport) -> JobReport:
    return replace(without_message(report), warnings=())


def without_statistics(table: TableVersion) -> TableVersion:
    chunks = (
        replace(chunk, segments=tuple(replace(each, statistics=b"") for each in chunk.segments))
        for chunk in table.chunks
    )
    return replace(table, chunks=tuple(chunks))
