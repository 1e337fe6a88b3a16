"""What the models from `chat` and `embedder` share: their options and their price."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from strop.models.lazy import Once
from strop.models.prices import Price, list_price
from strop.runtime.checks import check_count, check_seconds
from strop.runtime.secrets import redact, without_credentials
from strop.runtime.usage import Usage

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class ConfiguredModel(Generic[T]):
    """A model as a value. Copies are equal, and each gets ready for use on its own."""

    name: str
    given: dict[str, Any] = field(hash=False)
    price: Price | None
    timeout: float | None
    max_retries: int | None
    maker: ClassVar[str] = "chat"

    def __post_init__(self) -> None:
        if self.timeout is not None:
            check_seconds("timeout", self.timeout)
        if self.max_retries is not None:
            check_count("max_retries", self.max_retries, least=0)

    @property
    def model_id(self) -> str:
        """The name without the provider."""
        return self.name.partition("/")[2]

    @property
    def settings(self) -> Mapping[str, Any]:
        return dict(self.given)

    @cached_property
    def known_price(self) -> Price | None:
        """The user's price, else the list price."""
        provider = self.name.partition("/")[0]
        terms = (self.given.get(name) for name in ("service_tier", "cache_control"))
        return self.price or list_price(provider, self.model_id, *terms)

    def cost(self, usage: Usage) -> float | None:
        return self.known_price.of(usage) if self.known_price else None

    @cached_property
    def _prepared(self) -> Once[T]:
        """What it works out at its first use."""
        return Once()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, each.name) for each in fields(self))

    def __repr__(self) -> str:
        settings = "".join(
            f", {name}={value!r}" for name, value in without_credentials(self.given).items()
        )
        return redact(f"{self.maker}({self.name!r}{settings})")
