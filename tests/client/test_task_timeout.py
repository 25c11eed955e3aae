import itertools
import signal
import threading

import pytest

import gridbatch
from tests.client.support import numbers


def test_a_task_that_overruns_fails_its_job_with_the_functions_stack(grid):
    def hold_the_gil():
        return sum(itertools.repeat(0))

    def größe(x):
        return {"size": hold_the_gil()}

    numbers(grid, 1).map(lambda x: x).count()  # So that an executor has loaded.
    with gridbatch.sync.connect(grid.address, task_timeout="1500ms") as impatient:
        with pytest.raises(gridbatch.JobError, match=r"task_timeout of 1\.5 s") as raised:
            numbers(impatient, 1).map(größe).save("never")
        assert impatient.last_job.retries == 0
    frames = [line for line in str(raised.value).splitlines() if line.startswith("  File")]
    assert [frame.rpartition(" ")[2] for frame in frames] == ["größe", "hold_the_gil"]
    assert "return sum(itertools.repeat(0))" in str(raised.value)
    assert grid.tables() == [] and numbers(grid, 3).map(lambda x: x).count() == 3


@pytest.mark.slow
def test_a_task_that_hears_no_signal_is_stopped_too(grid):
    def deaf(x):
        signal.signal(signal.SIGVTALRM, signal.SIG_IGN)
        threading.Event().wait()

    with (
        gridbatch.sync.connect(grid.address, task_timeout=1) as impatient,
        pytest.raises(gridbatch.JobError, match="task_timeout of 1 s"),
    ):
        numbers(impatient, 1).map(deaf).count()


@pytest.mark.parametrize("limit", [0, -1, "soon", True])
def test_the_limit_is_a_duration(limit):
    with pytest.raises(gridbatch.UsageError, match="is not a duration"):
        gridbatch.connect(task_timeout=limit)
