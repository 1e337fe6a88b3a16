import json
import random

import numpy as np
import pytest

import strop
from strop.comparison.diff import diff_states
from strop.stats.mean import Mean

ROWS = [{"q": f"question {n}", "target": "yes", "topic": "ab"[n % 2]} for n in range(40)]


def number_of(q):
    return int(q.split()[-1])


def run(wrong=(), data=ROWS, metric=None, answer="no", **options):
    """A program that is right except on the numbered questions."""

    def reply(q):
        if number_of(q) not in wrong:
            return "yes"
        if isinstance(answer, Exception):
            raise answer
        return answer

    program = strop.module_fn("q -> answer", reply)
    return strop.evaluate(program, data, metric or strop.detect_exact(), **options)


def value(prediction, expected):
    return prediction.value


def run_values(values, higher_is_better=True):
    """A program whose scores are `values`, and which fails where that is None."""
    program = strop.module_fn("n: int -> value: float", lambda n: values[n] + 0)
    metric = strop.metric_custom(value, higher_is_better=higher_is_better)
    return strop.evaluate(program, [{"n": n} for n in range(len(values))], metric)


def cut_short(evaluation, keep):
    lines = evaluation.log_path.read_bytes().splitlines(keepends=True)
    evaluation.log_path.write_bytes(b"".join(lines[: 1 + keep]))
    return evaluation.log_path


@pytest.fixture
def command(command):
    def call(*arguments):
        return command("compare", *(getattr(word, "log_path", word) for word in arguments))

    return call


def test_it_gives_the_difference_a_verdict_and_the_rows_that_flipped():
    before, after = run(range(12), name="before"), run([39], name="after")
    change = strop.compare(before, after)
    assert change.difference == pytest.approx(11 / 40)
    assert 0 < change.ci[0] < change.difference < change.ci[1]
    assert (change.verdict, change.rows_needed, change.notes) == ("better", None, [])
    assert [row.id for row in change.fixed] == list(range(1, 13))
    (row,) = change.broken
    assert (row.inputs, row.target) == ({"q": "question 39"}, "yes")
    assert (row.output_a, row.output_b, row.score_a, row.score_b) == ("yes", "no", 1, 0)
    assert change.get_changed_rows().change.value_counts().to_dict() == {"fixed": 12, "broken": 1}
    assert str(change).startswith("after is better than before")
    assert strop.compare(after.log_path, str(before.log_path)).verdict == "worse"


@pytest.mark.parametrize("with_ids", [False, True])
def test_rows_are_paired_by_identity_and_not_by_position(with_ids):
    rows = [row | {"id": f"r{n}"} for n, row in enumerate(ROWS)] if with_ids else ROWS
    shuffled = random.Random(0).sample(rows, len(rows))
    change = strop.compare(run(range(20), rows), run(range(20), shuffled))
    assert (change.n_rows, change.difference, change.fixed, change.broken) == (40, 0, [], [])
    assert change.notes == []
    assert change.get_changed_rows().empty


def test_an_id_is_the_same_as_a_number_and_as_text():
    numbered = [{"id": n, **row} for n, row in enumerate(ROWS)]
    spelled = [row | {"id": str(row["id"])} for row in reversed(numbered)]
    change = strop.compare(run(data=numbered), run([7], data=spelled))
    assert (change.n_rows, change.notes) == (40, [])
    assert [row.id for row in change.broken] == [7]


@pytest.mark.parametrize("with_ids", [False, True])
def test_a_program_that_takes_one_more_input_is_paired_on_the_same_rows(with_ids):
    rows = [row | {"id": n} if with_ids else row for n, row in enumerate([*ROWS, ROWS[3]])]
    informed = strop.module_fn("q, topic -> answer", lambda q, topic: "yes")
    after = strop.evaluate(informed, rows[::-1], strop.detect_exact())
    change = strop.compare(run([3], data=rows), after)
    assert (change.n_rows, change.notes) == (41, [])
    assert [row.inputs["q"] for row in change.fixed] == ["question 3"] * 2


def test_rows_are_not_paired_on_a_part_of_each_programs_inputs():
    def on(column):
        program = strop.module_fn(f"{column}, topic -> answer", lambda **inputs: "yes")
        rows = [{column: row["q"], "topic": "a", "target": "yes"} for row in ROWS]
        return strop.evaluate(program, rows, strop.detect_exact())

    with pytest.raises(strop.DataError, match="share no rows"):
        strop.compare(on("text"), on("body"))


