import json
from pathlib import Path

import pytest
from stand_in import echo, serve

BIG, MINI, NANO = "openai/gpt-4o", "openai/gpt-4o-mini", "openai/gpt-4.1-nano"


def answer(call):
    """Each small model misses its own tenth of the rows. Told to guess, all miss all."""
    number = int(call.text.split()[-1])
    misses = number % 10 == {"gpt-4o-mini": 0, "gpt-4.1-nano": 5}.get(call.body["model"])
    return {"answer": "no"} if misses or "Guess" in str(call.body["messages"]) else echo(call)


def llms(*names):
    return [part for name in names for part in ("--llm", name)]


@pytest.fixture
def server(monkeypatch):
    Path("data.csv").write_text("q,target\n" + "".join(f"{n},{n}\n" for n in range(60)))
    monkeypatch.setenv("KEY", "sk-0123456789")
    with serve() as running:
        running.answer = answer
        running.line = ["data.csv", "--signature", "q -> answer", "--base-url", running.url]
        running.line += ["--api-key-env", "KEY", "--set", "api=chat", "-q"]
        yield running


def test_every_combination_is_run_and_ranked(command, server):
    line = ["eval", *server.line, *llms(BIG, MINI), "--margin", "0.35"]
    line += ["--instructions", "Copy it.", "--instructions", "Guess."]
    code, out, _ = command(*line, "--json")
    ranking = json.loads(out)
    assert (code, len(server.calls), ranking["cheapest"]) == (0, 240, 2)
    assert [(run["label"], run["mean_score"]) for run in ranking["standings"]] == [
        (f"{BIG} #1 Copy it.", 1),
        (f"{MINI} #1 Copy it.", 0.9),
        (f"{BIG} #2 Guess.", 0),
        (f"{MINI} #2 Guess.", 0),
    ]
    code, out, _ = command(*line, "--resume", "last")
    assert (code, len(server.calls)) == (0, 240)
    assert all(word in out for word in ("of 4 runs", "cheapest", "cost", "latency"))


def test_the_runs_share_one_budget(command, server):
    code, _, _ = command("eval", *server.line, *llms(BIG, MINI, NANO), "--max-calls", "70")
    assert (code, len(server.calls)) == (3, 70)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (["eval", *llms(BIG, "anthropic/claude-haiku-4-5")], "for one provider"),
        (["eval", *llms(BIG, MINI), "--scorer", "qa"], "one --judge"),
        (["eval", *llms(BIG, MINI), "--against", "main"], "do not go with"),
        (["eval", *llms(BIG, "openai/unlisted"), "--max-cost", "1"], "needs a price"),
        (["optimize", *llms(BIG, MINI), "-o", "out.json"], "Give --llm once"),
        (["optimize", *llms(BIG), "--cheaper", MINI, "-o", "out.json"], "--optimizer cheaper"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(command, server, line, message):
    code, _, err = command(*line, *server.line)
    assert (code, server.calls) == (2, [])
    assert message in err


def test_a_cheaper_program_is_saved_and_runs_as_the_command_says(command, server):
    line = ["--optimizer", "cheaper", "--cheaper", MINI, "--cheaper", NANO, "-o", "lean.json"]
    line += ["--option", "margin=0.1", "--option", "max_bootstrapped_demos=0", "--require-better"]
    Path("data.csv").write_text("q,target\n" + "".join(f"{n},{n}\n" for n in range(150)))
    code, out, _ = command("optimize", *server.line, *llms(BIG), *line)
    said = out.partition("Load it with ")[2].strip(".\n").split()
    assert (code, said) == (0, [*llms(MINI, NANO, BIG), "--set", "api=chat"])
    code, out, _ = command("eval", *server.line, "--load", "lean.json", *said, "--json")
    summary = json.loads(out)
    assert (code, summary["mean_score"], summary["usage"]["calls"]) == (0, 1, 330)


def test_a_cheaper_program_is_not_run_on_the_originals_model(command, server):
    line = ["--optimizer", "cheaper", "--cheaper", MINI, "-o", "lean.json", "--set", "top_p=1"]
    line += ["--option", "margin=0.5", "--option", "max_bootstrapped_demos=0"]
    Path("data.csv").write_text("q,target\n" + "".join(f"{n},{n}\n" for n in range(60)))
    out = command("optimize", *server.line, *llms(BIG), *line)[1]
    said = out.partition("Load it with ")[2].strip(".\n").split()
    assert said == [*llms(MINI), "--set", "api=chat", "--set", "top_p=1"]
    assert command("eval", *server.line, "--load", "lean.json", *said)[0] == 0
    code, _, err = command("eval", *server.line, "--load", "lean.json", *llms(BIG))
    assert (code, MINI in err) == (2, True)


def test_tasks_are_found_in_a_list(command):
    Path("tasks.py").write_text(
        "import strop\n"
        "rows, same = [{'q': 'a', 'target': 'a'}], strop.module_fn('q -> a', lambda q: q)\n"
        "alone = strop.Task(same, rows, strop.detect_match())\n"
        "suite = [alone, strop.Task(same, rows, strop.detect_exact())]\n"
    )
    for source in "tasks.py", "tasks.py:suite":
        code, out, _ = command("eval", source, "--json")
        assert (code, [run["name"] for run in json.loads(out)]) == (0, ["alone", "suite-2"])
    assert json.loads(command("eval", "tasks.py:suite-2", "--json")[1])["name"] == "suite-2"
