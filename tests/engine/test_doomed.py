"""Runs in which no row can succeed, and faults that a score alone would hide."""

import asyncio
import enum
from typing import Annotated, Literal

import numpy as np
import pydantic
import pytest
from aiohttp import web
from stand_in import echo, fault, serve

import strop
from strop.display import progress
from strop.engine import doomed
from strop.models import retry

ECHO = strop.module("q -> answer")
MATCH = strop.detect_match()
ROWS = [{"q": f"w{n}", "target": f"w{n}"} for n in range(200)]


async def hang(call):
    await asyncio.sleep(600)


@pytest.mark.parametrize(
    ("answer", "metric", "cause"),
    [
        (lambda call: web.Response(text="<html>Sign in", content_type="text/html"), MATCH, "prov"),
        (lambda call: fault(400, f"Bad request {call.number}"), MATCH, "Bad request"),
        (lambda call: fault(502), MATCH, "502"),
        (hang, MATCH, "timeout"),
        (echo, lambda p, e: p.anwser, "No field 'anwser'"),
    ],
)
def test_a_run_whose_rows_all_fail_alike_stops_and_names_the_cause(answer, metric, cause):
    with serve(answer) as server, pytest.raises(strop.DoomedError, match=cause) as caught:
        llm = server.llm(max_retries=0, timeout=0.3 if answer is hang else None)
        strop.evaluate(ECHO, ROWS, metric, llm=llm, concurrency=8)
    assert caught.value.evaluation.status == "partial"
    assert len(server.calls) < 100


def test_slow_failures_stop_a_run_sooner(monkeypatch):
    monkeypatch.setattr(doomed, "SLOW_SECONDS", 0)
    llm = strop.scripted(lambda request: strop.ProviderError("Down."))
    with pytest.raises(strop.DoomedError):
        strop.evaluate(ECHO, ROWS, MATCH, llm=llm, concurrency=1)
    assert len(llm.requests) == 3


def test_quick_failures_do_not_stop_a_run_whose_answers_are_slow():
    async def program(q):
        await asyncio.sleep(0.1 if q == "w5" else 0)
        return {"w5": q}[q]

    assert strop.evaluate(strop.module_fn("q -> a", program), ROWS, MATCH).n_run_errors == 199


@pytest.mark.parametrize(("bad", "epochs"), [(20, 1), (4, 5), (199, 1)])
@pytest.mark.parametrize("concurrency", [1, None, 500])
def test_data_that_begins_with_its_bad_rows_is_run_to_the_end(bad, epochs, concurrency):
    async def program(q):
        await asyncio.sleep(0)
        return {row["q"]: q for row in ROWS[bad:]}[q]

    run = strop.evaluate(
        strop.module_fn("q -> a", program), ROWS, MATCH, epochs=epochs, concurrency=concurrency
    )
    assert (run.status, run.mean_score) == ("complete", pytest.approx(1 - bad / 200))
    assert len(run.log_path.read_text().split('"type":"sample"')) - 1 == 200 * epochs


def test_max_errors_or_a_metric_that_scores_failures_lets_a_run_go_on():
    run = {
        "program": ECHO,
        "data": ROWS[:20],
        "llm": strop.scripted(lambda r: strop.RefusedError()),
    }
    limits = strop.Concurrency(max_errors=99)
    assert strop.evaluate(**run, metric=MATCH, concurrency=limits).status == "complete"
    refuses = strop.metric_with_trace(lambda p, e, trace: p is None)
    assert strop.evaluate(**run, metric=refuses).mean_score == 1


def test_a_search_stops_at_a_bug_but_not_at_bad_answers():
    llm = strop.scripted(lambda request: "w1" if "Mend" in request.messages[0].content else "{]")
    search = {"grid": {"instructions": ["Mend."]}, "llm": llm, "progress": False}
    assert strop.optimize_grid(ECHO, ROWS, lambda p, e: 1, **search).instructions == "Mend."
    search["llm"] = llm = strop.scripted("x")
    with pytest.raises(strop.DoomedError, match="nope"):
        strop.optimize_grid(ECHO, ROWS, lambda p, e: p.nope, **search)
    assert len(llm.requests) < 100


def test_a_long_wait_is_told_off_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LONG_WAIT", 0.01)

    async def slow(q):
        await asyncio.sleep(0.1)
        return q

    for wanted, told in ((None, True), (False, False)):
        strop.evaluate(strop.module_fn("q -> a", slow), ROWS[:1], MATCH, progress=wanted)
        assert ("No row has finished" in capsys.readouterr().err) == told


def labelled(*labels):
    return [{"q": str(n), "target": label} for n, label in enumerate(labels)]


MOOD = "q -> a: enum('positive', 'negative')"


