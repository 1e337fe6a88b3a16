"""Searches by a metric that is not a plain mean."""

import pytest
from sorting_world import outputs_of, rows, solver, sorter, tune

import strop

HINT = "Mind the bird."
DATA = [row for n, row in enumerate(rows(360)) if n % 3 == 0 or n % 18 == 2]  # a seventh are birds


def writer():
    def write(request):
        return {name: 1 if name == "step_number" else HINT for name in outputs_of(request)}

    return strop.scripted(write)


OPTIMIZERS = [
    strop.GEPA(writer()),
    strop.COPRO(prompt_model=writer(), breadth=2, depth=1),
    strop.MIPROv2(prompt_model=writer()),
    strop.SIMBA(prompt_model=writer(), max_steps=2),
    strop.BootstrapFewShotWithRandomSearch(num_candidate_programs=2),
]
METRICS = [strop.metric_macro_f1(), strop.metric_recall("bird"), strop.metric_precision("fruit")]


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda each: type(each).__name__)
def test_optimizers_learn_the_rare_label(optimizer, metric):
    tuned, result = tune(sorter, optimizer, DATA, metric)
    assert result.held_out.before < result.held_out.after == 1
    with strop.using(solver()):
        assert tuned(thing="bird 1000").kind == "bird"


def grid(metric, answers):
    """The instructions that win, where each stands for a way of answering."""

    def answer(request):
        chosen = next(name for name in answers if name in request.messages[0].content)
        return {"a": answers[chosen](int(request.text.partition(": ")[2]))}

    data = [{"n": n, "target": "rare" if n % 10 == 0 else "usual"} for n in range(200)]
    program = strop.module("n: int -> a", instructions=next(iter(answers)))
    options = {"llm": strop.scripted(answer), "progress": False, "log": False}
    space = {"instructions": list(answers)}
    return strop.optimize_grid(program, data, metric, space, **options).instructions


def test_the_statistic_chooses_and_not_the_share_of_right_rows():
    answers = {"NEVER": lambda n: "usual", "EAGER": lambda n: "usual" if n % 10 > 2 else "rare"}
    assert grid(strop.detect_match(), answers) == "NEVER"
    assert grid(strop.metric_macro_f1(), answers) == "EAGER"
    assert grid(strop.metric_precision("rare"), answers) == "EAGER"


def test_a_search_cannot_win_by_having_rows_left_out():
    def metric(prediction, expected):
        return prediction.a == "yes" if prediction.a != "pass" else strop.not_applicable()

    answers = {
        "EVASIVE": lambda n: "yes" if n % 2 else "pass",
        "HONEST": lambda n: "yes" if n % 8 else "no",
    }
    assert grid(metric, answers) == "HONEST"
