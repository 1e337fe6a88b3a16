import asyncio
import enum
import gc
import json
import stat
import sys
import time
from typing import Annotated

import nbclient
import nbformat
import pandas as pd
import pytest
from pydantic import AfterValidator, BaseModel
from stand_in import completion, serve

import strop

ECHO = strop.module("q -> answer")
MATCH = strop.detect_match()


def rows(count):
    return [{"q": f"w{n}", "target": f"w{n}"} for n in range(count)]


def numbered(call):
    return {"answer": f"reply {call.number}"}


def function(body):
    return strop.module_fn("q -> answer", body)


def test_failures_stay_in_the_denominator():
    def answer(q):
        return "wrong" if q == "w0" else 1 / 0 if q == "w1" else q

    result = strop.evaluate(function(answer), rows(10), MATCH)
    samples = result.get_samples()
    assert (result.mean_score, result.n_run_errors, result.status) == (0.8, 1, "complete")
    assert result.scores == [0, None, *[1] * 8]
    assert list(samples[samples.grade == "I"].id) == [1, 2]
    assert samples.score.mean() == 0.8
    assert "ZeroDivisionError" in samples.error[1]
    assert "1 program error" in str(result)


@pytest.mark.parametrize("returned", [None, "yes", float("nan"), {"value": "yes"}, {}])
def test_a_metric_that_gives_no_score_is_a_metric_error(returned):
    result = strop.evaluate(
        function(lambda q: q), rows(2), lambda p, e: returned if e.q == "w0" else 1
    )
    assert (result.mean_score, result.n_metric_errors, result.n_run_errors) == (0.5, 1, 0)


@pytest.mark.parametrize(
    ("values", "higher", "mean"), [((-3, -1), True, -7 / 3), ((1, 4), False, 3)]
)
def test_a_failure_never_helps(values, higher, mean):
    metric = strop.metric_custom(lambda p, e: values[int(p.answer[1])], higher_is_better=higher)
    result = strop.evaluate(function(lambda q: q), rows(3), metric)
    assert result.mean_score == pytest.approx(mean)
    assert strop.read_log(result.log_path).mean_score == pytest.approx(mean)


def test_a_cancelled_await_in_users_code_fails_only_its_row():
    async def answer(q):
        if q == "w1":
            raise asyncio.CancelledError
        return q

    assert strop.evaluate(function(answer), rows(3), MATCH).scores == [1, None, 1]


@pytest.mark.parametrize("concurrency", [None, 1, 9])
def test_each_epoch_is_a_separate_draw_and_a_rerun_makes_no_request(concurrency):
    with serve(numbered) as server:
        task = strop.Task(ECHO, rows(3), MATCH, epochs=3, llm=server.llm(), concurrency=concurrency)
        task.eval()
        first = task.get_samples()
        assert list(zip(first.id, first.epoch, strict=True)) == [
            (i, e) for i in (1, 2, 3) for e in (1, 2, 3)
        ]
        assert (first.result.nunique(), len(server.calls)) == (9, 9)

        again = task.eval(concurrency=4)
        kept = ["result", "total_tokens", "latency_ms"]
        assert task.get_samples()[kept].equals(first[kept])
        assert (len(server.calls), again.usage.calls, again.spent.calls) == (9, 9, 0)
        assert "9 of 9 answers" in str(again)

        task.eval(cache=False)
        assert len(server.calls) == 18
        assert set(task.get_samples().result).isdisjoint(first.result)


def test_identical_rows_and_repeats_within_a_row_are_separate_draws():
    twice = function(lambda q: ECHO(q=q).answer + ECHO(q=q).answer)
    with serve(numbered) as server:
        runs = [strop.run_dataset(twice, [{"q": "same"}] * 3, llm=server.llm()) for _ in range(2)]
    assert len(server.calls) == 6
    assert list(runs[0].result) == list(runs[1].result)


