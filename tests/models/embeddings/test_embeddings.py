import os

import numpy as np
import pytest
from aiohttp import web
from canned import KEY, serve

import strop
from strop.runtime.errors import AccessError, ConfigError, ProviderError


async def backwards(request):
    texts = (await request.json())["input"]
    data = [{"index": index, "embedding": [float(text)]} for index, text in enumerate(texts)]
    return web.json_response({"data": data[::-1], "usage": {"prompt_tokens": len(texts)}})


@pytest.mark.parametrize(
    ("provider", "path"),
    [
        ("compatible", "/embeddings"),
        ("ollama", "/v1/embeddings"),
        ("azure", "/openai/v1/embeddings"),
    ],
)
async def test_many_texts_come_back_in_order_despite_a_fault(provider, path):
    async with serve((503, ""), backwards) as server:
        model = strop.embedder(f"{provider}/m", base_url=server.url, api_key=KEY, price=2)
        vectors, usage = await model.embed_with_usage(map(str, range(150)))
    assert vectors == [[number] for number in range(150)]
    assert (usage.calls, usage.total_tokens, usage.cost) == (3, 150, pytest.approx(300e-6))
    assert {seen.path for seen in server.seen} == {path}


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [({"data": []}, ProviderError, "0 vectors for 1"), ((401, KEY), AccessError, "redacted")],
)
async def test_a_fault_is_an_error_and_never_a_short_list(reply, kind, words):
    async with serve(reply) as server:
        model = strop.embedder("compatible/m", base_url=server.url, api_key=KEY, max_retries=0)
        with pytest.raises(kind, match=words):
            await model.embed(["a"])


async def test_one_text_is_not_taken_for_its_letters():
    with pytest.raises(ConfigError, match="list of texts"):
        await strop.embedder("local/x").embed("text")


async def test_a_real_local_model_puts_like_texts_near_each_other(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    model = strop.embedder("local/Xenova/all-MiniLM-L6-v2")
    texts = ["I lost my card", "My debit card is missing", "A recipe for soup", "word " * 5000]
    card, missing, soup, long = np.array(await model.embed(texts))
    assert card @ missing > 0.5 > card @ soup
    assert np.linalg.norm(long) == pytest.approx(1)
    assert "ORT_DISABLE_TELEMETRY" not in os.environ


@pytest.mark.parametrize("make", [strop.chat, strop.embedder])
@pytest.mark.parametrize("provider", ["openai", "local"])
@pytest.mark.parametrize("options", [{"timeout": -1}, {"timeout": "5"}, {"max_retries": -1}])
def test_chat_and_embeddings_refuse_the_same_options(make, provider, options):
    with pytest.raises(ConfigError, match=f"{next(iter(options))} must be"):
        make(f"{provider}/m", **options)


def test_a_key_under_another_name_is_not_taken_for_a_setting():
    with pytest.raises(ConfigError, match="api_key"):
        strop.embedder("openai/m", token=KEY)


@pytest.mark.parametrize("make", [strop.chat, strop.embedder])
def test_headers_that_are_no_dict_are_refused_and_not_shown(make):
    with pytest.raises(ConfigError, match=r"^headers must be a dict, not a str\.$"):
        make("openai/m", headers=f"Authorization: Bearer {KEY}")


@pytest.mark.parametrize("price", [(1, 2), -1, "1"])
def test_a_bad_price_is_told_the_form_that_an_embedder_takes(price):
    with pytest.raises(ConfigError, match="one number") as raised:
        strop.embedder("openai/m", price=price)
    assert str(raised.value).endswith(f"not {price!r}.")
