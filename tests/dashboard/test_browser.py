"""The page in a real browser, beside a real cluster."""

import contextlib
import dataclasses
import os
import re
import shutil

import pytest

import gridbatch
from gridbatch.client.admin import Admin
from gridbatch.net.credentials import TLS_VARIABLES
from tests.client.support import entered, local_cluster, numbers
from tests.dashboard.visitor import PATIENCE_SECONDS, held_until, key_of
from tests.deploy.ray_rig import three_ray_nodes
from tests.isolation import isolated

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 375, "height": 700}


@pytest.fixture(scope="module")
def playwright():
    module = pytest.importorskip("playwright.sync_api")
    module.expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    return module


@pytest.fixture(scope="module")
def browser(playwright):
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if path is None:
        pytest.skip("Chromium is not on the PATH.")
    with (
        playwright.sync_playwright() as driver,
        contextlib.closing(driver.chromium.launch(executable_path=path)) as browser,
    ):
        yield browser


@pytest.fixture
def expect(playwright):
    return playwright.expect


@pytest.fixture
def cluster():
    with local_cluster(workers=2, link_rate="80Mbit", chunks=4, replicas=2, dead_after=10) as local:
        yield local


@pytest.fixture
def grid(cluster):
    with gridbatch.sync.connect(cluster.address, http="127.0.0.1:0") as grid:
        yield grid


@pytest.fixture
def page(browser, grid):
    with visit(browser, grid.page_url) as page:
        assert page.url == grid.page_url.partition("?")[0]
        yield page


@contextlib.contextmanager
def visit(browser, link, **options):
    """It fails the test on a script error, a breach of the policy or a request to elsewhere."""
    origin, faults = re.split("[?#]", link)[0], []
    with contextlib.closing(browser.new_page(**options)) as page:
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
        page.goto(link)
        yield page
    assert not faults


