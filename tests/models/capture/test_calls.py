"""The model calls that an app makes by itself, with the real SDKs, on loopback."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import anthropic
import openai
import pytest
import requests
from apps import KEY, serve
from google import genai

import strop
from strop.models import retry

ROWS = [{"question": f"q{n}", "target": "Hello"} for n in range(3)]
GPT, CLAUDE, GEMINI = "gpt-4o-mini", "claude-haiku-4-5", "gemini-2.5-flash"


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(retry, "LONGEST_WAIT", 0.001)


def run(function, rows=ROWS, metric=None, **options):
    app = strop.module_fn("question -> answer", function)
    return strop.evaluate(app, rows, metric or strop.detect_match(), progress=False, **options)


def traces(evaluation):
    return [evaluation.trace(id) for id in range(1, evaluation.n_rows + 1)]


def turns(question):
    return [{"role": "system", "content": "Be kind."}, {"role": "user", "content": question}]


def plain(server, model=GPT, **options):
    """An app on the OpenAI SDK."""
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, **options)

    def answer(question):
        reply = client.chat.completions.create(model=model, messages=turns(question))
        return reply.choices[0].message.content

    return answer


def sdk_apps(url):
    chat = {"model": GPT, "stream": True, "stream_options": {"include_usage": True}}
    claude = {"model": CLAUDE, "max_tokens": 9, "system": "Be kind."}
    gemini = {"model": GEMINI, "config": {"system_instruction": "Be kind."}}
    at = {"base_url": url, "api_key": KEY}

    def google():
        return genai.Client(api_key=KEY, http_options={"base_url": url})

    def openai_stream(question):
        chunks = openai.OpenAI(**at).chat.completions.create(messages=turns(question), **chat)
        return "".join(c.choices[0].delta.content or "" for c in chunks if c.choices)

    async def openai_async_stream(question):
        async with openai.AsyncOpenAI(**at) as client:
            chunks = await client.chat.completions.create(messages=turns(question), **chat)
            return "".join([c.choices[0].delta.content or "" async for c in chunks if c.choices])

    def openai_responses(question):
        create = openai.OpenAI(**at).responses.create
        return create(model=GPT, instructions="Be kind.", input=question).output_text

    def anthropic_stream(question):
        with anthropic.Anthropic(**at).messages.stream(messages=turns(question)[1:], **claude) as s:
            return "".join(s.text_stream)

    async def anthropic_async(question):
        async with anthropic.AsyncAnthropic(**at) as client:
            reply = await client.messages.create(messages=turns(question)[1:], **claude)
        return reply.content[-1].text

    def google_sync(question):
        with google() as client:
            return client.models.generate_content(contents=question, **gemini).text

    async def google_async(question):
        async with google().aio as client:
            return (await client.models.generate_content(contents=question, **gemini)).text

    async def google_async_stream(question):
        async with google().aio as client:
            chunks = await client.models.generate_content_stream(contents=question, **gemini)
            return "".join([chunk.text or "" async for chunk in chunks])

    def plain_requests(question):
        body, key = {"model": GPT, "messages": turns(question)}, {"Authorization": f"Bearer {KEY}"}
        reply = requests.post(f"{url}/v1/chat/completions", json=body, headers=key)
        return reply.json()["choices"][0]["message"]["content"]

    async def plain_aiohttp(question):
        body = {"model": GPT, "messages": turns(question)}
        async with (
            aiohttp.ClientSession(url, raise_for_status=True) as session,
            session.post("/v1/chat/completions", json=body) as reply,
        ):
            return (await reply.json())["choices"][0]["message"]["content"]

    return {name: app for name, app in locals().items() if "_" in name}


@pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")
@pytest.mark.parametrize("name", sdk_apps(""))
def test_calls_are_traced_priced_cached_and_resumed(name, tmp_path):
    with serve() as server:
        app = sdk_apps(server.url)[name]
        first, second = run(app, ROWS[:1]), run(app, ROWS[:1])
        resumed = run(app, ROWS[:1], resume=first, cache=False)
    assert (first.scores, second.scores, resumed.scores, len(server.bodies)) == ([1], [1], [1], 1)
    assert (first.spent.calls, first.spent.total_tokens, second.spent.calls) == (1, 30, 0)
    assert 0 < first.spent.cost == second.usage.cost
    said = [(message.role, message.content) for message in traces(first)[0].messages]
    assert said == [("system", "Be kind."), ("user", "q0"), ("assistant", "Hello")]
    assert not any(KEY.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_each_epoch_model_and_routing_header_is_a_request_of_its_own():
    with serve() as server:
        run(plain(server), epochs=2)
        run(plain(server, "other"))
        run(plain(server, default_headers={"x-route-key": "b"}))
        run(plain(server, default_headers={"traceparent": "00-1-2-01"}))
    assert len(server.bodies) == 6 + 3 + 3


def test_another_model_loaded_behind_the_same_name_is_asked_afresh():
    with serve() as server:
        for server.models in (["small.gguf"], ["small.gguf"], ["large.gguf"]):
            run(plain(server, "local"))
    assert len(server.bodies) == 6


def test_a_billed_reply_that_strop_has_no_use_for_still_reaches_the_app():
    paused = {"content": [], "stop_reason": "pause_turn"}
    with serve(lambda body: paused | {"usage": {"input_tokens": 3, "output_tokens": 4}}) as server:
        create = anthropic.Anthropic(base_url=server.url, api_key=KEY).messages.create
        options = {"model": CLAUDE, "max_tokens": 9}
        result = run(lambda question: create(messages=turns(question)[1:], **options).stop_reason)
    assert set(result.get_samples().result) == {"pause_turn"}
    assert (len(server.bodies), result.spent.total_tokens) == (3, 21)


def test_tools_that_the_app_ran_are_in_the_trace():
    def model(body):
        asked = [("c1", "find", {"order": 7})]
        return "Hello" if body["messages"][-1]["role"] == "tool" else asked

    with serve(model) as server:
        create = openai.OpenAI(base_url=server.url, api_key=KEY).chat.completions.create
        tools = [{"type": "function", "function": {"name": "find", "parameters": {}}}]

        def agent(question):
            messages = turns(question)
            while (
                said := create(model=GPT, messages=messages, tools=tools).choices[0].message
            ).tool_calls:
                messages += [said, {"role": "tool", "tool_call_id": "c1", "content": "Leeds"}]
            return said.content

        counted = strop.metric_with_trace(lambda prediction, row, trace: trace.metadata.tool_calls)
        result = run(agent, metric=counted)
    assert result.scores == [1, 1, 1]
    _, asking, tool, _ = traces(result)[0].events
    assert (tool.name, tool.inputs, tool.outputs) == ("find", {"order": 7}, "Leeds")
    assert [spec.name for spec in asking.prompt.tools] == ["find"]


def test_a_metrics_own_calls_are_the_judges():
    with serve() as server:
        judge = plain(server)
        result = run(lambda question: "x", metric=lambda got, row: judge(row.question) == "Hello")
    costs = result.get_cost()
    assert (result.scores, list(costs.calls)) == ([1, 1, 1], [0, 3])


def fanning_out(ask, how):
    def in_pool(question):
        return max(pool.map(ask, [f"{question} a", f"{question} b"]))

    def in_threads(question):
        threads = [threading.Thread(target=ask, args=[question]) for _ in range(2)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        return "Hello"

    async def blocking_the_loop(question):
        return ask(question) and ask(question)

    async def pool_blocking_the_loop(question):
        return in_pool(question)

    async def to_thread(question):
        return (await asyncio.gather(*(asyncio.to_thread(ask, question) for _ in range(2))))[0]

    pool = ThreadPoolExecutor(2)  # its threads serve every row
    return locals()[how]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    "how", ["in_pool", "in_threads", "blocking_the_loop", "pool_blocking_the_loop", "to_thread"]
)
def test_calls_from_threads_are_counted_and_budgeted(how):
    with serve() as server:
        app = fanning_out(plain(server), how)
        judge = strop.model_graded_qa(scorer_chat=strop.scripted({"reasoning": "", "grade": "C"}))
        whole = run(app, metric=judge, budget=strop.Budget(max_tokens=10**6), concurrency=2)
        assert [trace.usage.calls for trace in traces(whole)] == [2, 2, 2]
        server.bodies.clear()
        capped = run(app, budget=strop.Budget(max_calls=3), cache=False)
    assert (capped.status, capped.spent.calls, len(server.bodies)) == ("partial", 3, 3)


def test_a_thread_that_outlives_its_row_is_paid_for_and_then_left_alone():
    jobs, started = queue.Queue(), []

    def work():
        for question, replies in iter(jobs.get, None):
            replies.put(ask(question))

    def app(question):
        if not started:
            started.append(threading.Thread(target=work, daemon=True).start())
        jobs.put((question, replies := queue.Queue()))
        return replies.get(timeout=30)

    with serve() as server:
        ask = plain(server)
        assert run(app, concurrency=1, budget=strop.Budget(max_calls=3)).spent.calls == 3
        assert app("after the run, and past its budget") == "Hello"
    jobs.put(None)


def test_an_outage_is_the_providers_and_retries_do_not_multiply():
    def insisting(question):
        for _ in range(3):
            try:
                return ask(question)
            except openai.InternalServerError as error:
                last = error
        raise last

    with serve(lambda body: 503 if "q0" in str(body) else "Hello") as server:
        ask = plain(server, max_retries=5)
        result = run(insisting)
        assert len(server.bodies) == 2 + 1 + retry.MAX_RETRIES
        assert (result.totals.lost, dict(result.totals.causes)) == (1, {"provider error": 1})
        server.answer = lambda body: "Hello"
        assert run(insisting, resume=result).scores == [1, 1, 1]


def test_the_app_gets_the_errors_that_it_handles_also_when_resumed():
    def app(question):
        try:
            return ask("long")
        except openai.BadRequestError:
            return ask(question)

    with serve(lambda body: 400 if "long" in str(body) else "Hello") as server:
        ask = plain(server)
        assert run(app, resume=run(app)).scores == [1, 1, 1]
    assert len(server.bodies) == 6


def test_a_bad_key_stops_the_run():
    with serve(lambda body: 401) as server, pytest.raises(strop.AccessError, match="app's key"):
        run(plain(server))


def test_a_cost_budget_needs_a_price():
    with serve() as server, pytest.raises(strop.ConfigError, match="compatible/mine"):
        run(plain(server, "mine"), budget=strop.Budget(max_cost=1))
    assert not server.bodies


def test_embeddings_are_counted_and_cached():
    vectors = {"data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": 4}}
    with serve(lambda body: vectors) as server:
        create = openai.OpenAI(base_url=server.url, api_key=KEY).embeddings.create

        def app(question):
            return str(create(model="text-embedding-3-small", input=[question]).data[0].embedding)

        _, again = run(app), run(app)
    assert (len(server.bodies), again.usage.input_tokens) == (3, 12)
    assert again.usage.cost > 0 and set(again.get_samples().result) == {"[0.5]"}


@pytest.mark.parametrize("path", ["/ask", "/v1/messages"])
def test_behind_a_service_cost_is_unknown_and_nothing_is_stored(path, tmp_path):
    def app(question):
        return requests.post(server.url + path, json={"text": question}).json()["answer"]

    with serve(lambda body: {"answer": "Hello", "private": "not-for-the-log"}) as server:
        with pytest.warns(UserWarning, match="budget cannot be kept"):
            result = run(app, budget=strop.Budget(max_calls=2))
        run(app)
    assert (result.scores, len(server.bodies)) == ([1, 1, 1], 6)
    assert result.get_cost().cost.isna()["solver"]
    assert "not-for-the-log" not in Path(result.log_path).read_text()


def test_a_credential_in_the_body_is_not_stored():
    tool = {"type": "mcp", "server_label": "crm", "authorization": "tok-5f3a9c1e77d2b4"}
    with serve() as server:
        create = openai.OpenAI(base_url=server.url, api_key=KEY).responses.create
        extra = {"mcp_servers": [{"authorization_token": "tok-0b2d4e6f88a1c3"}]}
        result = run(
            lambda question: (
                create(model=GPT, input=question, tools=[tool], extra_body=extra).output_text
            )
        )
    assert result.scores == [1, 1, 1] and "tok-" not in Path(result.log_path).read_text()


def test_outside_a_run_nothing_changes():
    with serve() as server:
        ask = plain(server, max_retries=0)
        run(ask)
        server.answer = lambda body: 503
        with pytest.raises(openai.InternalServerError):
            strop.module_fn("question -> answer", ask)(question="q0")
    assert len(server.bodies) == 4


def test_an_apology_for_an_outage_is_not_scored_and_is_run_again():
    def app(question):
        try:
            return ask(question)
        except openai.APIError:
            return "Sorry"

    faults = {"q0": 503, "q1": 400}  # the second would come again, and the app has dealt with it
    with serve(lambda body: faults.get(body["messages"][-1]["content"], "Hello")) as server:
        ask = plain(server)
        result = run(app)
        assert (result.scores, result.totals.lost) == ([None, 0, 1], 1)
        judged = run(lambda question: "Hi", metric=lambda p, e: app(e.question) == "Hello")
        assert (judged.scores, judged.totals.lost) == ([None, 0, 1], 1)
        faults.clear()
        assert run(app, resume=result).scores == [1, 0, 1]


def test_an_app_that_asks_again_after_a_broken_connection_is_scored_and_resumed():
    def app(question):
        try:
            return plain(server, "broken")(question)
        except openai.APIConnectionError:
            return ask(question)

    with serve(lambda body: 1 / 0 if "broken" in str(body) else "Hello") as server:
        server.handle_error = lambda *_: None
        ask = plain(server)
        assert run(app, ROWS[:1], resume=run(app, ROWS[:1])).scores == [1]
