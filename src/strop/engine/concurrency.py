"""How much a run does at once, and when it gives up."""

from dataclasses import dataclass
from typing import Literal

from strop.runtime.checks import check_count, check_seconds
from strop.runtime.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Concurrency:
    """Limits on a run.

    `max_active` caps both the rows and the requests in flight; left out, it adapts to the server.
    `row_timeout` is in seconds, and leaves out waiting for a slot. The run stops when more than
    `max_errors` samples have failed.

    >>> evaluate(program, data, metric, concurrency=Concurrency(max_active=8, row_timeout=60))
    """

    max_active: int | None = None
    row_timeout: float | None = None
    max_errors: int | None = None
    backend: Literal["local", "ray"] = "local"

    def __post_init__(self) -> None:
        if self.max_active is not None:
            check_count("concurrency", self.max_active)
        if self.max_errors is not None:
            check_count("max_errors", self.max_errors, least=0)
        if self.row_timeout is not None:
            check_seconds("row_timeout", self.row_timeout)
        if self.backend not in ("local", "ray"):
            raise ConfigError(f"backend must be 'local' or 'ray', not {self.backend!r}.")

    @classmethod
    def of(cls, given: "int | Concurrency | None") -> "Concurrency":
        return given if isinstance(given, Concurrency) else cls(max_active=given)