@isolated
@pytest.mark.slow
@pytest.mark.timeout(600)
class TestPage:
    def test_a_job_is_followed_from_its_start_to_its_table(self, page, expect, grid, tmp_path):
        expect(page.locator("#jobs")).to_contain_text("No job has run yet")
        expect(page.locator("#connection")).to_have_text("all is well")
        expect(page.locator("#workers tbody tr")).to_have_count(2)
        expect(page.locator("#workers")).to_contain_text("of 80 Mbit/s")

        scans = grid.from_records({"depot": 1, "at": at} for at in range(5000)).rechunk(4)
        held = scans.map(held_until(tmp_path / "gate"))
        job = grid.submit({"scans": held.distribute("depot", order_by="at")})
        expect(page.locator("article h3")).to_have_text("save scans running")
        expect(page.locator(".tile", has_text="Slots busy")).to_contain_text("2 of 2")
        expect(page.locator(".timeline svg", has=page.locator(".is-running"))).to_have_count(2)
        expect(page.locator("article tbody tr")).to_have_count(len(job.report().stages))

        page.locator("article .spread > code").select_text()
        (tmp_path / "gate").touch()
        job.wait()
        expect(page.locator("article h3")).to_have_text("save scans succeeded")
        assert page.evaluate("getSelection().toString()") == job.id
        expect(page.locator(".task.is-succeeded")).to_have_count(job.report().tasks)
        row = page.locator("#tables tbody tr")
        expect(row).to_contain_text(re.compile("depot.*then by at.*5,000.*healthy.*skewed"))
        expect(row.locator("rect")).to_have_count(4)
        expect(row.locator("rect.warning")).to_have_count(1)

        numbers(grid, 1).save("later")
        expect(page.get_by_role("link", name="save later")).to_be_visible()
        expect(page.locator("article h3")).to_contain_text("save scans")
        assert page.url.endswith(f"#job={job.id}")
        page.get_by_role("link", name="save later").click()
        expect(page.locator("article h3")).to_contain_text("save later")
        page.get_by_role("link", name="save scans").click()
        expect(page.locator("article h3")).to_contain_text("save scans")
        page.evaluate("location.hash = 'job=gone'")
        expect(page.locator("article")).to_have_text("The master has no job gone.")

    def test_failures_show_and_users_text_stays_text(self, page, expect, grid, cluster):
        def refuse(record):
            raise ValueError(MARKUP)

        table = numbers(grid, 100, name=MARKUP).distribute(MARKUP).save(MARKUP)
        with pytest.raises(gridbatch.JobError):
            table.map(refuse).save(MARKUP, mode="replace")
        traceback = re.compile(f"in refuse.*ValueError: {re.escape(MARKUP)}", re.DOTALL)
        page.locator("#alerts a").click()
        expect(page.locator("pre.failed")).to_contain_text(traceback)
        expect(page.locator(".task.is-failed").first).to_be_visible()
        expect(page.locator("#alerts")).to_contain_text("1 job failed")
        expect(page.locator("#tables .name")).to_have_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)

        cluster.workers[0].process.kill()
        expect(page.locator("#alerts")).to_contain_text(
            f"1 worker dead at {cluster.workers[0].address}"
        )
        expect(page.locator("#workers .badge")).to_have_text(["dead", "live"])
        cluster.workers[1].process.kill()
        expect(page.locator("#tables .badge").first).to_have_text("4 chunks lost")

        grid.close()
        expect(page.locator("#connection")).to_have_text("not connected")
        expect(page.locator("#tables .name")).to_have_text(MARKUP)

    def test_a_job_and_a_table_are_found_among_many_on_a_phone(self, browser, expect, tmp_path):
        with gridbatch.sync.connect(data_dir=tmp_path, slots=1, http="127.0.0.1:0") as grid:
            keys = grid.from_records({"k": max(n, 3000)} for n in range(6000))
            keys.distribute("k", chunks=8).save(MARKUP, label=f"night {MARKUP}", keep="1d")
            night = grid.last_job.id
            numbers(grid, 3).distribute("id", chunks=16).save("tiny")
            grid.alter(MARKUP, add={f"{MARKUP}2": "string"})
            with pytest.raises(gridbatch.JobError):
                grid.table("tiny").map(lambda record: 1 / 0).count()
            for _ in range(100):
                grid.table("tiny").count()

            link = f"{grid.page_url.partition('?')[0]}#job={night}"
            with visit(browser, link, viewport=PHONE) as page:
                page.get_by_label("Key").fill(key_of(grid.page_url))
                page.get_by_role("button", name="Open").click()
                expect(page.locator("article h3")).to_contain_text(f"night {MARKUP}")
                assert page.url == link
                expect(page.locator("#alerts")).to_have_text(
                    re.compile("^1 job failed[^.]*[.][^.]*$")
                )

                listed = page.locator(".job-list .name")
                expect(listed).to_have_text(["count from tiny"] * 100)
                page.get_by_role("link", name="Older").click()
                expect(listed.last).to_have_text(f"night {MARKUP}")
                page.get_by_label("Search jobs").fill("tiny FAILED")
                expect(listed).to_have_text(["count from tiny"])
                listed.click()
                expect(page.locator("pre.failed")).to_contain_text("ZeroDivisionError")

                page.get_by_role("button", name="Tables").click()
                expect(page.get_by_label("Filter tables")).to_be_in_viewport()
                skewed, tiny = page.locator("#tables tbody tr").all()
                records = grid.table(MARKUP).describe().chunk_records
                heaviest = f"{max(records):,} records skewedchunk {records.index(max(records))},"
                expect(skewed).to_contain_text(heaviest)
                expect(tiny).to_contain_text("healthy1 of 1 wanted")
                expect(tiny).not_to_contain_text("skewed")
                page.get_by_label("Filter tables").fill("IMG")
                expect(page.locator("#tables .name")).to_have_text([MARKUP])
                page.locator("#tables .name").click()
                expect(page.locator(".detail")).to_contain_text(f"kint64{MARKUP}2string")
                assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
                page.locator(".detail").get_by_role("link", name="create").click()
                expect(page.locator("article h3")).to_contain_text(f"night {MARKUP}")
                expect(page.locator("article h3")).to_be_in_viewport()
                expect(page.locator("main img")).to_have_count(0)

    def test_over_https_a_retry_a_restart_and_a_drain_show_as_what_they_are(
        self, browser, expect, tmp_path, monkeypatch, certify
    ):
        def die_once(record):
            if not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return record

        files = dataclasses.astuple(certify("node"))
        for variable, path in zip(TLS_VARIABLES, files, strict=True):
            monkeypatch.setenv(variable, str(path))
        with (
            local_cluster(workers=2, chunks=2, replicas=2, dead_after=600) as cluster,
            gridbatch.sync.connect(cluster.address, http="127.0.0.1:0") as grid,
            visit(browser, grid.page_url, ignore_https_errors=True) as page,
        ):
            assert page.url.startswith("https://")
            held = numbers(grid, 4).map(held_until(tmp_path / "gate")).rechunk(2).map(die_once)
            job = grid.submit({"t": held})
            expect(page.locator("article h3")).to_have_text("save t running")
            grid._background.block(cluster.master.restart())
            expect(page.locator("#alerts")).to_contain_text("The master restarted")
            expect(page.locator("article")).to_contain_text("The master restarted while this job")
            (tmp_path / "gate").touch()
            job.wait()
            expect(page.locator("article h3")).to_have_text("save t succeeded")
            seconds = page.locator(".task.is-failed title").first.text_content().rpartition(", ")[2]
            expect(page.locator(".attempts p").first).to_contain_text(f"failed after {seconds}")
            for name in page.locator("td.stage").all_text_contents():
                assert re.match(r"\d+\. \w", name)

            Admin(grid).drain(cluster.workers[0].address, lambda node: None)
            expect(page.locator("#workers")).to_contain_text("drained")
            cluster.workers[0].process.kill()
            expect(page.locator("#workers")).to_contain_text("It has stopped, and held nothing.")
            expect(page.locator("#tables")).to_contain_text("2 chunks short1 of 2 wanted")
            expect(page.locator("#alerts")).to_contain_text("short of replicas in t (1 of 2)")
            expect(page.locator("main")).not_to_contain_text("dead")


@isolated
@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_page_of_a_cluster_on_ray(browser, expect, tmp_path):
    with (
        three_ray_nodes() as ray,
        entered(gridbatch.RayCluster(ray_address=ray.address, data_dir=tmp_path)) as cluster,
        gridbatch.sync.connect(cluster.address, http="127.0.0.1:0") as grid,
        visit(browser, grid.page_url) as page,
    ):
        numbers(grid, 100).distribute("id", chunks=4).save("t", label="on Ray")
        expect(page.locator("article h3")).to_have_text("on Ray succeeded")
        expect(page.locator("#workers .badge")).to_have_text(["live"] * 3)
        expect(page.locator("#tables tbody tr")).to_contain_text("healthy3 of 3 wanted")
