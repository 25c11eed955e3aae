"""Locality, fairness, backup tasks and scale. All times are on the rig's made-up clock."""

import random
import tracemalloc
from collections import Counter

import pytest

from gridbatch.cluster.orders import Orders
from gridbatch.model import codec
from gridbatch.model.graph import StageInput, TableInput
from tests.cluster.rig import Rig, graph, scan, stage, stored

SPREAD = ["a", "b", "c", "d"]
REPLICATED = ["abc", "bcd", "cda", "dab"]


def test_promise_1_a_local_task_waits_for_its_holder_however_long_the_queue():
    rig = Rig()
    rig.submit(scan(stored(["a"] * 20 + ["b"]), stays_local=True))
    assert rig.run() == pytest.approx(20)
    assert rig.moved() == []


def test_promise_1_a_task_with_two_tables_runs_on_a_holder_of_both():
    rig = Rig()
    rig.submit(scan(stored(REPLICATED * 2), stored(["cd", "da", "ab", "bc"] * 2), stays_local=True))
    rig.run()
    assert rig.moved() == []


def test_a_chunk_that_every_task_reads_does_not_draw_them_all_to_its_holder():
    rig = Rig()
    inputs = (TableInput(0), TableInput(1, (0,) * 4))
    tables = [stored(SPREAD), stored(["a"], [2 * 10**6])]
    rig.submit(graph(stage(4, table_inputs=inputs, stays_local=True), tables=tables))
    assert sorted((order.task, worker) for worker, order in rig.started) == list(enumerate(SPREAD))


def test_a_short_scan_moves_nothing_and_a_long_one_is_shared():
    for seconds, should_move in ((0.05, False), (2.0, True)):
        rig = Rig()
        rig.submit(scan(stored(["a"] * 12 + ["b"])))
        rig.run(lambda *_, seconds=seconds: seconds)
        assert bool(rig.moved()) == should_move


def test_input_that_would_take_longer_to_move_than_to_wait_for_stays():
    rig = Rig("")
    for name in "ab":
        rig.join(name, link=10**4)
    rig.submit(scan(stored(["a"] * 12)))
    rig.run()
    assert rig.moved() == []


def test_a_task_that_must_move_stays_in_its_rack():
    rig = Rig("")
    for name, rack in (("a", "near"), ("b", "far"), ("c", "near")):
        rig.join(name, rack=rack)
    rig.submit(scan(stored(["a", "a"])))
    rig.run(lambda *_: 30)
    assert rig.moved() == [("c", 1)]


def test_a_worker_that_joins_in_the_middle_gets_work():
    rig = Rig("a")
    rig.submit(scan(stored(["a"] * 20)))
    rig.run(until=3)
    rig.join("b")
    assert rig.run() < 14


def test_replicas_share_a_stage_evenly():
    rig = Rig()
    rig.submit(scan(stored(sorted(REPLICATED * 4)), stays_local=True))
    assert rig.run() == pytest.approx(4)


def test_a_narrow_consumer_follows_its_producer_and_a_saver_goes_to_its_placement():
    rig = Rig()
    narrow = StageInput(0, producers=((3,), (2,), (1,), (0,)))
    stages = (
        stage(4, table_inputs=(TableInput(0),), num_parts=1),
        stage(4, narrow, num_parts=4),
        stage(4, StageInput(1, part_per_task=True), placement_chunks=4),
    )
    rig.submit(graph(*stages, tables=[stored(SPREAD)]), {4: (("b",), ("a",), ("d",), ("c",))})
    rig.run()
    in_order = sorted(rig.started, key=lambda started: (started[1].stage, started[1].task))
    assert "".join(worker for worker, _ in in_order) == "abcd" + "dcba" + "badc"


@pytest.mark.parametrize("workers", ["a", "abcd"])
def test_a_small_job_does_not_wait_behind_a_large_one(workers):
    rig = Rig(workers)
    rig.submit(graph(stage(100), job_id="large"))
    rig.submit(graph(stage(2 * len(workers)), job_id="small"))
    rig.run()
    assert rig.completed_at["small"] <= 5


def test_jobs_share_slots_evenly_whatever_the_length_of_their_tasks():
    rig = Rig(slots=2)
    for job_id in ("long", "short"):
        rig.submit(graph(stage(500), job_id=job_id))
    rig.run(lambda _, order: 5 if order.job == "long" else 1, until=22.5)
    assert Counter(order.job for _, order in rig.running.values()) == {"long": 4, "short": 4}


def test_a_background_job_gives_up_its_slots_and_finishes_later():
    rig = Rig("a")
    rig.submit(graph(stage(2), job_id="chore"), is_background=True)
    rig.submit(graph(stage(3), job_id="user"))
    rig.run(lambda _, order: 50 if order.job == "chore" else 1)
    assert rig.completed_at["user"] < 5 < rig.completed_at["chore"]


