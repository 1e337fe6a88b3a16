import json
import subprocess
import sys
from pathlib import Path


def test_what_init_writes_runs_at_once(command):
    assert command("init", "new")[0] == 0
    code, out, _ = command("eval", "new/triage.py", "--json")
    assert (code, json.loads(out)["mean_score"]) == (0, 0.875)
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q", "new"], capture_output=True)
    assert tested.returncode == 0, tested.stdout


def test_init_overwrites_nothing(command):
    Path("triage.csv").write_text("mine")
    code, _, error = command("init")
    assert code == 2 and "triage.csv" in error
    assert Path("triage.csv").read_text() == "mine" and not Path("triage.py").exists()
