"""Every fault gets its cause: try again, fail the row, or stop the run."""

import gzip
import json
import socket
import time
from email.utils import formatdate

import pytest
from aiohttp import web
from canned import FORMATS, KEY, Events, ask, saying, serve

import strop
from strop.models.providers import transport
from strop.runtime.errors import AccessError, ContextOverflowError, ProviderError, RefusedError
from strop.runtime.messages import Prompt


def error(message="No", **fields):
    return {"error": {"message": message, **fields}}


async def failure(reply, provider="openai", on_text=None, **settings):
    async with serve(reply) as server:
        with pytest.raises(strop.StropError) as raised:
            await server.llm(provider, **settings).complete(ask(), on_text)
    return raised.value


QUOTA_WORDS = "You exceeded your current quota, please check your plan and billing details."


def gemini_quota(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "36s"}]
    return 429, error(QUOTA_WORDS, status="RESOURCE_EXHAUSTED", details=details)


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        ((401, error("Bad key")), AccessError, "Check api_key"),
        ((400, error(details=[{"reason": "API_KEY_INVALID"}])), AccessError, "Check api_key"),
        ((404, error(code="model_not_found")), AccessError, "model's name"),
        ((400, error("x is not a valid model ID")), AccessError, "model's name"),
        ((429, error(QUOTA_WORDS, code="insufficient_quota")), AccessError, "out of quota"),
        (
            (429, error(details={"error_code": "enforced_spend_limit_reached"})),
            AccessError,
            "quota",
        ),
        ((400, error("Your credit balance is too low")), AccessError, "out of quota"),
        ((402, error()), AccessError, "out of quota"),
        ((200, error(code=402)), AccessError, "out of quota"),
        (gemini_quota("GenerateRequestsPerDayPerProject"), AccessError, "out of quota"),
        ((400, error("`temperature` is deprecated")), AccessError, "setting 'temperature'"),
        ((400, error(param="max_output_tokens")), AccessError, "setting 'max_tokens'"),
        ((400, {"error": '"m" does not support tools'}), AccessError, "support tools"),
        ((400, error(code="context_length_exceeded")), ContextOverflowError, "HTTP 400"),
        ((400, error("prompt is too long: 9 > 8")), ContextOverflowError, "9 > 8"),
        ((400, error("maximum context length is 8; lower max_tokens")), ContextOverflowError, "8"),
        (
            (400, {"error": "the input length exceeds the context length"}),
            ContextOverflowError,
            "input",
        ),
        ((400, error("9 is longer than the model's context length")), ContextOverflowError, "9"),
        ((400, error("This model's maximum prompt length is 8")), ContextOverflowError, "8"),
        ((400, error("Filtered", code="content_filter")), RefusedError, "Filtered"),
        ((403, error("Flagged", metadata={"flagged_input": "x"})), RefusedError, "Flagged"),
        ((200, error(code="bio_policy")), RefusedError, "No"),
        ((200, error(code="misalignment_policy_violation")), RefusedError, "No"),
        ((200, error(code="image_content_policy_violation")), RefusedError, "No"),
        ((429, error(type="exceeded_current_quota_error")), AccessError, "out of quota"),
        ((400, error("prompt exceeded max context length by 9")), ContextOverflowError, "by 9"),
        (
            (400, error(metadata={"raw": json.dumps(error("Unsafe", code="content_filter"))})),
            RefusedError,
            "No: Unsafe",
        ),
    ],
)
async def test_a_fault_that_no_retry_would_mend(reply, kind, words):
    raised = await failure(reply, temperature=1, max_tokens=5)
    assert type(raised) is kind and words in str(raised)


@pytest.mark.parametrize(
    ("reply", "status", "retryable", "wait"),
    [
        ((429, error(), {"retry-after": "7"}), 429, True, 7),
        ((429, error(), {"retry-after": "7", "retry-after-ms": "250"}), 429, True, 0.25),
        ((429, error(), {"retry-after": "nan"}), 429, True, None),
        (gemini_quota("GenerateRequestsPerMinutePerProject"), 429, True, 36),
        ((529, error(type="overloaded_error")), 529, True, None),
        ((502, "<html>Bad gateway</html>"), 502, True, None),
        ((500, error(), {"x-should-retry": "false"}), 500, False, None),
        ((400, error("This image is damaged")), 400, False, None),
        ((200, error(code=502)), 502, True, None),
    ],
)
async def test_a_fault_of_the_providers_carries_its_advice(reply, status, retryable, wait):
    raised = await failure(reply, temperature=1)
    assert type(raised) is ProviderError
    assert (raised.status, raised.retryable, raised.retry_after) == (status, retryable, wait)


async def test_a_wait_may_be_given_as_a_date():
    raised = await failure((503, "", {"retry-after": formatdate(time.time() + 3600, usegmt=True)}))
    assert 3000 < raised.retry_after <= 3600


