"""`strop optimize`, against a stand-in server."""

import json
from pathlib import Path

import pytest
from stand_in import serve

import strop

SIGNATURE = "text -> answer"


def answer(call):
    if "revised_instructions" in str(call.body["response_format"]):
        return {"diagnosis": "", "revised_instructions": "Always agree."}
    return {"answer": "yes" if "agree" in call.body["messages"][0]["content"] else "no"}


@pytest.fixture
def optimize(command):
    Path("train.csv").write_text("text,gold\n" + "".join(f"row {n},yes\n" for n in range(80)))

    def run(*arguments):
        fixed = ["train.csv", "--signature", SIGNATURE, "--target", "gold", "-o", "out.json"]
        return command("optimize", *fixed, *arguments)

    return run


@pytest.fixture
def server():
    with serve(answer) as running:
        running.flags = ["--llm", "compatible/small", "--base-url", running.url]
        yield running


def test_it_goes_from_a_data_file_to_a_saved_program(optimize, server):
    code, out, err = optimize(*server.flags, "--reflection-llm", "compatible/big", "--json")
    assert (code, json.loads(out)["verdict"]) == (0, "better")
    assert "Omni will" in err
    assert {call.body["model"] for call in server.calls} == {"small", "big"}
    assert strop.module(SIGNATURE).load("out.json").instructions == "Always agree."


def test_a_judge_of_the_same_provider_shares_the_address(optimize, server):
    optimize(*server.flags, "--optimizer", "labeled", "--judge", "compatible/judge")
    assert {call.body["model"] for call in server.calls} == {"small", "judge"}


def test_labelled_demos_need_no_model(optimize):
    code, out, _ = optimize("--optimizer", "labeled", "--option", "k=3")
    assert (code, len(strop.module(SIGNATURE).load("out.json").demos)) == (0, 3)
    assert "unconfirmed" in out


def test_a_chain_is_named_by_its_stages(optimize, server):
    chain = ["--optimizer", "better-together", "--option", "optimizers=labeled,gepa"]
    assert optimize(*server.flags, *chain)[0] == 0
    assert strop.module(SIGNATURE).load("out.json").instructions == "Always agree."


def test_the_exit_code_tells_no_gain_from_no_answer(optimize, server):
    assert optimize(*server.flags, "--optimizer", "labeled", "--require-better")[0] == 1
    assert optimize(*server.flags, "--max-calls", "2")[0] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--optimizer", "gepe"], "Did you mean 'gepa'"),
        (["--optimizer", "gepa", "--option", "minibach=2"], "Did you mean 'minibatch'"),
        (["--optimizer", "gepa", "--option", "minibatch=few"], "whole number"),
        (["--optimizer", "labeled", "--reflection-llm", "compatible/big"], "no use for"),
        (["-o", "train.csv"], "will not overwrite"),
        (["-o", "."], "Cannot write"),
    ],
)
def test_a_mistake_costs_nothing(optimize, server, arguments, message):
    code, _, err = optimize(*server.flags, *arguments)
    assert (code, server.calls) == (2, [])
    assert message in err


APP = """
import requests, strop

PROMPT = "Reply in a word."

def reply(text):
    turns = [{"role": "system", "content": PROMPT}, {"role": "user", "content": text}]
    body = {"model": "m", "messages": turns, "response_format": None}
    return requests.post(URL, json=body).json()["choices"][0]["message"]["content"]

app = strop.module_fn("text -> answer", reply, prompts={"system": PROMPT})
rows = [{"text": f"row {n}", "target": "yes"} for n in range(12)]
task = strop.Task(app, rows, strop.detect_includes(), epochs=2)
"""


def test_it_tunes_the_prompts_of_a_task_file(command, server):
    Path("task.py").write_text(f"URL = '{server.url}/chat/completions'{APP}")
    code, out, _ = command("optimize", "task.py", "-o", "out.json", *server.flags)
    assert code == 0 and "+" in out and "Always agree." in out
    assert command("eval", "task.py", "--load", "out.json", "--min-score", "1")[0] == 0


def test_reanchor_fits_a_signature_and_eval_loads_it(command):
    def doubtful(call):
        if "runner_up" not in str(call.body["response_format"]):
            return {"fraud": False}
        sure = 0.6 if "odd" in call.body["messages"][1]["content"] else 0.99
        return {"runner_up": True, "probability": sure}

    lines = "".join(f"odd {n},true\nplain {n},false\n" for n in range(15))
    Path("rows.csv").write_text(f"text,fraud\n{lines}")
    with serve(doubtful) as server:
        task = ["rows.csv", "--signature", "text -> fraud: bool"]
        task += ["--llm", "compatible/small", "--base-url", server.url]
        assert command("optimize", *task, "--optimizer", "reanchor", "-o", "out.json")[0] == 0
        code, out, _ = command("eval", *task, "--load", "out.json")
    assert (code, "1.000" in out) == (0, True)