def test_rerunning_cannot_raise_a_score():
    def answer(call):
        bad = completion("{", finish="length") if "w0" in call.text else completion("nonsense")
        return bad if call.number <= 3 else {"answer": "w1"}

    with serve(answer) as server:
        for _ in range(2):
            result = strop.evaluate(ECHO, rows(2), MATCH, llm=server.llm(max_tokens=7))
            truncated, invalid = result.get_samples().error
            assert truncated.startswith("truncated") and "max_tokens=7" in truncated
            assert invalid.startswith("invalid output")
    assert len(server.calls) == 3


def test_the_cache_key_covers_model_settings_prompt_and_endpoint():
    with serve() as server, serve() as other:
        for program, llm in [
            (ECHO, server.llm()),
            (ECHO, server.llm("another")),
            (ECHO, server.llm(temperature=0)),
            (ECHO, other.llm()),
            (ECHO.update({"instructions": "Go."}), server.llm()),
            (ECHO.update({"settings": {"seed": 1}}), server.llm()),
        ]:
            assert strop.evaluate(program, rows(1), MATCH, llm=llm).spent.calls == 1


def test_a_plain_call_is_cached_only_when_asked():
    with serve(numbered) as server:
        with strop.using(server.llm()):
            assert ECHO(q="a") != ECHO(q="a")
        with strop.using(server.llm(), cache=True):
            assert ECHO(q="a") == ECHO(q="a")


def frugal(prediction, expected, program_trace):
    tokens = program_trace.metadata.total_tokens or 0
    return (prediction.answer == expected.answer) - min(tokens / 10_000, 0.1)


def test_a_function_records_no_tokens_but_the_modules_it_calls_do():
    data = [{"q": "4", "answer": "4"}, {"q": "4", "answer": "6"}]
    metric = strop.metric_with_trace(frugal, field="answer")
    result = strop.evaluate(function(lambda q: "4"), data, metric)
    assert (result.scores, result.trace(1).status) == ([1, 0], "untraced")
    with serve() as server:
        result = strop.evaluate(function(lambda q: ECHO(q=q)), data, metric, llm=server.llm())
    assert result.scores == pytest.approx([0.9985, -0.0015])


def test_with_500_rows_in_flight_each_trace_is_its_own_and_replays_exactly():
    async def slow(call):
        while len(server.calls) < 500:
            await asyncio.sleep(0.1)
        return completion({"answer": "x"}, tokens=(int(call.text[4:]), 1))

    def own(prediction, expected, program_trace):
        (call,) = [event for event in program_trace.events if event.kind == "model"]
        assert call.inputs[0].content == f"q: {expected.q}"
        assert program_trace.metadata.total_tokens == program_trace.row
        return program_trace.metadata.latency_ms

    program, metric = function(lambda q: ECHO(q=q)), strop.metric_with_trace(own)
    with serve(slow) as server:
        first, second = (
            strop.evaluate(program, rows(500), metric, llm=server.llm(), concurrency=500)
            for _ in range(2)
        )
    assert (server.peak, len(server.calls), first.n_metric_errors) == (500, 500, 0)
    assert first.scores == second.scores


def test_a_trace_aware_metric_sees_a_failed_row_and_may_score_it():
    def lenient(prediction, expected, program_trace):
        assert (prediction, program_trace.status) == (None, "error")
        return 0.25 if expected.q == "w0" else prediction.answer

    result = strop.evaluate(function(lambda q: 1 / 0), rows(2), strop.metric_with_trace(lenient))
    assert (result.scores, result.n_run_errors, result.n_metric_errors) == ([0.25, None], 2, 0)


def test_a_judge_is_costed_apart_and_is_not_in_the_programs_trace():
    def answer(request):
        fields = request.schema["properties"]
        return {name: spec.get("enum", ["x"])[0] for name, spec in fields.items()}

    task = strop.Task(ECHO.update({"llm": strop.scripted(answer, price=(1, 2))}), rows(2))
    trace = task.eval().trace(1)
    cost = task.get_cost()
    assert list(cost.calls) == [2, 2]
    assert cost.cost["solver"] == pytest.approx(task.get_samples().cost.sum())
    assert (len(trace.messages), trace.usage.calls, len(trace.judge_messages)) == (3, 1, 3)


