"""For libraries that reach for the network by themselves."""

import shutil
import subprocess

import pytest


def loopback_only():
    """The start of a command that runs in a network with only loopback."""
    for flags in ("-n", "-rn"):
        start = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if shutil.which("unshare") and not subprocess.run([*start, "true"]).returncode:
            return start
    pytest.skip("This is run only in a network namespace, and `unshare` and `ip` cannot make one.")
