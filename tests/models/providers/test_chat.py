"""Naming a model, reaching it, and keeping its key to itself."""

import asyncio
import base64
import datetime
import ipaddress
import os
import pickle
import ssl
import subprocess
import sys
from pathlib import Path

import genai_prices
import pytest
from canned import FORMATS, KEY, ask, saying, serve
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import strop
from strop.models.providers.chat import provider_statuses
from strop.models.providers.endpoints import PROVIDERS
from strop.runtime.errors import AccessError, ConfigError
from strop.runtime.usage import Usage

HOSTED = [name for name, provider in PROVIDERS.items() if provider.hosted]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("gpt-6-luna", {}, "provider/model"),
        ("antropic/x", {}, "Did you mean 'anthropic'"),
        ("compatible/x", {}, "base_url="),
        ("compatible/x", {"base_url": "localhost:8000"}, "http://"),
        ("openai/x", {"price": 3}, "dollars per million"),
        ("openai/x", {"price": (1, -1)}, "dollars per million"),
        ("openai/x", {"timeout": 0}, "seconds"),
        ("openai/x", {"max_output_tokens": 5}, "max_tokens"),
        ("openai/x", {"n": 3}, "not a setting"),
        ("openai/x", {"extra_headers": {}}, "headers"),
        ("gemini/x", {"api": "chat"}, "api="),
        ("local/x", {"temprature": 0}, "Did you mean 'temperature'"),
        ("local/x", {"api_key": KEY}, "no address or key"),
    ],
)
def test_a_mistake_is_named_at_once(name, options, words):
    with pytest.raises(ConfigError, match=words):
        strop.chat(name, **options)


async def test_a_missing_key_is_an_error_at_first_use_and_can_be_mended(monkeypatch):
    async with serve() as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        llm = strop.chat("anthropic/m")
        with pytest.raises(AccessError, match="Set ANTHROPIC_API_KEY"):
            await llm.profile()
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        assert await llm.profile()


@pytest.mark.parametrize(
    ("provider", "variable", "header", "value", "path"),
    [
        ("openai", "OPENAI_API_KEY", "authorization", f"Bearer {KEY}", "/responses"),
        ("azure", "AZURE_OPENAI_API_KEY", "api-key", KEY, "/openai/v1/responses"),
        (
            "azure",
            "AZURE_OPENAI_AD_TOKEN",
            "authorization",
            f"Bearer {KEY}",
            "/openai/v1/responses",
        ),
        ("anthropic", "ANTHROPIC_AUTH_TOKEN", "authorization", f"Bearer {KEY}", "/v1/messages"),
        ("gemini", "GEMINI_API_KEY", "x-goog-api-key", KEY, "/v1beta/models/m:generateContent"),
        ("openrouter", "OPENROUTER_API_KEY", "authorization", f"Bearer {KEY}", "/chat/completions"),
        ("ollama", "OLLAMA_API_KEY", "authorization", f"Bearer {KEY}", "/api/chat"),
    ],
)
async def test_the_usual_variables_are_enough(provider, variable, header, value, path, monkeypatch):
    async with serve(saying(provider)) as server:
        monkeypatch.setenv(PROVIDERS[provider].url_variables[0], server.url + "/")
        monkeypatch.setenv(variable, KEY + "\n")
        await strop.chat(f"{provider}/m").complete(ask())
    assert (server.seen[0].path, server.seen[0].headers[header]) == (path, value)


@pytest.mark.parametrize("provider", FORMATS)
async def test_a_key_from_the_environment_goes_to_no_other_address(provider, monkeypatch):
    for each in PROVIDERS.values():
        for variable in each.key_variables:
            monkeypatch.setenv(variable, KEY)
    async with serve(saying(provider)) as server:
        llm = server.llm(provider, api_key=None)
        if provider in HOSTED:
            with pytest.raises(AccessError, match="goes only to that endpoint"):
                await llm.complete(ask())
        else:
            await llm.complete(ask())
    assert KEY not in repr(server.seen)


