import asyncio
import json
from pathlib import Path

import pytest

import strop

ROWS = [{"n": n, "shop": n // 4} for n in range(400)]


def value(prediction, expected):
    return prediction.a


def second(prediction, expected):
    return prediction.b


def run(a, b=lambda n: 1, metric=value, rows=ROWS, wait=lambda n: 0, **options):
    """A program whose scores are `a(n)` and `b(n)`."""

    async def answer(n):
        await asyncio.sleep(wait(n))
        return {"a": float(a(n)), "b": float(b(n))}

    program = strop.module_fn("n: int -> a: float, b: float", answer)
    return strop.evaluate(program, rows, metric, **options)


def good(n):
    return n % 10 > 0


def bad(n):
    return n % 10 > 4


def rows_of(evaluation):
    return [sample.row for sample in evaluation.samples()]


@pytest.mark.parametrize(("old", "new", "verdict"), [(bad, good, "better"), (good, bad, "worse")])
def test_a_clear_difference_is_decided_on_a_fraction_of_the_rows(old, new, verdict):
    base = run(old, name="main")
    decided = run(new, against="main")
    assert decided.status == strop.read_log(decided.log_path).status == "decided"
    assert len(rows_of(decided)) < 80 and max(rows_of(decided)) > 300
    change, whole = strop.compare(base, decided), run(new)
    assert (change.verdict, change.notes, change.provisional) == (verdict, [], False)
    assert change.ci[0] < strop.compare(base, whole).difference < change.ci[1]
    assert decided.ci[0] < whole.mean_score < decided.ci[1]
    same_rows = run(new, rows=[ROWS[row] for row in rows_of(decided)])
    assert decided.ci[1] - decided.ci[0] > same_rows.ci[1] - same_rows.ci[0]
    assert "DECIDED" in str(decided) and "provisional" not in str(decided) + str(change)


def test_resuming_finishes_a_decided_run_as_a_fresh_one_would():
    base = run(bad)
    finished = run(good, against=base, resume=run(good, against=base))
    assert finished.status == "complete"
    assert strop.compare(base, finished).ci == strop.compare(base, run(good)).ci


def test_equal_programs_run_every_row_and_the_last_look_allows_for_the_others():
    base = run(bad)
    watched, plain = (run(lambda n: bad(n + 1), **more) for more in ({"against": base}, {}))
    assert watched.status == "complete"
    assert strop.compare(base, watched).ci[1] > strop.compare(base, plain).ci[1] > 0


def test_where_it_stops_does_not_depend_on_which_rows_finish_first():
    base = run(bad)
    slow_failures = run(good, against=base, wait=lambda n: 0.01 * (not good(n)))
    assert rows_of(slow_failures) == rows_of(run(good, against=base, concurrency=1))


def test_clusters_and_epochs_are_run_whole():
    base = run(lambda n: n // 4 % 2)
    decided = run(lambda n: 1, against=base, cluster="shop", epochs=2)
    rows = set(rows_of(decided))
    assert decided.status == "decided"
    assert len(rows_of(decided)) == 2 * len(rows) == 8 * len({row // 4 for row in rows})
    assert f"in {len(rows) // 4} clusters" in str(strop.compare(base, decided))
    strop.compare(base, decided).assert_better()


def test_the_baselines_clusters_are_run_whole():
    base = run(lambda n: n // 4 % 2, cluster="shop")
    decided = run(lambda n: 1, against=base)
    assert len(rows_of(decided)) == 4 * len({row // 4 for row in rows_of(decided)}) < 400
    strop.compare(base, decided).assert_better()


def test_a_changed_target_is_not_missed_by_stopping_before_its_row():
    base = run(bad, rows=[row | {"target": 1} for row in ROWS])
    new = run(good, rows=[row | {"target": int(row["n"] != 7)} for row in ROWS], against=base)
    assert new.status == "complete" and "other targets" in strop.compare(base, new).reason


def test_a_gain_on_one_metric_does_not_stop_it_before_a_loss_on_another_shows():
    both = {"a": value, "b": second}
    base = run(bad, metric=both)
    new = run(good, lambda n: n % 10 > 0, both, against=base)
    assert new.status == "decided"
    with pytest.raises(AssertionError, match="on b is worse"):
        strop.compare(base, new).assert_not_worse()
    assert run(good, metric=both, against=base).status == "complete"
    new = run(good, metric=both, against=base, margin={"b": 0.05})
    assert new.status == "decided"
    strop.compare(base, new).assert_better(margin={"b": 0.05})


def test_a_decided_run_passes_only_the_gates_that_it_settled():
    base = run(good)
    decided = run(good, against=base, margin=0.1)
    change = strop.compare(base, decided)
    change.assert_not_worse(margin=0.1)
    decided.assert_score(0.5)
    for unsettled in (change.assert_not_worse, lambda: decided.assert_score(0.85)):
        with pytest.raises(AssertionError, match="Resume it"):
            unsettled()


def test_scores_with_no_known_range_take_every_row():
    assert run(lambda n: 5 * good(n), against=run(lambda n: 5 * bad(n))).status == "complete"
    assert run(lambda n: 5 * good(n), against=run(bad)).status == "complete"


def test_stopping_does_not_hide_that_few_rows_are_shared():
    base = run(bad, rows=ROWS[:150])
    assert strop.compare(base, run(good, against=base)).verdict == "incomparable"


def test_a_statistic_that_is_not_a_mean_takes_every_row():
    def flagging(right, **options):
        program = strop.module_fn("n: int -> odd: bool", lambda n: n % 2 == right(n))
        rows = [{"n": n, "target": n % 2 == 1} for n in range(100)]
        return strop.evaluate(program, rows, strop.metric_macro_f1(), **options)

    base = flagging(bad)
    new = flagging(good, against=base)
    assert new.status == "complete"
    assert strop.compare(base, new).ci == strop.compare(base, flagging(good)).ci


def test_a_loss_on_a_named_score_settles_it():
    def parts(prediction, expected):
        return {"a": prediction.a, "b": prediction.b}

    base = run(lambda n: 1, metric=parts)
    new = run(lambda n: 1, bad, parts, against=base)
    assert (new.status, new.n_metric_errors) == ("decided", 0)
    with pytest.raises(AssertionError, match=r"on parts\.b is worse"):
        strop.compare(base, new).assert_not_worse()


def test_an_outage_does_not_settle_it():
    def flaky(n):
        if n % 3 == 0:
            raise strop.ProviderError("down")
        return 1

    base = run(lambda n: 1)
    assert run(flaky, against=base).status == "complete"


def test_a_baseline_that_cannot_serve_is_refused_before_any_row_runs():
    base, calls = run(bad, name="main"), []
    for options, message in [
        ({"against": "mian"}, "Did you mean 'main'"),
        ({"against": run(good, against=base)}, "is decided"),
        ({"against": base, "rows": [{"n": -1}]}, "none of these rows"),
        ({"against": base, "margin": {"f1": 0.1}}, "no metric 'f1'"),
        ({"against": base, "cluster": "shp"}, "Did you mean 'shop'"),
        ({"margin": 0.1}, "Pass a baseline"),
    ]:
        with pytest.raises(strop.StropError, match=message):
            run(calls.append, **options)
    assert calls == []


def test_the_command_stops_early_and_gates(command):
    Path("tasks.py").write_text(
        "import strop\n"
        "rows = [{'n': n, 'target': True} for n in range(300)]\n"
        "def task(least):\n"
        "    program = strop.module_fn('n: int -> ok: bool', lambda n: n % 10 > least)\n"
        "    return strop.Task(program, rows, strop.detect_match())\n"
        "good, bad = task(0), task(4)\n"
    )

    def gate(task, *flags):
        code, out, _ = command("eval", f"tasks.py:{task}", "--against", "good", "--json", *flags)
        return code, json.loads(out)["status"], json.loads(out)["comparison"]["verdict"]

    assert command("eval", "tasks.py:good")[0] == 0
    assert gate("bad") == (0, "decided", "worse")
    assert gate("bad", "--fail-if", "worse") == (1, "decided", "worse")
    assert gate("good", "--margin", 0.1) == (0, "decided", "inconclusive")
    assert gate("good", "--fail-if", "not-better") == (1, "complete", "inconclusive")
    assert gate("bad", "--min-score", 0.4) == (0, "complete", "worse")
