"""Refusing a job graph that the scheduler could not run."""

import re

from gridbatch.model.errors import Failure, UsageError, VersionError
from gridbatch.model.graph import GRAPH_FORMAT_VERSION, LAST_STAGE, JobGraph, Stage
from gridbatch.model.version import VERSION


def check_graph(graph: JobGraph) -> None:
    if graph.format_version != GRAPH_FORMAT_VERSION:
        raise VersionError(
            f"The client has gridbatch {graph.gridbatch_version}, whose jobs are in format"
            f" {graph.format_version}, but the master has gridbatch {VERSION}, which reads format"
            f" {GRAPH_FORMAT_VERSION}."
        )
    if not re.fullmatch(r"[\w-]{1,64}", graph.id, re.ASCII):  # It names a folder on each worker.
        raise UsageError(f"{graph.id!r} is not a job id.")
    for index, stage in enumerate(graph.stages):
        if not (_tables_exist(graph, stage) and _outputs_exist(graph.stages[:index], stage)):
            raise UsageError(f"Stage {index} ({stage.name}) reads an input that does not exist.")
    result = graph.result_stage
    if result is not None and not (
        graph.stages
        and result in range(LAST_STAGE, len(graph.stages))
        and graph.stages[result].num_parts == 1
    ):
        raise UsageError(f"The result stage, {result}, must exist and have one part.")


def refusal_to_resume(graph: JobGraph) -> Failure | None:
    if graph.format_version == GRAPH_FORMAT_VERSION:
        return None
    return Failure.of(
        VersionError(
            f"Job {graph.id} was left unfinished by gridbatch {graph.gridbatch_version}, in format"
            f" {graph.format_version}, and this master runs format {GRAPH_FORMAT_VERSION}."
            " It has changed nothing. Submit it again."
        )
    )


def _tables_exist(graph: JobGraph, stage: Stage) -> bool:
    return stage.num_tasks >= 0 and all(
        source.table in range(len(graph.tables))
        and (source.chunks is None or len(source.chunks) == stage.num_tasks)
        and all(
            chunk is None or 0 <= chunk < len(graph.tables[source.table].chunks)
            for chunk in map(source.chunk_for, range(stage.num_tasks))
        )
        for source in stage.table_inputs
    )


def _outputs_exist(earlier: tuple[Stage, ...], stage: Stage) -> bool:
    return all(
        source.stage in range(len(earlier))
        and source.part >= 0
        and source.part_for(stage.num_tasks - 1) < earlier[source.stage].num_parts
        and (source.producers is None or len(source.producers) == stage.num_tasks)
        and all(
            0 <= producer < earlier[source.stage].num_tasks
            for producers in source.producers or ()
            for producer in producers
        )
        for source in stage.stage_inputs
    )
