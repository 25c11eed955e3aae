"""What the scheduler redoes after each kind of loss, and when it gives up."""

from gridbatch.cluster.orders import Cause, Events, TaskDone, WorkerInfo
from gridbatch.cluster.scheduling.scheduler import NO_WORKER_SECONDS
from gridbatch.model.graph import StageInput, TableInput
from gridbatch.model.tables import SaveMode, Segment, Target
from tests.cluster.rig import Rig, graph, scan, stage, stored

TARGET = Target("saved", SaveMode.CREATE)


def shuffle_under_way():
    """Mappers 0 and 1 have run on a and b, and reducers 0 and 1 are running there."""
    rig = Rig("ab")
    mapping = stage(2, table_inputs=(TableInput(0),), num_parts=2)
    reducing = stage(2, StageInput(0, part_per_task=True), placement_chunks=2)
    job = rig.submit(graph(mapping, reducing, tables=[stored("ab")]), {2: (("a",), ("b",))})
    for attempt in list(rig.running):
        rig.finish(attempt)
    return rig, job


def test_promise_7_only_what_was_lost_and_is_still_needed_is_redone():
    rig, job = shuffle_under_way()
    rig.finish(rig.attempt_of(1, 0))
    assert rig.lose("b") == [(0, 1)]
    assert rig.finish(rig.attempt_of(0, 1)) == [(1, 1)]
    rig.finish(rig.attempt_of(1, 1))
    assert job.is_complete
    assert job.retries == 2


def test_a_lost_output_that_its_readers_have_fetched_is_not_redone():
    rig, job = shuffle_under_way()
    rig.finish(rig.attempt_of(1, 1))
    rig.lose("b")
    rig.finish(rig.attempt_of(1, 0))
    assert job.is_complete
    assert job.retries == 0


def test_promise_3_a_rerun_with_other_output_redoes_those_who_read_the_first():
    rig, job = shuffle_under_way()
    rig.finish(rig.attempt_of(1, 0))
    rig.lose("b")
    rig.finish(rig.attempt_of(0, 1), digest=7)
    rig.run()
    assert sorted((order.stage, order.task) for _, order in rig.started[-2:]) == [(1, 0), (1, 1)]
    assert job.retries == 3


def test_promise_3_late_and_repeated_reports_are_refused():
    rig = Rig("a")
    job = rig.submit(graph(stage(2)))
    lost = rig.attempt_of(0, 0)
    rig.scheduler.add_worker(WorkerInfo("a", "2", "a", None, 1, 1), 0)
    rig.decide()
    current = rig.started[-1][1].attempt
    for incarnation, attempt, digest in [("1", lost, 1), ("2", lost, 2), ("1", current, 3)]:
        rig.scheduler.take_events("a", incarnation, Events(done=[TaskDone(attempt, digest, 1)]), 0)
    assert job.num_wanted == 2
    done = [TaskDone(current, 4, 1), TaskDone(current, 5, 1)]
    rig.scheduler.take_events("a", "2", Events(done=done), 0)
    assert (job.num_wanted, job.stages[0].tasks[0].digest) == (1, 4)


def test_promise_7_a_saved_segment_is_made_again_only_if_every_replica_is_lost():
    rig = Rig("abc")
    rig.submit(scan(stored("aab"), target=TARGET, stays_local=True))
    for task, nodes in enumerate(["a", "ab"]):
        rig.finish(rig.attempt_of(0, task), segments=(Segment("s", 1, 1, tuple(nodes)),))
    assert rig.lose("a") == [(0, 0)]


def test_an_unreachable_producer_is_blamed_only_when_a_second_reader_agrees():
    rig, job = shuffle_under_way()
    producer = job.stages[0].tasks[1].accepted.attempt.number
    rig.join("c")
    assert rig.fail(rig.attempt_of(1, 0), Cause.PRODUCER_UNREACHABLE, (producer,)) == [(1, 0)]
    assert rig.fail(rig.attempt_of(1, 0), Cause.PRODUCER_UNREACHABLE, (producer,)) == [(0, 1)]
    assert rig.started[-2][0] == "c"
    assert rig.started[-1][0] != "b"


def test_a_programs_error_fails_the_job_at_once_and_stops_its_other_tasks():
    rig = Rig()
    rig.submit(graph(stage(8)))
    rig.fail(rig.attempt_of(0, 2), Cause.PROGRAM, kind="SchemaError")
    assert (rig.failures["job"].kind, rig.failures["job"].message) == ("SchemaError", "It broke.")
    assert not rig.running


def test_promise_7_a_task_that_keeps_killing_its_executor_is_named():
    rig = Rig()
    rig.submit(graph(stage(3)))
    for task in (0, 1):
        rig.finish(rig.attempt_of(0, task))
    for _ in range(4):
        rig.fail(rig.attempt_of(0, 2), Cause.EXECUTOR_DIED)
    assert len({worker for worker, order in rig.started if order.task == 2}) >= 3
    assert "Task 2 of stage 0 (step) failed 4 times" in rig.failures["job"].message


def test_promise_7_a_job_with_no_worker_fails_after_the_stated_wait():
    rig = Rig("a")
    rig.submit(graph(stage(1)))
    rig.run(lambda *_: 1000, until=100)
    rig.lose("a")
    assert NO_WORKER_SECONDS <= rig.run() - 100 < NO_WORKER_SECONDS + 1
    assert "no live worker" in rig.failures["job"].message


def test_only_the_unread_part_of_a_lost_result_is_redone():
    rig = Rig("a", slots=3)
    rig.submit(graph(stage(3, num_parts=1), result_stage=0))
    rig.run()
    rig.join("b", slots=3)
    assert rig.lose("a") == []
    rig.scheduler.need_result("job", 1, None)
    assert rig.decide() == [(0, 1), (0, 2)]


def test_a_result_that_the_client_cannot_reach_is_made_again_elsewhere():
    rig = Rig("ab")
    mapping = stage(3, table_inputs=(TableInput(0),), num_parts=1, stays_local=True)
    job = rig.submit(graph(mapping, tables=[stored("aba")], result_stage=0))
    rig.run()
    rig.scheduler.need_result("job", 0, job.stages[0].tasks[0].accepted.attempt.number)
    rig.run()
    assert [(worker, order.task) for worker, order in rig.started[3:]] == [("b", 0), ("b", 2)]


def test_promise_7_a_slow_worker_keeps_the_tasks_that_no_other_can_get_to():
    rig = Rig("ab")
    job = rig.submit(scan(stored("bbb"), stays_local=True))
    job.stages[0].tasks[-1].avoided = frozenset("a")
    job.slow_workers.add("b")
    rig.finish(rig.attempt_of(0, 0))
    rig.run(until=100)
    assert job.is_complete
