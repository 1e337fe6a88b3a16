import pytest
from sorting_world import (
    KINDS,
    SIGNATURE,
    accuracy,
    outputs_of,
    right,
    rows,
    solver,
    sorter,
    tune,
    writer,
)

import strop

FIRST = strop.module("thing -> word", instructions="Copy it.")
PROGRAM = strop.pipeline(strop.frozen(FIRST), strop.module(f"word{SIGNATURE[5:]}"))
ADVICE = " ".join(f"Mind the {kind}." for kind in KINDS)


@pytest.mark.parametrize(
    "make",
    [
        lambda llm: strop.GEPA(strop.scripted(lambda r: dict.fromkeys(outputs_of(r), ADVICE))),
        lambda llm: strop.Omni(strop.scripted(lambda r: dict.fromkeys(outputs_of(r), ADVICE))),
        lambda llm: strop.COPRO(prompt_model=llm),
        lambda llm: strop.MIPROv2(prompt_model=llm),
        lambda llm: strop.SIMBA(prompt_model=llm),
        lambda llm: strop.BootstrapFewShot(),
    ],
)
def test_an_optimizer_tunes_the_rest_and_leaves_a_frozen_part(make):
    llm = writer(ADVICE)
    tuned, _ = tune(PROGRAM, make(llm))
    assert tuned.predictors()["steps.0.module"] == FIRST
    assert tuned.steps[1] != PROGRAM.steps[1]
    assert not any("Copy it." in request.text for request in llm.written)


def test_a_grid_leaves_a_frozen_part():
    grid = {"instructions": ["Guess.", ADVICE]}
    tuned = strop.optimize_grid(PROGRAM, rows(36), right, grid, llm=solver(), log=False)
    assert [each.instructions for each in tuned.predictors().values()] == ["Copy it.", ADVICE]


def test_a_program_that_is_all_frozen_runs_but_is_not_tuned():
    program = strop.frozen(sorter)
    assert accuracy(program) == accuracy(sorter)
    assert list(strop.tunable(PROGRAM)) == ["steps.1"]
    with pytest.raises(strop.ConfigError, match="frozen"):
        tune(program, strop.GEPA(writer(ADVICE)))
