"""What holds for every provider, whatever its format."""

import base64
import json
from functools import reduce
from operator import getitem

import pytest
from canned import FORMATS, Events, ask, chat_completion, saying, serve

import strop
from strop.models.protocol import Request
from strop.runtime.errors import AccessError, ProviderError
from strop.runtime.messages import Attachment, Message, Prompt, ToolSpec
from strop.runtime.usage import Usage

every = pytest.mark.parametrize("provider", FORMATS)
SCHEMA = strop.signature("question -> city").schema
TOOL = ToolSpec("weather", "Now", {"type": "object", "properties": {"city": {"type": "string"}}})
SUMMARY = {"type": "summary_text", "text": "Hm."}
CALLS = [("a", "weather", {"city": "Rome"}), ("b", "weather", {"city": "Oslo"})]


@every
async def test_cached_and_reasoning_tokens_are_counted_once(provider):
    async with serve(saying(provider, "Olá")) as server:
        reply = await server.llm(provider).complete(ask())
    assert (reply.message.content, reply.finish) == ("Olá", "stop")
    usage = reply.usage
    assert (usage.calls, usage.input_tokens, usage.total_tokens, usage.cost) == (1, 10, 30, None)
    if provider != "ollama":
        assert (usage.cached_input_tokens, usage.reasoning_tokens) == (5, 8)


async def test_missing_usage_is_unknown():
    async with serve(saying("compatible") | {"usage": None}) as server:
        assert (await server.llm("compatible", price=(1, 1)).complete(ask())).usage == Usage(1)


@every
async def test_no_setting_is_sent_that_was_not_given(provider):
    async with serve(saying(provider)) as server:
        await server.llm(provider).complete(ask())
    sent = json.dumps(server.seen[0].body).lower()
    assert not [word for word in ("temperature", "top", "seed", "think", "effort") if word in sent]
    assert ("tokens" in sent) == (provider == "anthropic")


@every
async def test_a_prompts_settings_go_on_top_of_the_models(provider):
    async with serve(saying(provider)) as server:
        llm = server.llm(provider, temperature=0.25, max_tokens=77, reasoning_effort="low")
        await llm.complete(ask(Prompt(settings={"temperature": 0.75})))
    sent = json.dumps(server.seen[0].body).lower()
    assert "0.75" in sent and "0.25" not in sent and "77" in sent and '"low"' in sent


@every
@pytest.mark.parametrize("calls", [(), CALLS], ids=["text", "tools"])
async def test_a_stream_gives_the_reply_of_a_plain_call(provider, calls):
    pieces = []
    async with serve(*FORMATS[provider]("Olá,\nmundo", calls)) as server:
        llm = server.llm(provider, price=(1, 2))
        assert await llm.complete(ask()) == await llm.complete(ask(), pieces.append)
    assert pieces == ["Olá,\n", "mundo"]


@every
async def test_a_stream_without_its_end_is_tried_again(provider):
    _, events = FORMATS[provider]("Hello")
    end = -3 if events[-1] == "[DONE]" else -1  # from the finish reason on
    async with serve(type(events)(events[:end])) as server:
        with pytest.raises(ProviderError, match="ended before") as raised:
            await server.llm(provider).complete(ask(), len)
    assert raised.value.retryable


@every
async def test_an_error_within_a_stream_is_reported(provider):
    _, events = FORMATS[provider]("Hello")
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    async with serve(type(events)([events[0], error])) as server:
        with pytest.raises(ProviderError, match="Busy") as raised:
            await server.llm(provider).complete(ask(), len)
    assert (raised.value.status, raised.value.retryable) == (529, True)


async def test_a_stream_that_fails_keeps_the_usage_it_began_with():
    error = {"type": "error", "error": {"type": "overloaded_error"}}
    _, events = FORMATS["anthropic"]("Hello")
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 7, "output_tokens": 1}}}
    async with serve(type(events)([start, error])) as server:
        with pytest.raises(ProviderError) as raised:
            await server.llm("anthropic").complete(ask(), len)
    assert raised.value.usage.total_tokens == 8


async def test_a_server_that_cannot_stream_gives_its_text_at_once():
    pieces = []
    async with serve(saying("compatible")) as server:
        await server.llm("compatible").complete(ask(), pieces.append)
    assert pieces == ["Hello"]


async def test_an_error_of_the_listeners_is_not_blamed_on_the_server():
    async with serve(chat_completion("Hello")[1]) as server:
        with pytest.raises(ValueError, match="invalid literal"):
            await server.llm("compatible").complete(ask(), int)


@every
async def test_a_turn_with_tool_calls_goes_back_unchanged(provider):
    prompt = Prompt(tools=(TOOL,))
    async with serve(saying(provider, "Looking", CALLS)) as server:
        llm = server.llm(provider)
        turn = (await llm.complete(ask(prompt))).message
        results = [Message("tool", f"sunny {call.id}", call=call) for call in turn.tool_calls]
        await llm.complete(Request(prompt, (*ask().turns, turn, *results)))
    assert [(c.id, c.name, json.loads(c.arguments)) for c in turn.tool_calls] == CALLS
    sent = json.dumps(server.seen[1].body)
    assert json.dumps(turn.raw)[1:-1] in sent
    assert "sunny a" in sent and "sunny b" in sent
    if provider not in ("compatible", "openrouter", "ollama"):
        assert "sealed" in sent or "c2VhbGVk" in sent