def test_stored_answers_are_scored_again_with_their_types_and_no_new_call():
    class Question(BaseModel):
        q: str

    class Place(BaseModel):
        name: str

    class Found(BaseModel):
        place: Place

    calls = []
    signature = strop.signature(inputs=Question, outputs=Found)
    program = strop.module_fn(signature, lambda q: calls.append(q) or Place(name=q))
    task = strop.Task(program, iter(rows(2)), lambda p, e: 0)
    assert (task.solve().mean_score, len(calls)) == (None, 2)
    first = task.score()
    second = task.score(scorer=lambda p, e: p.place.name == e.target)
    assert (first.mean_score, second.mean_score, len(calls)) == (0, 1, 2)
    assert strop.read_log(first.log_path).mean_score == 0


def test_answers_are_not_scored_against_other_rows():
    data = rows(2)
    task = strop.Task(function(lambda q: q), data, MATCH)
    task.solve()
    data.reverse()
    with pytest.raises(strop.ConfigError, match="changed after solving"):
        task.score()


def test_several_metrics_give_several_scores():
    metrics = {"match": MATCH, "half": lambda p, e: "P"}
    result = strop.evaluate(function(lambda q: q), rows(2), metrics)
    assert (result.mean_score, result["half"].mean_score) == (1, 0.5)
    assert list(result.get_samples().score_half) == [0.5, 0.5]
    assert list(result["half"].get_samples().grade) == ["P", "P"]


def test_a_users_column_is_never_overwritten():
    data = pd.DataFrame(
        {"id": ["x"], "q": "a", "target": "a", "score": 7, "result": "mine", "epoch": 1970}
    )
    result = strop.evaluate(function(lambda q: q), data, MATCH)
    (sample,) = result.get_samples().to_dict("records")
    assert (sample["id"], sample["score"], sample["result"], sample["epoch"]) == (
        "x",
        7,
        "mine",
        1970,
    )
    assert (sample["strop_score"], sample["strop_result"], sample["strop_epoch"]) == (1, "a", 1)
    assert result.trace("x").row == 1


def test_the_interval_treats_the_row_as_the_unit():
    once, thrice = (
        strop.evaluate(function(lambda q: "no"), rows(25), MATCH, epochs=n) for n in (1, 3)
    )
    assert once.ci == thrice.ci == pytest.approx((0, 0.13), abs=0.01)


@pytest.mark.parametrize(
    ("change", "error", "says"),
    [
        ({"data": [{"question": "a", "target": "a"}]}, strop.DataError, "no column 'q'"),
        ({"data": [{"q": "a", "label": "a"}]}, strop.DataError, "no column 'target'"),
        ({"data": [*rows(2), {"q": "a", "target": ""}]}, strop.DataError, "empty"),
        ({"data": [{"id": 1, "q": "a", "target": "a"}] * 2}, strop.DataError, "id"),
        ({"metric": lambda prediction: 1}, strop.MetricError, "expected"),
        ({"program": lambda q: q}, strop.ConfigError, "module_fn"),
        ({"program": ECHO.update({"llm": strop.scripted("a")})}, strop.ConfigError, "unused"),
        ({"epochs": 0}, strop.ConfigError, "epochs"),
        ({"epoch": 2}, strop.ConfigError, "Did you mean 'epochs'"),
        ({"concurrency": 0}, strop.ConfigError, "concurrency"),
        ({"budget": strop.Budget(max_cost=1)}, strop.ConfigError, "needs a price"),
    ],
)
def test_a_mistake_is_an_error_before_the_first_call(change, error, says, tmp_path):
    llm = strop.scripted("a")
    with pytest.raises(error, match=says):
        strop.evaluate(**{"program": ECHO, "data": rows(2), "metric": MATCH, "llm": llm} | change)
    assert (llm.requests, (tmp_path / "logs").exists()) == ([], False)


def test_rows_that_are_demos_are_reported():
    program = ECHO.update({"demos": rows(2)})
    result = strop.evaluate(program, rows(5), MATCH, llm=strop.scripted("a"))
    assert "2 of the rows are among the program's demos" in str(result)


