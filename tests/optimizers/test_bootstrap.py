from collections import Counter

import pytest
from sorting_world import (
    SIGNATURE,
    accuracy,
    demos_in,
    rows,
    solve,
    solver,
    sorter,
    tune,
    two_steps,
    wrong,
)

import strop
from strop import BootstrapFewShot
from strop import BootstrapFewShotWithRandomSearch as RandomSearch

UNLABELLED = BootstrapFewShot(max_labeled_demos=0)


def number(thing):
    return int(thing.split()[1])


def knows_all():
    return strop.scripted(lambda request: {"kind": request.text.split()[1]})


def test_ten_rows_give_demos_with_the_models_own_reasoning():
    tuned, _ = tune(strop.chain_of_thought(SIGNATURE), BootstrapFewShot(), rows(10))
    assert [demo.get("reasoning") for demo in tuned.demos] == ["So it is."] * 4 + [None] * 6
    assert sorted(number(demo.thing) for demo in tuned.demos) == list(range(10))
    assert all(demo.thing.startswith(demo.kind) for demo in tuned.demos)


def test_the_teacher_never_sees_the_label_of_the_row_it_solves():
    llm = solver()
    tune(sorter, BootstrapFewShot(max_bootstrapped_demos=10), rows(10), llm=llm)
    assert len(llm.requests) == 10
    for request in llm.requests:
        assert demos_in(request)
        assert request.text not in [message.content for message in request.prompt.messages]


def test_every_step_gets_demos_though_the_data_labels_none():
    tuned, _ = tune(two_steps(), BootstrapFewShot())
    first, second = tuned.predictors().values()
    assert len(first.demos) == 4
    assert [demo.word for demo in first.demos] == [demo.word for demo in second.demos]
    assert {demo.kind for demo in second.demos} == {"fruit"}


@pytest.mark.parametrize(
    ("score", "higher"), [(0.1, True), (0.5, True), (-0.05, True), (1.0, False), (0.5, False)]
)
def test_a_poor_score_is_no_pass_even_if_it_is_the_best(score, higher):
    metric = strop.metric_custom(lambda p, e: score, higher_is_better=higher)
    tuned, result = tune(sorter, UNLABELLED, rows(10), metric)
    assert tuned.demos == ()
    assert "metric_threshold" in result.notes[0]


@pytest.mark.parametrize(
    ("score", "higher"),
    [
        (lambda n: 0.9 + n / 100, True),
        (lambda n: 91 + n, True),
        (lambda n: (9 - n) / 100, False),
        (lambda n: 10 - n if n > 5 else 100, False),
        (lambda n: n - 10 if n > 5 else -100, True),
    ],
)
def test_the_best_runs_come_first_on_any_scale(score, higher):
    metric = strop.metric_custom(lambda p, e: score(number(e.thing)), higher_is_better=higher)
    tuned, _ = tune(sorter, UNLABELLED, rows(8, start=2), metric)
    assert [number(demo.thing) for demo in tuned.demos] == [9, 8, 7, 6]


@pytest.mark.parametrize(("higher", "kept"), [(True, [7, 6, 5]), (False, [0, 1, 2, 3])])
def test_a_threshold_follows_the_metrics_direction(higher, kept):
    metric = strop.metric_custom(lambda p, e: number(e.thing) / 10, higher_is_better=higher)
    optimizer = BootstrapFewShot(max_labeled_demos=0, metric_threshold=0.5)
    tuned, _ = tune(sorter, optimizer, rows(8), metric)
    assert [number(demo.thing) for demo in tuned.demos] == kept


@pytest.mark.parametrize("as_program", [False, True])
def test_a_teacher_makes_the_demos_and_stays_out_of_the_program(as_program):
    teacher = strop.module(SIGNATURE, llm=knows_all()) if as_program else knows_all()
    tuned, result = tune(sorter, BootstrapFewShot(max_labeled_demos=0, teacher=teacher))
    assert (tuned.llm, tuned.instructions) == (None, "Sort it.")
    assert accuracy(tuned) == 1
    assert list(result.spend) == ["teacher"]


@pytest.mark.parametrize(
    ("teacher", "message"),
    [(two_steps(), "no predictor at its root"), (strop.module("thing -> sort"), "lacks kind")],
)
def test_a_teacher_that_is_built_otherwise_is_refused(teacher, message):
    llm = solver()
    with pytest.raises(strop.StropError, match=message):
        tune(sorter, BootstrapFewShot(teacher=teacher), llm=llm)
    assert not llm.requests


