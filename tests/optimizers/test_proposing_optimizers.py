"""MIPROv2, COPRO, SIMBA and BetterTogether, and what all the searches promise alike."""

import dataclasses
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sorting_world import (
    accuracy,
    demos_in,
    outputs_of,
    right,
    rows,
    solver,
    sorter,
    tune,
    two_steps,
    writer,
    wrong,
)

import strop
from strop import COPRO, SIMBA, BetterTogether, MIPROv2
from strop.models.protocol import Reply
from strop.optimizers.mipro.parzen import covering, promising
from strop.runtime.messages import Message
from strop.runtime.usage import Usage

HELPFUL = "Mind the tool. Mind the bird."
CUT_OFF = Reply(
    Message("assistant", '{"rule": "A", "new_instructions": "A"}'), Usage(1), "truncated"
)
NO_JSON = Reply(Message("assistant", "Sure!"), Usage(1))
NO_DEMOS = {"max_bootstrapped_demos": 0, "max_labeled_demos": 0}

WRITING = {
    "mipro": lambda llm, **more: MIPROv2(prompt_model=llm, minibatch_size=9, **NO_DEMOS, **more),
    "copro": lambda llm, **more: COPRO(prompt_model=llm, breadth=4, depth=1, **more),
    "simba": lambda llm, **more: SIMBA(prompt_model=llm, bsize=6, max_steps=2, max_demos=0, **more),
}
ALL = WRITING | {
    "random": lambda _, **more: strop.BootstrapFewShotWithRandomSearch(**more),
    "bootstrap": lambda _, **more: strop.BootstrapFewShot(**more),
    "chain": lambda llm, **more: BetterTogether(
        [WRITING["copro"](llm), strop.BootstrapFewShotWithRandomSearch()], **more
    ),
}


def each(optimizers):
    return pytest.mark.parametrize("make", optimizers.values(), ids=optimizers)


@each(WRITING)
@pytest.mark.parametrize("metric", [right, wrong], ids=["higher", "lower"])
def test_the_helpful_instruction_reaches_the_step_that_needs_it(make, metric):
    tuned, result = tune(two_steps(), make(writer("Be nice.", HELPFUL)), metric=metric)
    assert HELPFUL in tuned.steps[1].instructions
    assert accuracy(tuned) == 1
    assert (result.status, result.stop_reason) == ("complete", "it finished")


@each(WRITING)
@pytest.mark.parametrize(
    "bad", [CUT_OFF, NO_JSON, " ", "...", "word " * 2000], ids=lambda bad: repr(bad)[:9]
)
def test_an_unusable_proposal_is_no_candidate_and_the_search_goes_on(make, bad):
    tuned, result = tune(sorter, make(writer(bad, bad, HELPFUL)))
    texts = {result.program(trial.number).instructions for trial in result.record.trials}
    assert {text.removeprefix("Sort it.").strip() for text in texts} == {"", HELPFUL}
    assert accuracy(tuned) == 1


@each(WRITING)
def test_with_no_usable_proposal_the_original_comes_back(make):
    tuned, result = tune(sorter, make(writer(CUT_OFF)))
    assert (tuned, result.verdict) == (sorter, "unchanged")
    assert "truncated" in result.notes[0]


@each(WRITING)
def test_proposals_differ_by_their_briefs_and_send_no_setting(make):
    llm = writer("Be nice.")
    tune(sorter, make(llm))
    assert len({request.text for request in llm.written}) == len(llm.written) > 2
    assert not any(request.prompt.settings for request in llm.requests)


@each(ALL)
def test_no_model_sees_a_held_out_row_before_the_confirmation(make):
    proposer, llm = writer(HELPFUL), solver()
    _, result = tune(sorter, make(proposer), llm=llm, testset=rows(21, start=700))
    assert result.verdict == "better"
    for request in [*proposer.requests, *llm.requests[:-42]]:
        assert not any(f" 7{n:02}" in m.content for m in request.messages for n in range(21))


@each(ALL)
@pytest.mark.parametrize("calls", [0, 1, 12, 45])
def test_a_small_budget_is_kept_and_gives_a_program(make, calls):
    proposer, llm = writer(HELPFUL), solver()
    tuned, _ = tune(sorter, make(proposer), llm=llm, budget=strop.Budget(max_calls=calls))
    assert len(proposer.requests) + len(llm.requests) <= calls
    assert accuracy(tuned) >= accuracy(sorter)


@each(ALL)
def test_the_seed_decides_the_search(make):
    def requests(seed):
        llm = solver()
        tune(sorter, make(writer("Be nice.", HELPFUL), seed=seed), rows(18), llm=llm)
        return [request.messages for request in llm.requests]

    assert requests(1) == requests(1) != requests(2)


@each(ALL)
def test_a_program_without_predictors_is_refused(make):
    with pytest.raises(strop.StropError, match="holds none"):
        tune(strop.module_fn("thing -> kind", lambda thing: "fruit"), make(writer("")))


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        (MIPROv2, "auto", "huge"),
        (MIPROv2, "num_candidates", 1),
        (MIPROv2, "num_trials", 0),
        (MIPROv2, "metric_threshold", "high"),
        (COPRO, "breadth", 1),
        (SIMBA, "bsize", 2.5),
        (SIMBA, "max_demos", -1),
        (strop.BootstrapFewShot, "max_rounds", 0),
        (strop.BootstrapFewShot, "teacher", 3),
        (strop.BootstrapFewShotWithRandomSearch, "num_candidate_programs", True),
        (BetterTogether, "optimizers", []),
        (BetterTogether, "optimizers", [COPRO]),
    ],
)
def test_a_bad_option_is_named(kind, option, value):
    with pytest.raises(strop.StropError, match=option):
        kind(**{option: value})
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(kind(), option, value)