def test_a_ranking_can_be_asserted_on():
    base, same, worse = run(), run(), run(range(20), name="risky")
    strop.compare(base, same, same).assert_not_worse()
    with pytest.raises(AssertionError, match="risky .* worse"):
        strop.compare(base, same, worse).assert_not_worse()


def test_repeated_inputs_are_paired_by_occurrence():
    assert strop.compare(run(data=ROWS[:2] * 3), run(data=ROWS[:2] * 2)).n_rows == 4


def test_two_rows_that_both_get_right_cannot_separate_them():
    change = strop.compare(run(data=ROWS[:2]), run(data=ROWS[:2]))
    assert change.verdict == "inconclusive"
    assert 50 < change.rows_needed < 100
    assert f"about {change.rows_needed} rows" in str(change)


def test_the_rows_said_to_be_needed_settle_it_in_about_four_tries_of_five():
    needed = strop.compare(run(range(7)), run(range(37, 40))).rows_needed
    rng = np.random.default_rng(0)
    draws = rng.choice([1, -1, 0], p=[7 / 40, 3 / 40, 30 / 40], size=(300, needed))
    lows = [Mean().difference((d < 0).tolist(), (d > 0).tolist()).interval()[0] for d in draws]
    assert 0.72 < np.mean(np.array(lows) > 0) < 0.9


def test_lower_is_better_turns_the_verdict_and_the_rows_around():
    slow = [1 + n / 10 for n in range(30)]
    change = strop.compare(run_values(slow, False), run_values([x / 2 for x in slow], False))
    assert change.difference < 0
    assert (change.verdict, change.n_fixed, change.n_broken) == ("better", 30, 0)
    assert change.fixed[0].inputs == {"n": 29}


def test_a_failure_counts_as_the_worst_score_of_either_run():
    change = strop.compare(run_values([-5, 1, 1]), run_values([None, None, 1]))
    assert change.difference == pytest.approx(-2)
    assert (change.broken[0].score_b, change.broken[0].output_b) == (-5, None)
    assert "program error" in change.broken[0].error_b
    change = strop.compare(run_values([9, 2], False), run_values([None, None], False))
    assert (change.mean_b, change.n_fixed, change.n_broken) == (9, 0, 1)


def test_failures_that_would_count_as_perfect_do_not_pass_a_gate():
    change = strop.compare(run_values([0, 0], False), run_values([None, None], False))
    with pytest.raises(AssertionError, match="as good as every other"):
        change.assert_not_worse()


def test_epochs_are_averaged_and_the_outputs_shown_are_those_that_differ():
    program, metric = strop.module("q -> answer"), strop.detect_exact()
    a, b = (
        strop.evaluate(program, ROWS[:1], metric, epochs=3, concurrency=1, llm=strop.scripted(said))
        for said in (["no", "yes", "yes"], ["yes", "never", "no"])
    )
    change = strop.compare(a, b)
    (row,) = change.broken
    assert (change.n_rows, change.difference) == (1, pytest.approx(-1 / 3))
    assert (row.output_a, row.epoch_a, row.output_b, row.epoch_b) == ("yes", 2, "never", 2)


def test_it_says_what_changed_in_the_program_and_in_usage():
    program = strop.module("q -> answer", instructions="Be brief.")
    tuned = program.update(
        {
            "instructions": "Be brief.\nSay yes.",
            "demos": [{"q": "so?", "answer": "yes"}],
            "settings": {"temperature": 0},
        }
    )
    a, b = (
        strop.evaluate(each, ROWS, strop.detect_exact(), llm=strop.scripted("yes", price=(1, 1)))
        for each in (program, tuned)
    )
    change = strop.compare(a, b)
    assert list(map(str, change.changes)) == [
        "instructions: 2 → 4 words",
        "demos: 0 → 1 (1 added)",
        "settings.temperature: unset → 0",
    ]
    assert change.changes[0].lines == [" Be brief.", "+Say yes."]
    assert change.usage["tokens"] == (a.usage.total_tokens / 40, b.usage.total_tokens / 40)
    assert change.usage["cost"] == pytest.approx((a.usage.cost / 40, b.usage.cost / 40))
    assert "+Say yes." in str(change)