def test_a_teachers_answer_that_the_program_could_not_give_is_no_demo():
    llm = strop.scripted(lambda request: request.text.split()[1].replace("tool", "a tool"))
    optimizer = BootstrapFewShot(
        max_labeled_demos=0, teacher=strop.module("thing -> kind", llm=llm)
    )
    assert {demo.kind for demo in tune(sorter, optimizer)[0].demos} == {"fruit", "bird"}


@pytest.mark.parametrize("count", [16, 17, 36])
def test_labelled_rows_top_the_demos_up_and_even_out_the_labels(count):
    demos = tune(sorter, BootstrapFewShot(max_labeled_demos=15), rows(count))[0].demos
    assert len({demo.thing for demo in demos}) == 15
    assert min(Counter(demo.kind for demo in demos).values()) >= 4


def test_an_attempt_that_was_thrown_away_is_no_demo():
    llm = strop.scripted(lambda r: {"kind": r.text.split()[1] if "#2" in r.draw else "bird"})
    program = strop.best_of_n(sorter, 2, lambda p, inputs: inputs.thing.startswith(p.kind))
    tuned, _ = tune(
        program, BootstrapFewShot(max_labeled_demos=0, max_bootstrapped_demos=9), llm=llm
    )
    demos = tuned.module.demos
    assert len(demos) == 9
    assert all(demo.thing.startswith(demo.kind) for demo in demos)


def test_an_agent_keeps_its_tools_and_gains_demos():
    def look(thing: str) -> str:
        """Look at a thing."""
        return thing

    def act(request):
        if len(request.turns) == 1:
            return strop.ToolCall("1", "look", f'{{"thing": "{request.text[7:]}"}}')
        return {"kind": request.text.split()[0]}

    tuned, _ = tune(strop.react(SIGNATURE, [look]), UNLABELLED, llm=strop.scripted(act))
    assert list(tuned.tools) == ["look"]
    assert {demo.kind for demo in tuned.demos} == {"fruit", "tool", "bird"}


def test_another_round_tries_the_rows_that_failed():
    llm = strop.scripted(lambda r: {"kind": r.text.split()[1] if "@2" in r.draw else "fruit"})
    optimizer = BootstrapFewShot(max_labeled_demos=0, max_bootstrapped_demos=6, max_rounds=2)
    tuned, _ = tune(sorter, optimizer, rows(6), llm=llm)
    assert (len(tuned.demos), len(llm.requests)) == (6, 6 + 4)


def test_a_spent_budget_keeps_the_runs_that_were_paid_for():
    budget = strop.Budget(max_calls=3)
    tuned, result = tune(sorter, UNLABELLED, llm=knows_all(), budget=budget)
    assert (len(tuned.demos), result.status) == (3, "partial")


@pytest.mark.parametrize("metric", [strop.detect_match(), wrong])
def test_random_search_finds_the_set_that_teaches_most(metric):
    tuned, result = tune(sorter, RandomSearch(max_labeled_demos=2), rows(75), metric)
    assert accuracy(tuned) == 1
    assert result.verdict == "better"
    assert result.trials.demo_set.count() == 12


def test_random_search_costs_a_third_of_scoring_every_set_in_full():
    def noisy(request):
        return solve(request) if int(request.draw.split("/")[-1][:2], 16) % 4 else {"kind": "bird"}

    sets = {"valset": rows(90, start=100), "testset": rows(3, start=500)}
    _, result = tune(sorter, RandomSearch(), llm=strop.scripted(noisy), **sets)
    assert 12 * 8 < result.spend["solver"].used.calls <= 12 * 90 / 3


def test_a_middling_rating_on_a_rubrics_scale_is_no_pass_even_if_it_is_the_best():
    judge = strop.scripted({"reasoning": "So-so.", "verdict": 3})
    scale = {1: "bad", 3: "fair", 5: "good"}
    metric = strop.model_graded_rubric("Is apt", scale=scale, scorer_chat=judge)
    tuned, result = tune(sorter, UNLABELLED, rows(10), metric)
    assert tuned.demos == () and "metric_threshold" in result.notes[0]


def test_a_budget_too_small_for_every_set_still_buys_a_gain():
    budget = strop.Budget(max_calls=100)
    tuned, result = tune(sorter, RandomSearch(), rows(75), budget=budget)
    assert accuracy(tuned) == 1 and result.status == "complete"


def test_a_race_that_is_cut_short_in_its_first_batch_goes_by_the_rows_that_all_ran():
    grid = {"instructions": ["Guess.", "Hurry.", "Mind the tool. Mind the bird."]}
    options = {"llm": solver(), "budget": strop.Budget(max_calls=26), "progress": False}
    tuned = strop.optimize_grid(sorter, rows(36), strop.detect_match(), grid, **options)
    assert accuracy(tuned) == 1
