"""Where a task's input lies, and how large it is."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from gridbatch.cluster.orders import ChunkRead
from gridbatch.cluster.scheduling.pace import InputSize
from gridbatch.cluster.scheduling.state import Task, WorkerState
from gridbatch.model.tables import Chunk

_STAND_INS = 8


def chunk_reads(task: Task) -> Iterator[ChunkRead]:
    tables = task.stage.job.graph.tables
    for source in task.stage.plan.table_inputs:
        chunk = source.chunk_for(task.index)
        files = Chunk() if chunk is None else tables[source.table].chunks[chunk]
        yield ChunkRead(chunk, files.markers if source.reads_markers else files.segments)


def locate(task: Task, workers: Mapping[str, WorkerState]) -> None:
    """Set the size and the holders of a task whose inputs are all available."""
    stage, job = task.stage, task.stage.job
    num_bytes = num_records = 0
    # An input that many tasks read is fetched once for them all, so it weighs less on each.
    pulls: list[tuple[float, Sequence[str]]] = []
    for table_input, read in zip(stage.plan.table_inputs, chunk_reads(task), strict=True):
        readers = stage.chunk_readers[table_input.table, read.chunk]
        for segment in read.segments:
            num_bytes += segment.num_bytes
            num_records += segment.num_records
            pulls.append((segment.num_bytes / readers, segment.nodes))
    for source, producer in task.listed_producers():
        assert producer.accepted is not None
        if source.is_bulk:
            output_bytes = producer.accepted.output_bytes
            num_bytes += output_bytes // (len(stage.tasks) if source.part_per_task else 1)
            readers = len(producer.stage.listed_readers[producer.index])
            pulls.append((output_bytes / readers, [producer.accepted.attempt.worker.info.id]))
    for source in stage.plan.stage_inputs:
        if source.is_bulk and source.producers is None:
            num_bytes += job.stages[source.stage].part_sizes.totals()[source.part_for(task.index)]
    placement = job.placements.get(stage.plan.placement_chunks or 0, ())
    if task.index < len(placement):
        pulls.append((0, placement[task.index]))

    def may_run(node: str) -> bool:
        return node in workers and node not in task.avoided and not workers[node].is_draining

    holders: list[str] = []
    for _, nodes in sorted(pulls, key=lambda pull: -pull[0]):
        usable = list(filter(may_run, nodes))
        holders = ([node for node in holders if node in usable] or holders) if holders else usable
    if task.avoided and not holders:
        holders = list(islice(filter(may_run, workers), _STAND_INS))
    task.holders = tuple(dict.fromkeys(holders))
    task.size = InputSize(num_bytes, num_records)
