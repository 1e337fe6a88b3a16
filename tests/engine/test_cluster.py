"""The Ray backend. Its cases run in another process, on a real cluster of two nodes.

Ray looks for a cloud's metadata server as it starts, so that process has a network of its own,
with nothing in it but loopback.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("cluster_cases.py")


def loopback_only():
    """The start of a command that runs in a network with only loopback."""
    for flags in ("-n", "-rn"):
        start = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if shutil.which("unshare") and not subprocess.run([*start, "true"]).returncode:
            return start
    pytest.skip("Ray is run only in a network namespace, and `unshare` and `ip` cannot make one.")


@pytest.mark.timeout(400)
def test_a_cluster_of_two_nodes_passes_every_case():
    command = [*loopback_only(), sys.executable, "-m", "pytest", CASES, "-pno:cacheprovider"]
    command += ["-v", "--tb=short", "--durations=0"]
    with tempfile.TemporaryDirectory() as home:  # short, since Ray puts its sockets in it
        settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": home, "HOME": home}
        with subprocess.Popen(command, env=os.environ | settings, start_new_session=True) as cases:
            try:
                assert cases.wait(timeout=380) == 0, "The cases' output is below."
            finally:
                if cases.poll() is None:
                    os.killpg(cases.pid, signal.SIGKILL)
