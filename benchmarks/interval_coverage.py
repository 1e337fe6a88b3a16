"""Simulate how often strop's 95% intervals hold the truth, and how wide they are.

    python benchmarks/interval_coverage.py [--trials 400] [--cells]

Every figure is simulated, from a fixed seed. Each world draws a hidden difficulty for every row,
shared by both programs and partly by the row's cluster, and turns it into scores.
"""

import argparse
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtrit

from strop.stats.mean import Mean
from strop.stats.paired import PairedTest

Array = NDArray[np.float64]
SIZES = (10, 20, 50, 200)
DESIGNS = {"plain": (1, False), "3 epochs": (3, False), "clusters": (1, True), "both": (3, True)}


def binary(rate: float) -> Callable[[Array], Array]:
    return lambda z: (z > ndtri(1 - rate)).astype(float)


def partial(wrong: float, right: float) -> Callable[[Array], Array]:
    return lambda z: (binary(1 - wrong)(z) + binary(right)(z)) / 2


# Each turns a standard normal draw into a score.
WORLDS: dict[str, dict[str, Callable[[Array], Array]]] = {
    "binary": {f"{p:.0%}": binary(p) for p in (0.01, 0.05, 0.2, 0.5, 0.7, 0.9, 0.98)},
    "partial": {
        "even": partial(0.33, 0.33),
        "mostly I": partial(0.9, 0.03),
        "mostly P": partial(0.02, 0.1),
        "mostly C": partial(0.05, 0.85),
    },
    "continuous": {
        "uniform": ndtr,
        "bell": lambda z: ndtr(0.5 + 0.35 * z),
        "near 0": lambda z: ndtr(z) ** 12,
        "near 1": lambda z: ndtr(2 + 0.6 * z),
        "narrow": lambda z: np.minimum(1, 0.85 + 0.03 * z),
        "5% fail": lambda z: ndtr(0.8 + 0.35 * z) * binary(0.95)(z),
        "nearly binary": lambda z: binary(0.9)(z) - 0.02 * ndtr(z),
    },
    "unbounded": {
        "normal": lambda z: 3 * z - 1,
        "1 to 5": lambda z: np.clip(np.round(4 + z), 1, 5),
        "exponential": lambda z: -200 * np.log(ndtr(-z)),
        "lognormal": lambda z: np.exp(1 + z),
    },
}


@dataclass(frozen=True)
class Cell:
    """One world at one size and design. Widths and powers are (strop's, the reference's)."""

    kind: str
    world: str
    rows: int
    design: str
    single: float
    paired: float
    false_alarms: float
    width: tuple[float, float]
    paired_width: tuple[float, float]
    power: tuple[float, float]
    retried: float | None = None


def true_mean(score: Callable[[Array], Array], shift: float) -> float:
    return float(score(ndtri((np.arange(200_000) + 0.5) / 200_000) + shift).mean())


def t_margin(values: Array) -> float:
    return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values)))


def wilson_width(values: Array) -> float:
    p, k = values.mean(), ndtri(0.975) ** 2 / len(values)
    return float(2 * math.sqrt(k * p * (1 - p) + k * k / 4) / (1 + k))


