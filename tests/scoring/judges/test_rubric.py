import json
from pathlib import Path

import pytest
from stand_in import serve

import strop

ECHO = strop.module_fn("question -> answer", lambda question: f"Thanks for asking {question}")
CHAT = [
    {"role": "user", "content": "Where is my bag?"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": '{"tag": 7}'}}],
    },
    {"role": "tool", "tool_call_id": "1", "content": "Bag 7 is in Oslo."},
    {"role": "assistant", "content": "It is in Oslo."},
]


def says(verdict):
    return strop.scripted({"reasoning": "Because.", "verdict": verdict})


def claims(**supported):
    return strop.scripted({"claims": [{"claim": c, "supported": s} for c, s in supported.items()]})


@pytest.mark.parametrize(("verdict", "score"), [("pass", 1), ("fail", 0)])
def test_a_rubric_needs_no_target_and_sees_only_the_columns_it_is_given(verdict, score):
    judge = says(verdict)
    metric = strop.model_graded_rubric("Is polite", columns="policy", scorer_chat=judge)
    run = strop.evaluate(ECHO, [{"question": "why", "policy": "No refunds", "pin": "9731"}], metric)
    assert (run.mean_score, run.n_metric_errors) == (score, 0)
    text = judge.requests[0].text
    assert all(
        part in text for part in ("Is polite", "Thanks for asking why", "policy: No refunds")
    )
    assert "9731" not in text


def test_a_scale_is_described_and_gives_its_own_numbers():
    judge = says(2)
    scale = {1: "rude", 2: "curt", "3": "warm"}
    metric = strop.model_graded_rubric("Tone", scale=scale, scorer_chat=judge)
    assert metric({"answer": "No."}, {}).value == 2
    assert "Tone\n1: rude\n2: curt\n3: warm" in judge.requests[0].text
    with pytest.raises(strop.MetricError, match="no verdict"):
        strop.model_graded_rubric("Tone", scale=scale, scorer_chat=says(7))({"answer": "No."}, {})


def test_an_interval_stays_on_the_rubrics_scale():
    metric = strop.model_graded_rubric("Tone", scale={1: "rude", 5: "warm"}, scorer_chat=says(1))
    low, high = strop.evaluate(ECHO, [{"question": f"why {n}"} for n in range(12)], metric).ci
    assert low == 1 < high < 2.5


@pytest.mark.parametrize("scale", [{1: "only"}, ["bad", "good"], {"a": "x", "b": "y"}, 5])
def test_a_scale_without_two_numbers_is_refused(scale):
    with pytest.raises(strop.ConfigError, match="two or more numbers"):
        strop.model_graded_rubric("Tone", scale=scale)


def test_a_missing_column_is_found_before_any_call():
    judge = says("pass")
    metric = strop.model_graded_rubric("Is polite", columns=["polcy"], scorer_chat=judge)
    with pytest.raises(strop.DataError, match="polcy"):
        strop.evaluate(ECHO, [{"question": "why", "policy": "No refunds"}], metric)
    assert not judge.requests


def test_a_conversation_is_shown_as_a_transcript_with_its_tools():
    judge = says("pass")
    strop.model_graded_rubric("Is polite", scorer_chat=judge)({"messages": CHAT}, {})
    shown = 'user: Where is my bag?\nassistant calls find: {"tag": 7}\ntool: Bag 7 is in Oslo.\n'
    assert shown in judge.requests[0].text


def test_faithfulness_is_the_share_of_supported_claims_and_names_the_others():
    judge = claims(blue=True, round=True, tall=False, old=True)
    metric = strop.model_graded_faithfulness(context="docs", scorer_chat=judge)
    score = metric({"answer": "..."}, {"docs": ["It is blue.", "It is round."]})
    assert (score.value, score.feedback) == (0.75, "The context does not support:\n- tall")
    assert "<context>\nIt is blue.\n\nIt is round.\n</context>" in judge.requests[0].text


def test_faithfulness_goes_by_what_was_retrieved_rather_than_a_column():
    judge = claims(oslo=True)
    rag = strop.rag_module("question -> answer", lambda query, k: ["Bag 7 is in Oslo."])
    rows = [{"question": "Where?", "context": "The ideal passage."}]
    metric = strop.model_graded_faithfulness(scorer_chat=judge)
    assert strop.evaluate(rag, rows, metric, llm=strop.scripted("Oslo")).mean_score == 1
    assert "<context>\nBag 7 is in Oslo.\n</context>" in judge.requests[0].text


@pytest.mark.parametrize(
    ("answer", "row"), [({"messages": CHAT}, {}), ({"a": "Oslo"}, {"context": "Bag 7 is in Oslo."})]
)
def test_faithfulness_finds_the_context_in_a_conversation_or_a_column(answer, row):
    judge = claims(oslo=True)
    strop.model_graded_faithfulness(scorer_chat=judge)(answer, row)
    assert "<context>\nBag 7 is in Oslo.\n</context>" in judge.requests[0].text


def test_an_answer_with_no_claims_earns_no_score():
    metric = strop.model_graded_faithfulness(scorer_chat=claims())
    assert not metric({"answer": "I do not know."}, {"context": "Bag 7 is in Oslo."}).applicable


def test_the_command_takes_rubrics_by_name(command):
    def answer(call):
        if "<rubric>" not in call.text:
            return {"a": "Thanks"}
        return {"reasoning": "", "verdict": "pass" if "Is polite" in call.text else "fail"}

    Path("data.csv").write_text("q\nwhy\nhow\n")
    with serve(answer) as server:
        model = "--llm", "compatible/m", "--base-url", server.url
        rubrics = "--rubric", "tone=Is polite", "--rubric", "maths=Says that 1=1"
        _, out, _ = command("eval", "data.csv", "--signature", "q -> a", *model, *rubrics, "--json")
    assert {n: s["mean"] for n, s in json.loads(out)["scores"].items()} == {"tone": 1, "maths": 0}


def test_the_command_grades_stored_conversations(command):
    def answer(call):
        return {"reasoning": "", "verdict": "pass" if "tool: Bag 7" in call.text else "fail"}

    Path("traffic.jsonl").write_text(json.dumps({"messages": CHAT}))
    with serve(answer) as server:
        model = "--llm", "compatible/m", "--base-url", server.url
        words = "--output", "messages", "--rubric", "tone=Is polite", "--json"
        code, out, _ = command("score", "traffic.jsonl", *model, *words)
    assert (code, json.loads(out)["scores"]["tone"]["mean"]) == (0, 1)


def test_faithfulness_without_any_context_is_an_error_and_not_a_score():
    with pytest.raises(strop.MetricError, match="context="):
        strop.model_graded_faithfulness(scorer_chat=claims(oslo=True))({"answer": "Oslo"}, {})
