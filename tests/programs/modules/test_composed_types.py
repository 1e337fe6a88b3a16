"""What is particular to pipelines, attempts, votes, assertions and retrieval."""

import asyncio
import re
import statistics
import threading

import numpy as np
import pandas as pd
import pytest

import strop

qa = strop.module("question -> answer")


def ask(program, replies, **inputs):
    """The result, the trace and the requests of one call."""
    with strop.using(strop.scripted(replies)) as llm, strop.tracing() as traces:
        result = program(**(inputs or {"question": "q"}))
    return result, traces[0], llm.requests


def saying(answer):
    return strop.module_fn("question -> answer", lambda question: answer)


def kept(trace, path):
    events = [e for e in trace.events if e.kind == "module" and e.path == path]
    return [e.outputs.answer for e in events if not (e.notes or {}).get("discarded")]


def test_a_step_sees_the_inputs_and_every_earlier_output():
    program = strop.pipeline(
        strop.module_fn("text -> upper", lambda text: text.upper()),
        (strop.module_fn("word -> size: int", lambda word: len(word)), {"upper": "word"}),
        strop.module_fn("text, upper, size: int, end -> all", lambda **given: repr(given)),
        inputs=["end"],
    )
    assert str(program.interface) == "text, end -> all"
    assert program(text="ab", end="!") == {
        "all": "{'text': 'ab', 'upper': 'AB', 'size': 2, 'end': '!'}"
    }


def test_renaming_on_the_first_step_renames_the_pipelines_input():
    assert strop.pipeline((saying("a"), {"ticket": "question"}))(ticket="t").answer == "a"


def test_a_step_held_twice_is_traced_to_both_its_paths():
    step = strop.module("question -> answer")
    program = strop.pipeline(step, (step, {"answer": "question"}))
    _, trace, requests = ask(program, ["one", "two"])
    assert [e.path for e in trace.events if e.kind == "model"] == ["steps.0", "steps.1"]
    assert requests[1].text == "question: one"


def test_a_step_may_follow_a_module_whose_outputs_are_not_declared():
    class Split(strop.Module):
        def forward(self, text: str):
            return {"question": text.split()[0]}

    assert strop.pipeline(Split(), saying("a"))(text="x y").answer == "a"
    with pytest.raises(strop.InputError, match="topic"):
        strop.pipeline(Split(), strop.module("topic -> answer"))(text="x y")


def test_best_of_n_keeps_the_highest_reward_and_marks_the_rest_discarded():
    program = strop.best_of_n(qa, 3, lambda prediction, inputs: len(prediction.answer) / 10)
    result, trace, requests = ask(program, ["a", "abc", "ab"])
    assert result.answer == "abc"
    assert kept(trace, "module") == ["abc"]
    assert len({request.text for request in requests}) == 1


def test_best_of_n_stops_at_the_threshold():
    program = strop.best_of_n(qa, 5, lambda p, inputs: p.answer == inputs.question)
    result, _, requests = ask(program, ["x", "q", "y"])
    assert (result.answer, len(requests)) == ("q", 2)


@pytest.mark.parametrize(("options", "best"), [({}, "abcde"), ({"threshold": 2}, "abc")])
def test_a_reward_above_1_ends_the_search_only_at_a_given_threshold(options, best):
    program = strop.best_of_n(qa, 3, lambda prediction: len(prediction.answer), **options)
    assert ask(program, ["abc", "a", "abcde"])[0].answer == best


def test_without_a_threshold_the_attempts_run_side_by_side():
    barrier = asyncio.Barrier(3)

    async def together(request):
        return str(await asyncio.wait_for(barrier.wait(), 10))

    program = strop.best_of_n(qa, 3, lambda prediction: int(prediction.answer), threshold=None)
    assert ask(program, together)[0].answer == "2"


@pytest.mark.parametrize("search", [strop.best_of_n, strop.refine])
@pytest.mark.parametrize("rating", [int, float, np.float64, lambda x: strop.Score(int(x))])
def test_the_worst_rating_from_1_to_5_does_not_end_the_search(search, rating):
    assert ask(search(qa, 3, lambda p: rating(p.answer)), ["1", "3", "5"])[0].answer == "5"


@pytest.mark.parametrize(
    "form", [bool, np.bool_, strop.Score, lambda x: "PC"[x], lambda x: {"score": x}]
)
def test_a_pass_ends_the_search_and_satisfies_a_check(form):
    def good(prediction):
        return form(prediction.answer == "b")

    for program in (strop.best_of_n(qa, 3, good), strop.with_assertions(qa, good)):
        result, _, requests = ask(program, ["a", "b", "c"])
        assert (result.answer, len(requests)) == ("b", 2)


def loss(prediction, inputs):
    return int(prediction.answer)


loss.higher_is_better = False


