import pytest
from typer.testing import CliRunner

import gridbatch
from gridbatch.cli.main import app
from gridbatch.model.errors import GridBatchError
from tests.cli.support import Outcome
from tests.client.support import local_cluster


@pytest.fixture(scope="package")
def shared_cluster():
    with local_cluster(workers=2, chunks=2) as cluster:
        yield cluster


@pytest.fixture
def grid(shared_cluster, monkeypatch):
    """A connection to a cluster with no tables, which the test's commands use too."""
    monkeypatch.setenv("GRIDBATCH_ADDRESS", shared_cluster.address)
    with gridbatch.sync.connect() as grid:
        yield grid
        for name in grid.tables():
            grid.drop(name)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in this process and in `tmp_path`, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run_command(line, *, status=0, stdin=None):
        result = CliRunner().invoke(app, line, input=stdin, prog_name="gridbatch")
        if not isinstance(result.exception, GridBatchError | SystemExit | None):
            raise result.exception
        failure = str(result.exception) if isinstance(result.exception, GridBatchError) else ""
        assert result.exit_code == status, result.output + failure
        return Outcome(result.stdout, result.stderr + failure)

    return run_command
