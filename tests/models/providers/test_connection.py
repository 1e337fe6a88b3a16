"""What goes over the connection: keys, streams for long calls, and extras that may be refused."""

import asyncio
import json
import socket

import pytest
from aiohttp import web
from canned import FORMATS, KEY, ask, saying, serve

import strop
from strop.models.providers import remote, transport
from strop.runtime.messages import Message, Prompt


@pytest.mark.parametrize(
    "make",
    [
        lambda value: strop.chat("openai/m", spare=value),
        lambda value: strop.chat("openai/m", extra_body={"routes": [{"to": value}]}),
        lambda value: strop.embedder("openai/m", spare=value),
        lambda value: strop.module("q -> a", settings={"spare": value}),
    ],
)
def test_a_model_is_no_setting(make):
    with pytest.raises(strop.ConfigError, match="strop.fallback") as raised:
        make(strop.chat("anthropic/m", api_key=KEY))
    assert KEY not in str(raised.value)


async def test_a_key_that_expires_is_fetched_for_each_request_and_never_shown():
    tokens = (f"{KEY}-{n}" for n in range(3))
    async with serve(saying("azure"), (401, {"error": f"{KEY}-1 has expired"})) as server:
        llm = server.llm("azure", api_key=lambda: next(tokens))
        await llm.complete(ask())
        with pytest.raises(strop.AccessError, match="has expired") as raised:
            await llm.complete(ask())
    assert [s.headers["authorization"] for s in server.seen] == [f"Bearer {KEY}-{n}" for n in "01"]
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("function", [lambda: None, lambda: "a\nb", lambda: 1 / 0])
async def test_a_key_function_that_fails_stops_the_run(function):
    async with serve(saying("openai")) as server:
        with pytest.raises(strop.AccessError, match="api_key function"):
            await server.llm("openai", api_key=function).complete(ask())


@pytest.mark.parametrize("settings", [{"reasoning_effort": "high"}, {"max_tokens": 32_000}])
async def test_a_call_that_may_be_long_is_streamed(settings):
    async with serve(FORMATS["anthropic"]("Hello")[1]) as server:
        reply = await server.llm("anthropic", **settings).complete(ask())
    assert server.seen[0].body["stream"] and reply.message.content == "Hello"


async def test_a_slow_model_is_streamed_until_the_server_refuses_that(monkeypatch):
    monkeypatch.setattr(remote, "SLOW_SECONDS", 0)
    refusal = 400, {"error": {"message": "You must be verified to stream this model"}}
    async with serve(saying("openai"), refusal, saying("openai")) as server:
        llm = server.llm("openai")
        for _ in range(3):
            await llm.complete(ask())
    assert ["stream" in seen.body for seen in server.seen] == [False, True, False, False]


async def test_a_gateway_that_refuses_breakpoints_gets_none():
    refusal = 400, {"error": {"message": "Unknown parameter: 'prompt_cache_options'"}}
    async with serve(refusal, saying("openai")) as server:
        await server.llm("openai", "gpt-6-luna").complete(ask(Prompt((Message("system", "S"),))))
    assert ["prompt_cache" in json.dumps(seen.body) for seen in server.seen] == [True, False]


async def test_connections_are_kept_alive(monkeypatch):
    made, make = [], transport._kept_alive
    monkeypatch.setattr(transport, "_kept_alive", lambda to: made.append(make(to)) or made[-1])
    async with serve(saying("compatible")) as server:
        await server.llm("compatible").complete(ask())
    with make((socket.AF_INET, socket.SOCK_STREAM, 0)) as probe:
        assert made and probe.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


async def test_long_texts_are_embedded_within_the_cap_on_a_request():
    async def vectors(request):
        data = [{"embedding": [int(text[:2])]} for text in (await request.json())["input"]]
        return web.json_response({"data": data, "usage": {"prompt_tokens": 1}})

    texts = [f"{n:02}" + "x" * 8000 for n in range(64)]
    async with serve(vectors) as server:
        small = strop.embedder("openai/e", base_url=server.url, api_key=KEY)
        found, usage = await small.embed_with_usage(texts)
    assert found == [[n] for n in range(64)] and usage.calls == usage.input_tokens == 2


async def test_geminis_embeddings_have_usage():
    reply = {"embeddings": [{"values": [1]}], "usageMetadata": {"promptTokenCount": 7}}
    async with serve(reply) as server:
        small = strop.embedder("gemini/e", base_url=server.url, api_key=KEY)
        assert (await small.embed_with_usage(["a"]))[1].input_tokens == 7


async def test_a_request_that_is_given_up_on_leaves_its_reply_to_no_other():
    async def slowly(request):
        await asyncio.sleep(0.2)
        return web.json_response(saying("compatible", "Late"))

    async with serve(slowly, saying("compatible", "Mine")) as server:
        llm = server.llm("compatible")
        first = asyncio.create_task(llm.complete(ask()))
        while not server.seen:
            await asyncio.sleep(0.001)
        first.cancel()
        await asyncio.wait([first])
        assert (await llm.complete(ask())).message.content == "Mine"


async def test_a_connection_is_used_again_also_after_an_error_or_an_interim_reply():
    peers = []

    async def hinting(request):
        peers.append(request.transport.get_extra_info("peername"))
        request.transport.write(b"HTTP/1.1 103 Early Hints\r\n\r\n")
        return web.json_response(saying("compatible"), status=500 if len(peers) == 1 else 200)

    async with serve(hinting) as server:
        llm = server.llm("compatible")
        with pytest.raises(strop.ProviderError):
            await llm.complete(ask())
        assert (await llm.complete(ask())).message.content == "Hello"
    assert peers[0] == peers[1]


async def test_a_large_body_that_is_refused_unread_gets_the_servers_reason():
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 401 No\r\nContent-Length: 8\r\n\r\nWho's it")
        await done.wait()
        writer.close()

    done = asyncio.Event()
    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        llm = strop.chat("anthropic/m", base_url=url, api_key=KEY)
        with pytest.raises(strop.AccessError, match="Who's it"):
            await asyncio.wait_for(llm.complete(ask(text="x" * 30_000_000)), 20)
        done.set()