def test_a_log_gives_back_the_evaluation_and_does_not_repeat_the_prompt(tmp_path):
    program = ECHO.update(
        {"instructions": "A long preamble.", "demos": [{"q": "demo", "answer": "b"}]}
    )
    with serve() as server:
        result = strop.evaluate(program, rows(50), MATCH, llm=server.llm(), dir="elsewhere")
    read = strop.read_log(result.log_path)
    assert read.get_samples().equals(result.get_samples())
    assert (read.to_dict(), str(read)) == (result.to_dict(), str(result))
    assert read.trace(7).messages[:-1] == program.render(q="w6").messages
    text = result.log_path.read_text()
    assert text.count("A long preamble.") == 2  # the program, and its prompt
    assert result.log_path.parent == tmp_path / "elsewhere"
    for path in (result.log_path, *(tmp_path / "cache").iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_whatever_a_program_returns_is_logged():
    class Odd(strop.Module):
        def forward(self, q):
            cycle = []
            cycle.append(cycle)
            if q == "w1":
                raise ValueError("\ud83d")
            return {"cycle": cycle, "keys": {(1, 2): object()}, "text": "\ud83d", "answer": q}

    result = strop.evaluate(Odd(), rows(2), lambda p, e: p.answer == e.target)
    assert strop.read_log(result.log_path).scores == [1, None]
    assert json.loads(result.get_samples().result[0])["answer"] == "w0"


def test_a_log_can_stay_in_memory(tmp_path):
    result = strop.evaluate(ECHO, rows(2), MATCH, llm=strop.scripted("w0"), log=False)
    assert (result.log_path, result.trace(2).messages[-2].content) == (None, "q: w1")
    assert not (tmp_path / "logs").exists()
    assert strop.read_log(result.save("kept.jsonl")).scores == [1, 0]


def test_a_slow_row_times_out_but_waiting_for_a_slot_does_not_count():
    async def answer(q):
        await asyncio.gather(*(ECHO.acall(q=q) for _ in range(12)))
        await asyncio.sleep(60 if q == "w1" else 0)
        return q

    async def slow(request):
        await asyncio.sleep(0.1)
        return "x"

    limits = strop.Concurrency(max_active=1, row_timeout=1)
    result = strop.evaluate(
        function(answer), rows(2), MATCH, llm=strop.scripted(slow), concurrency=limits
    )
    assert (result.scores, result.trace(2).error.cause) == ([1, None], "timeout")


def test_a_thread_that_outlives_its_row_spends_nothing_more():
    llm, over = strop.scripted("x"), []

    def dawdle(q):
        time.sleep(0.3)
        try:
            return ECHO(q=q)
        finally:
            over.append(q)

    limits = strop.Concurrency(row_timeout=0.05)
    assert strop.evaluate(
        function(dawdle), rows(1), MATCH, llm=llm, concurrency=limits
    ).n_run_errors
    while not over:
        time.sleep(0.05)
    assert llm.requests == []


def test_too_many_errors_stop_the_run():
    limits = strop.Concurrency(max_active=1, max_errors=2)
    result = strop.evaluate(function(lambda q: 1 / 0), rows(50), MATCH, concurrency=limits)
    assert (result.status, result.n_run_errors) == ("partial", 3)
    assert "max_errors=2" in str(result)


def test_escape_codes_and_markup_are_inert_in_a_summary():
    def hostile(q):
        raise ValueError("\x1b[2J<script>")

    result = strop.evaluate(function(hostile), rows(1), MATCH)
    assert "\x1b" not in str(result)
    assert "<script>" not in result._repr_html_()


def test_it_works_in_a_real_jupyter_kernel(monkeypatch):
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin")
    with serve() as server:
        cells = [
            f"import strop; llm = strop.chat('compatible/test', base_url={server.url!r})\n"
            "program = strop.module('q -> answer')\n"
            f"task = strop.Task(program, {rows(3)}, strop.detect_match(), llm=llm)",
            "task.eval()",
            "await task.aeval(cache=False)",
            "task.get_samples()",
        ]
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
        nbclient.NotebookClient(notebook, timeout=100).execute()
    shown = [cell.outputs[-1].data["text/html"] for cell in notebook.cells[1:]]
    assert all("<table" in html for html in shown)
    assert "1.000" in shown[0] and "1.000" in shown[1] and "w2" in shown[2]


class Size(enum.Enum):
    BIG = "big"


class Share(BaseModel):
    share: Annotated[float, AfterValidator(lambda percent: percent / 100)]
    size: Size
    keys: int = 1


class Annotates(strop.Module):
    def forward(self, q) -> Share:
        return Share(share=50, size="big")


class DeclaresNothing(strop.Module):
    def forward(self, q):
        return {"share": 0.5, "size": Size.BIG}


@pytest.mark.parametrize("program", [Annotates(), DeclaresNothing()])
def test_scoring_again_and_resuming_give_the_first_score(program):
    def right(prediction, expected):
        return (prediction.share, prediction.size) == (0.5, Size.BIG)

    task = strop.Task(program, rows(2), right)
    first = task.eval()
    assert first.scores == task.score().scores == task.eval(resume=first).scores == [1, 1]


def test_an_answer_whose_types_are_lost_is_not_given_to_a_new_metric():
    first = strop.evaluate(DeclaresNothing(), rows(1), lambda p, e: 0)
    with pytest.raises(strop.ConfigError, match=r"\(Size\) cannot be rebuilt"):
        strop.evaluate(
            DeclaresNothing(), rows(1), lambda p, e: p.size is Size.BIG, resume=first, replay=False
        )


def test_code_that_changes_its_arguments_changes_no_score_log_or_data():
    class Appends(strop.Module):
        def forward(self, turns):
            turns.append("b")
            return {"turns": turns}

    def consumes(prediction, expected):
        return [prediction.turns.pop(), len(prediction.turns)] == expected.gold.pop()

    data = [{"turns": ["a"], "gold": [["b", 1]]}]
    result = strop.evaluate(Appends(), data, {"one": consumes, "two": consumes}, epochs=2)
    assert result.scores == result["two"].scores == [1, 1]
    assert data == [{"turns": ["a"], "gold": [["b", 1]]}]
    assert list(result.get_samples().result) == [["a", "b"]] * 2


@pytest.mark.parametrize("concurrency", [None, 1])
@pytest.mark.parametrize("leave", [sys.exit, pytest.fail])
def test_exiting_in_users_code_fails_the_row(leave, concurrency):
    async def answer(q):
        return leave("no") if q == "w0" else q

    def metric(prediction, expected):
        return leave("no") if expected.q == "w1" else 1

    result = strop.evaluate(function(answer), rows(3), metric, concurrency=concurrency)
    assert (result.scores, result.status) == ([None, None, 1], "complete")


def test_an_interrupt_raised_in_users_code_reaches_the_caller():
    def answer(q):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        strop.evaluate(function(answer), rows(3), MATCH)
    assert function(lambda q: q)(q="still works").answer == "still works"


def test_a_model_given_for_the_judge_alone_does_not_hinder_either_step():
    judge = strop.scripted({"reasoning": "", "verdict": "correct"})
    task = strop.Task(ECHO.update({"llm": strop.scripted("w0")}), rows(2), llm=judge)
    task.solve(budget=strop.Budget(max_calls=2))
    assert (task.score().mean_score, task.score(MATCH).mean_score) == (1, 0.5)


def test_a_run_within_a_row_uses_the_outer_model_and_budget():
    llm, budget = strop.scripted("x"), strop.Budget(max_calls=3)
    outer = function(lambda q: str(strop.evaluate(ECHO, rows(20), MATCH).mean_score))
    strop.evaluate(outer, rows(1), MATCH, llm=llm, budget=budget)
    assert len(llm.requests) == 3


def test_the_garbage_collector_is_left_as_it_was():
    before, during = gc.get_threshold(), []
    strop.evaluate(function(lambda q: during.append(gc.get_threshold()) or q), rows(1), MATCH)
    assert during[0] > before == gc.get_threshold()
