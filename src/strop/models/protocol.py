"""What strop asks of a model."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, runtime_checkable

import msgspec

from strop.runtime.encoding import digest, plain
from strop.runtime.messages import Message, Prompt
from strop.runtime.secrets import without_credentials
from strop.runtime.usage import Usage

OnText = Callable[[str], None]
Finish = Literal["stop", "truncated", "refused"]


class Request(msgspec.Struct, frozen=True):
    """A prompt shared by many rows, and the turns that follow it for this one.

    `draw` names the request and which row, epoch and repeat it is. It is the same on
    a rerun, and differs for every separate sample.
    """

    prompt: Prompt
    turns: tuple[Message, ...]
    draw: str = ""

    @property
    def messages(self) -> list[Message]:
        return [*self.prompt.messages, *self.turns]

    @property
    def text(self) -> str:
        """The last turn, which holds the row's inputs or a tool's result."""
        return self.turns[-1].content

    @property
    def schema(self) -> dict[str, Any] | None:
        return self.prompt.schema


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    """A completed reply, good or not. It counts as a call even if `usage` leaves that out.

    `detail` says which limit cut it off, or why it was refused. A model leaves `latency_ms` out
    unless it knows better than the clock around its call.
    """

    message: Message
    usage: Usage
    finish: Finish = "stop"
    detail: str = ""
    latency_ms: float | None = None


class ModelProfile(msgspec.Struct, frozen=True, kw_only=True):
    """What the cache, the limiter and the retry policy need to know of a model."""

    identity: str | None
    """What its replies depend on, such as an endpoint or a revision. The cache adds the model's
    name and settings. `None` means it is never cached."""
    queue: str
    """Models with the same queue share one adaptive limit: an endpoint and a model's name."""
    first_limit: int = 16
    """How many requests to try at once at the start."""
    max_limit: int | None = None
    """The most it can serve at once, whatever the run's concurrency."""
    timeout: float | None = None
    """Seconds that one attempt may take, if the user said. It may be infinite."""
    max_retries: int | None = None


@runtime_checkable
class Model(Protocol):
    """A model makes one attempt at one request. Retries, limits and caching happen above it."""

    @property
    def name(self) -> str:
        """As in `"provider/model"`."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """The sampling settings the user gave. They are logged, less any credential."""

    async def profile(self) -> ModelProfile:
        """Get ready for use. It is awaited before every call, so it remembers its answer."""

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Answer. Given `on_text`, pass it the text as it arrives.

        Raises `ProviderError`, `AccessError`, `ContextOverflowError` or, where a filter rejects
        the prompt itself, `RefusedError`.
        """

    def cost(self, usage: Usage) -> float | None:
        """What one call with this usage costs, or `None` if that is unknown.

        It prices every reply that comes with no cost.
        """


def describe_model(model: Model) -> dict[str, Any]:
    return {"model": model.name, "settings": without_credentials(plain(model.settings))}


def settings_digest(model: Model) -> str:
    """What a trace keeps of a model's settings, which is empty if it has none."""
    return digest(dict(settings))[:8] if (settings := model.settings) else ""
