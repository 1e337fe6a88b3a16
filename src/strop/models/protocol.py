"""What strop asks of a model."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

import msgspec
from msgspec.structs import replace

from strop.runtime.encoding import digest, plain
from strop.runtime.errors import ConfigError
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
    unless it knows better than the clock around its call. `model` is the server's own name for what
    answered, where nothing else tells which model it has loaded.
    """

    message: Message
    usage: Usage
    finish: Finish = "stop"
    detail: str = ""
    latency_ms: float | None = None
    model: str = ""
    batched: bool = False
    """It came from a batch API, so it has that price, and no latency."""


class ModelProfile(msgspec.Struct, frozen=True, kw_only=True):
    """What the cache, the limiter and the retry policy need to know of a model."""

    revision: str | None = None
    """What its replies depend on besides its name and settings, such as its code or weights.
    strop makes the identity from the three."""
    identity: str | None = None
    """All of the model that goes into the cache's key. With neither, it is never cached."""
    loaded: Callable[[str], Awaitable[str]] | None = None
    """Where another model may be loaded behind the same identity: given what it was last time,
    says what it is now, or `""` for the one that the identity stands for. A run asks once."""
    queue: str = ""
    """Models with the same queue share one adaptive limit. By default it is the model's name."""
    first_limit: int = 16
    """How many requests to try at once at the start."""
    max_limit: int | None = None
    """The most it can serve at once, whatever the run's concurrency."""
    timeout: float | None = None
    """Seconds that one attempt may take, if the user said. It may be infinite."""
    deadline: float | None = None
    """Seconds that one request may take, with all its attempts and waits, if the user said."""
    max_retries: int | None = None
    has_fallback: bool = False
    """Another model answers if this one fails."""
    caches_prefix: bool = False
    """The provider bills less for a prompt's start once it has answered one that starts so."""
    reports_cost: bool = False
    """Its replies say what they were billed, so a replay is not priced afresh."""


@runtime_checkable
class Model(Protocol):
    """A model makes one attempt at one request. Retries, limits and caching happen above it."""

    if TYPE_CHECKING:  # read-only, so that a frozen class fits

        @property
        def name(self) -> str:
            """As in `"provider/model"`."""

        @property
        def settings(self) -> Mapping[str, Any]:
            """The sampling settings the user gave. They are logged, less any credential."""

    else:  # a property would keep a subclass from setting them
        name: str
        settings: Mapping[str, Any]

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


def checked_profile(model: Model, profile: object) -> ModelProfile:
    """What `model.profile()` gave, with the identity and the queue filled in."""
    if not isinstance(profile, ModelProfile):
        raise ConfigError(
            f"{model.name}: profile() must return a strop.ModelProfile, "
            f"not {type(profile).__name__}."
        )
    if profile.revision is not None:
        identity = digest([profile.identity, profile.revision, model.name, dict(model.settings)])
        profile = replace(profile, identity=identity, revision=None)
    return profile if profile.queue else replace(profile, queue=model.name)


def describe_model(model: Model) -> dict[str, Any]:
    return {"model": model.name, "settings": without_credentials(plain(model.settings))}


def settings_digest(model: Model) -> str:
    """What a trace keeps of a model's settings, which is empty if it has none."""
    return digest(dict(settings))[:8] if (settings := model.settings) else ""
