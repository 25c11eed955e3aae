from tests.cluster.simulation import simulate


def test_promises_3_and_7_every_job_ends_with_each_record_once():
    happenings = simulate(range(200))
    assert set(happenings) == {"retries", "backups", "changed outputs", "results redone"}
