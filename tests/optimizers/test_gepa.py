"""GEPA, in small scripted worlds."""

import itertools
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import strop
from strop.optimizers.gepa.crossover import combine, without_deletions

PROGRAM = strop.module("text -> answer", instructions="Answer.")


def rows(count, kinds):
    return [
        {"text": f"item {n} of kind {kinds[n % len(kinds)]} came in", "target": "yes"}
        for n in range(count)
    ]


def kind_of(text):
    return re.search(r"kind (\w+)", text)[1]


def solver(knows):
    async def reply(request):
        return "yes" if knows(request.messages[0].content, request.text) else "no"

    return strop.scripted(reply)


def reflector(rewrite):
    """`rewrite(instructions, request text)` gives new instructions, or a whole reply."""

    async def reply(request):
        new = rewrite(request.text.split("\n")[0].removeprefix("instructions: "), request.text)
        return {"diagnosis": "", "revised_instructions": new} if isinstance(new, str) else new

    return strop.scripted(reply)


def by_rule(system, text):
    return f"Handle {kind_of(text)}." in system


def learn_one(instructions, request):
    return f"{instructions} Handle {kind_of(request)}."


def evolve(knows, rewrite, data, metric=None, program=PROGRAM, budget=None, **settings):
    tuned = strop.compile(
        program,
        strop.GEPA(reflector(rewrite), **settings),
        data,
        metric or strop.detect_match(),
        llm=solver(knows),
        budget=budget,
        progress=False,
        log=False,
    )
    return tuned, strop.optimization_result(tuned)


def test_it_learns_every_rule_and_stops_when_nothing_fails():
    tuned, result = evolve(by_rule, learn_one, rows(120, "abcdef"))
    assert all(f"Handle {kind}." in tuned.instructions for kind in "abcdef")
    assert (result.verdict, result.held_out.after) == ("better", 1)
    assert result.stop_reason == "it found no more training rows that fail"
    assert set(result.spend) == {"solver", "reflection", "confirmation"}


def test_it_works_on_six_rows():
    assert "Handle a." in evolve(by_rule, learn_one, rows(6, "a"))[0].instructions


def test_the_reflection_is_shown_failing_rows_only_with_their_feedback_and_labels():
    shown = []

    def rewrite(instructions, request):
        shown.append(request)
        return learn_one(instructions, request)

    def metric(prediction, expected):
        return strop.Score(prediction.answer == "yes", f"Mind {kind_of(expected.text)}!")

    program = PROGRAM.update({"instructions": "Handle a."})
    evolve(by_rule, rewrite, rows(40, "ab"), metric, program)
    assert set(re.findall(r"kind (\w+)", shown[0])) == {"b"}
    assert shown[0].count("Feedback: Mind b!") == shown[0].count("Expected: {target: yes}") == 4


def test_only_a_kept_specialist_escapes_a_local_optimum():
    """The way to a prompt for all rows leads through one that is worse than the first."""
    skills = {"Answer.": "aaa", "Narrow.": "b", "Both.": "ab"}

    def knows(system, text):
        return kind_of(text) in skills[system.split()[0]]

    def rewrite(instructions, request):
        return "Narrow." if instructions == "Answer." else "Both."

    data = rows(200, "aaab")
    for seed in range(5):
        tuned, result = evolve(knows, rewrite, data, seed=seed)
        assert tuned.instructions == "Both."
        assert [result.program(n).instructions for n in result.lineage] == list(skills)
        assert evolve(knows, rewrite, data, seed=seed, explore=0)[0].instructions == "Answer."


def test_where_nothing_helps_it_seldom_claims_a_gain():
    verdicts = []
    for seed in range(60):
        fresh = itertools.count()

        def knows(system, text, seed=seed):
            return random.Random(f"{seed}{system}{text}").random() < 0.5

        def rewrite(instructions, request, fresh=fresh):
            return f"Wording {next(fresh)}."

        budget = strop.Budget(max_calls=270)
        verdicts.append(evolve(knows, rewrite, rows(100, "a"), budget=budget)[1].verdict)
    assert verdicts.count("inconclusive") >= 15  # luck did fool the search
    assert verdicts.count("better") <= 0.05 * len(verdicts)


class Relay(strop.Module):
    first: strop.Module = strop.module("text -> answer", instructions="First.")
    second: strop.Module = strop.module("text, draft -> answer", instructions="Second.")

    async def forward(self, text: str):
        draft = (await self.first.acall(text=text)).answer
        return await self.second.acall(text=text, draft=draft)


