"""The cache replays a model's own replies, also those that version 1 stored, and no other's."""

import sqlite3
from contextlib import closing

import canned
import pytest
import stand_in

import strop
from strop.models import cache
from strop.runtime.encoding import digest

PROGRAM = strop.module("q -> answer")
ROWS = [{"q": str(n)} for n in range(3)]


def answers(llm):
    return set(strop.run_dataset(PROGRAM, ROWS, llm=llm).result)


@pytest.mark.parametrize("header", ["x-portkey-provider", "x-portkey-virtual-key", "x-author"])
def test_a_header_that_may_choose_the_model_is_in_the_key(header):
    with stand_in.serve(lambda call: {"answer": call.request.headers[header]}) as server:
        assert [answers(server.llm(headers={header: to})) for to in "ab"] == [{"a"}, {"b"}]


async def test_an_embedders_headers_are_in_its_key():
    made = [
        strop.embedder("compatible/e", base_url="http://127.0.0.1:9/v1", headers={"x-route": to})
        for to in "ab"
    ]
    assert len({(await each.profile()).identity for each in made}) == 2


@pytest.mark.parametrize("header", ["Authorization", "x-portkey-api-key", "X-Auth-Token"])
async def test_a_credential_leaves_the_key_as_version_1_made_it(header):
    url, headers = "http://127.0.0.1:9/v1", {header: "abc", "x-team": "t"}
    profile = await strop.chat("compatible/m", base_url=url, headers=headers).profile()
    parts = [f"{url}/chat/completions", [("x-team", "t")], "compatible/m", None, {}]
    assert profile.identity == digest(parts)


async def test_azure_uses_responses_where_its_version_has_them_under_the_same_key():
    async with canned.serve(canned.saying("azure")) as server:
        dated = {"api_version": "2025-04-01-preview"}
        llm = server.llm("azure", **dated)
        await llm.complete(canned.ask())
        as_released = await server.llm("azure", api="chat", **dated).profile()
        assert (await llm.profile()).identity == as_released.identity
    assert server.seen[0].path == "/openai/responses?api-version=2025-04-01-preview"


def test_a_server_that_names_its_model_only_in_replies_is_asked_for_one_token():
    loaded, got = "", []
    with stand_in.serve(lambda _: stand_in.completion({"answer": loaded}) | {"model": loaded}) as s:
        llm = s.llm("default")
        for loaded in ("old", "new", "old"):  # noqa: B007 (the server reads it)
            got.append((answers(llm), len(s.calls)))
    assert got == [({"old"}, 3), ({"new"}, 7), ({"old"}, 8)]
    assert s.calls[-1].body["max_tokens"] == 1
    assert answers(llm) == {"old"}  # with the server gone


@pytest.mark.parametrize(
    ("before", "after", "replayed"),
    [
        ([], [{"id": "m", "root": "m"}, {"id": "other"}], True),  # as version 1 stored them
        ([], [{"id": "a.gguf"}], False),
        ([{"id": "a.gguf", "created": 1}], [{"id": "a.gguf", "created": 2}], True),
        ([{"id": "a.gguf"}], [{"id": "b.gguf"}], False),
        ([{"id": "m", "root": "/runs/1"}], [{"id": "m", "root": "/runs/2"}], False),
        ([{"id": "m", "meta": {"size": 1}}], [{"id": "m", "meta": {"size": 2}}], False),
    ],
)
async def test_a_local_servers_list_says_whether_it_is_the_same_model(before, after, replayed):
    async with canned.serve(canned.saying("compatible", '{"answer": "a"}')) as server:
        llm = server.llm("compatible")
        for server.listed in (before, after):
            with strop.using(llm, cache=True):
                await PROGRAM.acall(q="1")
    assert len(server.seen) == 2 - replayed


async def test_ollamas_model_may_be_pulled_again_while_the_object_lives():
    async with canned.serve(canned.saying("ollama", '{"answer": "a"}')) as server:
        llm = server.llm("ollama")
        for server.digest in ("abc", "abc", "new"):
            with strop.using(llm, cache=True):
                await PROGRAM.acall(q="1")
    assert len(server.seen) == 2


def test_a_replay_has_the_corrected_price():
    with stand_in.serve() as server:
        runs = [
            strop.evaluate(PROGRAM, ROWS, lambda got, want: True, llm=server.llm(price=(rate, 0)))
            for rate in (1000, 1)
        ]
    assert (runs[1].spent.calls, runs[1].usage.cost) == (0, pytest.approx(30e-6))


def test_a_locked_cache_is_waited_for_once_and_written_when_it_is_free(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PATIENCE", 0.05)
    waits = []

    def program(q):
        answer = PROGRAM(q=q)["answer"]
        (connection,) = strop.runtime.calls.scope.current().client.cache._connections.values()
        waits.append(connection.execute("PRAGMA busy_timeout").fetchone()[0])
        if q == "1":
            other.rollback()
        return answer

    with stand_in.serve() as server:
        strop.run_dataset(PROGRAM, [{"q": "first"}], llm=server.llm())
        with closing(sqlite3.connect(tmp_path / "cache" / "replies.sqlite")) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.warns(UserWarning, match="locked"):
                app = strop.module_fn("q -> answer", program)
                strop.run_dataset(app, ROWS, llm=server.llm(), concurrency=1)
            assert other.execute("SELECT count(*) FROM replies").fetchone() == (4,)
    assert waits == [0, 0, 50]


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("listed", [True, False])
async def test_resuming_refuses_another_model_behind_the_same_address(listed, cached):
    said = canned.saying("compatible", '{"answer": "a"}')
    async with canned.serve(said) as server:

        def run(loaded, **options):
            said["model"], server.listed = loaded, [{"id": "m", "root": loaded}] * listed
            llm = server.llm("compatible")
            return strop.aevaluate(PROGRAM, ROWS, lambda a, b: 1, llm=llm, cache=cached, **options)

        first = await run("old", budget=strop.Budget(max_calls=1))
        with pytest.raises(strop.ConfigError, match=r"loaded another model.*new"):
            await run("new", resume=first)
        assert (await run("old", resume=first)).status == "complete"
