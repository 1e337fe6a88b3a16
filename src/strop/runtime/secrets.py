"""The credentials this process has seen, so that they can be kept out of what it writes.

Any credential is taken out of an error's message. Prompts and answers lose only those that look
like keys, since a placeholder such as "not-needed" is also ordinary text.
"""

import os
import re
import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, AnyStr

MASK = "[redacted]"

_SHORTEST = 8  # shorter "keys" are placeholders for local servers, and ordinary words
_SURE_NAME = re.compile(
    r"(?:(?:api|access|secret|private|subscription)[-_]?key|token|secret|passw(?:or)?d|passphrase"
    r"|auth|authorization|credentials?|cookie)$",
    re.IGNORECASE,
)
_LIKELY_NAME = re.compile(r"(?<!cache_)key|token|secret|passw|auth|credential", re.IGNORECASE)
_KEY_PREFIXES = ("sk-", "sk_", "gsk_", "xai-", "hf_", "ghp_", "AIza", "AKIA", "eyJ")
_IN_A_VALUE = re.compile(r"^(?:Bearer|Basic|Token) (\S+)$|://[^/\s:@]*:([^/\s]+)@")

_lock = threading.Lock()
_known: dict[str, re.Pattern[bytes]] = {}
_keys: dict[str, bytes] = {}
"""Those that look like keys, each with a part that no escaping changes, to search for quickly."""


def remember(secret: str) -> None:
    """Have `secret` redacted from now on, also as escaped for JSON, a URL or HTML."""
    with _lock:
        if len(secret) >= _SHORTEST and secret not in _known:
            _known[secret] = re.compile("".join(map(_spellings, secret)).encode(errors="replace"))
            if _looks_like_key(secret):
                _keys[secret] = max(re.findall(r"[A-Za-z0-9]*", secret), key=len).encode()


def remember_environment() -> None:
    for name, value in list(os.environ.items()):
        if secret := _credential(name, value):
            remember(secret)


def redact(text: AnyStr) -> AnyStr:
    """A message without any credential that was remembered or is in the environment."""
    remember_environment()
    if isinstance(text, bytes):
        return _without(text, list(_known))
    return _without(text.encode(errors="surrogatepass"), list(_known)).decode(
        errors="surrogatepass"
    )


def redact_keys(data: bytes) -> bytes:
    """Prompts, answers or data without the credentials that no other text could be taken for."""
    return (
        _without(data, [key for key, part in list(_keys.items()) if part in data])
        if _keys
        else data
    )


def holds_key(data: bytes) -> bool:
    return redact_keys(data) != data


def without_credentials(value: Any, name: str = "") -> Any:
    """Settings with a mask for each credential in them, at any depth. Those are remembered."""
    if isinstance(value, Mapping):
        inherited = name if _SURE_NAME.search(name) else ""
        return {key: without_credentials(value[key], inherited or str(key)) for key in value}
    if isinstance(value, list | tuple):
        return value if [without_credentials(item, name) for item in value] == [*value] else MASK
    if isinstance(value, str):
        remember_environment()
        if secret := _credential(name, value):
            remember(secret)
        if secret or value in _keys:
            return MASK
    return value


@lru_cache(maxsize=1024)
def _credential(name: str, value: str) -> str | None:
    """The secret in a setting or a variable, going by its name and its look."""
    value = value.strip()
    if found := _IN_A_VALUE.search(value):
        return found[1] or found[2]
    if len(value) < _SHORTEST or re.search(r"^[/<~]|://", value):  # a path, "<|end|>" or a URL
        return None
    likely = _LIKELY_NAME.search(name) or value.startswith(_KEY_PREFIXES)
    return value if _SURE_NAME.search(name) or (likely and _looks_like_key(value)) else None


def _looks_like_key(text: str) -> bool:
    """Not so "token-abc123", "sk-no-key-required" or "sk-1111111111111111"."""
    mixed = re.search(r"\d|[a-z][A-Z]|.{21}", text) and re.search(r"[A-Za-z]", text)
    return bool(mixed) and len(text) > 12 and len(set(text)) > 7 and " " not in text


def _without(data: bytes, secrets: list[str]) -> bytes:
    for secret in sorted(secrets, key=len, reverse=True):  # one may be a part of another
        data = _known[secret].sub(MASK.encode(), data)
    return data


def _spellings(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    code = ord(character)
    escapes = rf"%{code:02x}|\\{{1,7}}u{code:04x}|&#0*{code};|&#x0*{code:x};|&[a-z]{{2,6}};"
    return rf"(?:\\{{0,7}}{re.escape(character)}|(?i:{escapes}))"
