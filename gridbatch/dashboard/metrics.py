"""A snapshot in Prometheus's text format."""

from collections.abc import Iterable, Iterator

from gridbatch.cluster.views import ClusterStatus
from gridbatch.dashboard.observer import Snapshot, Storage
from gridbatch.model.reports import JobState
from gridbatch.model.version import VERSION

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Sample = tuple[dict[str, str], float | None]
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

# Each row: the metric's name, the field that holds its value, and its help.
_OF_ENDED_JOBS = (
    ("task_retries_total", "retries", "Tasks that ended jobs ran again."),
    ("backup_tasks_total", "backup_tasks", "Second copies of slow tasks in ended jobs."),
    ("shuffled_bytes_total", "bytes_shuffled", "Repartitioned or broadcast by ended jobs."),
    ("remote_read_bytes_total", "bytes_read_remote", "Fetched between workers by ended jobs."),
    ("spilled_bytes_total", "bytes_spilled", "Spilled to disk by ended jobs."),
)
_OF_A_WORKER = (
    ("worker_slots", "slots", "Tasks that the worker can run at once."),
    ("worker_tasks_running", "tasks_running", "Slots in use."),
    ("worker_memory_used_bytes", "memory_used_bytes", "Resident size, with its executors."),
    ("worker_memory_limit_bytes", "memory_bytes", "Memory for its tasks."),
    ("worker_disk_free_bytes", "disk_free_bytes", "Room left on its disk."),
    ("worker_disk_size_bytes", "disk_total_bytes", "The size of its disk."),
    ("worker_sent_bytes_total", "bytes_sent", "Sent to other nodes and to clients."),
    ("worker_received_bytes_total", "bytes_received", "Received from them."),
    ("worker_link_limit_bytes_per_second", "link_bytes_per_second", "The limit each way, if any."),
)
_OF_A_TABLE = (
    ("table_records", "num_records", "Records in the table."),
    ("table_size_bytes", "num_bytes", "The size of one replica."),
    ("table_chunks", "num_chunks", "Chunks in the table."),
    ("table_segments", "num_segments", "Files in one replica. Compaction merges them."),
    ("table_replicas_wanted", "replicas_wanted", "Copies that each chunk should have."),
    ("table_replicas_live", "replicas_live", "Copies of the chunk that has the fewest."),
)
_CHUNKS_OF_A_TABLE = (
    ("table_under_replicated_chunks", "short_chunks", "Chunks with fewer copies than are wanted."),
    ("table_lost_chunks", "lost_chunks", "Chunks with no replica on a live worker."),
    ("table_moving_chunks", "moving_chunks", "Chunks whose replicas are not yet in place."),
)


def exposition(snapshot: Snapshot) -> str:
    about = {"version": VERSION, "cluster": snapshot.status.cluster_id}
    return "".join(
        (
            _family("info", "Always 1.", [(about, 1)]),
            _single("namenode_up", "1 if the name node answers.", snapshot.storage is not None),
            _single("master_start_time_seconds", "Unix time.", snapshot.status.started_at),
            *_of_jobs(snapshot),
            *_of_workers(snapshot.status),
            *(_of_storage(snapshot.storage) if snapshot.storage else ()),
        )
    )


def _of_jobs(snapshot: Snapshot) -> Iterator[str]:
    running = snapshot.activity.running
    yield _single("jobs_running", "Jobs that have not ended.", len(running))
    yield _single(
        "oldest_running_job_seconds",
        "The age of the oldest of them, or 0.",
        max((job.seconds for job in running), default=0),
    )
    yield _single(
        "tasks_unfinished",
        "Their tasks that run or wait.",
        sum(job.tasks - job.tasks_done for job in running),
    )
    endings = (state for state in JobState if state is not JobState.RUNNING)
    yield _family(
        "jobs_ended_total",
        "Jobs that have ended.",
        (({"state": state}, snapshot.totals[state]) for state in endings),
    )
    for name, field, help in _OF_ENDED_JOBS:
        yield _single(name, help, snapshot.totals[field])


def _of_workers(status: ClusterStatus) -> Iterator[str]:
    live, dead = (
        [({"worker": worker.id, "address": worker.address}, worker) for worker in workers]
        for workers in (status.workers, status.dead_workers)
    )
    counts = [({"state": "live"}, len(live)), ({"state": "dead"}, len(dead))]
    yield _family("workers", "Workers that the cluster knows.", counts)
    is_up = [(labels, 1) for labels, _ in live] + [(labels, 0) for labels, _ in dead]
    yield _family("worker_up", "1 if the worker takes tasks.", is_up)
    for name, field, help in _OF_A_WORKER:
        yield _family(name, help, ((labels, getattr(worker, field)) for labels, worker in live))


def _of_storage(storage: Storage) -> Iterator[str]:
    yield _single("namenode_read_only", "1 if it refuses changes.", storage.problem is not None)
    tables = [({"table": table.name}, table) for table in storage.tables]
    for name, field, help in _OF_A_TABLE:
        yield _family(name, help, ((labels, getattr(table, field)) for labels, table in tables))
    for name, field, help in _CHUNKS_OF_A_TABLE:
        yield _family(name, help, ((labels, len(getattr(each, field))) for labels, each in tables))
    yield _family(
        "table_largest_chunk_bytes",
        "Far above the mean, it shows skew.",
        ((labels, max(table.chunk_bytes, default=0)) for labels, table in tables),
    )
    yield _family(
        "table_largest_chunk_records",
        "Far above the mean, it shows skew.",
        ((labels, max(table.chunk_records, default=0)) for labels, table in tables),
    )


def _single(name: str, help: str, value: float) -> str:
    return _family(name, help, [({}, value)])


def _family(name: str, help: str, samples: Iterable[_Sample]) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    lines = [f"# HELP gridbatch_{name} {help}\n", f"# TYPE gridbatch_{name} {kind}\n"]
    for labels, value in samples:
        if value is not None:
            pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items())
            braced = f"{{{pairs}}}" if pairs else ""
            lines.append(f"gridbatch_{name}{braced} {value:.17g}\n")
    return "".join(lines)
