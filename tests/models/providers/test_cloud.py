"""`bedrock/` and `vertex/`, against a loopback server."""

import os
import pickle
import socket

import pytest
from canned import KEY, ask, saying, serve

import strop

ANSWER = '{"answer": 4}'
CONVERSE = {
    "output": {"message": {"role": "assistant", "content": [{"text": ANSWER}]}},
    "stopReason": "end_turn",
    "usage": {"inputTokens": 10, "outputTokens": 20, "totalTokens": 30},
}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path):
    """Given no key, these SDKs would ask a cloud's metadata service for one."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    hosts, look_up = set(), socket.getaddrinfo

    def guarded(host, *rest, **options):
        hosts.add(host)
        assert host == "127.0.0.1"
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert hosts <= {"127.0.0.1"}


@pytest.mark.parametrize(
    ("provider", "model", "reply", "path"),
    [
        ("bedrock", "us.amazon.nova-pro-v1:0", CONVERSE, "/converse"),
        ("vertex", "gemini-3.5-flash", saying("gemini", ANSWER), ":generateContent"),
    ],
)
async def test_a_cloud_model_answers_and_is_priced_and_cached(provider, model, reply, path):
    async with serve(reply) as server:
        llm = server.llm(
            provider, model, max_tokens=77, api_key=KEY if provider == "vertex" else None
        )
        for each in (llm, pickle.loads(pickle.dumps(llm))):
            with strop.using(each, cache=True), strop.tracing() as traces:
                assert (await strop.module("q -> answer: int").acall(q="2 + 2"))["answer"] == 4
    (seen,) = server.seen
    assert seen.path.endswith(path) and "77" in str(seen.body) and KEY in str(seen.headers)
    assert traces[0].usage.cost > 0 and KEY not in repr(llm)


@pytest.mark.parametrize(
    ("variable", "words"), [("AWS_DEFAULT_REGION", "region"), ("AWS_ACCESS_KEY_ID", "credentials")]
)
async def test_what_the_sdk_lacks_stops_the_run_and_is_named(variable, words, monkeypatch):
    monkeypatch.delenv(variable)
    async with serve(CONVERSE) as server:
        with pytest.raises(strop.AccessError, match=words):
            await server.llm("bedrock", api_key=None).complete(ask())
