"""Omni, in worlds where demos help, or instructions, or both."""

import re

import pytest
from sorting_world import KINDS, accuracy, demos_in, outputs_of, rows, sorter, tune

import strop

ADVICE = " ".join(f"Mind the {kind}." for kind in KINDS)


def reflector(text=ADVICE):
    return strop.scripted(lambda request: dict.fromkeys(outputs_of(request), text))


def solver(knows):
    def solve(request):
        kind, number = request.text.split()[-2:]
        return kind if knows(request, kind, int(number)) else "fruit"

    return strop.scripted(solve)


def advised(request, kind, number):
    return f"Mind the {kind}" in request.messages[0].content


def kinds_of_change(result):
    return [note.partition(":")[0] for note in result.notes]


def test_where_demos_are_enough_nothing_more_is_spent():
    strong = reflector()
    tuned, result = tune(sorter, strop.Omni(strong), rows(150))
    assert (accuracy(tuned), tuned.instructions, strong.requests) == (1, "Sort it.", [])
    assert kinds_of_change(result) == ["Labelled demos", "Bootstrapped demos", "Instructions"]
    assert re.match(r"Labelled demos: 0\.333 → 1\.000 from trial 0 to 1, on 60 ", result.notes[0])
    assert result.notes[2] == "Instructions: none was found to beat trial 1."


def test_where_only_instructions_help_no_demo_is_returned():
    tuned, result = tune(sorter, strop.Omni(reflector()), rows(150), llm=solver(advised))
    assert (tuned.instructions, len(tuned.demos), result.verdict) == (ADVICE, 0, "better")
    assert re.match(r"Labelled demos: (\S+) → \1 ", result.notes[0])


def test_demos_that_overflow_the_context_only_lose():
    def knows(request, kind, number):
        if demos_in(request):
            raise strop.ContextOverflowError("too long")
        return advised(request, kind, number)

    tuned, _ = tune(sorter, strop.Omni(reflector()), rows(150), llm=solver(knows))
    assert (tuned.instructions, len(tuned.demos)) == (ADVICE, 0)


def test_where_both_help_both_get_the_rest_of_the_budget():
    def knows(request, kind, number):
        told = f"Case {number % 40} " in request.messages[0].content
        return told if number % 2 else bool(demos_in(request))

    def reflect(request):
        present = request.text.splitlines()[0].removeprefix("instructions: ")
        case = int(re.search(r"thing: \w+ (\d+)", request.text)[1]) % 40
        return dict.fromkeys(outputs_of(request), f"{present} Case {case} counts.")

    budget, omni = strop.Budget(max_calls=1000), strop.Omni(strop.scripted(reflect))
    tuned, result = tune(sorter, omni, rows(400), llm=solver(knows), budget=budget)
    assert kinds_of_change(result)[2:5] == ["Instructions", "Other demos", "More instructions"]
    assert tuned.demos and "Case" in tuned.instructions
    assert (result.status, result.verdict) == ("complete", "better")
    assert result.usage.calls <= 1000


def test_with_a_vectorizer_it_tries_neighbours():
    def by_kind(texts):
        return [[float(kind in text) for kind in KINDS] for text in texts]

    def knows(request, kind, number):
        shown = [turn.content for turn in request.messages if turn.role == "assistant"]
        return shown and all(kind in demo for demo in shown)

    omni = strop.Omni(reflector(), vectorizer=by_kind)
    _, result = tune(sorter, omni, rows(150), llm=solver(knows))
    assert result.held_out.after == 1
    assert result.notes[2].startswith("Neighbours: 0.333 → 1.000")


@pytest.mark.parametrize("calls", [2, 12, 30, 70])
def test_a_small_budget_is_kept_and_no_unmeasured_gain_is_claimed(calls):
    _, result = tune(sorter, strop.Omni(reflector()), budget=strop.Budget(max_calls=calls))
    assert result.usage.calls <= calls
    for trial in map(int, re.findall(r"from trial \d+ to (\d+)", " ".join(result.notes))):
        assert result.record.trials[trial].scored_on == "val"


def test_it_follows_a_statistic_that_is_not_a_mean_and_keeps_clusters():
    data = [row | {"thread": n // 2} for n, row in enumerate(rows(150))]
    omni, metric = strop.Omni(reflector()), strop.metric_macro_f1()
    tuned, result = tune(sorter, omni, data, metric, llm=solver(advised), cluster="thread")
    assert (tuned.instructions, result.held_out.after) == (ADVICE, 1)
