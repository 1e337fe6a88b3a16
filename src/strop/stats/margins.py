"""How much of a loss is accepted."""

from collections.abc import Mapping, Sequence

from strop.runtime.checks import check_names, check_number
from strop.runtime.errors import ConfigError

Margin = float | Mapping[str, float] | None
"""The same for every metric, or for some of them by name."""


def margins_by_metric(margin: Margin, metrics: Sequence[str]) -> dict[str, float]:
    if margin is None:
        return {}
    margins = dict(margin) if isinstance(margin, Mapping) else dict.fromkeys(metrics, margin)
    check_names(margins, metrics, "metric")
    for size in margins.values():
        check_number("margin", size)
        if size < 0:
            raise ConfigError(f"margin is the size of a loss, such as 0.02, and not {size!r}.")
    return margins
