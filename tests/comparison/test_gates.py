"""Verdicts and gates claim no more than the evidence."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import strop

ROWS = [{"q": str(n), "target": "yes", "topic": "ab"[n % 2]} for n in range(60)]
MATCH = strop.detect_match()
BOTH = {"right": MATCH, "short": lambda prediction, expected: len(prediction.a) < 4}


def run(answer=lambda n: "yes", rows=ROWS, metric=MATCH, **options):
    program = strop.module_fn("q -> a", lambda q: answer(int(q)))
    return strop.evaluate(program, rows, metric, **options)


def wrong_below(count):
    return lambda n: "no" if n < count else "yes"


def raising(error, below):
    def answer(n):
        if n < below:
            raise error
        return "yes"

    return answer


def test_repeating_the_inputs_adds_no_certainty_to_any_interval():
    copies = [row | {"q": row["q"] + " " * copy} for copy in range(5) for row in ROWS[:12]]
    once, often = (run(wrong_below(4), rows, epochs=2) for rows in (ROWS[:12], copies))
    assert often.ci == pytest.approx(once.ci)
    assert list(often.breakdown("topic").low) == pytest.approx(list(once.breakdown("topic").low))
    assert list(often.pass_at_k().all_low) == pytest.approx(list(once.pass_at_k().all_low))
    change = strop.compare(often, run(rows=copies))
    assert change.ci == pytest.approx(strop.compare(once, run(rows=ROWS[:12])).ci)
    assert change.verdict == "inconclusive"


def test_compile_keeps_a_cluster_in_one_split():
    rows = [{"q": f"{n // 5} {n}", "thread": n // 5, "target": f"t{n // 5}"} for n in range(100)]
    copier = strop.scripted(lambda r: r.messages[-2].content if len(r.messages) > 2 else "no")
    knn = strop.KNNFewShot(
        vectorizer=lambda texts: [[x.split()[-2] == str(k) for k in range(20)] for x in texts]
    )

    def held_out(**options):
        tuned = strop.compile(strop.module("q -> a"), knn, rows, MATCH, llm=copier, **options)
        return strop.optimization_result(tuned).held_out

    assert held_out().after == 1
    assert held_out(cluster="thread").after == 0
    with pytest.warns(UserWarning, match="1 of the 2 rows of testset share their inputs or thread"):
        held_out(
            cluster="thread", testset=[rows[0] | {"q": "0 x"}, rows[0] | {"q": "y y", "thread": 99}]
        )


def with_ids(rows):
    return [row | {"id": n} for n, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ({}, {"metric": strop.detect_includes()}, "scorers differ"),
        ({}, {"rows": [ROWS[0] | {"target": "no"}, *ROWS[1:]]}, "other targets"),
        ({"rows": with_ids(ROWS)}, {"rows": with_ids(ROWS[::-1])}, "other inputs"),
        ({}, {"rows": ROWS[:20]}, "compared: 20, out of 60"),
        ({"answer": raising(strop.ProviderError("down"), 12)}, {}, "hangs on 12 of the 60"),
    ],
)
def test_runs_that_differ_in_more_than_the_program_are_incomparable(old, new, reason):
    a, b = run(**{"answer": wrong_below(30)} | old, name="a"), run(**new, name="b")
    change, ranking = strop.compare(a, b, by="topic"), strop.compare(a, a, b)
    assert {change.verdict, *(group.verdict for group in change.groups)} == {"incomparable"}
    assert ranking.winner is None
    for result in (change, ranking):
        assert reason in result.reason == result.to_dict()["reason"]
        for text in (str(result), result.to_markdown(), result._repr_html_()):
            assert "are incomparable" in text and reason in text and "better" not in text
        with pytest.raises(AssertionError, match="cannot be judged"):
            result.assert_not_worse()


def test_a_gain_must_hold_without_the_rows_among_the_demos():
    def knowing(rows, others):
        demos = [{"q": row["q"], "a": "yes"} for row in rows]
        llm = strop.scripted(lambda r: "yes" if int(r.text.split()[-1]) < len(rows) else others)
        return strop.evaluate(strop.module("q -> a", demos=demos), ROWS, MATCH, llm=llm)

    base = knowing([], "no")
    assert "among a program's demos" in strop.compare(base, knowing(ROWS[:10], "no")).reason
    strop.compare(base, knowing(ROWS[:10], "yes")).assert_better()


def test_a_partial_runs_headline_is_provisional():
    llm, budget = strop.scripted("yes"), strop.Budget(max_calls=20)
    cut = strop.evaluate(strop.module("q -> a"), ROWS, MATCH, llm=llm, budget=budget)
    base = run(wrong_below(60))
    for result in (cut, strop.compare(base, cut), strop.compare(base, base, cut)):
        assert str(result).splitlines()[0].endswith("(provisional)")


def test_crashes_do_not_pass_where_lower_is_better():
    cost = strop.metric_custom(
        lambda p, e: int(e.q) % 2 + 3 * (p.a != "yes"), higher_is_better=False
    )
    crashing = run(raising(ValueError("boom"), 50), ROWS[::-1], cost)
    with pytest.raises(AssertionError, match="50 rows failed"):
        crashing.assert_score(1.5)
    change = strop.compare(run(lambda n: "no" if n == 59 else "yes", metric=cost), crashing)
    assert change.verdict == "worse"
    flat = strop.metric_custom(
        lambda p, e: float(p.a == "yes") + (e.q != "59"), higher_is_better=False
    )
    change = strop.compare(run(metric=flat), run(raising(ValueError("boom"), 50), ROWS[::-1], flat))
    assert "rose from 0 rows to 50" in change.reason


def test_every_metric_is_gated_and_their_number_is_allowed_for():
    old, new = run(wrong_below(30), metric=BOTH), run(lambda n: "so, yes", metric=BOTH)
    change = strop.compare(old, new)
    assert [each.verdict for each in change.metrics.values()] == ["better", "worse"]
    assert str(change).splitlines()[0].endswith("on right, but worse on short")
    assert change.to_dict()["metrics"]["short"]["verdict"] == "worse"
    for gate in (change.assert_better, strop.compare(old, old, new).assert_not_worse):
        with pytest.raises(AssertionError, match="on short is worse"):
            gate()
    alone = strop.compare(old, new, metric="right")
    alone.assert_better()
    assert change.ci[0] < alone.ci[0]


def test_a_gate_does_not_pass_without_a_score_that_the_baseline_has():
    def named(prediction, expected):
        return {"any": 1} | ({"cited": 1} if prediction.a == "yes" else {})

    both, one = run(metric=BOTH), run(metric={"right": MATCH})
    for old, new in ((both, one), (run(metric=named), run(wrong_below(60), metric=named))):
        with pytest.raises(AssertionError, match="Only the baseline has scores for"):
            strop.compare(old, new).assert_not_worse()
        strop.compare(new, new).assert_not_worse()
    strop.compare(one, both).assert_not_worse()
    strop.compare(both, one, metric="right").assert_not_worse()


def test_a_gate_that_could_not_fail_does_not_pass_a_fall():
    few, broken = run(rows=ROWS[:5]), run(raising(ValueError("boom"), 5), ROWS[:5])
    by_topic = strop.compare(run(), run(wrong_below(60)), cluster="topic")
    for change in (strop.compare(few, broken), by_topic):
        with pytest.raises(AssertionError, match="too few to show any loss"):
            change.assert_not_worse()
    strop.compare(few, few).assert_not_worse()
    strop.compare(run(), run(wrong_below(1))).assert_not_worse()


def test_many_named_scores_neither_blind_a_gate_nor_block_it():
    def many(prediction, expected):
        return strop.Score(prediction.a == "yes", parts={f"f{n}": 1 for n in range(30)})

    old = run(metric=many)
    assert strop.compare(old, run(wrong_below(7), metric=many)).verdict == "worse"
    strop.compare(old, old).assert_not_worse(margin=0.07)


def test_one_lucky_epoch_is_not_better_than_the_mean_of_many():
    def stored(epochs, wrong):
        lines = [
            row | {"epoch": epoch, "output": "no" if epoch == wrong else "yes"}
            for row in ROWS[:20]
            for epoch in range(1, epochs + 1)
        ]
        return strop.score(lines, MATCH, inputs="q")

    # A program that is right nine times in ten gets all of 20 rows in one run of eight.
    assert strop.compare(stored(1, None), stored(10, 3)).verdict == "inconclusive"
    assert strop.compare(stored(10, None), stored(10, 3)).verdict == "worse"


def test_a_margin_passes_only_if_a_larger_loss_is_ruled_out():
    same, worse = (strop.compare(run(), run(wrong_below(count))) for count in (0, 8))
    same.assert_not_worse(margin=0.1)
    worse.assert_not_worse(margin=0.3)
    with pytest.raises(AssertionError, match="not shown that .* loses less than 0.02"):
        same.assert_not_worse(margin=0.02)
    with pytest.raises(strop.ConfigError, match="size of a loss"):
        same.assert_not_worse(margin=-0.1)
    with pytest.raises(strop.ConfigError, match="allows any loss"):
        worse.assert_not_worse(margin=5)


def test_the_command_gates_groups_finds_runs_by_name_and_writes_junit(command):
    run(wrong_below(60), name="main")
    run(lambda n: "yes" if n % 2 else "no", name="main")
    run(lambda n: "no" if n % 2 else "yes", name="new <&>")
    line = ["compare", "main", "new <&>", "--fail-if", "worse"]
    assert command(*line)[0] == 0
    code, out, err = command(*line, "--by", "topic", "--junit", "gate.xml")
    assert (code, "but worse in 1 of the groups" in out, "where topic is b" in err) == (
        1,
        True,
        True,
    )
    (suite,) = ElementTree.parse("gate.xml").getroot()
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("3", "1", "0")
    assert "new <&>" in suite.find("testcase/failure").get("message")
    assert command("compare", "main", "new <&>", "--margin", "detect_match=0.01")[0] == 1
    assert command("compare", "main", "main")[0] == command("compare", "main", "other")[0] == 2


TASKS = """
import strop
rows = [{"q": str(n), "target": "yes"} for n in range(10)]
program = strop.module_fn("q -> a", lambda q: "yes")
plain = strop.Task(program, rows, {"right": strop.detect_match(), "half": lambda p, e: 0.5})
judged = strop.Task(program, rows, strop.model_graded_qa(scorer_chat=strop.scripted("Hm.")))
"""


def test_min_score_names_a_metric_and_a_broken_judge_exits_with_3(command):
    Path("tasks.py").write_text(TASKS)
    limits = {"half=0.5": 0, "half=0.6": 1, "halve=0.6": 2, "half=high": 2}
    for limit, code in limits.items():
        assert command("eval", "tasks.py:plain", "--min-score", 1, "--min-score", limit)[0] == code
    assert command("eval", "tasks.py:judged", "--name", "first")[0] == 3
    for flags in (
        ["--min-score", "halve=0.6"],
        ["--min-score", 1, "--min-score", 0],
        ["--against", "first", "--by", "topic"],
    ):
        assert command("eval", "tasks.py:plain", *flags)[:2] == (2, "")  # before any run
    assert command("eval", "tasks.py:judged", "--min-score", 0.5)[0] == 3
    assert command("compare", "first", "judged", "--fail-if", "worse")[0] == 3


@pytest.mark.parametrize(("wrong", "code"), [(0, 0), (30, 1)])
def test_a_closed_pipe_does_not_change_the_exit_code(wrong, code):
    logs = [run().log_path, run(wrong_below(wrong)).log_path]
    line = [sys.executable, "-m", "strop", "compare", *logs, "--fail-if", "worse"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
        assert process.wait() == code