@pytest.mark.parametrize("search", [strop.best_of_n, strop.refine])
@pytest.mark.parametrize("reward", [loss, strop.metric_custom(loss)])
@pytest.mark.parametrize(("threshold", "best"), [(..., "1"), (None, "1"), (3, "3"), (0, "1")])
def test_where_lower_is_better_the_lowest_reward_wins(search, reward, threshold, best):
    assert ask(search(qa, 4, reward, threshold), ["5", "3", "1", "4"])[0].answer == best


def test_where_lower_is_better_true_is_no_pass():
    rude = strop.metric_custom(lambda p, e: p.answer == "rude", higher_is_better=False)
    result, _, requests = ask(strop.refine(qa, 2, rude), ["rude", "kind"])
    assert result.answer == "kind"
    assert "That scored 1. Lower is better." in requests[1].text
    with pytest.raises(strop.ConfigError, match="metric_threshold"):
        strop.with_assertions(qa, rude)
    checked = strop.with_assertions(qa, strop.metric_threshold(rude, 0))
    assert ask(checked, ["rude", "kind"])[0].answer == "kind"


def test_a_reward_may_name_the_inputs_first():
    program = strop.best_of_n(qa, 3, lambda inputs, given: given.answer == inputs.question)
    assert ask(program, ["a", "q", "b"])[0].answer == "q"


def test_a_default_of_the_rewards_own_is_not_overwritten():
    program = strop.best_of_n(qa, 2, lambda prediction, wanted="b": prediction.answer == wanted)
    assert ask(program, ["a", "b"])[0].answer == "b"


def test_a_bad_answer_costs_one_attempt_and_shows_in_the_trace():
    program = strop.best_of_n(qa, 3, lambda prediction: -5)
    result, trace, _ = ask(program, [strop.RefusedError("no"), "{", "{", "fine"])
    assert result.answer == "fine"
    assert trace.events[0].notes == {"attempts": 3, "failed_attempts": 2}


def test_when_every_attempt_fails_the_cause_is_kept():
    with pytest.raises(strop.RefusedError):
        ask(strop.best_of_n(qa, 2, bool), [strop.RefusedError("no")] * 2)


@pytest.mark.parametrize("reward", [None, "0.5", float("nan"), {"value": "yes"}, {}])
def test_a_reward_that_is_no_number_is_an_error(reward):
    with pytest.raises(strop.StropError, match="A reward must be"):
        ask(strop.best_of_n(qa, 2, lambda prediction: reward), "a")


@pytest.mark.parametrize("wrap", [strop.Score, lambda s, text: {"score": s, "feedback": text}])
def test_refine_shows_the_next_attempt_the_last_answer_and_its_feedback(wrap):
    async def reward(prediction):
        return wrap(prediction.answer == "good", f"{prediction.answer} will not do")

    result, _, requests = ask(strop.refine(qa, 5, reward), ["bad", "worse", "good"])
    assert result.answer == "good"
    assert requests[0].text == "question: q"
    assert '{"answer": "bad"}\nbad will not do' in requests[1].text
    assert "worse will not do" in requests[2].text
    assert "bad" not in requests[2].text


def test_nested_advice_adds_up_and_never_reaches_a_judge():
    judge = strop.module("answer -> good: bool")
    inner = strop.refine(qa, 2, lambda p: strop.Score(judge(answer=p.answer).good, "INNER"))
    outer = strop.refine(inner, 2, lambda prediction: strop.Score(0, "OUTER"))
    _, _, requests = ask(outer, lambda r: False if "good" in r.schema["properties"] else "a")
    advice = [re.findall("OUTER|INNER", request.text) for request in requests]
    assert advice[0::2] == [[], ["INNER"], ["OUTER"], ["OUTER", "INNER"]]
    assert advice[1::2] == [[]] * 4


@pytest.mark.parametrize(
    ("answers", "weights", "winner"),
    [
        (["a", "b", "b"], None, "b"),
        (["a", "Paris", " paris"], None, "Paris"),
        (["a", "b"], None, "a"),
        (["a", "b", "b"], [3, 1, 1], "a"),
        (["a", "b", "b"], [0.3, 0.1, 0.2], "a"),
    ],
)
def test_an_ensemble_votes(answers, weights, winner):
    assert strop.ensemble(map(saying, answers), weights=weights)(question="q").answer == winner


def test_reasoning_has_no_vote_and_those_outvoted_are_discarded():
    replies = [{"reasoning": str(n), "answer": answer} for n, answer in enumerate("abb")]
    program = strop.ensemble([strop.chain_of_thought("question -> answer")] * 3)
    result, trace, _ = ask(program, replies)
    assert result == {"reasoning": "1", "answer": "b"}
    assert [kept(trace, f"members.{n}") for n in range(3)] == [[], ["b"], ["b"]]