def test_each_predictor_is_rewritten_in_turn_and_their_lineages_are_merged():
    shown = []

    def knows(system, text):
        mine = "ac" if system.startswith("First") else "bd"
        return "draft: yes" in text or (kind_of(text) in mine and by_rule(system, text))

    def rewrite(instructions, request):
        shown.append(request)
        kinds = sorted(set(re.findall(r"kind (\w+)", request)))
        return " ".join([instructions, *(f"Handle {kind}." for kind in kinds[:2])])

    _, result = evolve(knows, rewrite, rows(120, "abcd"), program=Relay())
    assert result.held_out.after == 1
    assert any(len(result.record.trials[n].parents) == 2 for n in result.lineage)
    assert "The step is called 'first'" in shown[0]
    assert "The step is called 'second'" in shown[1]
    assert "Step 'second' was given" in shown[0]


def test_a_rule_that_a_reflection_forgets_is_kept():
    def forgetful(instructions, request):
        return learn_one(instructions.replace(" Handle a.", ""), request)

    program = PROGRAM.update({"instructions": "Answer. Handle a. Be brief."})
    tuned, _ = evolve(by_rule, forgetful, rows(60, "abbb"), program=program)
    assert tuned.instructions == "Answer. Handle a. Be brief. Handle b."


def test_a_harmful_sentence_can_still_be_deleted():
    program = PROGRAM.update({"instructions": "Answer. Refuse. Be brief."})
    tuned, _ = evolve(
        lambda system, text: "Refuse" not in system,
        lambda instructions, request: "Answer. Be brief.",
        rows(20, "a"),
        program=program,
    )
    assert tuned.instructions == "Answer. Be brief."


CUT_OFF = strop.Reply(
    strop.Message("assistant", '{"diagnosis": "", "revised_instructions": "Handle a."}'),
    strop.Usage(1, 5, 5),
    "truncated",
)


@pytest.mark.parametrize(
    ("rewrite", "why"),
    [
        (lambda *_: CUT_OFF, "truncated"),
        (lambda *_: " \n", "empty"),
        (lambda *_: "Handle a." + " Truly." * 800, "too long"),
        (lambda _, text: "Handle a. " + re.search("item.*?came in", text)[0].upper(), "copied"),
    ],
)
def test_an_unfit_reflection_never_becomes_a_candidate(rewrite, why):
    tuned, result = evolve(by_rule, rewrite, rows(20, "a"))
    assert (tuned, len(result.trials)) == (PROGRAM, 1)
    assert why in " ".join(result.notes)
    assert result.stop_reason == "15 reflections in a row gave nothing to try"


def test_two_metrics_give_the_trade_off_between_them():
    def rewrite(instructions, request):
        return "Go." if "The aim now is tokens" in request else learn_one(instructions, request)

    def tokens(prediction, expected, program_trace):
        return program_trace.metadata.total_tokens

    metrics = {
        "right": strop.detect_match(),
        "tokens": strop.metric_with_trace(tokens, higher_is_better=False),
    }
    program = PROGRAM.update({"instructions": "Answer with all due care and attention."})
    tuned, result = evolve(by_rule, rewrite, rows(120, "abcd"), metrics, program)
    front = result.front
    assert front.right.is_monotonic_decreasing
    assert front.tokens.is_monotonic_decreasing
    assert (front.right.iloc[0], result.program(front.index[0])) == (1, tuned)
    assert result.program(front.index[-1]).instructions == "Go."


def test_a_score_with_no_known_ceiling_is_still_improved():
    def stars(prediction, expected):
        return 5 if prediction.answer == "yes" else 3

    assert "Handle a." in evolve(by_rule, learn_one, rows(20, "a"), stars)[0].instructions


def test_a_program_with_no_predictor_is_refused():
    with pytest.raises(strop.ConfigError, match="holds no predictor"):
        evolve(
            by_rule,
            learn_one,
            rows(9, "a"),
            program=strop.module_fn("text -> answer", lambda text: ""),
        )


def test_merging_keeps_both_sides_edits_and_the_layout():
    base = "Sort mail.\n\n1. Bills go left.\n2. Ads go right.\nBe brief."
    ours = base.replace("go left", "go up")
    theirs = base.replace("Be brief.", "3. Cards stay.\nBe brief.")
    assert combine(base, ours, theirs) == theirs.replace("go left", "go up")
    assert combine(base, ours, "Something else. Entirely new.") == "Something else. Entirely new."


texts = st.lists(st.sampled_from([f"Rule {n} holds." for n in range(8)]), unique=True).map(" ".join)


@given(texts, texts, texts)
def test_merging_invents_no_sentence_and_loses_none_that_is_new(base, ours, theirs):
    def rules(text):
        return set(re.findall(r"Rule \d holds\.", text))

    assert rules(theirs) - rules(base) <= rules(combine(base, ours, theirs))
    assert rules(combine(base, ours, theirs)) <= rules(ours) | rules(theirs)
    assert rules(ours) <= rules(without_deletions(base, ours)) <= rules(ours) | rules(base)


@given(st.text(), st.text())
def test_merging_with_an_unchanged_text_changes_nothing(base, text):
    assert combine(base, base, text) == combine(base, text, base) == text
    assert without_deletions(text, text) == text
