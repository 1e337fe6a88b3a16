"""The options that evaluations and searches share."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, TypeVar

from strop.engine.concurrency import Concurrency
from strop.models.protocol import Model
from strop.runtime.budget import Budget
from strop.runtime.checks import check_count, check_names, spell_out_options
from strop.runtime.errors import ConfigError

F = TypeVar("F", bound=Callable[..., Any])
Given = TypeVar("Given", bound=Mapping[str, Any])


class RunOptions(TypedDict, total=False):
    """What everything that runs a program on rows takes."""

    llm: Model | str | None
    """The model for each predictor and judge that has none of its own."""
    cache: bool
    """Whether to replay and store replies."""
    concurrency: int | Concurrency | None
    """How many rows to run at once. By default it adapts to the server."""
    budget: Budget | None
    """Caps on what is spent."""
    progress: bool | None
    """By default it shows in a terminal or a notebook."""
    columns: Mapping[str, str] | None
    """The data's column names, each with the signature's name for it."""
    cluster: str | None
    """A column whose equal values mark related rows, which count as one and are kept together."""
    name: str | None
    """What reports and the log's file name call it."""
    dir: str | os.PathLike[str] | None
    """The folder for the log. Default `STROP_LOG_DIR`, else `./logs`."""
    log: bool
    """False writes no log or search record to disk."""


_DEFAULTS = {
    "cache": True,
    "log": True,
    "epochs": 1,
    "replay": True,
}  # every other option's is None


def check_options(options: Given, kind: type[Given], owner: str | None = None) -> Given:
    """Check the options against the TypedDict `kind`, and give them with the defaults filled in."""
    known = list(kind.__annotations__)
    if "batch" in options and "batch" not in known:
        raise ConfigError(
            "batch= is for evaluate, run_dataset, score and Task. A search takes dozens of steps "
            "in turn, and each might wait a day."
        )
    check_names(options, known, owner=owner)
    if "epochs" in options:
        check_count("epochs", options["epochs"])
    Concurrency.of(options.get("concurrency"))
    if not isinstance(options.get("budget"), Budget | None):
        raise ConfigError("budget= takes a Budget, such as strop.Budget(max_cost=2.00).")
    return kind(**{name: options.get(name, _DEFAULTS.get(name)) for name in known})


def lists_options(function: F) -> F:
    """Spell out a function's `**options: Unpack[...]` for `help` and `inspect.signature`."""
    return spell_out_options(function, _DEFAULTS)