def test_mipro_combines_an_instruction_and_demos_that_each_do_half():
    llm = writer("Be nice.", "Mind the bird.", "Be quick.")
    optimizer = MIPROv2(prompt_model=llm, max_bootstrapped_demos=0, max_labeled_demos=1)
    tuned, _ = tune(sorter, optimizer)
    assert accuracy(tuned) == 1
    assert (tuned.instructions, tuned.demos[0].kind) == ("Mind the bird.", "tool")
    assert "Things and their kinds." in llm.written[0].text


def test_copro_shows_later_rounds_the_earlier_attempts_and_builds_on_the_best():
    llm = writer("Be nice.", "Mind the tool.", "Be quick.", HELPFUL)
    tuned, result = tune(sorter, COPRO(prompt_model=llm, breadth=3, depth=2))
    assert "Scored" not in llm.written[0].text
    assert "Be nice." in llm.written[2].text
    assert "best_instructions: Mind the tool." in llm.written[2].text
    assert (tuned.instructions, len(result.lineage)) == (HELPFUL, 3)


def test_simba_learns_demos_from_the_rows_it_fails_and_keeps_few():
    llm = solver()
    optimizer = SIMBA(prompt_model=writer(""), bsize=6, max_steps=5, max_demos=2)
    tuned, _ = tune(sorter, optimizer, llm=llm)
    assert {demo.kind for demo in tuned.demos} == {"tool", "bird"}
    assert max(len(demos_in(request)) for request in llm.requests) == 2


def test_simba_stops_asking_when_every_run_passes():
    llm = writer("Be nice.")
    _, result = tune(sorter.update({"instructions": HELPFUL}), SIMBA(prompt_model=llm))
    assert (llm.requests, result.verdict) == ([], "unchanged")


def test_a_chain_starts_each_stage_from_the_last():
    stages = [COPRO(prompt_model=writer("Mind the tool."), depth=1), SIMBA(prompt_model=writer(""))]
    tuned, _ = tune(sorter, BetterTogether(stages))
    assert (tuned.instructions, accuracy(tuned)) == ("Mind the tool.", 1)


def test_a_chain_keeps_an_earlier_stage_if_a_later_one_does_harm():
    def terse(prediction, expected, program_trace):
        return (prediction.kind == expected.target) - program_trace.metadata.total_tokens / 1000

    stages = [COPRO(prompt_model=writer(HELPFUL), depth=1), strop.LabeledFewShot()]
    tuned, result = tune(sorter, BetterTogether(stages), metric=strop.metric_with_trace(terse))
    assert (tuned.instructions, tuned.demos) == (HELPFUL, ())
    assert result.trials.stage.dropna().tolist() == [1, 2]


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.integers(0, 99))
def test_the_estimator_tries_every_option_first_and_no_choice_twice(sizes, seed):
    rng = random.Random(seed)
    tried = [(0,) * len(sizes), *covering(sizes, rng)]
    assert [set(column) for column in zip(*tried, strict=True)] == [set(range(n)) for n in sizes]
    while choice := promising(sizes, tried, rng):
        tried.append(choice)
    assert len(set(tried)) == len(tried)


def test_the_estimator_finds_better_choices_than_chance():
    sizes, found, chance = [6] * 4, 0, 0
    for seed in range(20):
        rng = random.Random(seed)
        tried = [(0,) * 4, *covering(sizes, rng)]
        while len(tried) < 20:
            tried.append(promising(sizes, sorted(tried, key=sum, reverse=True), rng))
        found += max(map(sum, tried))
        chance += max(sum(map(rng.randrange, sizes)) for _ in range(20))
    assert found > chance + 20


ADVICE = "Rules:\n1. Mind the tool.\n2. Mind the bird."
WRITERS = {
    "GEPA": strop.GEPA,
    "COPRO": lambda llm: strop.COPRO(prompt_model=llm, breadth=3, depth=2),
    "MIPROv2": lambda llm: strop.MIPROv2(
        prompt_model=llm, num_candidates=2, max_bootstrapped_demos=0, max_labeled_demos=0
    ),
    "SIMBA": lambda llm: strop.SIMBA(prompt_model=llm, max_steps=1, bsize=6, max_demos=0),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "echo",
    [
        lambda request: 'The step takes thing: string and gives kind: one of "fruit", "tool".',
        lambda request: "The step is the whole program.\nIt takes thing: string.",
        lambda request: "Input: {thing: tool 1}\nScore for x: 0 (higher is better)\nFeedback: No.",
        lambda request: request.messages[0].content,
        lambda request: request.text,
    ],
    ids=["reworded", "step", "run", "task", "request"],
)
def test_what_a_writer_echoes_of_its_request_reaches_no_candidate(name, echo):
    llm = strop.scripted(lambda r: dict.fromkeys(outputs_of(r), f"{echo(r)}\n{ADVICE}"))
    tuned, result = tune(sorter, WRITERS[name](llm))
    assert tuned.instructions.endswith(ADVICE)
    for trial in result.record.trials:
        lines = set(result.program(trial.number).instructions.splitlines())
        assert lines <= {"Sort it.", "", *ADVICE.splitlines()}


def test_the_users_own_words_are_never_taken_for_scaffolding():
    own = "It takes thing: string.\nstep: one\nTurn each lesson into a rule that will hold."
    llm = strop.scripted(lambda r: dict.fromkeys(outputs_of(r), f"{own}\n{ADVICE}"))
    tuned, _ = tune(sorter.update({"instructions": own}), strop.GEPA(llm))
    assert tuned.instructions == f"{own}\n{ADVICE}"
