import json
import re

import pytest

import strop

ROWS = [{"n": n} for n in range(30)]


def answers(answer, rows=ROWS, **options):
    return strop.Task(strop.module_fn("n: int -> a", answer), rows, llm=strop.scripted("")).solve(
        **options
    )


def longer(request):
    """Prefers the longer answer, and the first if they are as long."""
    first, second = re.findall(r"<(?:first|second)>\n(.*)\n", request.text)
    return {"reasoning": "Length.", "verdict": "first" if len(first) >= len(second) else "second"}


def test_a_verdict_that_flips_is_a_tie_and_is_counted():
    old = answers(lambda n: "xx", name="old")
    new = answers(lambda n: "yyy" if n < 18 else "yy" if n < 24 else "y" if n < 26 else "xx")
    judge = strop.scripted(longer)
    result = strop.prefer(old, new, "Which is longer?", scorer_chat=judge)
    assert isinstance(result, strop.Comparison)
    assert (result.verdict, result.n_fixed, result.n_broken) == ("better", 18, 2)
    assert (result.mean_a, result.mean_b) == pytest.approx((7 / 30, 23 / 30))
    assert (result.n_flipped, result.n_judged, len(judge.requests)) == (6, 26, 52)
    assert (result.fixed[0].output_a, result.fixed[0].output_b) == ("xx", "yyy")
    assert "6 of 26 verdicts (23%)" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["n_flipped"] == 6
    assert strop.read_log(result.judging.log_path).usage.calls == 52
    result.assert_better()


def test_a_judge_that_always_takes_the_first_finds_no_winner():
    judge = strop.scripted({"reasoning": "", "verdict": "first"})
    result = strop.prefer(answers(str_of("a")), answers(str_of("b")), "Better?", scorer_chat=judge)
    assert (result.verdict, result.difference, result.flip_rate) == ("inconclusive", 0, 1)


def str_of(text):
    return lambda n: text


def test_an_answer_beats_a_failure_and_rows_pair_in_any_order():
    old = answers(lambda n: "x" * (n + 1) if n % 3 else 1 / 0, epochs=2)
    new = answers(lambda n: "y" * (n + 1), ROWS[::-1])
    result = strop.prefer(old, new, "Longer?", scorer_chat=strop.scripted(longer))
    assert (result.n_fixed, result.n_broken, result.n_judged) == (10, 0, 20)


def test_a_spent_budget_passes_no_gate_and_can_be_resumed():
    runs, judge = (answers(str_of("x")), answers(str_of("yy"))), strop.scripted(longer)
    options = {"scorer_chat": judge, "concurrency": 1}
    partial = strop.prefer(*runs, "Longer?", budget=strop.Budget(max_calls=30), **options)
    assert (partial.n_rows, partial.provisional) == (15, True)
    with pytest.raises(strop.CheckError):
        partial.assert_better()
    assert strop.prefer(*runs, "Longer?", resume=True, **options).n_rows == 30
    assert len(judge.requests) == 60


def test_runs_on_other_inputs_are_refused_before_any_call():
    judge = strop.scripted(longer)
    old, new = (answers(str_of("x"), [{"id": n, "n": n + k} for n in range(5)]) for k in (0, 1))
    with pytest.raises(strop.DataError, match="other inputs"):
        strop.prefer(old, new, "Longer?", scorer_chat=judge)
    assert not judge.requests


async def test_it_runs_on_the_callers_loop():
    old, new = answers(lambda n: "x"), answers(lambda n: "yy")
    result = await strop.aprefer(old, new, "Which is longer?", scorer_chat=strop.scripted(longer))
    assert (result.verdict, result.n_fixed) == ("better", 30)
