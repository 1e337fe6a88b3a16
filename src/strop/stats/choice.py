"""Which statistic a metric has."""

from typing import Any

from strop.stats.mean import Mean
from strop.stats.scale import Scale
from strop.stats.statistic import Formula, Statistic


def statistic_for(formula: Formula | None, scale: Scale, swing: float = 0.0) -> Statistic[Any]:
    if formula is None:
        return Mean(scale, swing)
    from strop.stats.confusion import ConfusionStatistic  # it loads NumPy

    return ConfusionStatistic(formula)
