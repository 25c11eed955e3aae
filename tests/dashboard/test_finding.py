"""Finding jobs and tables: their names, the search, and what the history keeps."""

import dataclasses
import json
import time
import urllib.parse

import pytest

import gridbatch
from gridbatch.cluster.master import job_store
from gridbatch.cluster.master.job_run import first_report
from gridbatch.cluster.views import JobOutcome
from gridbatch.model import codec
from gridbatch.model.graph import JobGraph
from gridbatch.model.reports import JobState
from tests.client.support import numbers
from tests.dashboard.visitor import fetch, key_of, scrape


def ask(grid, path, **query):
    path = f"/data/{path}?{urllib.parse.urlencode(query)}"
    return fetch(grid.page_url, path, bearer=key_of(grid.page_url))


def test_a_job_is_named_by_its_label_or_its_tables(grid, tmp_path):
    def named(_):
        return grid.last_job.description

    assert named(numbers(grid, 3).save("a")) == "save a"
    assert named(grid.table("a").save("b", label="Nightly É")) == "Nightly É"
    assert named(grid.save({"c": grid.table("a")}, label="several")) == "several"
    assert named(grid.submit({"d": grid.table("a")}, label="later").wait()) == "later"
    both = grid.table("a").join(grid.table("b"), on="id").union(grid.table("a"))
    assert named(both.count()) == "count from a, b"
    (tmp_path / "x.csv").write_text("n\n1\n")
    assert named(grid.read(tmp_path / "x.csv").collect()).endswith("x.csv")
    assert named(grid.table("a").rechunk(2).collect()) == "collect from a"
    assert all(stage.name for stage in grid.last_job.stages)

    def found(search):
        page = json.loads(ask(grid, "jobs", search=search).text)
        return [job["description"] for job in page["jobs"]]

    assert found("é NIGHT") == ["Nightly É"]
    assert found(grid.last_job.id) == ["collect from a"]
    assert found("night failed") == []


@pytest.mark.parametrize("label", ["", " ", 5])
def test_a_label_is_text(grid, label):
    with pytest.raises(gridbatch.UsageError, match="label must be some text"):
        numbers(grid, 1).save("never", label=label)


@pytest.mark.parametrize("before", ["x", "-1", "9" * 30])
def test_a_bad_page_number_is_refused(grid, before):
    assert ask(grid, "jobs", before=before).status == 400


def test_a_table_shows_its_fields_history_and_live_records(grid):
    name = "a/../b?&#"
    numbers(grid, 50).distribute("id", chunks=2).save(name, keep="1d")
    grid.delete(name, where=gridbatch.field("id") < 10)
    detail = json.loads(ask(grid, "table", name=name).text)
    assert detail["fields"] == [["id", "int64"]]
    assert [version["operation"] for version in detail["history"]] == ["delete", "create"]
    tables = json.loads(ask(grid, "overview").text)["storage"]["tables"]
    (listed,) = (table for table in tables if table["name"] == name)
    assert listed["last_write"]["job_id"] == grid.last_job.id
    assert listed["chunk_records"] == grid.table(name).describe().chunk_records
    samples = scrape(grid.page_url)
    assert samples["gridbatch_table_largest_chunk_records", name] == max(listed["chunk_records"])
    assert samples["gridbatch_table_replicas_wanted", name] == 1
    assert samples["gridbatch_table_under_replicated_chunks", name] == 0
    assert ask(grid, "table", name="none").status == ask(grid, "table").status == 404


async def end_a_job(store, id, state=JobState.SUCCEEDED, age_seconds=0):
    graph = JobGraph(id, id, (), ())
    report = dataclasses.replace(first_report(graph), submitted_at=time.time() - age_seconds)
    await store.add(graph, report)
    await store.update(JobOutcome(dataclasses.replace(report, state=state)), ())
    store.note_released(id)


@pytest.fixture
async def store(tmp_path, monkeypatch):
    monkeypatch.setattr(job_store, "HISTORY_JOBS", 10)
    monkeypatch.setattr(job_store, "PAGE_JOBS", 3)
    store = job_store.JobStore(tmp_path / "jobs", resumes_jobs=False)
    yield store
    await store.close()


async def test_failures_count_for_an_hour_however_many_jobs_follow(store):
    await end_a_job(store, "old", JobState.FAILED, age_seconds=3601)
    assert await store.recent_failures() == (0, None)
    await end_a_job(store, "first", JobState.FAILED, age_seconds=3000)
    await end_a_job(store, "second", JobState.FAILED)
    for number in range(20):
        await end_a_job(store, str(number))
    count, latest = await store.recent_failures()
    assert (count, latest.id) == (2, "second")
    assert await store.detail("second") and not await store.detail("first")


async def test_pages_hold_each_job_once_and_read_no_more_than_they_show(store, monkeypatch):
    for number in range(9):
        await end_a_job(store, str(number))
    decode, decoded = codec.decode, []
    monkeypatch.setattr(codec, "decode", lambda *given: decoded.append(1) or decode(*given))
    pages = [await store.page(lambda job: True, None)]
    assert len(decoded) == 4
    await end_a_job(store, "newer")
    while pages[-1].older:
        pages.append(await store.page(lambda job: True, pages[-1].older))
    assert ["".join(job.id for job in page.jobs) for page in pages] == ["876", "543", "210"]