@pytest.mark.parametrize(
    ("signature", "labels"),
    [
        (MOOD, ["pos", "neg"]),
        (MOOD, [1, 0]),
        ("q -> a: bool", ["spam", "ham"]),
        ("q -> a: int", ["She has 3 apples and buys 4 more, so 3 + 4 = 7. #### 7"]),
    ],
)
def test_labels_that_no_answer_could_match_are_refused_before_any_call(signature, labels):
    run = {"metric": strop.metric_threshold(MATCH), "llm": (llm := strop.scripted("positive"))}
    with pytest.raises(strop.DoomedError, match="No answer can match.*target has"):
        strop.evaluate(strop.module(signature), labelled(*labels), **run)
    with pytest.raises(strop.DoomedError):
        strop.compile(strop.module(signature), strop.COPRO(), labelled(*labels), **run)
    assert not llm.requests


@pytest.mark.parametrize("metric", [strop.metric_macro_f1(), strop.metric_confusion("fp + fn")])
def test_a_classifiers_metrics_also_refuse_labels_that_cannot_match(metric):
    run = {"metric": metric, "llm": strop.scripted("positive")}
    with pytest.raises(strop.DoomedError, match="No answer can match"):
        strop.evaluate(strop.module(MOOD), labelled("pos", "neg"), **run)
    assert strop.evaluate(strop.module(MOOD), labelled("negative"), **run).status == "complete"


class Colour(enum.Enum):
    RED = "r"


class Named(pydantic.BaseModel):
    a: Colour


class Shortened(pydantic.BaseModel):
    a: Annotated[Literal["positive"], pydantic.AfterValidator(lambda text: text[:3])]


class Asked(pydantic.BaseModel):
    q: str


@pytest.mark.parametrize(
    ("signature", "labels", "answer", "metric"),
    [
        (MOOD, ["mixed", "Positive"], "positive", MATCH),
        (MOOD, [["mixed", "positive"]], "positive", MATCH),
        (MOOD, ["pos"], "positive", lambda p, e: p.a.startswith(e.target)),
        ("q -> a: bool", ["yes"], True, MATCH),
        ("q -> a: int", ["1,200"], 1200, MATCH),
        ("q -> a: int | None", [None], {"a": None}, MATCH),
        (strop.signature(inputs=Asked, outputs=Named), ["RED"], "r", MATCH),
        (strop.signature(inputs=Asked, outputs=Shortened), ["pos"], "positive", MATCH),
    ],
)
def test_labels_that_some_answer_matches_are_not_refused(signature, labels, answer, metric):
    llm = strop.scripted(answer)
    assert (
        strop.evaluate(strop.module(signature), labelled(*labels), metric, llm=llm).scores[-1] == 1
    )


@pytest.mark.parametrize(
    ("program", "count"),
    [
        ("'q -> a', lambda q: q.nope", 2),
        ("'q -> a', lambda q: q.nope", 40),
        ("'q -> a: int', len", 1),
    ],
)
def test_the_command_exits_with_3(command, tmp_path, program, count):
    program = program.replace("len", "lambda q: 1")
    task = f"strop.Task(strop.module_fn({program}), {ROWS[:count]}, strop.detect_match())"
    (tmp_path / "task.py").write_text(f"import strop\ntask = {task}")
    assert command("eval", "task.py")[0] == 3


def test_the_summary_counts_failed_tool_calls_and_resent_requests(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)
    llm = strop.scripted(lambda r: "w0" if len(r.turns) > 1 else strop.ToolCall("1", "f", "{}"))
    run = strop.evaluate(strop.react("q -> a", {"f": lambda: 1 / 0}), ROWS[:3], MATCH, llm=llm)
    assert "failed tool calls 3 (first: f: ZeroDivisionError" in " ".join(str(run).split())
    with serve(lambda call: fault(500) if call.number < 3 else echo(call)) as server:
        path = strop.evaluate(ECHO, ROWS[:1], MATCH, llm=server.llm()).log_path
    assert "resent 2 requests" in " ".join(str(strop.read_log(path)).split())


@pytest.mark.parametrize(
    ("cell", "inner"),
    [(np.zeros(1), lambda cell: cell), (([0],), lambda cell: cell[0]), (bytearray(1), lambda c: c)],
)
def test_a_metric_cannot_change_the_next_epochs_row(cell, inner):
    def metric(prediction, expected):
        inner(expected.gold)[0] += 1
        return inner(expected.gold)[0]

    program = strop.module_fn("q -> a", lambda q: q)
    assert strop.evaluate(program, [{"q": "x", "gold": cell}], metric, epochs=3).scores == [1] * 3


def test_where_lower_is_better_only_a_failure_has_a_grade():
    error = strop.metric_custom(lambda p, e: {"w0": 0, "w1": 1}[p.a], higher_is_better=False)
    grades = (
        strop.evaluate(strop.module_fn("q -> a", lambda q: q), ROWS[:3], error).get_samples().grade
    )
    assert (grades.isna().tolist(), grades[2]) == ([True, True, False], "I")
