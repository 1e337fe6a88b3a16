import asyncio
import json
import re
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stand_in import serve

import strop
from strop.models.protocol import ModelProfile

qa = strop.module("question -> answer")


class Typist:
    """A model that writes each of its texts a letter at a time. All but the last break off."""

    name = "typist"

    def __init__(self, *texts, then=None):
        self.texts, self.then, self.settings = list(texts), then, {}

    async def profile(self):
        return ModelProfile(
            identity=None, queue=f"typist {id(self)}", max_retries=len(self.texts) - 1
        )

    async def complete(self, request, on_text=None):
        for letter in (text := self.texts.pop(0)):
            on_text(letter)
        if self.texts:
            raise strop.ProviderError("broke off", retryable=True, retry_after=0.001)
        if self.then:
            await self.then()
        return strop.Reply(strop.Message("assistant", text), strop.Usage(1))

    def cost(self, usage):
        return None


def partials(signature, *texts):
    updates = strop.module(signature, llm=Typist(*texts)).stream(question="q")
    return [dict(update.outputs) for update in updates if update.kind == "partial"]


def test_text_grows_while_numbers_choices_and_items_come_whole():
    signature = "question -> t, n: int, c: enum('lo', 'low'), l: list[int]"
    seen = partials(signature, '{"t": "ab", "n": 120, "c": "low", "l": [10, 20]}')
    values = {name: [each[name] for each in seen] for name in "tncl"}
    changes = {name: [*dict.fromkeys(map(json.dumps, all))] for name, all in values.items()}
    assert changes == {
        "t": ['""', '"a"', '"ab"'],
        "n": ["null", "120"],
        "c": ["null", '"low"'],
        "l": ["null", "[]", "[10]", "[10, 20]"],
    }


# A control character before a letter may be LaTeX, and is sent back for a repair.
TEXTS = st.text(max_size=12).filter(lambda text: not re.search(r"[\b-\r][a-zA-Z]", text))


@given(TEXTS, st.floats(allow_nan=False, allow_infinity=False), st.booleans())
def test_a_partial_never_shows_what_the_answer_does_not_hold(text, number, escaped):
    reply = json.dumps({"n": number, "t": text}, ensure_ascii=escaped)
    seen = partials("question -> n: float, t", reply)
    assert all(text.startswith(each["t"] or "") and each["n"] == number for each in seen)
    assert seen[-1] == {"n": number, "t": text}


def test_thoughts_and_fences_are_not_taken_for_the_answer():
    reply = '<think>{"answer": "no"}</think>\n```json\n{"answer": "ok"}\n```'
    assert [each["answer"] for each in partials("question -> answer", reply)] == ["", "o", "ok"]


def test_a_retry_begins_afresh():
    seen = partials("question -> answer", '{"answer": "x', '{"answer": "y"}')
    assert [each["answer"] for each in seen] == ["", "x", None, "", "y"]


def test_steps_and_tools_are_told_in_order():
    agent = strop.react("query -> answer", tools={"look": lambda: "found"})
    program = strop.pipeline(strop.module("question -> query"), agent)
    with strop.using(strop.scripted(["a", strop.ToolCall("1", "look", "{}"), "b"])):
        updates = program.stream(question="q")
    updates = list(updates)  # the model is that of the block in which it was asked for
    assert [(u.kind, u.path, u.outputs) for u in updates if u.kind != "partial"] == [
        ("step_start", "steps.0", None),
        ("step_end", "steps.0", {"query": "a"}),
        ("step_start", "steps.1", None),
        ("tool_start", "steps.1", None),
        ("tool_end", "steps.1", "found"),
        ("step_end", "steps.1", {"answer": "b"}),
        ("final", "", {"answer": "b"}),
    ]
    assert updates[-1].trace.usage.calls == 3


def test_a_failed_call_raises_after_its_partials_and_has_no_final_update():
    async def fail():
        raise strop.ProviderError("ended early")

    kinds = []
    with strop.using(Typist('{"answer": "a', then=fail)), pytest.raises(strop.ProviderError):
        for update in qa.stream(question="q"):
            kinds.append(update.kind)
    assert set(kinds) == {"partial"}


def test_a_cached_reply_arrives_as_one_partial():
    with serve() as server, strop.using(server.llm(), cache=True):
        qa(question="hi")
        updates = [(update.kind, update.outputs.answer) for update in qa.stream(question="hi")]
    assert (updates, len(server.calls)) == ([("partial", "hi"), ("final", "hi")], 1)


@pytest.fixture
def cancelled():
    """Set once a call to the model in use, which never finishes, is cancelled."""
    event = threading.Event()

    async def forever():
        try:
            await asyncio.Event().wait()
        finally:
            event.set()

    with strop.using(Typist('{"answer": "a', then=forever)):
        yield event


def test_updates_come_before_the_end_and_leaving_cancels_the_call(cancelled):
    for _ in qa.stream(question="q"):
        break
    assert cancelled.wait(10)


async def test_closing_an_async_stream_cancels_the_call(cancelled):
    updates = qa.astream(question="q")
    assert (await anext(updates)).kind == "partial"
    await updates.aclose()
    assert cancelled.is_set()


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_stream_inside_a_forward_is_part_of_the_rows_trace(concurrency):
    class Reader(strop.Module):
        inner: strop.Module = qa

        def forward(self, question: str):
            *_, final = self.inner.stream(question=question)
            return {"answer": str([event.parent for event in final.trace.events])}

    rows, llm = [{"question": "q", "target": "[None, 0]"}], strop.scripted("a")
    result = strop.evaluate(
        Reader(), rows, lambda p, row: p.answer == row.target, llm=llm, concurrency=concurrency
    )
    assert result.mean_score == 1
    assert [event.path for event in result.trace(1).events] == ["", "inner", "inner"]


def test_a_stream_inside_a_stream_is_heard_by_both():
    class Reader(strop.Module):
        inner: strop.Module = qa

        def forward(self, question: str):
            return [u.outputs for u in self.inner.stream(question=question)][-2]

    with strop.using(strop.scripted("a")):
        updates = list(Reader().stream(question="q"))
    assert updates[-1].outputs == {"answer": "a"}
    assert "partial" in [update.kind for update in updates]
