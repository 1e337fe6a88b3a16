"""GEPA, in small scripted worlds."""

import itertools
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import strop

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


def evolve(knows, rewrite, data, metric=None, program=PROGRAM, budget=None, **options):
    tuned = strop.compile(
        program,
        strop.GEPA(reflector(rewrite), **options),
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


GUIDE = """# Task

| Kind | Do |
|---|---|
| z | Wait. Then go. |

1. Handle a. Be quick (e.g. skip the greeting).
2. Handle b.
   - Réponds 好。"""


def tried(text):
    """The instructions of the first candidate that a reflection with this text makes."""
    _, result = evolve(by_rule, lambda *_: text, rows(20, "a"))
    return result.program(1).instructions


@settings(max_examples=15)
@given(st.permutations(GUIDE.splitlines()))
def test_a_reflection_is_tried_exactly_as_it_was_written(lines):
    assert tried("\n".join(lines)) == "\n".join(lines).strip()


@pytest.mark.parametrize(
    ("place", "quote"),
    [
        ("Handle b.", 'Handle b (e.g., "I lost it. What now?").'),
        (
            "Handle b.",
            "Handle b. Take “i lost it. what now?” So, item 3 of kind a came in.",
        ),
        ("2. Handle b.", "* Such as: ITEM 3 OF KIND A CAME IN\n2. Handle b."),
        ("go. |", "go. |\n| y | Look. Item 3 of kind a came in. |"),
    ],
)
def test_a_quoted_input_is_cut_out_and_the_rest_is_tried(place, quote):
    data = [*rows(20, "a"), {"text": "I lost it. What now?", "target": "yes"}]
    program = strop.compile(
        PROGRAM,
        strop.GEPA(reflector(lambda *_: GUIDE.replace(place, quote))),
        data,
        strop.detect_match(),
        valset=rows(30, "a")[20:],
        llm=solver(lambda system, text: "Handle" in system),
        log=False,
    )
    assert program.instructions == GUIDE


def test_the_reflector_is_told_what_was_tried_and_is_stopped_when_it_repeats_itself():
    shown = []

    def rewrite(instructions, request):
        shown.append(request)
        return "Answer. Think about zebras."

    _, result = evolve(by_rule, rewrite, rows(40, "a"))
    assert ["zebras" in request for request in shown] == [False] + 5 * [True]
    assert result.stop_reason == "the reflection model kept repeating itself"
    assert "5 repeated an earlier one" in result.notes[0]


def test_of_two_prompts_that_score_alike_the_shorter_is_returned():
    def compiled(val_kinds):
        optimizer, metric = strop.GEPA(reflector(learn_one)), strop.detect_match()
        options = {"valset": rows(40, val_kinds)[20:], "llm": solver(by_rule), "log": False}
        program = PROGRAM.update({"instructions": "Handle a."})
        return strop.compile(program, optimizer, rows(20, "ab"), metric, **options).instructions

    assert (compiled("a"), compiled("ab")) == ("Handle a.", "Handle a. Handle b.")


def test_it_says_so_when_the_rows_that_fail_never_reach_a_predictor():
    class Idle(strop.Module):
        unused: strop.Module = PROGRAM

        def forward(self, text: str):
            return {"answer": "no"}

    _, result = evolve(by_rule, learn_one, rows(20, "a"), program=Idle())
    assert result.stop_reason.startswith("no predictor that it can change ran")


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
        (lambda *_: "Handle a." + " Truly." * 1500, "too long"),
        (lambda _, text: "Answer. " + re.search("item.*?came in", text)[0].upper(), "copied"),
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


def test_a_reflector_that_is_down_is_an_outage_and_what_it_gave_before_is_confirmed():
    def down(instructions, request):
        return strop.ProviderError("down")

    def down_later(instructions, request):
        return (learn_one if instructions == "Answer." else down)(instructions, request)

    _, result = evolve(by_rule, down, rows(120, "ab"))
    assert (result.status, result.verdict) == ("partial", "unconfirmed")
    assert "the provider keeps failing" in result.stop_reason
    _, result = evolve(by_rule, down_later, rows(120, "ab"))
    assert (result.status, result.verdict) == ("partial", "better")


@pytest.mark.parametrize("line", ["- - {}: string", "* **{}**: string", "> - `{}` (string)"])
def test_the_reflectors_own_reply_format_is_cut_in_any_markdown(line):
    fields = map(line.format, ["diagnosis", "revised_instructions"])
    text = "\n".join(["- Reply with a JSON object that has these fields:", *fields, "Handle a."])
    assert evolve(by_rule, lambda *_: text, rows(12, "a"))[0].instructions == "Handle a."


def test_macro_f1_keeps_a_rare_label_in_every_set_though_the_output_is_text():
    class Look(strop.Optimizer):
        async def optimize(self, search, start):
            found.extend(
                sum(search.labels.expected(row)["target"] == "no" for row in each)
                for each in (search.train, search.val)
            )
            return start

    found = []
    data = [{"text": f"item {n}", "target": "no" if n < 10 else "yes"} for n in range(100)]
    for seed in range(4):
        Look.seed = seed
        strop.compile(PROGRAM, Look(), data, strop.metric_macro_f1(), llm=solver(by_rule))
    assert found == [4] * 8


def test_where_any_rewording_changes_answers_a_child_is_validated_before_it_is_built_on():
    def by_luck(system, text):
        return random.Random(system + text).random() < 0.5

    count = itertools.count()
    _, result = evolve(by_luck, lambda *_: f"Try {next(count)}.", rows(150, "ab"), explore=0)
    gated = [trial for trial in result.record.trials if "accepted" in trial.facts]
    refused = {trial.number for trial in gated if not trial.facts["accepted"]}
    assert refused and refused.isdisjoint(trial.parents[0] for trial in result.record.trials[1:])
