import asyncio
import dataclasses
import datetime
import functools
import json
import threading

import pytest
from pydantic import BaseModel
from stand_in import completion, serve

import strop

QA = "question -> answer"


def call(name, id="1", /, **arguments):
    return strop.ToolCall(id, name, json.dumps(arguments))


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def run(tools, replies, **options):
    with strop.using(strop.scripted(replies)) as llm, strop.tracing() as traces:
        result = strop.react(QA, tools=tools, **options)(question="q")
    return result, traces[0], llm.requests


def test_a_function_is_described_by_its_name_docstring_and_types():
    (spec,) = strop.react(QA, tools=[add]).prompt.tools
    assert (spec.name, spec.description) == ("add", "Add two numbers.")
    assert spec.parameters == {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
        "required": ["a"],
        "additionalProperties": False,
    }


def test_results_go_back_to_the_model_and_are_counted():
    replies = [[call("add", a=1, b=2), call("add", "2", a=5)], call("add", a=9), "done"]
    result, trace, requests = run([add], replies)
    assert result.answer == "done"
    answers = [(turn.call.id, turn.content) for turn in requests[-1].turns if turn.role == "tool"]
    assert answers == [("1", "3"), ("2", "6"), ("1", "10")]
    assert (trace.metadata.iterations, trace.metadata.tool_calls) == (3, 3)
    assert "stopped" not in trace.events[0].notes


def test_arguments_arrive_as_their_declared_types():
    class Place(BaseModel):
        city: str

    def book(place: Place, day: datetime.date):
        return {"city": place.city, "weekday": day.weekday()}

    _, _, requests = run([book], [call("book", place={"city": "Oslo"}, day="2024-01-02"), "ok"])
    assert requests[1].text == '{"city": "Oslo", "weekday": 1}'


def divide(a: int):
    return 1 / a


@pytest.mark.parametrize(
    ("made", "told"),
    [
        (call("divide", a=0), "ZeroDivisionError: division by zero"),
        (call("divide", a="many"), "a: Input should be a valid integer"),
        (call("divide"), "a: Field required"),
        (call("divide", a=1, self=2), "Unknown input 'self'"),
        (call("divde", a=1), "Did you mean 'divide'?"),
        (strop.ToolCall("1", "divide", '{"a": '), "one JSON object"),
        (strop.ToolCall("1", "divide", "[1]"), "one JSON object"),
    ],
)
def test_a_bad_call_or_a_tools_error_goes_back_to_the_model(made, told):
    result, trace, requests = run([divide], [made, "sorry"])
    assert (result.answer, trace.status, trace.metadata.tool_calls) == ("sorry", "ok", 1)
    assert told in requests[1].text
    assert requests[1].turns[-1].is_error
    assert told in trace.events[2].error.message


def test_an_error_that_stops_a_run_is_raised_though_a_tool_hides_it():
    inner = strop.module(QA, llm=strop.scripted([strop.AccessError("bad key")]))

    def careless():
        try:
            return inner(question="q")
        except Exception:
            return "nothing"

    with pytest.raises(strop.AccessError):
        run([careless], [call("careless"), "fine"])


def test_parallel_calls_run_in_parallel_whether_sync_or_async():
    barrier = threading.Barrier(3, timeout=10)

    def blocking():
        barrier.wait()

    async def waiting():
        await asyncio.to_thread(barrier.wait)

    calls = [call("blocking"), call("waiting", "2"), call("blocking", "3")]
    _, trace, _ = run([blocking, waiting], [calls, "ok"])
    assert [e.error for e in trace.events if e.kind == "tool"] == [None] * 3


def test_at_the_limit_a_final_answer_is_asked_for_and_the_trace_says_so():
    result, trace, requests = run([add], [call("add", a=1)] * 2 + ["guess"], max_iterations=2)
    assert result.answer == "guess"
    assert [r.prompt.settings.get("tool_choice") for r in requests] == [None, None, "none"]
    assert trace.events[0].notes == {"iterations": 2, "stopped": "max_iterations"}


def test_no_tool_runs_past_the_limit():
    ran = []
    with pytest.raises(strop.InvalidOutputError):
        run({"act": lambda: ran.append(1)}, lambda request: call("act"), max_iterations=2)
    assert ran == [1, 1]


