"""Giving a job whose table changed under it the tables as they are now, and a stage to plan on."""

import dataclasses

from gridbatch.model import codec
from gridbatch.model.graph import JobGraph, Repinned, Replanning, Stage
from gridbatch.storage.dfs import Dfs


async def with_replanning(graph: JobGraph, replanning: Replanning, dfs: Dfs) -> JobGraph:
    found = tuple([await dfs.pin_all(pin, graph.id) for pin in replanning.pins])
    argument = codec.encode(Repinned(found, len(graph.tables), len(graph.stages) + 1))
    return dataclasses.replace(
        graph,
        tables=graph.tables + tuple(table for tables in found for table in tables),
        stages=(*graph.stages, Stage("plan again", 1, replanning.program, argument=argument)),
    )
