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


def answers(name, right):
    lines = (f"{n},Question {n},{n if n < right else 'no'},{n}" for n in range(200))
    Path(name).write_text("\n".join(["id,question,reply,target", *lines]))
    return name


def test_score_grades_a_file_and_gates_it(command):
    good = ("score", answers("good.csv", 180), "--output", "reply")
    code, out, _ = command(*good, "--json")
    assert (code, json.loads(out)["mean_score"], json.loads(out)["usage"]["cost"]) == (0, 0.9, None)
    bad = ("score", answers("bad.csv", 20), "--output", "reply")
    code, out, _ = command(*bad, "--against", "good", "--fail-if", "worse")
    assert code == 1 and "bad is worse than good" in out
    assert command(*good, "--min-score", "0.95")[0] == 1


def test_score_names_the_columns_that_it_found(command):
    code, _, error = command("score", answers("a.csv", 1))
    assert code == 2 and "no column 'output' (found: id, question, reply, target)" in error