def test_structured_answers_are_the_same_vote_in_any_order():
    answers = [{1: "a"}, {1: "a", 2: "b"}, {2: "b", 1: "a"}]
    members = [strop.module_fn("q -> found: dict[int, str]", lambda q, a=a: a) for a in answers]
    assert strop.ensemble(members)(q="q").found == answers[1]


def test_the_vote_can_be_on_one_field():
    members = [strop.module("question -> label, why")] * 3
    replies = [{"label": label, "why": str(n)} for n, label in enumerate("abb")]
    assert ask(strop.ensemble(members, field="label"), replies)[0] == {"label": "b", "why": "1"}


def test_a_reduce_function_gets_the_answers_and_weights_of_those_that_answered():
    def mean(predictions, weights=None):
        return statistics.fmean([each.size for each in predictions], weights)

    members = [strop.chain_of_thought("question -> size: float")] * 3
    replies = [strop.RefusedError("no"), *({"reasoning": "", "size": n} for n in (1, 5))]
    assert ask(strop.ensemble(members, mean, [9, 3, 1]), replies)[0].size == 2


def test_a_reduce_function_may_pick_a_prediction_but_not_break_the_signature():
    members = [saying("a"), saying("b")]
    assert strop.ensemble(members, lambda all: all[-1])(question="q").answer == "b"
    with pytest.raises(strop.InvalidOutputError, match="answer"):
        strop.ensemble(members, lambda all: None)(question="q")


def test_weights_are_saved():
    members = [saying("a"), saying("b")]
    strop.ensemble(members, weights=[1, 2]).save("vote.json")
    assert strop.ensemble(members).load("vote.json")(question="q").answer == "b"


def test_the_comparison_reads_the_question_and_every_chain():
    replies = [{"reasoning": f"way {n}", "answer": answer} for n, answer in enumerate("abab")]
    result, trace, requests = ask(strop.multi_chain_comparison("question -> answer"), replies)
    assert result == replies[3]
    assert requests[3].text.startswith("question: q\n")
    assert re.findall(r"way \d", requests[3].text) == ["way 0", "way 1", "way 2"]
    assert kept(trace, "chain") == ["b"]


def short(prediction):
    """Use three letters at most."""
    return len(prediction.answer) <= 3


def test_a_failed_check_is_retried_with_its_message():
    result, _, requests = ask(strop.with_assertions(qa, [short]), ["lengthy", "ok"])
    assert result.answer == "ok"
    assert "lengthy" in requests[1].text
    assert "Use three letters at most." in requests[1].text


def test_a_hard_check_that_never_holds_fails_the_row_as_invalid_output():
    llm, rows = strop.scripted("lengthy"), [{"question": "q", "target": "lengthy"}]
    program = strop.with_assertions(qa, short, max_retries=2)
    result = strop.evaluate(program, rows, strop.detect_match(), llm=llm)
    assert (result.mean_score, len(llm.requests)) == (0, 3)
    assert result.trace(1).error.cause == "invalid output"
    assert "three letters" in result.trace(1).error.message


def test_soft_checks_give_way_to_hard_ones_and_leave_a_note():
    soft = {"Has x": lambda p: "x" in p.answer, "Has y": lambda p: "y" in p.answer}
    program = strop.with_assertions(qa, short, soft)
    result, trace, _ = ask(program, ["a", "x and y", "x", "b"])
    assert result.answer == "x"
    assert trace.events[0].notes["unmet"] == "Failed check: Has y"


def asserting(prediction):
    assert prediction.answer == "1", "not a digit"
    return True


@pytest.mark.parametrize(
    "check",
    [
        asserting,
        lambda p: re.match(r"\d", p.answer),
        lambda p: strop.Score(0.5 + (p.answer == "1") / 2),
        lambda p: {"score": p.answer == "1"},
    ],
)
def test_a_check_can_fail_in_several_ways(check):
    assert ask(strop.with_assertions(qa, check), ["a", "1"])[0].answer == "1"


async def by_keyword(query, *, top_k=1):
    return [f"{query}{n}" for n in range(top_k)]


@pytest.mark.parametrize(
    "retriever",
    [
        by_keyword,
        lambda query: (f"{query}{n}" for n in range(100)),
        lambda query, count: [f"{query}{n}" for n in range(count)],
    ],
)
def test_the_first_k_passages_reach_the_model_and_the_trace(retriever):
    _, trace, requests = ask(strop.rag_module("question -> answer", retriever, k=2), "a")
    assert requests[0].text == 'question: q\ncontext: ["q0", "q1"]'
    assert (trace.events[1].kind, trace.events[1].outputs) == ("tool", ["q0", "q1"])