def test_a_state_diff_names_the_module_and_sees_reordered_demos():
    demos = [{"q": "1", "a": "1"}, {"q": "2", "a": "2"}]
    before = {"first": {"demos": demos, "template": None}, "gone": {"n": 3}}
    after = {"first": {"demos": demos[::-1], "template": ""}}
    assert list(map(str, diff_states(before, after))) == [
        "first.demos: 2 → 2 (reordered)",
        "gone.n: 3 → unset",
    ]
    assert diff_states(before, before) == []


def test_wrapping_a_predictor_is_not_shown_as_a_new_prompt():
    alone = strop.module("q -> answer", instructions="Be brief.", demos=[{"q": "1", "answer": "1"}])
    wrapped = strop.best_of_n(alone.update({"instructions": "Be very brief."}), 2, bool)
    assert set(map(str, diff_states(alone.state(), wrapped.state()))) == {
        "module.instructions: 2 → 3 words",
        "type: unset → BestOfN",
        "n: unset → 2",
    }
    assert len(diff_states(wrapped.state(), alone.state())) == 3


def test_another_model_and_two_judges_are_named():
    def judged_by(name):
        llm = strop.scripted(
            lambda request: (
                {"reasoning": "ok", "verdict": "correct"} if "criterion" in request.text else "yes"
            )
        )
        llm.name = name
        program = strop.module("q -> answer")
        return strop.evaluate(program, ROWS[:3], strop.model_graded_qa(), llm=llm)

    change = strop.compare(judged_by("small"), judged_by("large"))
    assert list(map(str, change.changes)) == ["model: small → large"]
    assert "The judge models differ (judge.model: small → large)" in change.notes[0]
    with pytest.raises(AssertionError, match="cannot be judged"):
        change.assert_not_worse()


def test_differences_in_the_data_and_the_scorer_are_said_plainly():
    rows = [row | {"id": n} for n, row in enumerate(ROWS)]
    edited = [rows[0] | {"target": "no"}, rows[1] | {"q": "reworded 1"}, *rows[2:30]]
    notes = strop.compare(run(data=rows), run(data=edited, metric=strop.detect_includes())).notes
    assert "scorers differ: detect_exact" in notes[0]
    assert "The data differs" in notes[1] and "compared: 30, out of 40" in notes[1]
    assert "other inputs in 1 of the 30 paired rows, such as id 1" in notes[2]
    assert "other targets in 1 of the 30 paired rows, such as id 0" in notes[3]


def test_metric_chooses_among_several_scores():
    metrics = {"exact": strop.detect_exact(), "loose": strop.detect_includes()}
    a, b = run(metric=metrics), run(range(20), metric=metrics, answer="yes indeed")
    assert strop.compare(a, b).verdict == "worse"
    assert strop.compare(a, b, metric="loose").difference == 0
    assert strop.compare(a["loose"], b["loose"]).difference == 0


