"""Reading a job's result from the workers, and going on where it broke off if one is lost."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from itertools import takewhile

from gridbatch.cluster.protocol import LocateResult, ResultLocation
from gridbatch.cluster.views import ResultPiece
from gridbatch.cluster.worker.transfer import FetchPart, read_blocks_in_place, receive_blocks
from gridbatch.execution.output_file import DamagedOutputError
from gridbatch.model.errors import JobError, UnreachableError
from gridbatch.net.endpoint import Endpoint

_READS_OF_A_PIECE = 6
_PIECES_PER_STREAM = 64


async def read_result(
    endpoint: Endpoint,
    job_id: str,
    locate: Callable[[LocateResult], Awaitable[ResultLocation]],
    shares_disk: bool = False,
) -> AsyncGenerator[tuple[int, bytes], None]:
    location = await locate(LocateResult(job_id, 0))
    task = num_yielded = num_failures = 0
    while task < len(location.pieces):
        # After a failure a piece is read alone, so that the next failure is known to be its own.
        first, limit = task, 1 if num_failures else _PIECES_PER_STREAM
        attempts = _on_one_worker(location.pieces[first : first + limit])
        try:
            async with endpoint.stream(
                location.pieces[first].address,
                FetchPart(job_id, location.epoch, attempts, 0, shares_disk),
                idle_seconds=location.dead_after_seconds,
            ) as channel:
                blocks = (
                    read_blocks_in_place(channel)
                    if shares_disk
                    else receive_blocks(channel, attempts)
                )
                async for position, number, block in blocks:
                    if (first + position, number) >= (task, num_yielded):
                        task, num_yielded = first + position, number + 1
                        yield task, block
            task, num_yielded, num_failures = first + len(attempts), 0, 0
        except (UnreachableError, DamagedOutputError) as error:
            num_failures += 1
            if num_failures == _READS_OF_A_PIECE:
                raise JobError(f"The result of job {job_id} is lost. {error}") from error
            # A dropped connection need not mean that the output is gone, so ask twice.
            lost = location.pieces[task].attempt if num_failures % 2 == 0 else None
            moved = await locate(LocateResult(job_id, task, location.epoch, lost))
            _check_unchanged(job_id, location, moved, num_begun=task + bool(num_yielded))
            location = moved


def _on_one_worker(pieces: Sequence[ResultPiece]) -> tuple[int, ...]:
    """The attempts of the leading pieces that one stream can bring."""
    address = pieces[0].address
    return tuple(piece.attempt for piece in takewhile(lambda p: p.address == address, pieces))


def _check_unchanged(job_id: str, old: ResultLocation, new: ResultLocation, num_begun: int) -> None:
    if [p.digest for p in old.pieces[:num_begun]] != [p.digest for p in new.pieces[:num_begun]]:
        raise JobError(
            f"The result of job {job_id} was lost while it was being read, and came out"
            " differently when it was made again. Run the job again, or save its result as a"
            " table and read that."
        )
