import pytest

import strop


def saying(reply, signature="question -> answer"):
    return strop.module(signature, llm=strop.scripted(reply))


@pytest.mark.parametrize(
    ("second", "answer"),
    [(" paris", "Paris"), ("Lyon", "strong"), ("{broken", "strong")],
)
def test_the_strong_program_is_called_only_where_the_cheap_ones_do_not_agree(second, answer):
    strong = saying("strong")
    with strop.tracing() as traces:
        result = strop.cascade([saying("Paris"), saying(second)], strong)(question="Capital?")
    assert result.answer == answer
    assert len(strong.llm.requests) == (answer == "strong")
    assert traces[0].events[0].notes["escalated"] == (answer == "strong")


def test_a_run_counts_the_answers_that_were_escalated():
    echo = saying(lambda request: request.text.removeprefix("question: "))
    program = strop.cascade([saying("a"), echo], saying("strong"))
    rows = [{"question": text, "target": "a"} for text in "abc"]
    log = strop.evaluate(program, rows, strop.detect_match()).log_path
    assert strop.read_log(log).to_dict()["n_escalated"] == 2
    assert "2 of 3 answers" in str(strop.read_log(log))
    assert "  escalated" not in str(strop.evaluate(echo, rows, strop.detect_match()))


def test_two_unusable_answers_do_not_agree():
    program = strop.cascade([saying("{broken")] * 2, saying("strong"))
    assert program(question="Capital?").answer == "strong"


def test_they_may_agree_on_one_field():
    a, b, c = (saying({"kind": "bug", "why": why}, "text -> kind, why") for why in "abc")
    assert strop.cascade([a, b], c)(text="It broke").why == "c"
    assert strop.cascade([a, b], c, field="kind")(text="It broke").why == "a"


@pytest.mark.parametrize(
    ("cheap", "strong", "message"),
    [
        ([saying("a")], saying("b"), "two or more"),
        (saying("a"), saying("b"), "takes a list"),
        ([saying("a")] * 2, "openai/gpt-6-luna", "Member 2 of the cascade"),
        ([saying("a")] * 2, saying("b", "question -> city"), "same inputs and outputs"),
    ],
)
def test_a_cascade_that_cannot_work_is_refused(cheap, strong, message):
    with pytest.raises(strop.ConfigError, match=message):
        strop.cascade(cheap, strong)
