"""A connection keeps the versions that its program refers to, and no others."""

import gc

import gridbatch
from tests.cli.support import eventually
from tests.client.support import column, numbers


def test_promise_10_versions_go_once_the_program_no_longer_refers_to_them(tmp_path):
    def files():
        return {path.name for path in tmp_path.glob("worker-0/segments/*.parquet")}

    def until_only(wanted):
        gc.collect()
        eventually(lambda: files() == wanted)

    with gridbatch.sync.connect(data_dir=tmp_path, slots=1) as grid:
        saved = numbers(grid, 2).save("t")
        of_first = files()
        doubled = grid.snapshot("t").derive(twice=gridbatch.field("id") * 2)
        del saved  # The snapshot is of the same version.
        numbers(grid, 3).cache()
        numbers(grid, 4).save("t", mode="replace")
        grid.submit({"t": numbers(grid, 5)}, mode="replace").wait()
        unwatched = grid.submit({"t": numbers(grid, 6)}, mode="replace").id
        eventually(lambda: grid.job(unwatched).report().state == "succeeded")
        grid.drop("t")
        until_only(of_first)
        assert column(doubled, "twice") == [0, 2]
        del doubled
        until_only(set())
