"""Shuffling both sides of a hash join, so that a frequent key is spread over the chunks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gridbatch.columns.stream import Stream
from gridbatch.execution import ports
from gridbatch.execution.task import Step, Task, one_batch
from gridbatch.ops.distribute import Router
from gridbatch.ops.join.hot_keys import Dealer, copying_router
from gridbatch.plan.arrangement import Names, listed
from gridbatch.plan.physical.staging.bundles import end_to_end
from gridbatch.plan.physical.staging.drafts import Port
from gridbatch.plan.physical.staging.exchange import after_shuffle, next_stage, shuffle
from gridbatch.plan.physical.staging.flow import Flow


def spread(
    sides: Sequence[Flow], keys: Sequence[Names], dealt: int, num_chunks: int, reason: str
) -> list[Flow]:
    """Some records of the side that is not `dealt` may go to every chunk."""

    def movement(side: int) -> str:
        return f"by {listed(keys[side])} into {num_chunks} chunks, because {reason}"

    flow = sides[dealt].noting("join: the records of a frequent key are dealt out to all chunks")
    flow = end_to_end(flow.given(cheaper_forms=True))
    draft = replace(flow, memory_holders=flow.memory_holders + 1).draft(
        "shuffle",
        _deal,
        keys[dealt],
        num_chunks,
        num_parts=num_chunks + 1,
        movement=f"shuffle {movement(dealt)}",
        work_bytes=flow.work_bytes,
    )
    hot_keys = next_stage(flow, Port(draft, part=num_chunks, is_bulk=False), work_bytes=0)
    router = partial(_copying, hot_keys.step, keys[1 - dealt], num_chunks)
    moved = [
        after_shuffle(flow, draft, num_chunks),
        shuffle(
            sides[1 - dealt].beside(hot_keys),
            num_chunks,
            router,
            movement(1 - dealt),
            by_value=True,
        ),
    ]
    return moved[::-1] if dealt else moved


def _deal(stream: Stream, keys: Names, num_chunks: int, task: Task) -> None:
    dealer = Dealer(keys, num_chunks)
    ports.send_routed(stream, lambda *_: dealer, num_chunks, task)
    if len(hot_keys := dealer.hot_keys()) or task.index == 0:
        ports.write_batch(task, num_chunks, hot_keys)


def _copying(hot_keys: Step, keys: Names, num_chunks: int, schema: pa.Schema, task: Task) -> Router:
    return copying_router(one_batch(hot_keys(task)), keys, num_chunks)