@pytest.mark.parametrize("path", ["/vllm/v1", "/openai2", "/openai/../vllm", ""])
async def test_a_key_from_the_environment_goes_to_no_other_server_of_a_gateway(path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    async with serve(saying("openai")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/openai/v1")
        with pytest.raises(AccessError, match="goes only to that endpoint"):
            await strop.chat("openai/m", base_url=server.url + path).complete(ask())
        await strop.chat("openai/m", base_url=f"{server.url}/openai/v1/").complete(ask())
    assert len(server.seen) == 1


async def test_a_redirect_is_not_followed():
    async with serve({}) as other, serve((307, "", {"location": other.url})) as server:
        with pytest.raises(AccessError, match="redirect"):
            await server.llm("anthropic").complete(ask())
    assert not other.seen


async def test_credentials_in_an_address_or_header_are_sent_and_never_shown():
    secrets = ["hunter2hunter2", "query-secret-1", "header-secret-1"]
    basic = base64.b64encode(b"me:hunter2hunter2").decode()
    async with serve((401, " ".join([*secrets, basic]))) as server:
        url = server.url.replace("//", "//me:hunter2hunter2@") + "/v1?key=query-secret-1"
        llm = strop.chat("compatible/m", base_url=url, headers={"X-Auth": "Token header-secret-1"})
        with pytest.raises(AccessError) as raised:
            await llm.complete(ask())
    shown = f"{raised.value} {llm!r} {llm.settings} {await llm.profile()}"
    assert not [secret for secret in (*secrets, basic) if secret in shown]
    assert server.seen[0].path == "/v1/chat/completions?key=query-secret-1"
    assert server.seen[0].headers["authorization"] == f"Basic {basic}"


async def test_a_placeholder_for_a_key_is_left_in_answers():
    async with serve(saying("compatible", "anything goes")) as server:
        reply = await server.llm("compatible", api_key="anything").complete(ask())
    assert reply.message.content == "anything goes"


async def test_a_proxy_is_used_unless_the_host_is_exempt(monkeypatch):
    async with serve(saying("compatible")) as server, serve(saying("compatible")) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:proxy-password@"))
        await server.llm("compatible").complete(ask())
        assert (len(proxy.seen), len(server.seen)) == (1, 0)
        assert "proxy-authorization" in proxy.seen[0].headers
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        await server.llm("compatible").complete(ask())
        assert (len(proxy.seen), len(server.seen)) == (1, 1)


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    path.write_bytes(
        builder.add_extension(host, False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


async def test_a_private_certificate_is_trusted_only_when_named(tmp_path, monkeypatch):
    bundle = tmp_path / "ca.pem"
    async with serve(saying("compatible"), tls=self_signed(bundle)) as server:
        with pytest.raises(AccessError, match="not trusted.*ca_bundle="):
            await server.llm("compatible").complete(ask())
        await server.llm("compatible", ca_bundle=bundle).complete(ask())
        monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
        await server.llm("compatible").complete(ask())
    assert len(server.seen) == 2


async def test_a_model_is_a_value_also_once_it_is_in_use():
    async with serve(saying("compatible")) as server:
        llm = server.llm("compatible", stop=["x"], price=(1, 2))
        reply = await llm.complete(ask())
        copy = pickle.loads(pickle.dumps(llm))
        assert await copy.complete(ask()) == reply
    assert isinstance(llm, strop.Model)
    assert len({llm, copy, server.llm("compatible")}) == 2
    assert repr(llm) == "chat('compatible/m', stop=['x'])"


async def test_identity_follows_what_decides_a_reply_and_not_the_key():
    async def identity(server, provider="compatible", model="m", **options):
        return (await server.llm(provider, model, **options).profile()).identity

    async with serve() as server, serve() as other:
        same = await identity(server)
        assert same == await identity(server, api_key="other-key-1", timeout=5, price=(1, 1))
        others = [
            await identity(other),
            await identity(server, model="n"),
            await identity(server, temperature=0),
            await identity(server, api="responses"),
            await identity(server, headers={"x-route": "b"}),
            await identity(server, "ollama"),
        ]
        server.digest = "pulled again"
        assert len({same, *others, await identity(server, "ollama")}) == 8


async def test_ollama_says_how_to_get_a_model_that_it_lacks(monkeypatch):
    async with serve() as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
        with pytest.raises(AccessError, match="ollama pull other"):
            await strop.chat("ollama/other").profile()


@pytest.mark.parametrize(
    ("name", "listed_as"),
    [
        ("openai/gpt-6-luna", "openai"),
        ("anthropic/claude-sonnet-4-5", "anthropic"),
        ("gemini/gemini-2.5-pro", "google"),
    ],
)
@pytest.mark.parametrize("tokens", [1000, 200_000, 200_001, 272_000, 272_001])
def test_cost_agrees_with_genai_prices_in_every_tier(name, listed_as, tokens):
    theirs = genai_prices.Usage(
        input_tokens=tokens, output_tokens=70, cache_read_tokens=300, cache_write_tokens=200
    )
    expected = genai_prices.calc_price(theirs, name.partition("/")[2], provider_id=listed_as)
    cost = strop.chat(name).cost(Usage(1, tokens, 70, 300, 200))
    assert cost == pytest.approx(float(expected.total_price), rel=1e-12)


def test_a_service_tier_changes_the_price():
    usual, flex = (strop.chat("openai/gpt-6-luna", service_tier=tier) for tier in (None, "flex"))
    assert flex.cost(Usage(1, 100, 100)) == pytest.approx(usual.cost(Usage(1, 100, 100)) / 2)


async def test_the_users_price_comes_first_and_then_openrouters():
    body = saying("openrouter")
    body["usage"]["cost"] = 0.125
    async with serve(body) as server:
        reported = await server.llm("openrouter", "openai/gpt-4o-mini").complete(ask())
        given = await server.llm("openrouter", price=(2, 10, 1)).complete(ask())
    assert reported.usage.cost == 0.125
    assert given.usage.cost == pytest.approx((5 * 2 + 5 * 1 + 20 * 10) / 1e6)


def test_statuses_say_what_is_configured_and_hold_no_secret(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "https://me:pw@gateway.test/v1?token=abc")
    statuses = {status.name: status for status in provider_statuses()}
    gemini, openai = statuses["gemini"], statuses["openai"]
    assert (gemini.configured, gemini.variable) == (True, "GEMINI_API_KEY")
    assert (openai.configured, openai.hint) == (False, "set OPENAI_API_KEY")
    assert openai.endpoint == "https://gateway.test/v1"
    assert KEY not in repr(statuses)


SCRIPT = """
import asyncio, os, sys, warnings
import strop
from strop.models.protocol import Request
from strop.runtime.concurrency.bridge import run_sync
from strop.runtime.messages import Prompt

llm = strop.chat("compatible/m", base_url=sys.argv[1])
assert "aiohttp" not in sys.modules
call = lambda: llm.complete(Request(Prompt(), ()))
asyncio.run(call()), asyncio.run(call()), run_sync(call())
assert "genai_prices" not in sys.modules
warnings.filterwarnings("ignore", ".*multi-threaded")
if child := os.fork():
    os.waitpid(child, 0)
run_sync(call())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
async def test_sessions_end_quietly_with_their_loops_and_start_afresh_after_a_fork():
    Path("script.py").write_text(SCRIPT)
    async with serve(saying("compatible")) as server:
        command = [sys.executable, "-W", "default", "script.py", server.url]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr.decode(), len(server.seen)) == (0, "", 5)
