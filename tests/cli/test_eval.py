import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from stand_in import echo, fault, serve

import strop

TASKS = """
import strop
print("loading")
rows = [{"q": "a", "target": "A"}, {"q": "b", "target": "c"}]
loud = strop.Task(strop.module_fn("q -> a", lambda q: print(q) or q), rows, strop.detect_match())
fixed = strop.module_fn("q -> a", lambda q: "c")
other = strop.Task(fixed, rows, strop.detect_match(), name="named")
"""


@pytest.fixture
def server():
    Path("data.csv").write_text("q,target\na,a\nb,b\nc,c\nd,x\n")
    with serve() as running:
        running.line = ["eval", "data.csv", "--signature", "q -> answer", "--llm", "compatible/m"]
        running.line += ["--base-url", running.url]
        yield running


def test_a_data_file_is_evaluated_with_no_python(command, server):
    code, out, err = command(
        *server.line, "--scorer", "match", "--scorer", "f1", "--json", "--set", "top_p=0.5"
    )
    summary = json.loads(out)
    assert (code, summary["mean_score"], list(summary["scores"])) == (
        0,
        0.75,
        ["detect_match", "metric_f1"],
    )
    assert strop.read_log(summary["log_path"]).to_dict() == summary
    assert "4/4" in err
    assert server.calls[0].body["top_p"] == 0.5


def test_columns_targets_and_keys_can_be_named(command, server, monkeypatch):
    Path("data.csv").write_text("The Text,Label\nthe cat sat,cat\n")
    monkeypatch.setenv("MY_KEY", "sk-0123456789")
    options = ["--column", "The Text=q", "--target", "label", "--scorer-arg", "location=any"]
    code, out, _ = command(*server.line, *options, "--api-key-env", "MY_KEY")
    assert (code, "1.000" in out) == (0, True)
    assert server.calls[0].request.headers["Authorization"] == "Bearer sk-0123456789"


def test_a_python_files_tasks_are_run_and_their_printing_stays_off_stdout(command):
    Path("tasks.py").write_text(TASKS)
    code, out, err = command("eval", "tasks.py", "--json")
    assert (code, [task["name"] for task in json.loads(out)]) == (0, ["loud", "named"])
    assert "loading" in err
    assert json.loads(command("eval", "tasks.py:named", "--json", "--epochs", 2)[1])["epochs"] == 2
    assert "found: loud, other" in command("eval", "tasks.py:third")[2]


def test_a_regression_and_an_incomplete_run_have_different_exit_codes(command, server):
    line = [*server.line, "--no-cache", "--set", "max_retries=0"]
    assert command(*line, "--min-score", 0.75)[0] == 0
    code, _, err = command(*line, "--min-score", 0.8)
    assert (code, "is below 0.8" in err) == (1, True)
    code, out, _ = command(*line, "--min-score", 0.1, "--max-calls", 2)
    assert (code, "PARTIAL" in out) == (3, True)
    server.answer = lambda call: fault(500) if call.text == "q: a" else echo(call)
    assert command(*line, "--min-score", 0.75)[0] == 3
    server.answer = echo
    before = len(server.calls)
    assert command(*line, "--min-score", 0.75, "--resume", "last")[0] == 0
    assert len(server.calls) == before + 1
    server.answer = lambda call: fault(401)
    assert command(*line)[0] == 3


def test_a_crash_in_a_users_file_is_not_a_regression(command):
    Path("tasks.py").write_text("1 / 0")
    code, _, err = command("eval", "tasks.py", "--min-score", 1)
    assert (code, "ZeroDivisionError" in err) == (3, True)


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--scorer", "mach"], "Did you mean 'match'"),
        (["--scorer", "pattern"], "--scorer-arg"),
        (["--scorer-arg", "locaton=any"], "No scorer here takes locaton"),
        (["--signature", "q -> a: flaot"], "Did you mean 'float'"),
        (["--target", "label"], "no column 'label'"),
        (["--signature", "text -> a"], 'that is --column "HEADER=FIELD"'),
        (["--max-cost", 1], 'that is --set "price='),
        (["--set", "hot"], "NAME=VALUE"),
        (["--resume", "nowhere.jsonl"], "Cannot read the log"),
    ],
)
def test_a_mistake_is_one_message_and_spends_nothing(command, server, words, says):
    code, out, err = command(*server.line, *words)
    assert (code, out, server.calls) == (2, "", [])
    assert says in err and "Traceback" not in err


def test_a_dry_run_estimates_and_sends_nothing(command, server):
    line = [*server.line, "--set", "price=[1, 2]", "--scorer", "qa", "--epochs", 3, "--dry-run"]
    estimate = json.loads(command(*line, "--json")[1])
    usage = estimate["usage"]
    assert (estimate["solver"]["calls"], estimate["judge"]["calls"], server.calls) == (12, 12, [])
    assert usage["cost"] == pytest.approx(
        (usage["input_tokens"] + 2 * usage["output_tokens"]) / 1e6
    )
    assert "about 24 calls" in command(*line)[1]


def test_the_cache_is_shown_and_cleared(command, server):
    command(*server.line)
    assert "4 replies" in command("cache")[1]
    for keeps in (["--model", "other/m"], ["--older-than", 1]):
        assert json.loads(command("cache", "clear", *keeps, "--json")[1])["cleared"] == 0
    assert json.loads(command("cache", "clear", "--json")[1])["replies"] == {}
    command(*server.line)
    assert len(server.calls) == 8


def test_doctor_shows_the_set_up_and_no_key(command, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    _, out, _ = command("doctor")
    assert "configured (OPENAI_API_KEY" in out and "set ANTHROPIC_API_KEY" in out
    assert "sk-0123" not in out
    assert json.loads(command("doctor", "--json")[1])["cache"] == os.environ["STROP_CACHE_DIR"]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import strop.cli", "aiohttp pydantic asyncio pandas"),
        (
            "import strop; strop.evaluate, strop.module, strop.chat",
            "pandas numpy scipy genai_prices",
        ),
    ],
)
def test_heavy_libraries_load_on_first_use(code, unwanted):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    )
    assert set(loaded.decode().split()) & set(unwanted.split()) == set()


def test_options_keep_the_caps_and_the_scorer_that_a_task_sets(command):
    Path("tasks.py").write_text(
        "import strop\n"
        "task = strop.Task(strop.module('q -> a'), [{'q': 'a', 'target': 'a'}] * 9,"
        " strop.detect_includes(), llm=strop.scripted('a'), budget=strop.Budget(max_calls=3))"
    )
    summary = json.loads(command("eval", "tasks.py", "--max-seconds", 600, "--json")[1])
    assert summary["spent"]["calls"] == 3
    assert "need --scorer" in command("eval", "tasks.py", "--target", "target")[2]


def test_a_saved_program_is_loaded_into_a_module_that_has_a_load_of_its_own(command):
    Path("tasks.py").write_text(
        "import strop\n"
        "class Mine(strop.Module):\n"
        "    n: int = 1\n"
        "    def load(self, q): return self.n\n"
        "    def forward(self, q): return {'a': self.load(q)}\n"
        "Mine(2).save('two.json')\n"
        "task = strop.Task(Mine(), [{'q': 'a'}], lambda p, e: p.a)"
    )
    out = command("eval", "tasks.py", "--load", "two.json", "--json")[1]
    assert json.loads(out)["mean_score"] == 2