async def test_openrouters_streamed_reasoning_goes_back_whole():
    _, events = chat_completion("Looking", CALLS)
    kind = {"type": "reasoning.text", "index": 0}
    pieces = [kind | {"text": "so "}, kind | {"text": "then"}, kind | {"signature": "sealed"}]
    thinking = [{"choices": [{"delta": {"reasoning_details": [piece]}}]} for piece in pieces]
    async with serve(Events(thinking + events)) as server:
        turn = (await server.llm("openrouter").complete(ask(), len)).message
    assert turn.raw["reasoning_details"] == [kind | {"text": "so then", "signature": "sealed"}]


@pytest.mark.parametrize("provider", ["ollama", "compatible", "openrouter"])
async def test_beside_tools_a_schema_is_no_grammar(provider):
    async with serve(saying(provider)) as server:
        llm = server.llm(provider)
        await llm.complete(ask(Prompt((), SCHEMA, (TOOL,))))
        await llm.complete(ask(Prompt((), SCHEMA, (TOOL,), {"tool_choice": "none"})))
    free, bound = (seen.body for seen in server.seen)
    assert free["tools"] and not free.keys() & {"format", "response_format"}
    assert '"city"' in free["messages"][0]["content"]
    assert bound.keys() & {"format", "response_format"}


@pytest.mark.parametrize(
    ("provider", "stop", "finish", "detail"),
    [
        ("openai", "max_output_tokens", "truncated", "max_tokens=20"),
        ("openai", "reasoning_deadline_exceeded", "truncated", "reasoning_deadline_exceeded"),
        ("openai", "content_filter", "refused", "content filter"),
        ("compatible", "length", "truncated", "max_tokens=20"),
        ("compatible", "content_filter", "refused", "content filter"),
        ("compatible", "something_new", "stop", ""),
        ("anthropic", "max_tokens", "truncated", "max_tokens=20"),
        ("anthropic", "model_context_window_exceeded", "truncated", "context window"),
        ("anthropic", "refusal", "refused", ""),
        ("gemini", "MAX_TOKENS", "truncated", "max_tokens=20"),
        ("gemini", "RECITATION", "refused", "RECITATION"),
        ("gemini", "ESCALATION", "refused", "ESCALATION"),
        ("gemini", "MODEL_ARMOR", "refused", "MODEL_ARMOR"),
        ("ollama", "length", "truncated", "max_tokens=20"),
    ],
)
async def test_a_reply_says_why_it_stopped(provider, stop, finish, detail):
    async with serve(*FORMATS[provider]("Hel", stop=stop)) as server:
        llm = server.llm(provider, max_tokens=20)
        reply = await llm.complete(ask())
        assert reply == await llm.complete(ask(), len)
    assert reply.finish == finish and detail in reply.detail and reply.usage.output_tokens == 20


@pytest.mark.parametrize(
    ("provider", "body"),
    [
        ("compatible", {"choices": [{"message": {"content": None, "refusal": "No way"}}]}),
        (
            "openai",
            {
                "output": [
                    {"type": "message", "content": [{"type": "refusal", "refusal": "No way"}]}
                ]
            },
        ),
        (
            "anthropic",
            {"content": [], "stop_reason": "refusal", "stop_details": {"explanation": "No way"}},
        ),
        ("gemini", {"promptFeedback": {"blockReason": "No way"}}),
    ],
)
async def test_a_refusal_keeps_its_reason(provider, body):
    async with serve(body) as server:
        reply = await server.llm(provider).complete(ask())
    assert reply.finish == "refused" and "No way" in reply.detail


async def test_ollama_may_not_drop_any_of_the_prompt():
    async with serve(saying("ollama", stop="length")) as server:
        reply = await server.llm("ollama", num_ctx=2048, max_tokens=500).complete(ask())
    body = server.seen[0].body
    assert (body["truncate"], body["shift"]) == (False, False)
    assert body["options"] == {"num_ctx": 2048, "num_predict": 500}
    assert "num_ctx" in reply.detail


async def test_ollama_takes_images_and_says_that_it_takes_no_pdf():
    def showing(media_type):
        return Request(Prompt(), (Message("user", "Hi", (Attachment(b"data", media_type),)),))

    async with serve(saying("ollama")) as server:
        await server.llm("ollama").complete(showing("image/png"))
        with pytest.raises(AccessError, match="no PDFs"):
            await server.llm("ollama").complete(showing("application/pdf"))
    assert server.seen[0].body["messages"][0]["images"] == [base64.b64encode(b"data").decode()]


