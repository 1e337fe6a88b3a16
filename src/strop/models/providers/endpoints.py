"""Where each provider is, and which credentials may go there."""

import base64
import contextlib
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from strop.runtime.concurrency.bridge import call_user
from strop.runtime.errors import AccessError, ConfigError
from strop.runtime.secrets import redact, remember

if TYPE_CHECKING:
    import ssl

    from strop.models.providers.transport import Route


@dataclass(frozen=True)
class Provider:
    """A provider's address and variables. Of several variables, the first that is set counts."""

    url: str | None
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    key_header: str = "Authorization"
    hosted: bool = True
    """It needs a key, and has list prices."""

    def configured_url(self) -> str | None:
        variable = first_set(self.url_variables)
        if variable == "OLLAMA_HOST":
            return _ollama_host(os.environ[variable].strip())
        return os.environ[variable].strip() if variable else self.url


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", ("OPENAI_BASE_URL",), ("OPENAI_API_KEY",)),
    "azure": Provider(
        None,
        ("AZURE_OPENAI_ENDPOINT",),
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        "api-key",
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "x-api-key",
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "x-goog-api-key",
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", ("OPENROUTER_BASE_URL",), ("OPENROUTER_API_KEY",)
    ),
    "ollama": Provider(
        "http://127.0.0.1:11434",
        ("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        ("OLLAMA_API_KEY",),
        hosted=False,
    ),
    "compatible": Provider(None, hosted=False),
}
_OPENAI_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}
_SECRET_NAMES = ("auth", "key", "token", "secret", "password", "cookie", "sig", "code")
_ONLY_AUTHENTICATES = re.compile(
    r"key|code|sig|(.*[-_])?(auth|authorization|(api|access|subscription|functions)[-_]?key"
    r"|token|secret|password|cookie|signature)",
    re.I,
)


@dataclass(frozen=True, repr=False)
class Access:
    """What the user said of how to reach a provider. The environment fills in the rest."""

    provider: str
    base_url: str | None = None
    api_key: str | Callable[[], Any] | None = None
    headers: tuple[tuple[str, str], ...] = ()
    proxy: str | None = None
    ca_bundle: str | None = None
    api_version: str | None = None

    def __post_init__(self) -> None:
        self._remember_secrets()
        if self.base_url is not None:
            _check_url(self.base_url, "base_url")
        elif self.provider == "compatible":
            raise ConfigError(
                'A compatible server needs its address, as in base_url="http://localhost:8000/v1".'
            )

    @property
    def version(self) -> str | None:
        usual = os.environ.get("OPENAI_API_VERSION") if self.provider == "azure" else None
        return self.api_version or usual

    @property
    def _fixed_key(self) -> str:
        return self.api_key if isinstance(self.api_key, str) else ""

    def _remember_secrets(self) -> None:
        remember_key(self._fixed_key)
        for name, value in self.headers:
            if _is_secret(name):
                remember_key(value.rpartition(" ")[2])
        for url in filter(None, (self.base_url, self.proxy)):
            remember_url(url)

    def resolve(self) -> "Endpoint":
        """Read the environment. It loads certificates, so it is not for the event loop."""
        self._remember_secrets()  # again, for a copy in another process
        provider = PROVIDERS[self.provider]
        configured = provider.configured_url()
        url = self.base_url or configured
        if not url:
            raise AccessError(f"Set {provider.url_variables[0]}, or pass base_url=.")
        remember_url(url)
        _check_url(url, first_set(provider.url_variables) or "base_url")

        usual_address = configured is not None and _root(url).startswith(_root(configured))
        variable = (
            first_set(provider.key_variables) if usual_address and self.api_key is None else None
        )
        key = (os.environ[variable] if variable else self._fixed_key).strip()
        remember_key(key)
        headers = {"content-type": "application/json", "user-agent": "strop"}
        if self.provider == "anthropic":
            headers["anthropic-version"] = self.api_version or "2023-06-01"
        if self.provider == "openai" and usual_address:
            headers |= {h: os.environ[v] for v, h in _OPENAI_HEADERS.items() if os.environ.get(v)}
        if basic := _basic(url):
            headers["authorization"] = f"Basic {basic}"
        if key and (provider.key_header == "Authorization" or (variable or "").endswith("TOKEN")):
            headers["authorization"] = f"Bearer {key}"
        elif key:
            headers[provider.key_header] = key
        elif provider.hosted and not (
            basic or callable(self.api_key) or any(_is_secret(n) for n, _ in self.headers)
        ):
            raise AccessError(self._no_key(provider, url, usual_address))
        headers |= {name.lower(): value for name, value in self.headers}
        for name, value in headers.items():
            if not (name + value).isascii() or not (name + value).isprintable():
                raise AccessError(f"The header {name!r} holds a line break or a stray character.")
        return Endpoint(self, url, headers, self._proxy_for(url), key, variable or "api_key")

    def _no_key(self, provider: Provider, url: str, usual_address: bool) -> str:
        if usual_address:
            return f"No key for {self.provider}. Set {provider.key_variables[0]}, or pass api_key=."
        return (
            f"No key for {self.provider} at {public(url)}. Pass api_key=, or set "
            f"{provider.url_variables[0]}: {provider.key_variables[0]} goes only to that endpoint."
        )

    def _proxy_for(self, url: str) -> str | None:
        from urllib.request import getproxies, proxy_bypass

        proxy, parts = self.proxy, urlsplit(url)
        if proxy is None and not proxy_bypass(parts.netloc.rpartition("@")[2]):
            proxies = getproxies()
            proxy = proxies.get(parts.scheme) or proxies.get("all")
        if proxy:
            proxy = proxy if "://" in proxy else f"http://{proxy}"
            remember_url(proxy)
            _check_url(proxy, "The proxy")
        return proxy


