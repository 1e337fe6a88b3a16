"""What a provider's error means: try again, fail the row, or stop the run."""

import contextlib
import json
import math
import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from strop.models.wire.base import ReportedError
from strop.runtime.encoding import to_text
from strop.runtime.errors import (
    AccessError,
    BadSampleError,
    ContextOverflowError,
    ProviderError,
    RefusedError,
    StropError,
)
from strop.runtime.secrets import redact
from strop.runtime.usage import NO_USAGE, Usage

T = TypeVar("T")

UNREADABLE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    msgspec.DecodeError,
)
"""What reading a reply of the wrong shape raises."""

_SHOWN = 600  # characters of a server's message
_READ = 20_000  # and how many are searched

# Codes, not wording, tell a spent quota from a rate limit: Gemini words the one as OpenAI does
# the other.
_NO_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|_spend_limit_(exceeded|reached)"
    r"|organization_usage_limit_exceeded|billing_(error|not_active|hard_limit_reached)"
    r"|exceeded_current_quota_error"
    r'|"quotaId": ?"[^"]{0,200}PerDay|\blimit: 0\b(?!\.\d)'
)
_NO_CREDIT = re.compile(
    r"(?:your|insufficient) credit balance|credit balance is too low|usage limits", re.I
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|invalid_api_key|authentication_error|API key not valid")
_NO_MODEL = re.compile(
    r"model_not_found|DeploymentNotFound|not a valid model|invalid model|unknown model"
    r"|model\b.{0,120}\b(does not exist|not found)",
    re.I,
)
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    r"|exceeds? the (maximum number of tokens|context (length|window)|available context)"
    r"|exceed context limit|input is too long|maximum (model|prompt) length"
    r"|longer than the model's context|context length of only|reduce the length of the messages"
    r"|`inputs` tokens \+ `max_new_tokens`|exceeded max context length",
    re.I,
)
_FILTERED = re.compile(
    r'"(content_filter|invalid_prompt|flagged_input|(cyber|bio)_policy'
    r'|(content|image_content|misalignment)_policy_violation)"|content filtering policy'
)
_BAD_SAMPLES = ("tool_use_failed", "json_validate_failed")  # Groq's codes
_UNSUPPORTED = re.compile(
    r"unsupported_(parameter|value)|unknown_parameter|invalid_function_parameters"
    r"|FAILED_PRECONDITION|does not support|Extra inputs are not permitted|Unknown name"
    r"|Unrecognized request argument"
)
_SCHEMA = re.compile(
    r"response_?format|schema|structured.output|grammar|guided|output_config\.format|text\.format"
    r"|response.?mime.?type|can handle the requested parameters|support output format",
    re.I,
)
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}