def test_a_gain_within_one_cluster_proves_nothing():
    rows = [row | {"customer": n // 10} for n, row in enumerate(ROWS)]
    a, b = run(range(10), rows), run((), rows)
    assert strop.compare(a, b).verdict == "better"
    assert strop.compare(a, b, cluster="customer").verdict == "inconclusive"


def test_by_finds_a_group_that_got_worse_while_the_whole_stood_still():
    change = strop.compare(run(range(0, 30, 2)), run(range(1, 31, 2)), by="topic")
    assert change.verdict == "inconclusive"
    assert [(g.value, g.rows, g.difference, g.verdict) for g in change.groups] == [
        ("a", 20, 0.75, "better"),
        ("b", 20, -0.75, "worse"),
    ]


def test_what_cannot_be_compared_is_a_clear_error():
    done = run()
    with pytest.raises(strop.DataError, match="share no rows"):
        strop.compare(run(data=ROWS[:5]), run(data=ROWS[5:]))
    with pytest.raises(strop.DataError, match="by='topc' is not a column.*Did you mean 'topic'"):
        strop.compare(done, done, by="topc")
    with pytest.raises(strop.ConfigError, match="No metric 'f1'"):
        strop.compare(done, done, metric="f1")
    with pytest.raises(strop.ConfigError, match="logs, not float"):
        strop.compare(done, 0.8)
    with pytest.raises(strop.ConfigError, match="disagree on which scores are better"):
        strop.compare(run_values([1]), run_values([1], False))
    task = strop.Task(strop.module_fn("q -> answer", lambda q: q), ROWS, strop.detect_exact())
    with pytest.raises(strop.ConfigError, match="no scores"):
        strop.compare(done, task.solve())


def test_a_ranking_is_corrected_for_its_number_of_pairs():
    runs = [run(range(wrong), name=f"wrong {wrong}") for wrong in (25, 0, 5)]
    assert strop.compare(runs[2], runs[1]).verdict == "better"
    ranking = strop.compare(*runs, by="topic")
    assert ranking.between(2, 1).verdict == "inconclusive"
    assert [(each.index, each.rank) for each in ranking.standings] == [(1, 1), (2, 1), (0, 3)]
    assert ranking.winner is None
    assert str(ranking).startswith("wrong 0 leads, but not clearly")
    assert len(json.loads(json.dumps(ranking.to_dict(), allow_nan=False))["pairs"]) == 3
    assert strop.compare(runs[0], runs[1], runs[0]).winner.label == "wrong 0 (2)"


def test_a_failed_assertion_shows_the_broken_rows():
    good, bad = run(), run(range(20, 32), answer="perhaps")
    strop.compare(good, good).assert_not_worse()
    strop.compare(bad, good).assert_better()
    with pytest.raises(AssertionError, match="question 20 +yes +yes +perhaps"):
        strop.compare(good, bad).assert_not_worse()
    with pytest.raises(AssertionError, match="inconclusive"):
        strop.compare(good, good).assert_better()


def test_what_a_model_wrote_is_inert_in_every_format():
    said = "\x1b[2J<b>` | @team #1\n# ![x](y)"
    change = strop.compare(run(name="<i>@all"), run([0], answer=said))
    assert "\x1b" not in str(change) + change.to_markdown()
    assert "<b>" not in change._repr_html_() and "<i>" not in change._repr_html_()
    assert change.to_dict()["broken"][0]["output_b"] == said


def test_the_command_exits_with_1_only_for_a_failed_gate(command):
    good, bad = run(), run(range(12))
    assert command(good, bad)[0] == 0
    assert command(good, bad, "--fail-if", "worse")[0] == 1
    assert command(good, good, "--fail-if", "worse")[0] == 0
    assert command(good, good, "--fail-if", "not-better")[0] == 1
    assert command(bad, good, "--fail-if", "not-better")[0] == 0
    assert command(good, good, bad, "--fail-if", "worse")[0] == 1


def test_the_command_prints_json_or_markdown(command):
    good, bad = run(), run(range(12))
    code, out, _ = command(good, bad, "--json", "--fail-if", "worse")
    data = json.loads(out)
    assert (code, data["verdict"], data["difference"], len(data["broken"])) == (
        1,
        "worse",
        -0.3,
        12,
    )
    assert command(good, bad, "--format", "json")[1] == out
    assert "| `1` | `question 0` | `yes` |" in command(good, bad, "--format", "markdown")[1]


def test_a_gate_does_not_pass_on_a_partial_run_or_on_no_shared_rows(command):
    good = run()
    code, out, err = command(good, cut_short(run(), keep=5), "--fail-if", "worse")
    assert code == 3
    assert "partial: 5 of 40 samples finished" in out and "partial" in err
    assert command(good, cut_short(run(), keep=0), "--fail-if", "worse")[0] == 3
    assert command(run(data=ROWS[:5]), run(data=ROWS[5:]), "--fail-if", "worse")[0] == 2


def test_an_outage_neither_fakes_a_regression_nor_hides_one(command):
    down = strop.ProviderError("down")
    good, bad, outage = run(), run(range(12)), run(range(12), answer=down)
    assert command(good, outage, "--fail-if", "worse")[0] == 3
    assert command(run(range(30, 40), answer=down), bad, "--fail-if", "worse")[0] == 3
    assert command(run([39], answer=down), bad, "--fail-if", "worse")[0] == 1
    assert command(good, run([39], answer=down), "--fail-if", "worse")[0] == 0