@dataclass(frozen=True, repr=False)
class Endpoint:
    """A provider's address with its credentials."""

    access: Access
    url: str
    headers: Mapping[str, str]
    proxy: str | None
    key: str
    key_source: str
    """The variable or the option that gave the key."""

    @property
    def choices(self) -> list[tuple[str, str]]:
        """What a gateway may choose the model by, and `public(url)` does not show.

        A virtual key is secret and also chooses, so this goes nowhere but into a digest.
        """
        hidden = [pair for pair in parse_qsl(urlsplit(self.url).query) if _is_secret(pair[0])]
        given = [*self.access.headers, *hidden]
        return [(name, value) for name, value in given if not _ONLY_AUTHENTICATES.fullmatch(name)]

    async def _fresh_credentials(self) -> dict[str, str]:
        assert callable(self.access.api_key)
        try:
            key = await call_user(self.access.api_key)
        except Exception as error:
            raise AccessError(redact(f"The api_key function failed: {error!r}")) from error
        if not (isinstance(key, str) and (key := key.strip()).isascii() and key.isprintable()):
            raise AccessError("The api_key function must return the key, as one line of text.")
        remember_key(key)
        gemini = self.access.provider == "gemini"  # the others take a key as they take a token
        return {"x-goog-api-key": key} if gemini else {"authorization": f"Bearer {key}"}

    def covers(self, url: str) -> bool:
        """Whether its credentials may go to this address."""
        return _root(url).startswith(_root(self.url))

    def route(self, path: str, model: str, silence: float | None = None) -> "Route":
        """The way to one of the API's paths."""
        from yarl import URL

        from strop.models.providers.transport import Route

        base, tail = URL(self.url).with_user(None), URL(path)
        root, query = base.path.rstrip("/"), {**tail.query, **base.query}
        provider, version = self.access.provider, self.access.version
        if provider in ("anthropic", "ollama"):  # their paths have what people tend to add
            root = root.removesuffix("/v1")
        elif provider == "gemini" and not root.endswith(("/v1", "/v1beta", "/v1alpha")):
            root += f"/{version or 'v1beta'}"
        elif provider == "azure":
            root = root.removesuffix("/v1").removesuffix("/openai") + "/openai"
            if not version:
                root += "/v1"
            else:
                root += "" if path == "responses" else f"/deployments/{model}"
                query["api-version"] = version
        url = base.with_path(f"{root}/{tail.path}").with_query(query)
        bundle = self.access.ca_bundle or os.environ.get(first_set(_BUNDLE_VARIABLES) or "")
        tls = _trusting(bundle) if url.scheme == "https" else None
        credentials = self._fresh_credentials if callable(self.access.api_key) else None
        return Route(url, self.headers, self.proxy, tls, credentials, silence)


_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@cache
def _trusting(bundle: str | None) -> "ssl.SSLContext":
    """One context for each bundle, so that models share their connections."""
    import ssl

    import certifi

    try:
        if bundle:
            where = "capath" if Path(bundle).is_dir() else "cafile"
            return ssl.create_default_context(**{where: bundle})  # type: ignore[arg-type]
    except OSError as error:
        raise AccessError(f"Cannot read the certificates in {bundle}: {error}") from None
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # Python on macOS may come with none
    return context


def first_set(variables: tuple[str, ...]) -> str | None:
    return next((name for name in variables if os.environ.get(name, "").strip()), None)


def public(url: str) -> str:
    """An address without its user, password or secret parameters."""
    parts = urlsplit(url)
    query = "&".join(f"{k}={v}" for k, v in parse_qsl(parts.query) if not _is_secret(k))
    shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=parts.path.rstrip("/"))
    return redact(shown._replace(query=query).geturl())


def _root(url: str) -> str:
    """An address down to its version. The path counts: a gateway tells its servers apart by it."""
    parts = urlsplit(url)
    path = re.sub(r"/v1\w*$", "", posixpath.normpath(f"/{parts.path.strip('/')}")).rstrip("/")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{path}/"


def _check_url(url: str, what: str) -> None:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    except ValueError:
        pass
    shown = redact(url.rpartition("@")[2].partition("?")[0])
    raise ConfigError(f"{what} must be an http:// or https:// address, not {shown!r}.")


def _ollama_host(host: str) -> str:
    """OLLAMA_HOST is also where the server listens, so it may lack a scheme or a port."""
    if "://" not in host:
        host = f"http://{host}" if host.rpartition(":")[2].isdigit() else f"http://{host}:11434"
    return host.replace("//0.0.0.0", "//127.0.0.1").replace("//:", "//127.0.0.1:")


def _is_secret(name: str) -> bool:
    return any(word in name.lower() for word in _SECRET_NAMES)


def remember_key(key: str) -> None:
    """Keep a key out of all that strop writes."""
    key = key.strip()
    # A placeholder such as "anything" is no secret, and redacting it would change answers.
    if not (key.isalpha() and len(key) < 16):
        remember(key)


def _basic(url: str) -> str:
    """The credentials in an address, as they go in a header."""
    parts = urlsplit(url)
    if parts.username is None:
        return ""
    return base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()


def remember_url(url: str) -> None:
    with contextlib.suppress(ValueError):  # `_check_url` reports it
        parts = urlsplit(url)
        password = parts.password or parts.username or ""
        for secret in (password, unquote(password), _basic(url)):
            remember(secret)
        for name, value in parse_qsl(parts.query):
            if _is_secret(name):
                remember(value)
