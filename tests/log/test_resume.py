"""Going on from a log, whole or damaged."""

import asyncio
import shutil
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from stand_in import completion, echo, fault, serve
from test_formats import PNG, TUNED

import strop
from strop.runtime.calls.tracing import gather

ECHO = strop.module("q -> answer")
MATCH = strop.detect_match()


def rows(count):
    return [{"q": f"w{n}", "target": f"w{n}"} for n in range(count)]


def test_an_answer_whose_judge_was_cut_off_is_kept_and_scored_on_resuming():
    def judged(prediction, expected):
        return ECHO(q=prediction.answer).answer == expected.target

    with serve() as server:
        options = {"llm": server.llm(), "cache": False, "concurrency": 1}
        first = strop.evaluate(ECHO, rows(1), judged, budget=strop.Budget(max_calls=1), **options)
        assert (first.status, first.mean_score, first.get_samples().result[0]) == (
            "partial",
            None,
            "w0",
        )
        assert strop.evaluate(ECHO, rows(1), judged, resume=first, **options).mean_score == 1
    assert len(server.calls) == 2


def test_resuming_runs_again_only_what_the_provider_failed():
    def answer(call):
        return {"q: w0": fault(500), "q: w1": completion("{", "length")}.get(call.text) or echo(
            call
        )

    with serve(answer) as server:
        options = {"llm": server.llm(max_retries=0), "cache": False}
        first = strop.evaluate(ECHO, rows(3), lambda p, e: 0, **options)
        server.answer = echo
        second = strop.evaluate(ECHO, rows(3), MATCH, resume=first.log_path, **options)
    assert [call.text for call in server.calls[3:]] == ["q: w0"]
    assert (second.scores, second.log_path, second.spent.calls) == ([1, None, 1], first.log_path, 3)
    assert strop.read_log(first.log_path).to_dict() == second.to_dict()


@pytest.mark.parametrize("what", ["program", "data", "model", "settings", "epochs"])
def test_resuming_refuses_a_different_run(what):
    with serve() as server:
        run = {"program": ECHO, "data": rows(2), "metric": MATCH, "llm": server.llm()}
        first = strop.evaluate(**run)
        before = first.log_path.read_bytes()
        run |= {
            "program": {"program": ECHO.update({"instructions": "New."})},
            "data": {"data": rows(3)},
            "model": {"llm": server.llm("other")},
            "settings": {"llm": server.llm(temperature=1)},
            "epochs": {"epochs": 2},
        }[what]
        with pytest.raises(strop.ConfigError, match=f"Cannot resume.*{what}"):
            strop.evaluate(**run, resume=first)
    assert first.log_path.read_bytes() == before


def test_resuming_refuses_a_function_whose_code_changed():
    first = strop.evaluate(strop.module_fn("q -> a", lambda q: q), rows(1), MATCH)
    with pytest.raises(strop.ConfigError, match="the program changed"):
        strop.evaluate(strop.module_fn("q -> a", lambda q: q + "!"), rows(1), MATCH, resume=first)


def test_a_log_torn_anywhere_keeps_every_whole_row_and_resumes():
    program = strop.module_fn("q -> answer", lambda q: q)
    path = strop.evaluate(program, rows(4), MATCH, concurrency=1).log_path
    whole = path.read_bytes()
    for cut in range(whole.index(b"\n"), len(whole), 37):
        path.write_bytes(whole[:cut])
        kept = sum(
            line.endswith(b"}") and b'"latency_ms"' in line for line in whole[:cut].splitlines()
        )
        assert strop.read_log(path).scores.count(1) == kept
        assert strop.evaluate(program, rows(4), MATCH, resume=path).scores == [1] * 4
        assert strop.read_log(path).status == "complete"


def test_a_damaged_line_makes_a_run_partial():
    path = strop.evaluate(strop.module_fn("q -> a", lambda q: q), rows(3), MATCH).log_path
    path.write_bytes(path.read_bytes().replace(b'"row":1,', b'"row":\xff'))
    read = strop.read_log(path)
    assert (read.scores, read.stop_reason) == ([1, None, 1], "lines of the log are damaged")


def judged_by_model(prediction, expected):
    return ECHO(q=prediction.answer).answer == expected.target


def test_each_resumption_under_a_budget_gets_further():
    with serve() as server:
        options = {"llm": server.llm(), "cache": False, "budget": strop.Budget(max_calls=20)}
        runs = [
            strop.evaluate(ECHO, rows(30), judged_by_model, resume=True, **options)
            for _ in range(3)
        ]
    assert [run.scores.count(1) for run in runs] == [10, 20, 30]


def test_a_rerun_rows_new_answer_is_kept_when_its_judge_is_cut_off():
    def wraps(q):
        try:
            return ECHO(q=q)
        except strop.ProviderError as error:
            raise RuntimeError("upstream") from error

    run = strop.module_fn("q -> answer", wraps), rows(1), judged_by_model
    with serve(lambda call: fault(500)) as server:
        options = {"llm": server.llm(max_retries=0), "cache": False, "resume": True}
        assert strop.evaluate(*run, **options).n_run_errors == 1
        server.answer = echo
        cut = strop.evaluate(*run, budget=strop.Budget(max_calls=1), **options)
        assert (cut.status, cut.n_run_errors, cut.spent.calls) == ("partial", 0, 1)
        assert strop.evaluate(*run, **options).mean_score == 1
    assert len(server.calls) == 3