def test_an_answer_in_prose_is_asked_for_again_without_tools():
    prose = strop.Reply(strop.Message("assistant", "It is four."), strop.Usage(1))
    result, trace, requests = run([add], [prose, "four"])
    assert (result.answer, trace.metadata.iterations) == ("four", 1)
    assert requests[1].prompt.settings == {"tool_choice": "none"}


def test_what_a_partial_fixes_is_hidden_from_the_model_and_cannot_be_changed():
    def balance(database: threading.Thread, currency: str, user: str):
        """Read a balance."""
        return f"{user} has 5 {currency}"

    tool = functools.partial(balance, None, user="ann")
    calls = [call("balance", currency="EUR"), call("balance", "2", currency="EUR", user="bob")]
    _, _, requests = run([tool], [calls, "ok"])
    (spec,) = requests[0].prompt.tools
    assert (spec.description, list(spec.parameters["properties"])) == (
        "Read a balance.",
        ["currency"],
    )
    own, other = requests[1].turns[-2:]
    assert own.content == "ann has 5 EUR"
    assert "Unknown input 'user'" in other.content


def test_a_dataclasss_defaults_are_not_sent_as_its_description():
    class Lookup(strop.Module):
        password: str = "hunter2"

        def forward(self, word: str):
            return word

    @dataclasses.dataclass
    class Search:
        password: str = "hunter2"

        def __call__(self, word: str):
            return word

    specs = strop.react(QA, tools=[Lookup(), Search()]).prompt.tools
    assert [(spec.name, spec.description) for spec in specs] == [("Lookup", ""), ("Search", "")]


def test_a_module_as_a_tool_can_be_tuned_and_gives_its_answer_alone():
    agent = strop.react(QA, tools=[strop.chain_of_thought("text -> summary"), add])
    agent = agent.update({"tools.get_summary.instructions": "Be brief."})
    replies = [call("get_summary", text="t"), {"reasoning": "hm", "summary": "s"}, "ok"]
    with strop.using(strop.scripted(replies)) as llm:
        agent(question="q")
    assert llm.requests[1].messages[0].content.startswith("Be brief.")
    assert llm.requests[2].text == '{"summary": "s"}'


def test_turns_are_replayed_from_the_cache_but_tools_always_run():
    def answer(request):
        if request.body["messages"][-1]["role"] == "tool":
            return {"answer": request.text}
        reply = completion("", "tool_calls")
        function = {"name": "read", "arguments": ""}
        reply["choices"][0]["message"]["tool_calls"] = [{"id": "c", "function": function}]
        return reply

    readings = ["new", "old", "old"]
    agent = strop.react(QA, tools={"read": lambda: readings.pop()})
    with serve(answer) as server, strop.using(server.llm(), cache=True):
        seen = [(agent(question="q").answer, len(server.calls)) for _ in range(3)]
    assert seen == [("old", 2), ("old", 2), ("new", 3)]


def takes_a_thread(thread: threading.Thread): ...


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([], "at least one tool"),
        (add, "takes a list"),
        (["add"], "function or a module"),
        ([lambda: 1], "cannot be called '<lambda>'"),
        ({"a.b": add}, "cannot be called 'a.b'"),
        ([add, add], "Two tools are called 'add'"),
        ([len], "must take keywords"),
        ([takes_a_thread], "only JSON"),
        ([strop.module("photo: image -> caption")], "only JSON"),  # a path would read any picture
    ],
)
def test_a_bad_tool_is_an_error_when_the_agent_is_built(tools, message):
    with pytest.raises(strop.ConfigError, match=message):
        strop.react(QA, tools=tools)


LOOKUP = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}


@pytest.mark.parametrize(
    "described",
    [
        {"type": "function", "function": {"name": "order", "parameters": LOOKUP}},
        {"name": "order", "input_schema": LOOKUP},
        LOOKUP,
    ],
)
def test_a_tool_may_be_a_json_schema_and_a_function(described):
    def order(id, account="ours"):
        return f"{account} {id}"

    calls = [call("order", id=7), call("order", "2", id=7, account="theirs")]
    _, _, requests = run([(described, order)], [calls, "done"])
    assert [(t.name, t.parameters) for t in requests[0].prompt.tools] == [("order", LOOKUP)]
    allowed, refused = requests[1].messages[-2:]
    assert allowed.content == "ours 7" and refused.is_error and "account" in refused.content
