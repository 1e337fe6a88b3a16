import json
from pathlib import Path

import pytest

import strop

ROWS = [{"n": n, "target": "fraud" if n < 10 else "fine", "half": n % 2} for n in range(200)]
METRICS = {
    "recall": strop.metric_recall("fraud"),
    "precision": strop.metric_precision("fraud"),
    "f1": strop.metric_macro_f1(),
    "cost": strop.metric_confusion("(50 * fn + fp) / n", "fraud"),
}


def run(flagged, metrics=METRICS, crashes=(), **options):
    def flag(n):
        assert n not in crashes
        return "fraud" if n in flagged else "fine"

    program = strop.module_fn("n: int -> verdict: enum('fraud', 'fine')", flag)
    return strop.evaluate(program, ROWS, metrics, **options)


def test_the_figures_are_read_back_from_the_log():
    result = run(range(2, 18))
    read = strop.read_log(result.log_path)
    expected = {"recall": 0.8, "precision": 0.5, "f1": (16 / 26 + 364 / 374) / 2, "cost": 0.54}
    assert {name: read[name].mean_score for name in METRICS} == pytest.approx(expected)
    assert read.to_dict() == result.to_dict()
    assert not read["cost"].higher_is_better
    assert list(read["precision"].breakdown("half").score) == [0.5, 0.5]


def test_catching_all_the_fraud_beats_never_flagging():
    metrics = {name: METRICS[name] for name in ("recall", "f1", "cost")}
    never, always, most = (run(flagged, metrics) for flagged in ((), range(22), range(1, 22)))
    assert strop.compare(never.log_path, always.log_path).verdict == "better"
    assert [each.index for each in strop.compare(never, always, most).standings] == [1, 2, 0]
    assert "inconclusive" in str(strop.compare(always, most, by="target"))
    with pytest.raises(strop.CheckError):
        strop.compare(always, never).assert_not_worse()


def test_an_undefined_figure_passes_no_gate():
    some, never = (run(flagged, METRICS["precision"]) for flagged in (range(12), ()))
    assert never.mean_score is None and "undefined" in str(never)
    change = strop.compare(some, never)
    assert change.verdict == "incomparable" and "undefined" in str(change)
    json.dumps([change.to_dict(), never.to_dict()], allow_nan=False)
    for check in (change.assert_not_worse, lambda: never.assert_score(0)):
        with pytest.raises(strop.CheckError):
            check()


def test_a_failed_row_is_a_miss_or_a_false_alarm():
    result = run(range(10), crashes=(0, 1, 50, 51), epochs=2)
    assert (result["recall"].mean_score, result["precision"].mean_score) == (0.8, 0.8)


def test_stored_labels_may_be_spelled_in_several_ways():
    lines = [(True, "yes"), ("True", 1), (False, "Yes"), (None, "yes"), (1, "no")]
    rows = [{"q": n, "output": a, "target": t} for n, (a, t) in enumerate(lines)]
    result = strop.score(rows, {"r": strop.metric_recall(True), "p": strop.metric_precision("yes")})
    assert (result["r"].mean_score, result["p"].mean_score) == (0.5, 2 / 3)


def test_mistakes_are_refused_before_the_run():
    with pytest.raises(strop.MetricError, match="never 'frad'"):
        run((), strop.metric_recall("frad"))
    with pytest.raises(strop.MetricError, match="assert_score"):
        strop.metric_threshold(strop.metric_macro_f1(), 0.8)
    assert run(range(5), strop.metric_custom(METRICS["recall"], "caught")).mean_score == 0.5


def test_the_command_scores_and_gates_by_them(command):
    Path("seen.csv").write_text("q,output,target\n1,a,a\n2,b,a\n3,b,b\n4,b,b\n")
    line = ["score", "seen.csv", "--scorer", "recall", "--scorer-arg", "label=a", "--json"]
    status, out, _ = command(*line, "--min-score", "0.6")
    assert status == 1
    assert json.loads(out)["scores"]["recall_a"]["mean"] == 0.5
