import base64
import json

import pytest
from canned import FORMATS, saying, serve
from hypothesis import given
from hypothesis import strategies as st

import strop
from strop.runtime.encoding import plain
from strop.runtime.transcripts import read_messages, read_request

ROME, OSLO = '{"city":"Rome"}', '{"city":"Oslo"}'
ASKED = {"role": "user", "content": "Weather?"}


def call(id, arguments):
    return {"id": id, "type": "function", "function": {"name": "weather", "arguments": arguments}}


CHAT = [
    {"role": "developer", "content": "Be brief."},
    ASKED,
    {"role": "assistant", "content": "Looking.", "tool_calls": [call("a", ROME), call("b", OSLO)]},
    {"role": "tool", "tool_call_id": "a", "content": "sun"},
    {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": "snow"}]},
]
REQUESTS = {
    "chat": {"messages": CHAT},
    "responses": {
        "instructions": "Be brief.",
        "input": [
            ASKED,
            {"type": "reasoning", "summary": []},
            {"role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
            {"type": "function_call", "call_id": "a", "name": "weather", "arguments": ROME},
            {"type": "function_call", "call_id": "b", "name": "weather", "arguments": OSLO},
            {"type": "function_call_output", "call_id": "a", "output": "sun"},
            {"type": "function_call_output", "call_id": "b", "output": "snow"},
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            ASKED,
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "x"},
                    {"type": "text", "text": "Looking."},
                    {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Rome"}},
                    {"type": "tool_use", "id": "b", "name": "weather", "input": {"city": "Oslo"}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": "sun"},
                    {"type": "tool_result", "tool_use_id": "b", "content": "snow"},
                ],
            },
        ],
    },
    "gemini": {
        "systemInstruction": {"role": "user", "parts": [{"text": "Be brief."}]},
        "contents": [
            {"parts": [{"text": "Weather?"}]},
            {
                "role": "model",
                "parts": [
                    {"text": "Hm.", "thought": True},
                    {"text": "Looking."},
                    {"functionCall": {"name": "weather", "args": {"city": "Rome"}}},
                    {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}},
                ],
            },
            {
                "role": "user",
                "parts": [
                    {"functionResponse": {"name": "weather", "response": {"output": said}}}
                    for said in ("sun", "snow")
                ],
            },
        ],
    },
}
MEANING = [
    ("user", "Weather?", [], None),
    ("assistant", "Looking.", [ROME, OSLO], None),
    ("tool", "sun", [], ROME),
    ("tool", "snow", [], OSLO),
]
BOT = strop.module("history: history -> answer", instructions="Help.")


def meaning(messages):
    return [
        (m.role, m.content, [c.arguments for c in m.tool_calls], m.call and m.call.arguments)
        for m in messages
    ]


@pytest.mark.parametrize("shape", REQUESTS)
def test_every_shape_reads_as_the_same_conversation(shape):
    messages = read_request(REQUESTS[shape])
    assert meaning(messages) == [("system", "Be brief.", [], None), *MEANING]
    assert strop.History(plain(messages)) == messages


@pytest.mark.parametrize("provider", FORMATS)
async def test_a_transcript_is_sent_on_whole_in_every_wire_format(provider):
    async with serve(saying(provider, '{"answer": "Mixed."}')) as server:
        await BOT.update({"llm": server.llm(provider)}).acall(history=CHAT)
    system, *turns = read_request(body := server.seen[0].body)
    assert system.role == "system" and system.content.startswith("Help.\n\nBe brief.")
    assert meaning(turns) == MEANING
    assert ("thoughtSignature" in json.dumps(body)) == ("contents" in body)


def test_reused_ids_and_missing_results_are_mended_for_sending():
    again = {"role": "assistant", "content": None, "tool_calls": [call("a", OSLO)]}
    demo = {"history": CHAT, "answer": "Mixed."}
    sent = BOT.update({"demos": [demo]}).render(history=[*CHAT, again, ASKED]).messages
    ids = [each.id for turn in sent for each in turn.tool_calls]
    assert len(set(ids)) == 5 and ids == [turn.call.id for turn in sent if turn.call]
    assert [turn.content for turn in sent[-2:]] == ["(no result)", "Weather?"]
    assert [turn.role for turn in sent].count("system") == 1


def test_an_image_from_a_tool_follows_its_result():
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(b"\xfb\xff")}
    image = {"type": "image", "source": source | {"data": source["data"].decode()}}
    result = {"type": "tool_result", "tool_use_id": "b", "content": [image]}
    sent = BOT.render(history=[*CHAT[:4], {"role": "user", "content": [result]}]).messages
    assert [turn.role for turn in sent[-3:]] == ["tool", "tool", "user"]
    assert sent[-1].attachments[0].data == b"\xfb\xff"


@pytest.mark.parametrize(
    ("turn", "why"),
    [
        ({"role": "customer", "content": "Hi"}, "A role is"),
        ({"role": "user", "text": "Hi"}, "needs a role and content"),
        ("Hi", "needs a role and content"),
        ({"role": "user", "content": [{"type": "input_audio"}]}, "input_audio cannot be sent"),
        (CHAT[3], "a call that no turn made"),
    ],
)
def test_what_cannot_be_sent_is_refused_by_its_turn(turn, why):
    with pytest.raises(strop.InputError, match=f"urn 2.*{why}"):
        strop.History([ASKED, turn])


WORDS = ["role", "content", "type", "parts", "tool_calls", "text", "user", "tool", "tool_use"]
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner),
    max_leaves=8,
)


@given(st.lists(JSON, max_size=3))
def test_a_lenient_reading_never_fails(turns):
    assert all(isinstance(each.content, str) for each in read_messages(turns, strict=False))
