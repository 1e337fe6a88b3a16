"""The Ray backend. Its cases run in another process, on a real cluster of two nodes.

Ray looks for a cloud's metadata server as it starts, so that process has a network of its own,
with nothing in it but loopback.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from isolation import loopback_only

CASES = Path(__file__).with_name("cluster_cases.py")


def run_isolated(*arguments):
    command = [*loopback_only(), sys.executable, *arguments]
    with tempfile.TemporaryDirectory() as home:  # short, since Ray puts its sockets in it
        settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": home, "HOME": home}
        settings["RAY_worker_niceness"] = "0"  # or other tests would starve the workers
        with subprocess.Popen(command, env=os.environ | settings, start_new_session=True) as cases:
            try:
                assert cases.wait(timeout=380) == 0, "Its output is below."
            finally:
                if cases.poll() is None:
                    os.killpg(cases.pid, signal.SIGKILL)


@pytest.mark.timeout(400)
def test_a_cluster_of_two_nodes_passes_every_case():
    run_isolated("-m", "pytest", CASES, "-pno:cacheprovider", "-v", "--tb=short", "--durations=0")


OWN_RAY = """
import os, sys, strop

def ray_stays_on_loopback(prediction, expected):
    from ray._private.ray_constants import ENABLE_RAY_CLUSTER
    return not ENABLE_RAY_CLUSTER

os.environ.pop("RAY_ADDRESS", None)
os.environ["PYTHONBREAKPOINT"] = "mine"
before = dict(os.environ)
result = strop.evaluate(
    strop.module("a -> b"), [{"a": "1"}], ray_stays_on_loopback, llm=strop.scripted("2"),
    concurrency=strop.Concurrency(backend="ray", max_active=1), log=False, cache=False,
)
assert result.scores == [1] and ray_stays_on_loopback(None, None)
assert dict(os.environ) == before, os.environ.items() ^ before.items()
"""


def test_a_ray_of_strops_own_stays_on_loopback_and_leaves_the_environment_as_it_was():
    run_isolated("-c", OWN_RAY)
