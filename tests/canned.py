"""A loopback server that gives canned replies, and the same replies in each provider's format."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

import strop
from strop.models.protocol import Request
from strop.runtime.messages import Message, Prompt

KEY = "sk-test-0123456789abcdef"


@dataclass
class Seen:
    path: str
    headers: object
    body: dict


class Events(list):
    """A stream of server-sent events or, with `lines`, of JSON Lines."""

    lines = False

    def encoded(self):
        for event in self:
            data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
            name = (
                f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            )
            ping = ": ping\r\n\r\n" if "choices" in event else ""
            yield (f"{data}\n" if self.lines else f"{ping}{name}data: {data}\n\n").encode()


class Lines(Events):
    lines = True


class Server:
    """Gives its replies in turn, and the last one from then on."""

    def __init__(self, replies):
        self.replies, self.seen, self.digest, self.url = list(replies), [], "abc", None
        self.listed = []

    def llm(self, provider, model="m", **options):
        return strop.chat(
            f"{provider}/{model}", **{"base_url": self.url, "api_key": KEY, **options}
        )

    async def handle(self, request):
        if request.path == "/api/tags":
            return web.json_response({"models": [{"name": "m:latest", "digest": self.digest}]})
        if request.method == "GET":
            return web.json_response({"data": self.listed}, status=200 if self.listed else 404)
        self.seen.append(Seen(request.raw_path, request.headers, await request.json()))
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if callable(reply):
            return await reply(request)
        if isinstance(reply, Events):
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            for event in reply.encoded():
                await response.write(event)
            return response
        status, body, *headers = reply if isinstance(reply, tuple) else (200, reply)
        text = body if isinstance(body, str) else json.dumps(body)
        return web.json_response(text=text, status=status, headers=dict(*headers))


@asynccontextmanager
async def serve(*replies, tls=None):
    server = Server(replies)
    app = web.Application(client_max_size=2**26)
    app.router.add_route("*", "/{path:.*}", server.handle)
    runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    server.url = f"http{'s' if tls else ''}://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield server
    finally:
        await runner.cleanup()


def ask(prompt=None, text="Hi"):
    return Request(prompt or Prompt(), (Message("user", text),))


# Each of the following gives a reply and its stream. It used 10 input tokens of which 5 were
# cached, and 20 output tokens of which 8 were reasoning. `calls` are (id, name, arguments).


def halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def chat_completion(text, calls=(), stop=None):
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": compact(arguments)}}
        for id, name, arguments in calls
    ]
    said = {"role": "assistant", "content": text} | ({"tool_calls": made} if calls else {})
    stop = stop or ("tool_calls" if calls else "stop")
    usage = {
        "prompt_tokens": 10,
        "completion_tokens": 20,
        "total_tokens": 30,
        "prompt_tokens_details": {"cached_tokens": 5},
        "completion_tokens_details": {"reasoning_tokens": 8},
    }
    head = {"id": "c", "created": 1, "model": "m", "object": "chat.completion.chunk"}
    deltas = [{"role": "assistant"}, *({"content": half} for half in halves(text))]
    for index, call in enumerate(made):
        start = {**call, "index": index, "function": {**call["function"], "arguments": ""}}
        deltas.append({"tool_calls": [start]})
        for half in halves(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    events = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": stop}]})
    events += [head | {"choices": [], "usage": usage}, "[DONE]"]
    choices = [{"index": 0, "finish_reason": stop, "message": said}]
    return head | {"object": "chat.completion", "choices": choices, "usage": usage}, Events(events)


def response(text, calls=(), stop=None):
    part = {"type": "output_text", "text": text, "annotations": []}
    said = {"type": "message", "id": "m1", "role": "assistant", "status": "completed"}
    output = [
        {"type": "reasoning", "id": "r1", "summary": [], "encrypted_content": "sealed"},
        said | {"content": [part]},
        *(
            {"type": "function_call", "call_id": id, "name": name, "arguments": compact(arguments)}
            for id, name, arguments in calls
        ),
    ]
    body = {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "status": "incomplete" if stop else "completed",
        "incomplete_details": stop and {"reason": stop},
        "usage": {
            "input_tokens": 10,
            "output_tokens": 20,
            "total_tokens": 30,
            "input_tokens_details": {"cached_tokens": 5, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 8},
        },
    }
    where = {"item_id": "m1", "output_index": 1, "content_index": 0, "logprobs": []}
    events = [
        *({"type": "response.output_text.delta", "delta": half, **where} for half in halves(text)),
        *(
            {"type": "response.output_item.done", "output_index": index, "item": item}
            for index, item in enumerate(output)
        ),
        {"type": f"response.{body['status']}", "response": body},
    ]
    return body, Events(event | {"sequence_number": n} for n, event in enumerate(events))


def anthropic_message(text, calls=(), stop=None):
    blocks = [
        {"type": "thinking", "thinking": "hm", "signature": "sealed"},
        {"type": "text", "text": text},
        *({"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in calls),
    ]
    stop = stop or ("tool_use" if calls else "end_turn")
    read = {"input_tokens": 3, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 2}
    written = {"output_tokens": 20, "output_tokens_details": {"thinking_tokens": 8}}
    head = {"id": "m", "type": "message", "role": "assistant", "model": "m"}
    start = head | {"content": [], "usage": read | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(blocks):
        keys = [key for key in ("thinking", "signature", "text") if key in block]
        deltas = [{"type": f"{k}_delta", k: half} for k in keys for half in halves(block[k])]
        empty = block | dict.fromkeys(keys, "")
        if "input" in block:
            pieces = halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            empty["input"] = {}
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": written})
    body = head | {"content": blocks, "stop_reason": stop, "usage": read | written}
    return body, Events([*events, {"type": "message_stop"}])


def gemini_content(text, calls=(), stop=None):
    def content(parts, **more):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    thought = {"text": "hm", "thought": True}
    called = [
        {"functionCall": {"id": id, "name": name, "args": args}, "thoughtSignature": "c2VhbGVk"}
        for id, name, args in calls
    ]
    counts = {"promptTokenCount": 10, "cachedContentTokenCount": 5}
    usage = {"usageMetadata": counts | {"candidatesTokenCount": 12, "thoughtsTokenCount": 8}}
    events = [content([thought]), *(content([{"text": half}]) for half in halves(text))]
    events.append(content(called, finishReason=stop or "STOP") | usage)
    body = content([thought, {"text": text}, *called], finishReason=stop or "STOP") | usage
    return body, Events(events)


def ollama_chat(text, calls=(), stop=None):
    made = [{"id": id, "function": {"name": name, "arguments": args}} for id, name, args in calls]
    said = {"role": "assistant", "content": text} | ({"tool_calls": made} if calls else {})
    end = {"done": True, "done_reason": stop or "stop", "prompt_eval_count": 10, "eval_count": 20}
    events = [{"message": {"content": half}, "done": False} for half in halves(text)]
    return {"message": said, **end}, Lines([*events, {"message": said | {"content": ""}, **end}])


def compact(value):
    return json.dumps(value, separators=(",", ":"))


FORMATS = {
    "openai": response,
    "azure": response,
    "anthropic": anthropic_message,
    "gemini": gemini_content,
    "openrouter": chat_completion,
    "compatible": chat_completion,
    "ollama": ollama_chat,
}


def saying(provider, text="Hello", calls=(), stop=None):
    return FORMATS[provider](text, calls, stop)[0]