class Rejection(Exception):
    """A server's error, before it is known what it means."""

    def __init__(
        self,
        status: int,
        body: Any,
        headers: Mapping[str, str] | None = None,
        usage: Usage = NO_USAGE,
    ) -> None:
        self.usage = usage if usage.total_tokens else NO_USAGE
        if isinstance(body, bytes):
            body = body.decode(errors="replace")
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                body = msgspec.json.decode(body)
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict):
            body = body.get("error") or body
        fields = body if isinstance(body, dict) else {}
        if isinstance(faults := fields.get("detail"), list):
            for fault in faults:  # FastAPI quotes the request, whose words are not the server's
                if isinstance(fault, dict):
                    fault.pop("input", None)
        self.bad_sample = fields.get("code") in _BAD_SAMPLES
        self.text = redact(to_text(body))[:_READ]
        self.message = redact(to_text(fields.get("message") or self.text))[:_SHOWN]
        match fields:
            case {"metadata": {"raw": raw}} if raw:  # OpenRouter passes on its provider's error
                cause = Rejection(status, to_text(raw).encode())
                self.bad_sample = cause.bad_sample
                self.text = f"{cause.text} {self.text}"[:_READ]
                self.message = f"{self.message}: {cause.message}"[:_SHOWN]
        self.headers = headers or {}
        self.status = _status_within(fields) if status == 200 else status
        self.heading = "reported an error" if status == 200 else f"answered HTTP {status}"

    @property
    def blames_schema(self) -> bool:
        if self.status in (500, 501):  # how Ollama and llama.cpp report a schema they cannot use
            return bool(re.search(r"JSON schema|for format|grammar|response_format", self.text))
        return self.blames(_SCHEMA)

    def blames(self, part: re.Pattern[str]) -> bool:
        """Whether it finds fault with this part of the request, and not with the row."""
        if self.status not in (400, 404, 422) or self.bad_sample:
            return False
        about_the_row = _OVERFLOW.search(self.text) or _FILTERED.search(self.text)
        return not about_the_row and bool(part.search(self.text))

    def error(self, name: str, settings: Iterable[str] = (), key: str = "the key") -> StropError:
        """The error to raise for the model `name`, which was given `settings` and `key`."""
        error = self._meaning(name, settings, key)
        error.usage = self.usage
        return error

    def _meaning(self, name: str, settings: Iterable[str], key: str) -> StropError:
        status, text = self.status, self.text
        message = "".join(c if c.isprintable() else " " for c in self.message).strip()
        said = f"{name} {self.heading}: {message.rstrip('.') or 'no message'}."
        invalid = status in (400, 422)

        if self.bad_sample:  # first, since its text quotes the model
            return BadSampleError(said, status=status, retryable=True)
        if 300 <= status < 400:
            return AccessError(
                f"{name} {self.heading}, a redirect, which is not followed because the key and "
                "the data would go with it. Give the final address as base_url."
            )
        if status == 402 or _NO_QUOTA.search(text) or (invalid and _NO_CREDIT.search(text)):
            return AccessError(f"{said} The account is out of quota or credit.")
        if status != 429 and _OVERFLOW.search(text):
            return ContextOverflowError(said)
        if _FILTERED.search(text):
            return RefusedError(said)
        if status in (401, 403) or _BAD_KEY.search(text):
            return AccessError(f"{said} Check {key}.")
        if status == 407:
            return AccessError(f"{said} Check the proxy's user and password.")
        if status in (404, 405, 410) or (invalid and _NO_MODEL.search(text)):
            return AccessError(f"{said} Check the model's name and the endpoint.")
        if (invalid and _UNSUPPORTED.search(text)) or "requires more system memory" in text:
            return AccessError(said)
        if invalid and (rejected := _named(settings, text)):
            return AccessError(f"{said} Change or remove the setting {rejected!r}.")

        advice = self.headers.get("x-should-retry")
        retryable = advice == "true" if advice else status in (408, 409, 429) or status >= 500
        return ProviderError(said, status=status, retryable=retryable, retry_after=self._wait())

    def _wait(self) -> float | None:
        """How many seconds the server asks for, in a header or, as Gemini does, in the body."""
        from email.utils import parsedate_to_datetime

        after = self.headers.get("retry-after", "")
        readings: tuple[Callable[[], float], ...] = (
            lambda: float(self.headers.get("retry-after-ms", "")) / 1000,
            lambda: float(after),
            lambda: parsedate_to_datetime(after).timestamp() - time.time(),
            lambda: float(re.findall(r'"retryDelay": ?"([\d.]+)s"', self.text)[0]),
        )
        for read in readings:
            with contextlib.suppress(ValueError, IndexError, OverflowError):
                if math.isfinite(seconds := read()):
                    return max(seconds, 0.0)
        return None


def read_body(read: Callable[[bytes], T], body: bytes, origin: str) -> T:
    """Read a body that came with HTTP 200, which may yet be an error or nonsense."""
    try:
        try:
            return read(body)
        except msgspec.DecodeError:
            return read(_strict_json(body))
    except ReportedError as error:
        raise Rejection(200, error.error, usage=error.usage) from None
    except UNREADABLE as error:
        raise unreadable(origin, error, body) from None


def unreadable(origin: str, error: Exception, body: bytes = b"") -> ProviderError:
    if isinstance(error, RecursionError):
        return ProviderError("The reply is nested too deeply to read.", status=200)
    shown = redact(body[:_READ].decode(errors="replace"))[:120]
    start = f" It starts: {shown!r}" if body else ""
    why = redact(f"{type(error).__name__}: {error}")
    message = f"Cannot read the reply from {origin} ({why:.200}).{start}"
    return ProviderError(message, status=200, retryable=True)


def _strict_json(body: bytes) -> bytes:
    """A paid reply is worth reading despite a NaN, or a character that the token limit cut."""
    value = json.loads(body.decode("utf-8-sig", "replace"), parse_constant=lambda _: None)
    return redact(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _status_within(error: Mapping[str, Any]) -> int:
    """The status that an error which came with HTTP 200 stands for."""
    code, kind = str(error.get("code")), str(error.get("type"))
    if re.fullmatch(r"[45][0-9][0-9]", code):
        return int(code)
    return _STATUS_OF_TYPE.get(code) or _STATUS_OF_TYPE.get(kind) or 500


def _named(settings: Iterable[str], text: str) -> str | None:
    """The setting that an error names, in any provider's spelling."""
    spellings = {
        "max_tokens": r"max_?(completion_|output_?)?tokens",
        "reasoning_effort": r"(reasoning.?)?effort|think(ing)?(.?level)?",
    }
    for name in settings:
        pattern = spellings.get(name) or re.escape(name).replace("_", "_?")
        if re.search(rf"(?<![\w\\])({pattern})\b", text, re.I):
            return name
    return None