@pytest.mark.parametrize("seconds", [0.5, 2, 30])
@pytest.mark.parametrize("num_tasks", [32, 64])
@pytest.mark.parametrize("holders", [None, SPREAD, REPLICATED])
def test_one_worker_ten_times_slower_costs_at_most_half_as_much_again(holders, num_tasks, seconds):
    job_graph = graph(stage(num_tasks))
    if holders:
        job_graph = scan(stored(holders * (num_tasks // 4)), stays_local=True)
    rig = Rig()
    job = rig.submit(job_graph)
    elapsed = rig.run(lambda worker, _: seconds * (10 if worker == "d" else 1))
    assert elapsed <= 1.5 * seconds * num_tasks / 4
    assert job.backup_tasks <= 2


@pytest.mark.parametrize("slow", "abcd")
def test_a_backup_does_not_wait_for_a_busy_holder_if_its_input_is_quick_to_fetch(slow):
    jitter = random.Random(0)
    for _ in range(10):
        rig = Rig()
        rig.submit(scan(stored(["abc", "bad", "cda", "dcb"] * 3, [10**7] * 12)))
        elapsed = rig.run(lambda w, _: (20 if w == slow else 2) + jitter.uniform(0, 0.02))
        assert elapsed <= 1.5 * 3 * 2


def test_without_backup_tasks_a_straggler_is_waited_for():
    rig = Rig(backup_tasks=False)
    job = rig.submit(graph(stage(8)))
    assert rig.run(lambda worker, _: 100 if worker == "d" else 1) == pytest.approx(100)
    assert job.backup_tasks == 0


@pytest.mark.parametrize(
    ("sizes", "seconds_for"),
    [
        (None, lambda _, order: 10 + order.task % 5),
        (None, lambda _, order: 0.9 if order.task == 15 else 0.01),
        (None, lambda _, order: 2 + 0.3 * order.task if order.task < 4 else 0.01),
        ([10**6] * 15 + [10**7], lambda _, order: 100 if order.task == 15 else 1),
    ],
    ids=["uneven", "tiny", "first tasks load code", "hot key"],
)
@pytest.mark.parametrize("holders", [SPREAD, REPLICATED])
def test_promise_1_healthy_jobs_make_no_backups_and_move_nothing(holders, sizes, seconds_for):
    rig = Rig()
    job = rig.submit(scan(stored(holders * 4, sizes), stays_local=True))
    rig.run(seconds_for)
    assert (job.backup_tasks, rig.moved()) == (0, [])


def test_backups_that_do_not_help_stop_at_a_few_percent():
    rig = Rig(slots=10)
    job = rig.submit(graph(stage(100)))
    rig.run(lambda _, order: 50 if order.task >= 85 else 1)
    assert job.backup_tasks == 4


def test_a_task_sent_ahead_is_taken_back_from_behind_a_long_one():
    rig = Rig("ab", backup_tasks=False)
    job = rig.submit(graph(stage(1, num_parts=6), stage(6, StageInput(0, part_per_task=True))))
    rig.finish(rig.attempt_of(0, 0))
    assert len(rig.running) == 4
    long_attempt = rig.attempt_of(1, 0)
    busy, _ = rig.running[long_attempt]
    rig.now = 60
    while others := [number for number, (worker, _) in rig.running.items() if worker != busy]:
        rig.now += 1
        rig.finish(others[0])
    assert (list(rig.running), job.num_wanted, job.retries) == ([long_attempt], 1, 0)


def shuffle_cost(width):
    """The scheduler's memory, and the bytes of its orders, in a shuffle of width by width."""
    rig = Rig()
    tracemalloc.start()
    rig.submit(graph(stage(width, num_parts=width), stage(width, StageInput(0, 0, True))))
    while rig.running:
        rig.finish(next(iter(rig.running)))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes, len(codec.encode(Orders([order for _, order in rig.started])))


def test_memory_and_messages_do_not_grow_as_map_tasks_times_chunks():
    for small, large in zip(shuffle_cost(100), shuffle_cost(400), strict=True):
        assert large < 5 * small


def test_a_draining_worker_finishes_its_task_and_gets_no_other():
    rig = Rig("abc")
    job = rig.submit(scan(stored(["a"] * 6 + ["ab"] * 6), stays_local=True))
    job.slow_workers.update("bc")  # They must not leave the last tasks to it.
    rig.scheduler.set_draining(frozenset("a"))
    rig.run(until=100)
    assert job.is_complete and job.retries == 0
    assert [worker for worker, _ in rig.started].count("a") == 1


def test_a_draining_worker_runs_tasks_while_there_is_no_other_or_once_it_is_let_off():
    rig = Rig("ab")
    rig.scheduler.set_draining(frozenset("a"))
    rig.submit(graph(stage(9)))
    assert [worker for worker, _ in rig.started] == ["b"]
    rig.lose("b")
    rig.join("c")
    rig.finish(rig.attempt_of(0, rig.started[-1][1].task))
    assert [worker for worker, _ in rig.started] == ["b", "a", "c"]
    rig.scheduler.set_draining(frozenset())
    rig.decide()
    assert rig.started[-1][0] == "a"
