"""What attempts cost, and how long they may go on."""

import asyncio

import canned
import pytest
import stand_in
from aiohttp import web

import strop
from strop.models import retry

PROGRAM = strop.module("q -> answer")
ROWS = [{"q": str(n), "target": str(n)} for n in range(10)]
NO_ANSWER = {"choices": [], "usage": {"prompt_tokens": 10_000, "completion_tokens": 10_000}}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)


def run(llm, rows=ROWS, program=PROGRAM, **options):
    return strop.evaluate(program, rows, strop.detect_match(), llm=llm, **options)


@pytest.mark.parametrize(("cap", "requests"), [(0.03, 2), (0.11, 6)])
def test_replies_with_no_answer_are_spent_from_the_budget(cap, requests):
    with stand_in.serve(lambda call: NO_ANSWER) as server:
        result = run(server.llm(price=(1, 1)), budget=strop.Budget(max_cost=cap))
    assert len(server.calls) == result.spent.calls == requests
    assert result.spent.cost == pytest.approx(0.02 * requests)


def test_a_reply_includes_what_the_attempts_before_it_were_billed():
    with stand_in.serve(lambda call: NO_ANSWER if call.number == 1 else stand_in.echo(call)) as s:
        first, again = (run(s.llm(price=(1, 1)), ROWS[:1]) for _ in range(2))
    assert (first.mean_score, first.spent.calls, first.spent.total_tokens) == (1, 2, 20_015)
    assert again.usage == first.usage


def test_a_model_that_keeps_writing_bad_samples_fails_the_row_as_invalid_output():
    with stand_in.serve(lambda call: stand_in.fault(400, code="tool_use_failed")) as server:
        result = run(server.llm(), ROWS[:1])
    assert (len(server.calls), result.trace("1").error.cause) == (3, "invalid output")


async def stall(call):
    await asyncio.sleep(600)


@pytest.mark.parametrize(
    ("options", "most"),
    [({"timeout": 0.2}, 2), ({"deadline": 0.2}, 1), ({"timeout": 0.2, "deadline": 0.5}, 3)],
)
def test_a_plain_call_gives_up_in_time_for_a_service(options, most):
    with stand_in.serve(stall) as server, pytest.raises(strop.TimedOutError):
        strop.module("q -> answer", llm=server.llm(**options))(q="1")
    assert len(server.calls) <= most


def test_a_plain_call_does_not_wait_out_a_long_rate_limit():
    limited = lambda call: stand_in.fault(429, headers={"retry-after": "60"})  # noqa: E731
    with stand_in.serve(limited) as server, pytest.raises(strop.ProviderError, match="1 attempt"):
        strop.module("q -> answer", llm=server.llm())(q="1")


def test_a_call_times_out_on_silence_and_not_while_its_reply_arrives(monkeypatch):
    monkeypatch.setattr(retry, "TIMEOUT", 0.5)

    async def answer(call):
        if call.number == 1:
            await stall(call)
        whole = web.json_response(stand_in.completion(stand_in.echo(call))).body
        await (response := web.StreamResponse()).prepare(call.request)
        for _ in range(14):
            await response.write(b" ")
            await asyncio.sleep(0.05)
        await response.write(whole)
        return response

    with stand_in.serve(answer) as server:
        assert run(server.llm(), ROWS[:1]).mean_score == 1
    assert len(server.calls) == 2


@pytest.mark.parametrize(("instructions", "alone"), [("Think. " * 600, True), ("Think.", False)])
def test_a_long_prefix_is_written_by_one_request_before_the_others_go(instructions, alone):
    crowds = []

    async def answer(call):
        await asyncio.sleep(0.2)
        crowds.append(server.active)
        return stand_in.echo(call)

    with stand_in.serve(answer) as server:
        llm = strop.chat("openai/m", api="chat", base_url=server.url, api_key="none")
        run(llm, program=strop.module("q -> answer", instructions=instructions))
    assert (crowds[0] == 1) == alone and server.peak > 1


def test_an_answer_of_no_tokens_is_not_taken_to_be_free():
    none = {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    with stand_in.serve(lambda call: stand_in.completion(stand_in.echo(call)) | none) as server:
        with pytest.raises(strop.ConfigError, match="does not report its usage"):
            run(server.llm(price=(1, 1)), budget=strop.Budget(max_cost=1))
        assert run(server.llm(price=(1, 1))).usage.cost is None


@pytest.mark.parametrize(("code", "requests"), [("server_error", 3), ("bio_policy", 1)])
@pytest.mark.parametrize("provider", ["openai", "compatible"])
async def test_an_error_that_comes_with_usage_is_billed(provider, code, requests):
    used = NO_ANSWER["usage"] | {"input_tokens": 10_000, "output_tokens": 10_000}
    async with canned.serve({"error": {"code": code}, "usage": used}) as server:
        llm = server.llm(provider, price=(1, 1))
        result = await strop.aevaluate(PROGRAM, ROWS[:1], strop.detect_match(), llm=llm)
    assert len(server.seen) == result.spent.calls == requests
    assert result.spent.cost == pytest.approx(0.02 * requests)


def test_deepseeks_cache_hits_have_the_cached_price():
    used = {"usage": {"prompt_tokens": 10, "completion_tokens": 1, "prompt_cache_hit_tokens": 9}}
    with stand_in.serve(lambda call: stand_in.completion(stand_in.echo(call)) | used) as server:
        assert run(server.llm(price=(1e6, 0, 0)), ROWS[:1]).usage.cost == pytest.approx(1)
