"""The labels here are made up by rule. An answer is good unless it says "bad" or "sly"."""

import csv
import json
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import strop


def kind(n):
    return "bad" if n % 5 == 0 else "sly" if n % 5 == 1 else "good"


def lenient(prediction, expected):
    return "bad" not in prediction.answer


def run(answer=kind, size=200, metric=lenient, **options):
    program = strop.module_fn("n: int -> answer", lambda n: f"{answer(n)} {n}")
    return strop.evaluate(program, [{"n": n} for n in range(size)], metric, **options)


def labels_for(numbers, answer=kind):
    return [{"id": n + 1, "label": answer(n) == "good"} for n in numbers]


def lines_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill_in(path, encoding="utf-8", delimiter=","):
    lines = [line | {"label": str("good" in line["answer"]).upper()} for line in lines_of(path)]
    with Path(path).open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(lines[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(lines)
    return path


def test_it_gives_what_people_would_have_said_and_where_the_judge_differs():
    checked = strop.calibrate(run(), labels_for(range(50)))
    assert (checked.uncorrected.mean_score, checked.mean_score) == pytest.approx((0.8, 0.6))
    assert checked.ci[0] < 0.6 < checked.ci[1] < 0.8
    assert (checked.agreement, checked.kappa) == pytest.approx((0.8, 6 / 11))
    assert [row.id for row in checked.false_passes] == list(range(2, 51, 5))
    assert (checked.misses, checked.disagreements[0].output) == ([], "sly 1")
    assert f"about {checked.labels_to_halve} more labels" in str(checked)
    with pytest.raises(strop.CheckError, match=r"0\.600 is below"):
        checked.assert_score(0.75)
    checked.assert_score(checked.ci[0])
    for limit in (0.59, 0.61):
        with pytest.raises(strop.CheckError, match="Label more answers"):
            checked.assert_score(limit)


def test_labels_mostly_of_failed_rows_give_the_same_figures():
    checked = strop.calibrate(run(), labels_for({*range(0, 200, 5), *range(10)}))
    assert (checked.mean_score, checked.agreement, checked.kappa) == pytest.approx(
        (0.6, 0.8, 6 / 11)
    )


def test_a_failed_program_keeps_its_score_and_a_failed_judge_is_corrected():
    def judge(prediction, expected):
        return 1 / (expected.n % 10 != 2) * lenient(prediction, expected)

    scored = run(lambda n: kind(n) if n % 10 != 3 else 1 / 0, metric=judge)
    checked = strop.calibrate(scored, labels_for(range(50)))
    assert (scored.mean_score, checked.mean_score) == pytest.approx((0.6, 0.5))


def test_a_scale_is_corrected_in_its_own_numbers():
    judge = strop.scripted(lambda r: {"reasoning": "", "verdict": 1 if "bad" in r.text else 3})
    scale = {1: "poor", 2: "fair", 3: "fine"}
    scored = run(size=50, metric=strop.model_graded_rubric("Good", scale=scale, scorer_chat=judge))
    labels = [{"id": n + 1, "label": min(3, 1 + n % 5)} for n in range(20)]
    assert strop.calibrate(scored, labels).mean_score == pytest.approx(2.4)
    with pytest.raises(strop.DataError, match="not on the scale, 1 to 3"):
        strop.calibrate(scored, [{"id": 1, "label": "pass"}])


@pytest.mark.parametrize(
    ("labels", "why"),
    [
        (labels_for(range(5)), "at least 10"),
        (labels_for(range(0, 200, 5)), "graded 1, which are 80%"),
        ([{"id": 999, "label": 1}], "no row with the id '999'"),
        ([{"id": 1, "label": "meh"}], "not 'meh'"),
        ([{"id": 1, "label": 4}], "not on the scale"),
        ([{"id": 1, "label": "C"}, {"id": 1, "label": "I"}], "another label"),
        ([{"id": 1, "grade": 1}], "needs columns id and label"),
    ],
)
def test_labels_that_cannot_support_an_estimate_are_refused(labels, why):
    with pytest.raises(strop.DataError, match=re.escape(why)):
        strop.calibrate(run(), labels)


def test_with_epochs_a_label_is_for_one_answer():
    scored = run(size=40, epochs=2)
    with pytest.raises(strop.DataError, match="needs an epoch"):
        strop.calibrate(scored, labels_for(range(20)))
    fill_in(strop.label_sheet(scored, 80))
    assert strop.calibrate(scored).ci == pytest.approx((0.6, 0.6))


def test_a_sheet_hides_the_grades_and_keeps_its_labels_as_it_grows():
    scored = run(lambda n: f"={kind(n)} café\n@cmd", size=40)
    log, sheet = scored.log_path.read_bytes(), strop.label_sheet(scored, 30)
    lines = lines_of(sheet)
    assert list(lines[0]) == ["id", "epoch", "input", "answer", "criterion", "label", "note", "key"]
    assert all(re.fullmatch(r"'=\w+ café\n'@cmd \d+", line["answer"]) for line in lines)
    before = strop.calibrate(scored, fill_in(sheet, "utf-8-sig", ";"))
    more = lines_of(strop.label_sheet(scored, 35))
    assert [line["answer"] for line in more[:30]] == [line["answer"] for line in lines]
    assert (before.n_labels, len(more)) == (30, 35)
    assert strop.calibrate(scored).mean_score == before.mean_score
    assert scored.log_path.read_bytes() == log


def test_a_sheet_in_an_unclear_code_page_is_read_but_not_rewritten():
    scored = run(lambda n: f"={kind(n)} café\n@cmd", size=40)
    sheet = fill_in(strop.label_sheet(scored, 30), "cp1252", ";")
    assert strop.calibrate(scored).n_labels == 30
    with pytest.raises(strop.DataError, match="Save it as UTF-8"):
        strop.label_sheet(scored, 35, sheet)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(alphabet="=+-@;,\"'\t\n a1é", max_size=12))
def test_any_answer_leaves_the_sheet_readable(tmp_path_factory, text):
    scored = run(lambda n: text + kind(n), size=12, log=False)
    sheet = strop.label_sheet(scored, 12, tmp_path_factory.mktemp("sheet") / "labels.csv")
    assert strop.calibrate(scored, fill_in(sheet)).mean_score == pytest.approx(0.5)


def test_a_sheet_is_not_written_over_other_data():
    Path("data.csv").write_text("id,label\n1,1\n")
    with pytest.raises(strop.StorageError, match="not a sheet of labels"):
        strop.label_sheet(run(size=10), 5, "data.csv")


def test_a_label_carries_only_to_the_same_answer():
    sheet = fill_in(strop.label_sheet(run(), 100))
    lines = lines_of(sheet)
    little = strop.calibrate(run(lambda n: "good" if n % 20 == 1 else kind(n)), sheet)
    assert 0 < little.n_labels == sum(int(line["input"]) % 20 != 1 for line in lines) < 100
    assert little.ci[0] < 0.65 < little.ci[1]
    other = run(lambda n: "good" if n % 5 < 2 else "sly")
    with pytest.raises(strop.DataError, match="no fair sample"):
        strop.calibrate(other, sheet)
    assert strop.calibrate(other, fill_in(strop.label_sheet(other, 100, sheet))).n_labels == 100


def test_labels_that_outlive_a_change_do_not_outvote_those_of_the_changed_answers():
    sheet = fill_in(strop.label_sheet(run(size=400), 300))
    worse = run(lambda n: "sly" if n % 20 in (2, 3, 4) else kind(n), size=400)
    checked = strop.calibrate(worse, fill_in(strop.label_sheet(worse, 80, sheet)))
    start = [line for line in lines_of(sheet)[:80] if int(line["input"]) % 20 not in (2, 3, 4)]
    assert len(start) < 80 <= checked.n_labels < 120
    assert checked.mean_score == pytest.approx(0.45, abs=0.06)
    assert "left out to keep the sample fair" in str(checked)


def rubric(text="Is good", **options):
    judge = strop.scripted({"reasoning": "", "verdict": "pass"})
    return strop.model_graded_rubric(text, scorer_chat=judge, **options)


def test_labels_reach_a_later_run_by_themselves_and_it_asks_only_for_changed_answers():
    first = run(size=60, metric=rubric())
    sheet = fill_in(strop.label_sheet(first, 60))
    again = strop.calibrate(run(size=60, metric=rubric()))
    assert (again.n_labels, again.mean_score) == (60, pytest.approx(0.6))
    assert sheet.name in str(again)
    changed = run(lambda n: "good" if n < 2 else kind(n), size=60, metric=rubric())
    own = strop.label_sheet(changed, 60)
    assert sorted(x["answer"] for x in lines_of(own) if not x["label"]) == ["good 0", "good 1"]
    fill_in(own)
    assert strop.calibrate(changed).mean_score == pytest.approx(38 / 60)
    with pytest.raises(strop.DataError, match="0 fit this run"):
        strop.calibrate(run(size=60, metric=rubric("Is brief")))


def test_labels_for_one_criterion_do_not_correct_another():
    scored = run(size=20, metric={"brief": rubric("Is brief"), "good": rubric("-Is good\né")})
    sheet = fill_in(strop.label_sheet(scored["good"], 20, "good.csv"))
    assert strop.calibrate(scored, sheet, metric="good").n_labels == 20
    for use in (strop.calibrate, lambda run, path: strop.label_sheet(run, 20, path)):
        with pytest.raises(strop.DataError, match="not 'Is brief'"):
            use(scored, sheet)


def test_a_label_does_not_outlive_what_the_answer_was_judged_against():
    def under(policy):
        rows = [{"n": n, "policy": policy, "output": kind(n)} for n in range(20)]
        return strop.score(rows, rubric(columns="policy"), inputs=["n"])

    sheet = fill_in(strop.label_sheet(under("be kind"), 20))
    assert strop.calibrate(under("be kind"), sheet).n_labels == 20
    with pytest.raises(strop.DataError, match="Label the changed answers"):
        strop.calibrate(under("be curt"), sheet)


def test_a_file_without_keys_is_held_to_the_answers_that_it_quotes():
    labels = [x | {"answer": f"{kind(n)} {n}"} for n, x in enumerate(labels_for(range(50)))]
    assert strop.calibrate(run(), labels).n_labels == 50
    with pytest.raises(strop.DataError, match="answer is 'good 0', not 'bad 0'"):
        strop.calibrate(run(flatters), labels)


def test_p_is_not_taken_for_half_where_it_may_mean_pass():
    with pytest.raises(strop.DataError, match="a pass or partial"):
        strop.calibrate(run(size=10, metric=rubric()), [{"id": 1, "label": "p"}])


def flatters(n):
    return "good" if n % 5 == 0 else "sly"


def test_calibrated_runs_are_compared_and_gated_as_people_would():
    old, new = run(), run(flatters)
    assert strop.compare(old, new).verdict == "better"
    checked = [strop.calibrate(each, fill_in(strop.label_sheet(each))) for each in (old, new)]
    change = strop.compare(*checked)
    assert change.verdict == "worse"
    assert change.ci[0] < -0.4 < change.ci[1]
    assert json.dumps(change.to_dict())
    with pytest.raises(strop.CheckError, match="worse"):
        change.assert_not_worse()
    assert strop.compare(checked[0], checked[0]).rows_needed > 200
    with pytest.raises(strop.ConfigError, match="Calibrate all"):
        strop.compare(old, checked[1])


def test_one_systems_labels_do_not_correct_another():
    labels = labels_for(range(50))
    with pytest.raises(strop.DataError, match="own answers"):
        strop.compare(strop.calibrate(run(), labels), strop.calibrate(run(flatters), labels))


def test_the_command_draws_corrects_and_gates(command):
    run(name="old"), run(flatters, name="new")
    for name in ("old", "new"):
        fill_in(command("calibrate", name, "--draw", 200)[1].strip())
    code, out, _ = command("calibrate", "old", "--json")
    assert (code, json.loads(out)["mean_score"]) == (0, pytest.approx(0.6))
    assert command("calibrate", "old", "--min-score", 0.7)[0] == 1
    assert command("calibrate", "new", "--against", "old", "--fail-if", "worse")[0] == 1
    assert command("calibrate", "old", "--against", "new", "--fail-if", "worse")[0] == 0


def test_an_answer_that_is_labelled_in_only_one_run_is_neither_fixed_nor_broken():
    a, b = (strop.calibrate(run(), labels_for(range(n, n + 50))) for n in (0, 25))
    change = strop.compare(a, b)
    assert (change.fixed, change.broken) == ([], [])


def test_where_lower_is_better_a_pass_is_0_and_true_is_still_1():
    bad = strop.metric_custom(lambda got, row: "bad" in got.answer, higher_is_better=False)
    for good, poor in [("pass", "fail"), ("false", "true")]:
        labels = [{"id": n + 1, "label": poor if kind(n) == "bad" else good} for n in range(50)]
        checked = strop.calibrate(run(metric=bad), labels)
        assert (checked.mean_score, checked.agreement) == pytest.approx((0.2, 1))


def test_labels_given_later_in_another_run_count_too():
    first, second = run(), run()
    fill_in(strop.label_sheet(second, 20))
    fill_in(strop.label_sheet(first, 60))
    assert strop.calibrate(second).n_labels == 60
    with pytest.raises(strop.DataError, match="another metric.*lenient.labels.csv"):
        strop.calibrate(run(metric={"other": lenient}))
