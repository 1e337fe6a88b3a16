"""Everything strop raises, and the record that a failed row keeps of it."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal

import msgspec
from msgspec.structs import replace

from strop.runtime.secrets import redact
from strop.runtime.terminal import inert
from strop.runtime.usage import NO_USAGE, Usage


class StropError(Exception):
    """The base of every error that strop raises."""

    cause: ClassVar[str] = "program error"
    """What a row that failed this way is filed under."""

    stops_run: ClassVar[bool] = False
    """Whether the next row would meet it too."""

    evaluation: Any = None
    """The rows that finished, when this error stopped a run."""

    usage: Usage = NO_USAGE
    """What the provider billed for a call that failed this way."""

    def __str__(self) -> str:
        return inert(super().__str__())  # it may quote a file or a provider, and ends up printed


class ConfigError(StropError, ValueError):
    """An argument or setting that cannot work."""

    stops_run = True


class MissingExtraError(ConfigError, ImportError):
    """An optional dependency is not installed."""


class SignatureError(StropError, ValueError):
    """A signature that cannot be read."""


class InputError(StropError, ValueError):
    """A call's inputs do not fit the signature."""


class DataError(StropError, ValueError):
    """A dataset cannot be read, or does not fit the program."""


class MetricError(StropError, ValueError):
    """A metric cannot be called, or gave something that is not a score."""

    cause = "metric error"


class StorageError(StropError):
    """A log, recording or saved program cannot be read or written."""

    stops_run = True


class AccessError(StropError):
    """No request can succeed: a bad key, an unknown model, no quota or no server."""

    cause = "provider error"
    stops_run = True


class BudgetError(StropError):
    """The budget is spent, or more rows have failed than `max_errors` allows."""

    stops_run = True


class CheckError(StropError, AssertionError):
    """A score or a comparison is not what a test asked for."""


class CallError(StropError):
    """One call gave no usable answer."""


class TruncatedError(CallError):
    """The reply was cut off at a token limit."""

    cause = "truncated"


class RefusedError(CallError):
    """The model refused, or a content filter stepped in."""

    cause = "refused"


class InvalidOutputError(CallError):
    """The outputs do not fit the signature."""

    cause = "invalid output"


class ContextOverflowError(CallError):
    """The prompt is longer than the model's context."""

    cause = "context overflow"


class ProviderError(CallError):
    """The provider, or the way to it, failed."""

    cause = "provider error"

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        unreachable: bool = False,
        usage: Usage = NO_USAGE,
    ) -> None:
        super().__init__(message)
        self.usage = usage
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after
        self.unreachable = unreachable


class BadSampleError(ProviderError, InvalidOutputError):
    """The provider withheld what the model wrote, as malformed. Another sample may be sound."""

    cause = InvalidOutputError.cause


class SimulatedUserError(CallError):
    """The model that plays a user did not. Like an outage, that says nothing of the bot."""

    cause = "simulated user error"


class TimedOutError(CallError, TimeoutError):
    """A request or a row ran out of time."""

    cause = "timeout"


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    """Why a call, a row or a metric failed."""

    cause: str
    message: str
    blame: Literal["provider", "program"] | None = None
    """Whose fault a row's or a metric's failure was, which its cause does not always tell."""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, BaseExceptionGroup):
            return cls.of(error.exceptions[0])
        if isinstance(error, StropError):
            return cls(error.cause, redact(str(error)))
        return cls(StropError.cause, redact(f"{type(error).__name__}: {error}"))

    @property
    def provider_failed(self) -> bool:
        """Whether the fault lay with the provider or the transport, not with the answer."""
        if self.blame:
            return self.blame == "provider"
        return self.cause in (ProviderError.cause, TimedOutError.cause, SimulatedUserError.cause)

    def blamed(self, calls: Sequence["Failure | None"]) -> "Failure":
        """With `blame` decided, given how each model call that came before the failure ended."""
        if self.cause == TimedOutError.cause:  # a row can also be slow in its own code
            provider = any(calls)
        else:  # users' code may have raised an error of its own in place of the provider's
            provider = any(each and each.provider_failed for each in (self, *calls[-1:]))
        return replace(self, blame="provider" if provider else "program")

    def in_metric(self) -> "Failure":
        """This failure as a metric's error, with any cause of its own kept in the message."""
        plain = self.cause in (MetricError.cause, StropError.cause)
        return Failure(MetricError.cause, self.message if plain else str(self), self.blame)

    def __str__(self) -> str:
        return inert(f"{self.cause}: {self.message}")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or nothing if none is near."""
    import difflib

    by_lower = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""