@pytest.mark.parametrize("provider", FORMATS)
@pytest.mark.parametrize(
    "body", ["", '{"choices": [{"mess', "[]", "{}", '{"choices": []}', error()]
)
async def test_http_200_without_an_answer_is_tried_again(provider, body):
    raised = await failure((200, body), provider)
    assert type(raised) is ProviderError and raised.retryable


@pytest.mark.parametrize("on_text", [None, len])
@pytest.mark.parametrize(
    "sent", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{", b"?\r\n\r\n"]
)
async def test_a_broken_connection_is_tried_again(sent, on_text):
    async def hang_up(request):
        request.transport.write(sent)
        request.transport.close()
        return web.Response()

    raised = await failure(hang_up, on_text=on_text)
    assert type(raised) is ProviderError and raised.retryable and not raised.unreachable


@pytest.mark.parametrize("provider", ["compatible", "ollama"])
async def test_a_server_that_is_not_there_is_unreachable(provider):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(ProviderError, match=f"Cannot reach {url}") as raised:
            await strop.chat(f"{provider}/m", base_url=url).complete(ask())
    assert raised.value.unreachable


async def test_a_reply_is_limited_in_size_also_when_compressed_or_streamed(monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 2**20)
    large = saying("compatible", "x" * 2**21)

    async def compressed(request):
        body = gzip.compress(json.dumps(large).encode())
        return web.Response(body=body, headers={"content-encoding": "gzip"})

    for reply, on_text in [(large, None), (compressed, None), (Events([large]), len)]:
        raised = await failure(reply, "compatible", on_text)
        assert "larger than 1 MiB" in str(raised) and not raised.retryable


@pytest.mark.parametrize("provider", ["compatible", "openai"])
async def test_a_reply_is_limited_in_depth(provider):
    raised = await failure((200, '{"error": ' + "[" * 10**6), provider)
    assert "nested too deeply" in str(raised) and not raised.retryable


@pytest.mark.parametrize("reply", [(401, error(f"Bad {KEY}")), (500, "." * 590 + KEY), (200, KEY)])
async def test_an_echoed_key_is_not_in_the_error(reply):
    assert KEY[:9] not in str(await failure(reply))


@pytest.mark.parametrize("slash", ["%2F", "%2f", "&#47;", "\\\\/", "\\u002F"])
async def test_an_echoed_key_is_removed_however_it_is_escaped(slash):
    key = "sk-1a2b3c4d5e6f/7g8h9i0j1k2l"
    said = str(await failure((400, error(key.replace("/", slash))), api_key=key))
    assert "1a2b3c" not in said and "7g8h9i" not in said


async def test_a_row_that_the_server_quotes_does_not_stop_the_run():
    quoted = {"msg": "Too long", "input": {"temperature": 0, "text": "Unknown model?"}}
    assert type(await failure((422, {"detail": [quoted]}), temperature=0)) is ProviderError


async def test_an_error_at_the_top_of_a_200_reply_gets_its_cause():
    reply = {"object": "error", "message": "The maximum context length is 8", "code": 400}
    assert type(await failure((200, reply), "compatible")) is ContextOverflowError


@pytest.mark.parametrize(
    "choice",
    [
        b'{"message": {"content": "Hi \\ud83d"}, "finish_reason": "length"}',
        b'{"message": {"content": "Hi \xf0\x9f"}, "finish_reason": "length"}',
        b'{"message": {"content": "Hi"}, "logprobs": [-Infinity], "finish_reason": "max_tokens"}',
        b'{"finish_reason": "length"}',
    ],
)
async def test_a_reply_that_was_cut_anywhere_is_truncated(choice):
    async def reply(request):
        return web.Response(body=b'{"choices": [%s]}' % choice)

    async with serve(reply) as server:
        assert (await server.llm("compatible").complete(ask())).finish == "truncated"


async def test_an_error_is_short_and_cannot_steer_a_terminal():
    text = str(await failure((500, error("\x1b[2J" + "long " * 10**5))))
    assert len(text) < 1000 and "\x1b" not in text


SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}


@pytest.mark.parametrize("code", ["tool_use_failed", "json_validate_failed"])
async def test_a_bad_sample_is_tried_again_and_leaves_the_schema_on(code):
    bad = (
        400,
        error("It did not match the schema", code=code, failed_generation="input is too long"),
    )
    async with serve(bad, saying("compatible")) as server:
        llm, request = server.llm("compatible"), ask(Prompt(schema=SCHEMA))
        with pytest.raises(strop.InvalidOutputError) as raised:
            await llm.complete(request)
        await llm.complete(request)
    assert raised.value.retryable
    assert ["response_format" in seen.body for seen in server.seen] == [True, True]


async def test_an_older_claude_gets_the_schema_in_its_instructions():
    refusal = 400, error("'claude-3-haiku-20240307' does not support output format.")
    async with serve(refusal, saying("anthropic")) as server:
        await server.llm("anthropic").complete(ask(Prompt(schema=SCHEMA)))
    assert "JSON Schema" in server.seen[1].body["system"][0]["text"]
