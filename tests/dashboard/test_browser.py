"""The page in a real browser, beside a real cluster."""

import contextlib
import re
import shutil

import pytest

import gridbatch
from tests.client.support import local_cluster, numbers
from tests.dashboard.visitor import PATIENCE_SECONDS, held_until
from tests.isolation import isolated

MARKUP = "<img src=x onerror=alert(1)>"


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
    """It fails the test on a script error, a breach of the policy or a request to elsewhere."""
    origin, faults = grid.page_url.partition("?")[0], []
    with contextlib.closing(browser.new_page()) as page:
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
        page.goto(grid.page_url)
        assert page.url == origin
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
