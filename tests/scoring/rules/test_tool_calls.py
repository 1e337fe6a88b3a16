import json

import pytest

import strop

FIND, BOOK = ("find", {"city": "Oslo"}), ("book", {"seats": 2, "meal": "fish"})


def transcript(calls):
    turns = [{"role": "user", "content": "Go."}]
    for n, (name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        turns += [
            {"role": "assistant", "tool_calls": [{"id": str(n), "function": function}]},
            {"role": "tool", "tool_call_id": str(n), "content": "ok"},
        ]
    return turns[:-1] or turns  # the last call has no result


def grade(made, wanted, **options):
    row = {"q": "Go.", "output": transcript(made), "target": wanted}
    return strop.score([row], strop.metric_tool_calls(**options), log=False).get_samples().iloc[0]


def book(**arguments):
    return {"name": "book", "arguments": arguments}


@pytest.mark.parametrize(
    ("made", "wanted", "options", "feedback"),
    [
        ([FIND, BOOK], ["book", "find"], {}, "Correct."),
        ([FIND, BOOK], ["find", "book"], {"ordered": True}, "Correct."),
        ([FIND, BOOK], ["book", "find"], {"ordered": True}, "Expected the order book, find"),
        ([FIND, BOOK], ["book"], {}, "Did not expect find"),
        ([FIND, BOOK], "book", {"extra_calls": True}, "Correct."),
        ([FIND, BOOK, BOOK], ["book"], {"ignore": ["find"]}, "Did not expect book"),
        ([BOOK], ["find", "book"], {"ignore": "find"}, "Correct."),
        ([FIND], ["find", "find"], {}, "Expected a call of find"),
        ([BOOK], [book(meal="fish", seats=2.0)], {}, "Correct."),
        ([BOOK], [book(meal="fish", seats=3)], {}, "seats was 2, not 3"),
        ([BOOK], [book(seats=2)], {}, "meal was 'fish'"),
        ([BOOK], json.dumps([book(seats=2)]), {"extra_arguments": True}, "Correct."),
        ([BOOK, ("book", {})], ["book", {"name": "book", "kwargs": BOOK[1]}], {}, "Correct."),
        ([], [], {}, "Correct."),
        ([FIND], [], {}, "Did not expect find"),
    ],
)
def test_names_arguments_order_and_extra_calls(made, wanted, options, feedback):
    sample = grade(made, wanted, **options)
    assert feedback in sample.explanation
    assert sample.score == (feedback == "Correct.")


def test_a_call_that_ran_is_counted_once():
    def find(city: str):
        return "found"

    llm = strop.scripted([[strop.ToolCall("1", "find", json.dumps(FIND[1]))], {"a": "Done."}])
    rows = [{"q": "Go.", "target": [{"name": "find", "args": FIND[1]}]}]
    result = strop.evaluate(strop.react("q -> a", [find]), rows, strop.metric_tool_calls(), llm=llm)
    assert result.scores == [1]


def test_calls_that_cannot_be_seen_or_read_are_not_passed():
    unseen = strop.score([{"q": 1, "output": "Hi", "target": "[]"}], strop.metric_tool_calls())
    assert unseen.n_metric_errors == 1
    assert "A call is a name" in grade([BOOK], [{"name": "book", "seats": 3}]).error