@pytest.mark.parametrize(("provider", "model"), [("anthropic", "m"), ("openrouter", "anthropic/m")])
@pytest.mark.parametrize("demos", [(), (Message("user", "Q"), Message("assistant", "A"))])
async def test_claudes_prefix_is_cached_up_to_the_row(provider, model, demos):
    prompt = Prompt((Message("system", "S"), *demos))
    async with serve(saying(provider)) as server:
        await server.llm(provider, model).complete(ask(prompt))
    sent = json.dumps(server.seen[0].body)
    assert sent.count("cache_control") == 1
    assert f'"text": "{prompt.messages[-1].content}", "cache_control"' in sent


async def sent_to(provider, model, prompt=None, **settings):
    async with serve(saying(provider)) as server:
        await server.llm(provider, model, **settings).complete(ask(prompt))
    return server.seen[0].body


@pytest.mark.parametrize(
    ("model", "effort", "thinking", "level"),
    [
        ("claude-haiku-4-5", "low", {"type": "enabled", "budget_tokens": 2048}, None),
        ("claude-opus-4-5-20251101", "high", {"type": "enabled", "budget_tokens": 12288}, None),
        ("claude-sonnet-4-20250514", "minimal", {"type": "enabled", "budget_tokens": 1024}, None),
        ("claude-sonnet-4-5", "none", {"type": "disabled"}, None),
        ("claude-sonnet-4-6", "high", {"type": "adaptive"}, "high"),
        ("claude-sonnet-5-5", "none", {"type": "between_tools"}, None),
        ("claude-opus-5-5", "none", {"type": "adaptive"}, "low"),
    ],
)
async def test_each_claude_gets_the_thinking_that_it_takes(model, effort, thinking, level):
    body = await sent_to("anthropic", model, reasoning_effort=effort)
    assert (body["thinking"], body.get("output_config", {}).get("effort")) == (thinking, level)


@pytest.mark.parametrize(
    ("model", "effort", "config"),
    [
        ("gemini-2.5-flash", "medium", {"thinkingBudget": 8192}),
        ("gemini-2.5-flash-lite", "none", {"thinkingBudget": 0}),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128}),
        ("gemini-3.5-flash", "none", {"thinkingLevel": "MINIMAL"}),
        ("gemini-3.8-flash", "none", {"thinkingLevel": "LOW"}),
        ("gemini-3.8-flash", "high", {"thinkingLevel": "HIGH"}),
    ],
)
async def test_each_gemini_gets_the_thinking_that_it_takes(model, effort, config):
    body = await sent_to("gemini", model, reasoning_effort=effort)
    assert body["generationConfig"]["thinkingConfig"] == config


@pytest.mark.parametrize(("model", "asked"), [("gpt-6-luna", True), ("gpt-4.1", False)])
async def test_only_a_reasoning_model_is_asked_for_its_encrypted_reasoning(model, asked):
    body = await sent_to("openai", model)
    assert body.get("include") == (["reasoning.encrypted_content"] if asked else None)


async def test_gemini_gets_the_definitions_that_a_tool_refers_to():
    place = {"type": "string"}
    schema = {"type": "object", "properties": {"to": {"$ref": "#/definitions/Place"}}}
    tool = ToolSpec("go", "", schema | {"definitions": {"Place": place}})
    body = await sent_to("gemini", "m", Prompt(tools=(tool,)))
    sent = body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]
    assert (sent["properties"]["to"], sent["$defs"]) == (
        {"$ref": "#/$defs/Place"},
        {"Place": place},
    )


async def test_a_stream_with_a_finish_reason_needs_no_last_marker():
    body, events = FORMATS["compatible"]("Hello")
    async with serve(body, type(events)(events[:-1])) as server:
        llm = server.llm("compatible")
        assert await llm.complete(ask()) == await llm.complete(ask(), len)


async def test_parsed_content_and_thinking_that_is_only_in_the_total_are_read():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    async with serve({"choices": [{"message": {"content": {"a": 1}}}], "usage": usage}) as server:
        reply = await server.llm("compatible").complete(ask())
    assert json.loads(reply.message.content) == {"a": 1}
    assert (reply.usage.output_tokens, reply.usage.reasoning_tokens) == (105, 100)


@pytest.mark.parametrize(
    ("provider", "path", "thought"),
    [
        ("anthropic", ["content"], {"type": "thinking", "thinking": "Hm.", "signature": "x"}),
        ("openai", ["output"], {"type": "reasoning", "summary": [SUMMARY]}),
        ("gemini", ["candidates", 0, "content", "parts"], {"thought": True, "text": "Hm."}),
        ("compatible", ["choices", 0, "message"], {"reasoning_content": "Hm."}),
        ("ollama", ["message"], {"thinking": "Hm."}),
    ],
)
async def test_the_reasoning_behind_an_answer_is_kept_and_never_sent_back(provider, path, thought):
    turn = reduce(getitem, path, body := saying(provider))
    turn.update(thought) if isinstance(turn, dict) else turn.insert(0, thought)
    async with serve(body) as server:
        said = (await server.llm(provider).complete(ask())).message
        await server.llm(provider).complete(Request(Prompt(), (*ask().turns, said, *ask().turns)))
    assert said.content == "Hello" and said.reasoning.startswith("Hm.")
    assert "Hm." not in json.dumps(server.seen[-1].body)
