import csv
import json
import zipfile
from pathlib import Path

import pytest

import strop

ROWS = [
    {"question": "1+1", "reply": "2", "target": "2"},
    {"question": "2+2", "reply": "5", "target": "4"},
    {"question": "3+3", "reply": "6", "target": "6"},
]
CALL = {"id": "a", "type": "function", "function": {"name": "refund", "arguments": '{"id": 7}'}}
CHAT = [
    {"role": "user", "content": "Refund order 7."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "ok"},
    {"role": "assistant", "content": "Refunded."},
]
match = strop.detect_match()


def saved(rows, name):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return name


def test_stored_answers_are_graded_and_what_they_cost_is_unknown():
    run = strop.score(ROWS, match, output="reply")
    assert (run.status, run.scores) == ("complete", [1, 0, 1])
    assert strop.read_log(run.log_path).scores == run.scores
    assert (run.usage.cost, run.usage.total_tokens, run.spent.calls) == (None, None, 0)
    assert run.get_samples()[["cost", "latency_ms", "total_tokens"]].isna().all(axis=None)
    assert run.trace(1).metadata.tool_calls is None


def test_rows_with_no_inputs_are_not_taken_for_copies():
    rows = [{"question": str(n), "output": str(n % 2), "target": "1"} for n in range(20)]
    assert strop.score(rows, match, inputs=[]).ci == strop.score(rows, match).ci


def test_an_answer_is_never_its_own_label():
    with pytest.raises(strop.DataError, match="no column 'target'"):
        strop.score([{"question": "1+1", "reply": "3"}], match, output="reply")


def test_columns_give_tokens_cost_and_latency():
    used = {"input_tokens": 10, "output_tokens": 2, "usd": 0.5, "Latency ms": 300}
    rows = [row | used for row in ROWS]
    dear = strop.metric_with_trace(lambda p, e, program_trace: program_trace.metadata.cost / 2)
    run = strop.score(saved(rows, "a.csv"), dear, output="reply", columns={"usd": "cost"})
    assert (run.mean_score, run.usage.total_tokens, run.usage.cost) == (0.25, 36, 1.5)
    assert (run.trace(2).latency_ms, run.trace(2).metadata.tool_calls) == (300, None)
    rows[1]["usd"] = None
    assert strop.score(rows, match, output="reply", columns={"usd": "cost"}).usage.cost is None
    rows[1]["usd"] = -1
    with pytest.raises(strop.DataError, match="row 2.*cost"):
        strop.score(rows, match, output="reply", columns={"usd": "cost"})


def test_epochs_are_grouped_by_row_in_any_order():
    lines = [("b", 1, 1), ("a", 0, 1), ("a", 1, 0), ("b", 0, 1)]
    rows = [{"id": id, "epoch": n, "q": id, "output": "x", "won": won} for id, n, won in lines]
    run = strop.score(rows, lambda prediction, expected: expected.won)
    found = run.get_samples().set_index(["id", "epoch"]).score.to_dict()
    assert found == {("a", 1): 1, ("a", 2): 0, ("b", 1): 1, ("b", 2): 1}
    assert list(run.pass_at_k().all_k) == [0.75, 0.5]
    assert run.log.start.inputs == ["q"]
    assert strop.score(rows[:3], lambda prediction, expected: 1).status == "partial"
    with pytest.raises(strop.DataError, match=r"row 5.*epoch of its own"):
        strop.score([*rows, rows[0]], lambda prediction, expected: 1)


def test_a_missing_answer_is_a_failure_and_an_outage_stays_one():
    lost = {"reply": None, "error": "provider error: HTTP 503"}
    run = strop.score([ROWS[0], ROWS[1] | {"reply": ""}, ROWS[2] | lost], match, output="reply")
    assert (run.n_run_errors, run.totals.lost) == (2, 1)


@pytest.mark.parametrize("as_csv", [False, True])
def test_a_stored_conversation_is_a_trace(as_csv):
    def refunded(prediction, expected, program_trace):
        tools = [(e.name, e.inputs, e.outputs) for e in program_trace.events if e.kind == "tool"]
        return tools == [("refund", {"id": 7}, "ok")] and prediction.chat[-1].content == "Refunded."

    data = saved([{"chat": json.dumps(CHAT)}], "chats.csv") if as_csv else [{"chat": CHAT}]
    run = strop.score(data, strop.metric_with_trace(refunded), output="chat")
    assert run.mean_score == 1
    assert run.trace(1).messages == list(strop.History(CHAT))
    with zipfile.ZipFile(strop.export_inspect(run, "out.eval")) as exported:
        assert len(json.loads(exported.read("samples/1_epoch_1.json"))["messages"]) == 4


def test_it_pairs_with_a_run_of_a_program():
    adder = strop.module_fn("question -> reply", lambda question: str(2 * int(question[0])))
    live = strop.evaluate(adder, [{k: r[k] for k in ("question", "target")} for r in ROWS], match)
    comparison = strop.compare(strop.score(ROWS[::-1], match, output="reply"), live)
    assert comparison.difference == pytest.approx(1 / 3)
    assert comparison.usage["latency_ms"][0] is None


def test_a_judge_keeps_to_a_budget_and_is_resumed():
    llm = strop.scripted({"reasoning": "So.", "verdict": "correct"})
    options = {"output": "reply", "llm": llm, "concurrency": 1}
    cut = strop.score(ROWS, strop.model_graded_qa(), budget=strop.Budget(max_calls=2), **options)
    assert cut.status == "partial" and "1+1" in llm.requests[0].text
    whole = strop.score(ROWS, strop.model_graded_qa(), resume=cut, **options)
    assert (whole.status, whole.log_path, whole.mean_score) == ("complete", cut.log_path, 1)
    edited = [row | {"reply": "0"} for row in ROWS]
    with pytest.raises(strop.ConfigError, match="the data changed"):
        strop.score(edited, strop.model_graded_qa(), resume=cut, **options)


def test_a_judge_is_not_shown_columns_that_may_be_grades():
    rows = [row | {"human": "good"} for row in ROWS]
    llm = strop.scripted({"reasoning": "So.", "verdict": "correct"})
    with pytest.raises(strop.ConfigError, match="inputs="):
        strop.score(rows, strop.model_graded_qa(), output="reply", llm=llm)
    strop.score(rows, strop.model_graded_qa(), output="reply", inputs="question", llm=llm)
    assert "good" not in llm.requests[0].text


def test_traffic_becomes_data():
    program = strop.module("history: history, question -> reply")
    with strop.using(strop.scripted("2", price=(1, 1))), strop.tracing() as traces:
        program(history=CHAT, question="1+1")
    row = json.loads(json.dumps(traces[0].to_row())) | {"target": "2"}
    stored = strop.score([row], match, output="reply")
    assert (stored.mean_score, stored.usage.cost) == (1, traces[0].usage.cost)
    again = strop.evaluate(program, [row], match, llm=strop.scripted("2"))
    assert again.trace(1).messages == traces[0].messages