def test_a_declared_context_is_filled_in_rather_than_asked_for():
    program = strop.rag_module(
        "user, question, notes -> answer",
        lambda query: [query, {"page": 2}],
        query="question",
        context="notes",
    )
    _, _, requests = ask(program, "a", user="u", question="q")
    assert requests[0].text.endswith('<notes>\nq\n\n{"page": 2}\n</notes>')


@pytest.mark.parametrize(
    "retriever",
    [lambda q: 1 / 0, lambda q: None, lambda q: {"a": 1}, lambda q: pd.DataFrame({"a": [1]})],
)
def test_a_failed_retrieval_fails_the_row_even_inside_a_retry(retriever):
    program = strop.best_of_n(strop.rag_module("question -> answer", retriever), 2, bool)
    llm = strop.scripted("a")
    result = strop.evaluate(
        program, [{"question": "q", "target": "a"}], strop.detect_match(), llm=llm
    )
    assert (result.n_run_errors, llm.requests) == (1, [])
    assert [e.name for e in result.trace(1).events if e.error][-1] == "retrieve"


def test_parallel_calls_overlap_keep_their_order_and_share_the_trace():
    barrier = threading.Barrier(3, timeout=10)

    class Fan(strop.Module):
        each: strop.Module = qa

        def forward(self, question: str):
            results = strop.parallel(
                (self.each, {"question": "0"}),
                lambda: self.each(question="1"),
                (self.each, {"question": "2"}),
            )
            return {"answer": "".join(result.answer for result in results)}

    result, trace, _ = ask(Fan(), lambda request: (barrier.wait(), request.text[-1])[1])
    assert result.answer == "012"
    assert [(e.path, e.parent) for e in trace.events if e.name == "module"] == [("each", 0)] * 3


def test_when_one_parallel_call_fails_the_others_finish():
    finished = []
    with pytest.raises(ZeroDivisionError):
        strop.parallel(lambda: 1 / 0, lambda: finished.append(True))
    assert finished == [True]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: strop.pipeline(), "at least one step"),
        (lambda: strop.pipeline(qa, "answer -> b"), "Step 1 of the pipeline must be a module"),
        (lambda: strop.pipeline(qa, strop.module("answr -> b")), "Did you mean 'answer'"),
        (lambda: strop.pipeline(qa, (qa, {"question": "answer"})), "{'answer': 'question'}"),
        (lambda: strop.pipeline(qa, (qa, {"gone": "question"})), "needs 'gone'"),
        (lambda: strop.pipeline(qa, (qa, "answer")), "a dict of new names"),
        (lambda: strop.pipeline(qa, inputs=["extra"]), "no step"),
        (lambda: strop.best_of_n("question -> answer", 2, bool), "must be a module"),
        (lambda: strop.best_of_n(qa, 0, bool), "n must be"),
        (lambda: strop.best_of_n(qa, 2), "reward_fn= must be a function"),
        (lambda: strop.refine(qa, 2, lambda a, b, c: 1), "reward_fn= must be a function"),
        (lambda: strop.refine(qa, 2, qa), "reward_fn= must be a function"),
        (lambda: strop.refine(qa, 2, bool, "high"), "threshold="),
        (lambda: strop.refine(qa, 2, bool).update({"n": -1}), "n must be"),
        (lambda: strop.ensemble([]), "one or more modules"),
        (lambda: strop.ensemble(qa), "one or more modules"),
        (lambda: strop.ensemble([qa, strop.module("question -> b")]), "same inputs and outputs"),
        (lambda: strop.ensemble([qa, qa], weights=[1]), "needs 2 numbers"),
        (lambda: strop.ensemble([qa, qa], weights=[1, float("nan")]), "needs 2 numbers"),
        (lambda: strop.ensemble([qa], field="answr"), "Did you mean 'answer'"),
        (lambda: strop.ensemble([qa], "majority"), "reduce_fn="),
        (lambda: strop.multi_chain_comparison("q -> a", m=0), "m must be"),
        (lambda: strop.multi_chain_comparison("attempts -> a"), "Rename yours"),
        (lambda: strop.with_assertions(qa), "needs a check"),
        (lambda: strop.with_assertions(qa, "be short"), "must be a function"),
        (lambda: strop.with_assertions(qa, short, max_retries=-1), "max_retries"),
        (lambda: strop.rag_module("q -> a", ["passage"]), "retriever="),
        (lambda: strop.rag_module("q -> a", by_keyword, k=0), "k must be"),
        (lambda: strop.rag_module("q -> a", by_keyword, query="x"), "query="),
        (lambda: strop.rag_module("q, context: int -> a", by_keyword), "str or list"),
        (lambda: strop.program_of_thought("q -> a", max_seconds=0), "max_seconds="),
        (lambda: strop.parallel(qa), "a pair"),
    ],
)
def test_a_bad_argument_is_an_error_when_the_module_is_built(build, message):
    with pytest.raises(strop.StropError, match=re.escape(message)):
        build()
