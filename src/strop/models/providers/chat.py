"""Choosing a model by name."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal

from strop.models.prices import given_price
from strop.models.protocol import Model
from strop.models.providers.cloud import CLOUDS, CloudModel
from strop.models.providers.endpoints import (
    PROVIDERS,
    Access,
    first_set,
    public,
    remember_key,
    remember_url,
)
from strop.models.providers.remote import RemoteModel
from strop.models.providers.settings import checked_settings
from strop.runtime.checks import check_seconds
from strop.runtime.errors import ConfigError, suggest

_ONE_API = ("anthropic", "gemini", "ollama", "local", *CLOUDS)


def chat(
    name: str,
    /,
    *,
    base_url: str | None = None,
    api_key: str | Callable[[], Any] | None = None,
    price: Sequence[float] | None = None,
    timeout: float | None = None,
    deadline: float | None = None,
    max_retries: int | None = None,
    headers: Mapping[str, str] | None = None,
    proxy: str | None = None,
    ca_bundle: str | os.PathLike[str] | None = None,
    api: Literal["chat", "responses"] | None = None,
    api_version: str | None = None,
    **settings: Any,
) -> Model:
    """A model, named as `"provider/model"`. Nothing is contacted or loaded before its first use.

    `api_key` may be a function, which is called before each request. `price` is `(input, output)`
    in dollars per million tokens, and then any rates for cached input and cache writes. `timeout`
    is in seconds for one attempt, and `deadline` for all of them. `settings` such as
    `temperature`, `max_tokens` and `reasoning_effort` go with every request, and no others do.

    >>> chat("ollama/smollm2:1.7b", temperature=0)
    chat('ollama/smollm2:1.7b', temperature=0)
    """
    provider, _ = split_name(name)
    if api and (api not in ("chat", "responses") or provider in _ONE_API):
        raise ConfigError(f"api={api!r} is not one of {provider}'s OpenAI-style APIs.")
    shared = name, checked_settings(settings), given_price(price), timeout, max_retries
    if deadline is not None:
        check_seconds("deadline", deadline)
    if provider in CLOUDS:
        if any((headers, proxy, ca_bundle, api_version, callable(api_key))):
            raise ConfigError(
                f"{provider}/ takes base_url= and a fixed api_key=. For more, make pydantic-ai's "
                "model yourself and pass it to strop.from_pydantic_ai."
            )
        remember_key(str(api_key or ""))
        remember_url(base_url or "")
        return CloudModel(*shared, {"base_url": base_url, "api_key": api_key}, deadline)
    access = access_to(provider, base_url, api_key, headers, proxy, ca_bundle, api_version)
    if access:
        return RemoteModel(*shared, access, api, deadline)
    if deadline:
        raise ConfigError("A local model makes one attempt, so give it timeout= and no deadline=.")
    from strop.models.local.mistral import LocalModel

    return LocalModel(*shared)


def split_name(name: str) -> tuple[str, str]:
    """The provider and the model in `"provider/model"`."""
    known = [*PROVIDERS, *CLOUDS, "local"]
    provider, _, model = name.partition("/") if isinstance(name, str) else ("", "", "")
    if provider not in known or not model:
        hint = suggest(provider, known) if model else ""
        raise ConfigError(
            f'A model is named "provider/model", not {name!r}.{hint} '
            f"The providers are {', '.join(known)}."
        )
    return provider, model


def access_to(
    provider: str,
    base_url: str | None,
    api_key: str | Callable[[], Any] | None,
    headers: Mapping[str, str] | None,
    proxy: str | None,
    ca_bundle: str | os.PathLike[str] | None,
    api_version: str | None,
) -> Access | None:
    """How to reach a provider, or `None` for a model that runs in this process."""
    if provider == "local":
        if any((base_url, api_key, headers, proxy, ca_bundle, api_version)):
            raise ConfigError("A local model runs in this process, and takes no address or key.")
        return None
    if not isinstance(headers, Mapping | None):
        raise ConfigError(f"headers must be a dict, not a {type(headers).__name__}.")
    key = None if callable(api_key) else api_key
    for what, value in [("base_url", base_url), ("api_key", key), *(headers or {}).items()]:
        if not isinstance(value, str | None):
            raise ConfigError(f"{what} must be a str, not a {type(value).__name__}.")
    sent = tuple((name, value) for name, value in (headers or {}).items() if value is not None)
    bundle = os.fspath(ca_bundle) if ca_bundle else None
    return Access(provider, base_url, api_key, sent, proxy, bundle, api_version)


@dataclass(frozen=True)
class ProviderStatus:
    """How a provider is set up here. It holds no secret."""

    name: str
    configured: bool
    """Whether `chat` has all that it needs, given only a model's name."""
    variable: str | None
    """The variable that holds its key or, with none set, its address."""
    endpoint: str | None
    hint: str
    """What to do, if it is not configured."""


def provider_statuses() -> list[ProviderStatus]:
    """Every provider, as the environment sets it up. No server is contacted."""
    statuses = []
    for name, provider in PROVIDERS.items():
        url, key = provider.configured_url(), first_set(provider.key_variables)
        missing = [] if url else list(provider.url_variables[:1])
        missing += provider.key_variables[:1] if provider.hosted and not key else ()
        hint = f"set {' and '.join(missing)}" if missing else "" if url else "pass base_url="
        variable = key or first_set(provider.url_variables)
        statuses.append(ProviderStatus(name, not hint, variable, url and public(url), hint))
    hint = "" if find_spec("mistralrs") else 'pip install ".[local]"'
    return [*statuses, ProviderStatus("local", not hint, None, None, hint)]
