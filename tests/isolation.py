"""Running things where loopback is the only network.

Ray, Spark, browsers and S3 clients call outside hosts of their own accord. In a new network
namespace those calls have nowhere to go. A new user namespace holds it, so this needs no root.
"""

import functools
import inspect
import os
import re
import subprocess
import sys

import pytest

_INSIDE = "TESTS_ARE_ISOLATED"
_SETTINGS = (
    f"{_INSIDE}=1",
    "AWS_EC2_METADATA_DISABLED=true",
    "RAY_USAGE_STATS_ENABLED=0",
    "SPARK_LOCAL_IP=127.0.0.1",
)
_NEW_NAMESPACE = ("unshare", "--user", "--map-root-user", "--net")
_RAISE_LOOPBACK = ("sh", "-c", 'ip link set dev lo up || exit; exec env "$@"', "isolation")
_PREFIX = (*_NEW_NAMESPACE, *_RAISE_LOOPBACK, *_SETTINGS)


@functools.cache
def obstacle():
    """Why nothing can be isolated on this machine, or None."""
    try:
        trial = subprocess.run([*_PREFIX, "true"], capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return (trial.stderr.strip() or "unshare failed") if trial.returncode else None


def isolated_command(*arguments):
    """The command line that runs `arguments` in isolation, as the very process that is started."""
    if reason := obstacle():
        pytest.skip(f"This needs a network namespace, which cannot be made here: {reason}")
    return [*_PREFIX, *map(str, arguments)]


def isolated(test):
    """Run a test, or a class of tests, with its fixtures, in a pytest of its own in isolation.

    It must be the outermost decorator. The tests of a class share one namespace and its fixtures.
    """
    if _INSIDE in os.environ:
        return test
    if inspect.isclass(test):

        class StandIn:
            def test_in_isolation(self, request):
                _run_inside(request.node.parent)

        stand_in = StandIn
    else:

        def stand_in(request):
            _run_inside(request.node)

    marks = getattr(test, "pytestmark", [])
    stand_in.pytestmark = [mark for mark in marks if mark.name in ("slow", "skipif", "timeout")]
    return stand_in


def _run_inside(node):
    options = ("-q", "-rsfE", "--tb=short", "--color=no", "-m", "", "-p", "no:cacheprovider")
    command = isolated_command(sys.executable, "-m", "pytest", *options, node.nodeid)
    finished = subprocess.run(command, cwd=node.config.rootpath, capture_output=True, text=True)
    if finished.returncode:
        pytest.fail(finished.stdout + finished.stderr, pytrace=False)
    if skipped := re.findall(r"^SKIPPED .*", finished.stdout, re.MULTILINE):
        pytest.skip("\n".join(skipped))