def test_solving_again_leaves_a_logs_scores_alone():
    task = strop.Task(strop.module_fn("q -> a", lambda q: q), rows(2), MATCH, resume=True)
    assert task.eval().scores == task.solve().scores == [1, 1]


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("edit", ["prompt", "result", "tool", "settings", "calls"])
def test_resuming_refuses_any_edit_that_shows_in_a_replay(edit, cache):
    now = {"prompt": "", "result": "", "tool": "a", "settings": 0, "calls": 2}

    def use_tool(request):
        return "y" if len(request.turns) > 1 else strop.ToolCall("1", "look", "{}")

    agent = strop.react("q -> answer", {"look": lambda: now["tool"]}, llm=strop.scripted(use_tool))

    def app(q):
        asker = ECHO.update({"llm": server.llm(temperature=now["settings"])})
        said = [asker(q=q + now["prompt"]) for _ in range(now["calls"])][-1]
        return agent(q=q).answer + said.answer + now["result"]

    with serve() as server:
        run = strop.module_fn("q -> answer", app), rows(2), MATCH
        first = strop.evaluate(*run, cache=cache)
        assert strop.evaluate(*run, cache=cache, resume=first).scores == first.scores == [0, 0]
        before = first.log_path.read_bytes()
        now[edit] = 1 if edit in ("settings", "calls") else "new"
        with pytest.raises(strop.ConfigError, match="the program changed: row"):
            strop.evaluate(*run, cache=cache, resume=first)
    assert (first.log_path.read_bytes(), len(server.calls)) == (before, 4)


def test_without_a_replay_logged_rows_are_not_run_again():
    sent = []
    program = strop.module_fn("q -> a", lambda q: sent.append(q) or f"Call {len(sent)} said {q}")
    first = strop.evaluate(program, rows(3), MATCH)
    assert strop.evaluate(program, rows(3), MATCH, resume=first, replay=False).scores == [1] * 3
    assert len(sent) == 3
    with pytest.raises(strop.ConfigError, match="replay=False"):
        strop.evaluate(program, rows(3), MATCH, resume=first)


def test_a_replay_meets_the_failures_that_the_log_has():
    cut_off = strop.Reply(strop.Message("assistant", "{"), strop.Usage(), "truncated")
    llm = strop.scripted([strop.ContextOverflowError("Too long."), cut_off, "{]", "{]", "w3"])
    for _ in range(2):
        run = strop.evaluate(ECHO, rows(4), MATCH, llm=llm, concurrency=1, resume=True)
        assert list(run.totals.causes) == ["context overflow", "truncated", "invalid output"]


def test_branches_that_ask_the_same_thing_get_their_own_replies_back():
    delays = [0, 0.05]

    async def ask(n):
        await asyncio.sleep(delays[n])
        return (await ECHO.acall(q="same")).answer

    async def both(q):
        return " ".join(await gather(partial(ask, n) for n in range(2)))

    run = strop.module_fn("q -> a", both), rows(1), MATCH
    first = strop.evaluate(*run, llm=(llm := strop.scripted(["a", "b"])))
    delays.reverse()
    assert strop.evaluate(*run, llm=llm, resume=first).get_samples().result[0] == "a b"


def test_a_resumption_that_is_cut_short_keeps_no_old_mark():
    lenient = True

    def metric(prediction, expected):
        return lenient or ECHO(q="x").answer == "never"

    run = strop.module_fn("q -> a", lambda q: q), rows(4), metric
    first, lenient = strop.evaluate(*run, llm=(llm := strop.scripted("no"))), False
    cut = strop.evaluate(*run, llm=llm, resume=first, budget=strop.Budget(max_calls=2))
    assert (cut.status, cut.scores) == ("partial", [0, 0, None, None])
    assert strop.read_log(first.log_path).scores == cut.scores


def test_an_answer_that_json_cannot_hold_is_scored_by_todays_metric():
    class Boxed(strop.Module):
        def forward(self, q):
            return {"a": object()}

    first = strop.evaluate(Boxed(), rows(2), lambda p, e: 0)
    again = strop.evaluate(Boxed(), rows(2), lambda p, e: type(p.a) is object, resume=first)
    assert again.scores == [1, 1]


@pytest.mark.parametrize("legs", [4, 6])
def test_a_log_of_version_1_is_replayed(legs):
    path = shutil.copy(Path(__file__).parents[1] / "formats/v1/log.jsonl", "log.jsonl")
    data = [sample.data | {"photo": PNG} for sample in strop.read_log(path).samples()]
    tool = replace(TUNED.tools["legs"], function=lambda animal: legs)
    run = TUNED.update({"tools": {"legs": tool}}), data, lambda p, e: 0.5
    llm = strop.scripted(8)
    with nullcontext() if legs == 4 else pytest.raises(strop.ConfigError, match="program changed"):
        assert strop.evaluate(*run, llm=llm, resume=path).scores == [0.5, 0.5]
    assert len(llm.requests) == (legs == 4)
    first = Path(path).read_text().partition("\n")[0]  # which is all that strop 0.1 checks
    assert f'"version":{2 if legs == 4 else 1},' in first