def draws(
    kind: str, world: str, rows: int, design: str, trials: int
) -> Iterator[tuple[Array, Array, Array, list[int] | None]]:
    """The scores of a program, of an equal one and of a better one, and the rows' clusters."""
    score, (epochs, clustered) = WORLDS[kind][world], DESIGNS[design]
    rng = np.random.default_rng([rows, trials, *f"{kind}{world}{design}".encode()])
    groups, shifts = max(4, rows // 5), (0, 0, shift(rows))
    for _ in range(trials):
        labels = (groups * rng.random(rows) ** 1.5).astype(int) if clustered else np.arange(rows)
        # The row's difficulty, then how well each of three programs happens to suit the row.
        hidden = rng.normal(size=(4, rows)) + rng.normal(size=(4, rows))[:, labels]
        noise = rng.normal(size=(3, epochs, rows))
        z = math.sqrt(0.3) * hidden[0] + math.sqrt(0.1) * hidden[1:, None] + math.sqrt(0.2) * noise
        a, twin, b = (score(z[i] + by).mean(axis=0) for i, by in enumerate(shifts))
        yield a, twin, b, labels.tolist() if clustered else None


def shift(rows: int) -> float:
    """A gain that is neither obvious nor hopeless at this size."""
    return 3 / math.sqrt(rows)


def is_called_different(a: Array, b: Array, clusters: list[int] | None) -> bool:
    return PairedTest(Mean(), a.tolist(), b.tolist(), clusters).verdict != "inconclusive"


def simulate(kind: str, world: str, rows: int, design: str, trials: int) -> Cell:
    truth = true_mean(WORLDS[kind][world], 0)
    gain = true_mean(WORLDS[kind][world], shift(rows)) - truth
    classic = kind == "binary" and design == "plain"
    results = []
    for a, twin, b, clusters in draws(kind, world, rows, design, trials):
        low, high = Mean().interval(a.tolist(), clusters)
        least, most = Mean().difference(a.tolist(), b.tolist(), clusters).interval()
        results.append(
            (
                low <= truth <= high,
                least <= gain <= most,
                is_called_different(a, twin, clusters),
                high - low,
                wilson_width(a) if classic else 2 * t_margin(a),
                most - least,
                2 * t_margin(b - a),
                least > 0,
                (b - a).mean() > t_margin(b - a),
            )
        )
    m = np.mean(results, axis=0).tolist()
    return Cell(
        kind, world, rows, design, m[0], m[1], m[2], (m[3], m[4]), (m[5], m[6]), (m[7], m[8])
    )


def cells(trials: int, sizes: tuple[int, ...]) -> Iterator[Cell]:
    for kind, rows, design in itertools.product(WORLDS, sizes, DESIGNS):
        for world in WORLDS[kind]:
            cell = simulate(kind, world, rows, design, trials)
            # Among hundreds of cells, many at a true 5% pass 5.5% by chance. Fresh trials tell.
            if cell.false_alarms > 0.055:
                fresh = draws(kind, world, rows, design, 10 * trials)
                alarms = fmean(is_called_different(a, twin, c) for a, twin, _, c in fresh)
                cell = replace(cell, retried=alarms)
            yield cell


def table_row(label: str, group: list[Cell]) -> str:
    """Coverage over all designs; width and power on plain rows, where the references hold."""
    plain = [cell for cell in group if cell.design == "plain"] or group
    columns = [
        label,
        str(group[0].rows),
        f"{fmean(c.single for c in group):.1%} ({min(c.single for c in group):.1%})",
        f"{fmean(c.paired for c in group):.1%} ({min(c.paired for c in group):.1%})",
        f"{fmean(c.false_alarms for c in group):.1%} "
        f"({max(c.false_alarms if c.retried is None else c.retried for c in group):.1%})",
        f"{sum(c.width[0] / c.width[1] for c in plain) / len(plain):.2f}",
        f"{sum(c.paired_width[0] / c.paired_width[1] for c in plain) / len(plain):.2f}",
        f"{fmean(c.power[0] for c in plain):.0%} / {fmean(c.power[1] for c in plain):.0%}",
    ]
    return f"| {' | '.join(columns)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400, help="trials in each cell")
    parser.add_argument("--rows", type=int, nargs="+", default=SIZES)
    parser.add_argument("--cells", action="store_true", help="also print every cell")
    options = parser.parse_args()
    print(
        "| Scores | Rows | Coverage (lowest) | Paired (lowest) | False alarms (highest) "
        "| Width | Paired width | Power / t test's |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    everything = cells(options.trials, tuple(options.rows))
    for (kind, _), found in itertools.groupby(everything, lambda cell: (cell.kind, cell.rows)):
        group = list(found)
        for cell in group if options.cells else ():
            print(table_row(f"  {cell.world}, {cell.design}", [cell]))
        print(table_row(kind, group), flush=True)


if __name__ == "__main__":
    main()
