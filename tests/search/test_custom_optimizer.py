"""An optimizer written on the public names alone."""

import pytest
from sorting_world import rows, solve, sorter, tune

import strop
from strop.stats.mean import Mean


class Hinting(strop.Optimizer):
    async def optimize(self, search, start):
        hints = ["Mind the tool. Mind the bird.", "Mind the tool."]
        trials = [search.add(start.program.update({"instructions": h}), start) for h in hints]
        return (await strop.race(search, [start, *trials]))[0]


def test_optimize_is_all_that_an_optimizer_needs():
    tuned, result = tune(sorter, Hinting(), rows(120))
    assert (tuned.instructions, result.verdict) == ("Mind the tool. Mind the bird.", "better")
    assert result.to_markdown().startswith("### Hinting on detect_match: complete")


def test_a_race_goes_by_all_the_rows_that_its_trials_have_already_met():
    unlucky = set()

    def answer(request):
        is_hinted = "Mind" in request.messages[0].content
        return "yes" if is_hinted != (request.text in unlucky) else "no"

    class Rematch(strop.Optimizer):
        async def optimize(self, search, start):
            unlucky.update(f"q: {row.inputs['q']}" for row in search.val[:8])
            hinted = search.add(start.program.update({"instructions": "Mind it."}), start)
            await search.score([start, hinted], search.val[:40])
            return (await strop.race(search, [start, hinted]))[0]

    data = [{"q": str(n), "target": "yes"} for n in range(200)]
    program, llm = strop.module("q -> answer"), strop.scripted(answer)
    tuned = strop.compile(program, Rematch(), data, strop.detect_match(), llm=llm)
    assert tuned.instructions == "Mind it."


def test_an_optimizer_that_returns_a_program_is_told_to_return_a_trial():
    class Confused(strop.Optimizer):
        async def optimize(self, search, start):
            return start.program

    with pytest.raises(strop.ConfigError, match="Confused.optimize must return a Trial"):
        tune(sorter, Confused())


def test_an_optimize_that_is_not_async_is_refused_where_it_is_written():
    with pytest.raises(strop.ConfigError, match="Plain.optimize must be `async def`"):

        class Plain(strop.Optimizer):
            def optimize(self, search, start):
                return start


def test_a_verdict_that_depends_on_rows_the_provider_failed_is_not_given():
    def answer(request):
        held_out = int(request.text.split()[-1]) >= 500
        if held_out and "fruit" in request.text and "Mind" in request.messages[0].content:
            return strop.ProviderError("down")
        return solve(request)

    _, result = tune(sorter, Hinting(), testset=rows(24, 500), llm=strop.scripted(answer))
    assert (result.verdict, result.held_out) == ("unconfirmed", None)
    assert "The verdict depends on 8 rows that the provider failed." in result.notes


class ShareWrong(Mean):
    """Ranks candidates the other way round from their rows' scores."""

    def estimate(self, values):
        return 1 - super().estimate(values)

    def lead(self, a, b):
        return -super().lead(a, b)


@pytest.mark.parametrize("optimizer", [Hinting(), strop.BootstrapFewShotWithRandomSearch()])
def test_candidates_are_judged_by_the_statistic_and_not_by_their_rows(optimizer, monkeypatch):
    assert tune(sorter, optimizer)[0] != sorter
    monkeypatch.setattr("strop.search.objective.statistic_for", lambda _, scale: ShareWrong(scale))
    assert tune(sorter, optimizer)[0] == sorter
