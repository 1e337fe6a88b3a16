"""Which model a server on the user's own network has loaded, which its name may not say."""

import asyncio
import ipaddress
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import msgspec

from strop.models.protocol import ModelProfile
from strop.models.providers.endpoints import Endpoint, public
from strop.models.providers.errors import UNREADABLE, Rejection, unreadable
from strop.models.retry import Sender
from strop.runtime.encoding import to_text
from strop.runtime.errors import AccessError, ProviderError, suggest


def may_be_swapped(endpoint: Endpoint) -> bool:
    """Whether it is an OpenAI-style server on this machine or a private network."""
    return endpoint.access.provider in ("compatible", "openai") and is_private(endpoint.url)


def is_private(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal", ".lan"))


async def loaded_model(
    endpoint: Endpoint, model: str, unlisted: Callable[[str], Awaitable[str]] | None, last: str
) -> str:
    """What answers to the name `model`, or `""` if that is just the model of that name.

    `last` is what it was the time before. `unlisted` is asked if the server's list does not say.
    """
    route = endpoint.route("models", model)

    async def ask() -> str:
        try:
            async with asyncio.timeout(10):
                if (found := _in_list(await route.fetch(None), model)) is not None:
                    return found
        except Rejection as rejection:
            if rejection.status == 503:  # it is still loading one
                raise rejection.error(route.origin) from None
        except ProviderError as error:
            if error.unreachable:  # a run that is all in the cache needs no server
                return last
        except (TimeoutError, *UNREADABLE):
            pass
        return await unlisted(last) if unlisted else ""

    return (await Sender().send(route.origin, ModelProfile(queue=route.origin), ask))[0]


def _in_list(body: bytes, model: str) -> str | None:
    listed = msgspec.json.decode(body)["data"]
    named = [each for each in listed if each["id"] in (model, f"{model}:latest")]
    if not named and len(listed) != 1:
        return None
    entry = (named or listed)[0]  # a server with one model answers to any name
    # The name may be an alias. Then vLLM gives the weights' path, and llama.cpp their size.
    weights = entry.get("root") or entry["id"]
    size = None if model.endswith(".gguf") else (entry.get("meta") or {}).get("size")
    return "" if named and weights == entry["id"] and not size else to_text([weights, size])


async def ollama_digest(endpoint: Endpoint, model: str) -> str:
    """Which weights and template the name stands for now, since a pull can change them."""
    route = endpoint.route("api/tags", model)
    try:
        async with asyncio.timeout(30):
            body = await route.fetch(None)
        digests = {m["name"].lower(): m["digest"] for m in msgspec.json.decode(body)["models"]}
    except Rejection as rejection:
        raise rejection.error(f"Ollama at {public(endpoint.url)}") from None
    except TimeoutError:
        raise ProviderError("Ollama did not list its models in 30 s.", retryable=True) from None
    except UNREADABLE as error:
        raise unreadable(route.origin, error) from None
    found: str | None = digests.get(model.lower()) or digests.get(f"{model.lower()}:latest")
    if found is None:
        raise AccessError(
            f"Ollama at {public(endpoint.url)} has no model {model!r}.{suggest(model, digests)} "
            f"To get it, run: ollama pull {model}"
        )
    return found
