"""What an app's request asks of which model, and what the answer to it says."""

import functools
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from urllib.parse import urlsplit

from strop.models.prices import Price, list_price
from strop.models.protocol import Reply
from strop.models.providers.endpoints import PROVIDERS, public, remember_key, remember_url
from strop.models.providers.errors import UNREADABLE, Rejection, read_body, unreadable
from strop.models.providers.loaded import is_private
from strop.models.wire.anthropic import Anthropic
from strop.models.wire.base import ReportedError, Wire, count, from_json, read_object
from strop.models.wire.chat_completions import ChatCompletions
from strop.models.wire.gemini import Gemini
from strop.models.wire.ollama import Ollama
from strop.models.wire.responses import Responses
from strop.models.wire.schemas import Json
from strop.runtime.encoding import to_json
from strop.runtime.errors import ProviderError
from strop.runtime.messages import Message, Prompt, ToolSpec
from strop.runtime.transcripts import read_request
from strop.runtime.usage import Usage

# How the path ends, whose API that is, its wire format and where the body has the conversation.
_APIS: list[tuple[str, str, type[Wire] | None, str]] = [
    (r"/chat/completions/?(\?|$)", "openai", ChatCompletions, "messages"),
    (r"/responses/?(\?|$)", "openai", Responses, "input"),
    (r"/embeddings/?(\?|$)", "openai", None, "input"),
    (r"(/v1/messages|:(streamR|r)awPredict)(\?|$)", "anthropic", Anthropic, "messages"),
    (r":generateContent(\?|$)|:streamGenerateContent\?.*alt=sse", "gemini", Gemini, "contents"),
    (r"/api/chat$", "ollama", Ollama, "messages"),
]
MODEL_PATH = re.compile("|".join(path for path, *_ in _APIS))
_MODEL_IN_URL = re.compile(r"/(?:models|deployments)/([^/:?]+)")
_CONVERSATION = {"messages", "input", "contents", "system", "instructions", "systemInstruction"}

_CREDENTIAL = re.compile(r"auth|key|token|secret|password|cookie")
_CREDENTIAL_IN_BODY = re.compile(
    rb'"(?:authorization\w*|[\w-]*api[_-]?key|\w+_token|password|secret)":"(?:\w+ )?([^"]+)"', re.I
)
# These say who is asking, or differ between equal requests. By any other header, a gateway may
# choose the model.
_INCIDENTAL = re.compile(
    r"^(authorization|cookie|(x-(goog-)?)?api-key|host|connection|user-agent|baggage)$"
    r"|^(accept|content-|x-stainless-|x-goog-api-client|x-amz|x-datadog-|x-b3-)"
    r"|trace|idempotency|(request|correlation)-id"
)


@dataclass(frozen=True)
class Target:
    """A model at an address. `wire` is `None` for embeddings."""

    name: str
    url: str
    wire: Wire | None
    turns_key: str
    price: Price | None
    local: str | None
    """The base address of a server that may load another model under the same name."""


def target_of(url: str, body: Json) -> Target | None:
    """`None` if it only looks like a request to a model."""
    model = body.get("model") or ((found := _MODEL_IN_URL.search(url)) and found[1])
    target = _target(url, model) if isinstance(model, str) else None
    return target if target and target.turns_key in body else None


@functools.lru_cache(256)
def _target(url: str, model: str) -> Target:
    remember_url(url)
    path, maker, wire, turns_key = next(api for api in _APIS if re.search(api[0], url))
    host = urlsplit(url).netloc.replace("localhost", "127.0.0.1")
    hosts = {urlsplit(each.url or "").netloc: name for name, each in PROVIDERS.items()}
    provider = hosts.get(host) or _provider_at(url)
    price = list_price(provider or maker, model)
    # At an address that nobody knows, a model with the maker's own name is taken to be the maker's.
    provider = provider or (maker if price or maker != "openai" else "compatible")
    base = re.split(path, url)[0]
    local = base if provider == "ollama" or (maker == "openai" and is_private(url)) else None
    made = wire(provider, model) if wire else None
    return Target(f"{provider}/{model}", public(url), made, turns_key, price, local)


def _provider_at(url: str) -> str | None:
    from genai_prices.data_snapshot import get_snapshot

    known = (each.id for each in get_snapshot().providers if re.match(each.api_pattern, url))
    return next(known, None)


def deciding_headers(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """The headers that a reply may depend on. Credentials among any are kept out of all files."""
    return sorted((name.lower(), value) for name, value in headers.items() if _decides(name, value))


@functools.lru_cache(1024)
def _decides(name: str, value: str) -> bool:
    if _CREDENTIAL.search(name := name.lower()) and "idempotency" not in name:
        remember_key(str(value).rpartition(" ")[2])
    return not _INCIDENTAL.search(name)


def request_in(body: Json) -> tuple[Prompt, tuple[Message, ...]]:
    messages = read_request(body)
    system = tuple(takewhile(lambda message: message.role == "system", messages))
    rest = {key: value for key, value in body.items() if key not in _CONVERSATION}
    return _prompt(system, to_json(rest)), messages[len(system) :]


@functools.lru_cache(256)
def _prompt(system: tuple[Message, ...], rest: bytes) -> Prompt:
    for secret in _CREDENTIAL_IN_BODY.findall(rest):  # as for a server of tools
        remember_key(secret.decode())
    settings = from_json(rest)
    tools = tuple(spec for tool in settings.pop("tools", None) or () for spec in _specs(tool))
    return Prompt(system, None, tools, settings)


def _specs(tool: Json) -> Iterator[ToolSpec]:
    for each in tool.get("functionDeclarations") or [tool.get("function", tool)]:
        schemas = (value for key, value in each.items() if re.search("parameters|_schema", key))
        name = each.get("name") or each.get("type") or next(iter(each), "")
        yield ToolSpec(name, each.get("description") or "", next(schemas, {}) or {})


async def reply_in(target: Target, content_type: str, body: bytes) -> Reply:
    """Read an answer that came with HTTP 200. Raises `Rejection` or `ProviderError`."""
    if not (wire := target.wire):
        return read_body(_embeddings, body, target.url)
    if "event-stream" in content_type or "ndjson" in content_type:
        try:
            whole = await wire.gather(_events(body, wire.server_sent_events), lambda text: None)
        except ReportedError as error:
            raise Rejection(200, error.args[0]) from None
        except UNREADABLE as error:
            raise unreadable(target.url, error, body) from None
        if whole is None:
            raise ProviderError("The stream ended before the reply did.", retryable=True)
        body = to_json(whole)
    try:
        return read_body(wire.reply, body, target.url)
    except ProviderError as error:
        if error.usage.total_tokens is None:
            raise
        # It is paid for, and an app may make use of what strop cannot, such as a pause.
        return Reply(Message("assistant", ""), error.usage)


def _embeddings(body: bytes) -> Reply:
    answer = read_object(body)
    usage = Usage(1, count(answer.get("usage") or {}, "prompt_tokens"), 0)
    return Reply(Message("assistant", f"[{len(answer['data'])} embeddings]"), usage)


async def _events(body: bytes, server_sent: bool) -> AsyncIterator[bytes]:
    for line in body.splitlines():
        if line.startswith(b"data:") if server_sent else line:
            yield line.removeprefix(b"data:").lstrip()
