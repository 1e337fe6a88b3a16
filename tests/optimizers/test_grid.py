import asyncio

import pytest
from sorting_world import right, rows, solve, solver, sorter, two_steps, wrong

import strop

HELPFUL = "Mind the tool. Mind the bird."
QUIET = {"progress": False, "log": False}


def search(program, grid, metric=right, data=None, **options):
    options = {"llm": solver(), **QUIET, **options}
    tuned = strop.optimize_grid(program, data or rows(12), metric, grid=grid, **options)
    return tuned, strop.optimization_result(tuned)


def test_the_table_has_every_combination_and_the_best_is_returned():
    def picky(request):
        return solve(request) if request.prompt.settings.get("temperature") else {"kind": "bird"}

    grid = {"instructions": ["Mind the tool.", HELPFUL], "temperature": [0, 0.5]}
    tuned, result = search(sorter, grid, llm=strop.scripted(picky), race=False)
    assert (tuned.instructions, tuned.settings) == (HELPFUL, {"temperature": 0.5})
    table = result.trials[1:]
    assert table.instructions.tolist() == ["Mind the tool."] * 2 + [HELPFUL] * 2
    assert table.temperature.tolist() == [0, 0.5] * 2
    assert table.score.tolist() == pytest.approx([1 / 3, 2 / 3, 1 / 3, 1])
    assert set(table.rows) == {12}


def test_clear_losers_are_dropped_and_the_gain_is_confirmed():
    _, result = search(sorter, {"instructions": ["Be nice.", HELPFUL]}, data=rows(100))
    assert result.trials.status.tolist() == ["dropped", "dropped", "chosen"]
    assert result.trials.rows.max() < 80
    assert result.verdict == "better"


@pytest.mark.parametrize(
    ("metric", "objective", "best"),
    [
        (wrong, None, HELPFUL),
        (right, "minimize", "Be nice."),
        ({"wrong": wrong, "right": right}, "maximize", "Be nice."),
    ],
)
def test_it_follows_the_metrics_direction_unless_told_otherwise(metric, objective, best):
    tuned, _ = search(sorter, {"instructions": [HELPFUL, "Be nice."]}, metric, objective=objective)
    assert tuned.instructions == best


def test_a_bare_key_is_for_every_predictor_and_a_path_wins_over_it():
    grid = {"steps.1.top_p": [0.5], "top_p": [1], "steps.0.template": ["It: {thing}"]}
    tuned, _ = search(two_steps(), grid | {"settings.num_ctx": [99]})
    assert [step.settings["top_p"] for step in tuned.steps] == [1, 0.5]
    assert [step.settings["num_ctx"] for step in tuned.steps] == [99, 99]
    assert [step.template for step in tuned.steps] == ["It: {thing}", None]


def test_a_modules_own_field_can_be_searched():
    tuned, _ = search(strop.best_of_n(sorter, 3, lambda prediction: 1), {"n": [5]})
    assert tuned.n == 5


def test_models_are_compared_with_no_other_model_set():
    weak, strong = solver(), strop.scripted(lambda request: request.text.split()[1])
    grid = {"llm": [weak, strong]}
    tuned = asyncio.run(strop.aoptimize_grid(sorter, rows(12), right, grid, **QUIET))
    assert tuned.llm is strong
    assert len(strop.optimization_result(tuned).trials) == 2


def test_a_spent_budget_gives_the_best_so_far():
    grid, budget = {"instructions": ["Be nice.", HELPFUL]}, strop.Budget(max_calls=20)
    tuned, result = search(sorter, grid, budget=budget, race=False)
    assert (tuned.instructions, result.status) == (HELPFUL, "partial")


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"temprature": [0]}, "Did you mean 'temperature'"),
        ({"settings.temprature": [0]}, "Did you mean 'temperature'"),
        ({"steps.0.instruction": ["A"]}, "Did you mean 'steps.0.instructions'"),
        ({"steps.2.temperature": [0]}, "nothing that this program has"),
        ({"settings": [{"temprature": 0}]}, "a key of its own"),
        ({"colour": ["red"]}, "nothing that this program has"),
        ({"instructions": "Be nice."}, "must be a list"),
        ({"instructions": []}, "must be a list"),
        ({"instructions": ["A", 3]}, "Instructions are text"),
        ({"template": ["{thing}"]}, "not an input"),
        ({"max_tokens": [5, -1]}, "max_tokens is a whole number"),
        ({"model": ["gpt"]}, "provider/model"),
        ({}, "dict of lists"),
    ],
)
def test_a_bad_grid_is_an_error_before_any_call(grid, message):
    llm = solver()
    with pytest.raises(strop.StropError, match=message):
        search(two_steps(), grid, llm=llm)
    assert not llm.requests


def test_each_trial_shows_its_own_cost_and_two_metrics_give_a_front():
    strong = strop.scripted(lambda request: request.text.split()[1], price=(10, 10))
    weak = strop.scripted(solve, price=(1, 1))
    metrics = {"right": right, "fruit": lambda p, e: float(p.kind == "fruit")}
    _, result = search(sorter, {"llm": [strong, weak]}, metrics, rows(45), llm=None)
    table = result.trials
    assert table.calls.tolist() == table.rows.tolist()
    assert table.cost.sum() == pytest.approx(result.usage.cost)
    assert table.cost_per_row.tolist() == pytest.approx(table.tokens * [10e-6, 1e-6] / table.rows)
    assert result.front.to_numpy().ravel().tolist() == pytest.approx([1, 1 / 3, 1 / 3, 1])


def test_a_winning_model_is_not_lost_by_saving_and_loading():
    best = strop.scripted(lambda request: {"kind": request.text.split()[1]})
    best.name = "best"
    search(sorter, {"llm": [best]})[0].save("sorter.json")
    with pytest.raises(strop.StorageError, match="models of its own"):
        sorter.load("sorter.json")
    assert sorter.update({"llm": best}).load("sorter.json").llm is best
