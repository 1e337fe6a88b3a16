"""Frameworks reach for the network as they load, so they run where there is only loopback."""

import os
import subprocess
import sys
from pathlib import Path

from isolation import loopback_only


def test_frameworks_are_seen_also_when_first_imported_during_a_run():
    cases = Path(__file__).with_name("framework_cases.py")
    paths = os.pathsep.join([str(cases.parents[2]), os.environ.get("PYTHONPATH", "")])
    settings = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "PYTHONPATH": paths.rstrip(os.pathsep)}
    command = [*loopback_only(), sys.executable, cases]
    subprocess.run(command, env=os.environ | settings, check=True, timeout=170)
