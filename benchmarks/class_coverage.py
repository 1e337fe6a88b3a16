"""Simulate how often the 95% intervals of recall, precision and macro-F1 hold the truth.

    python benchmarks/class_coverage.py [--trials 200]

Every figure is simulated, from a fixed seed. Two classifiers answer the same rows, of which a
tenth have the rare label. Each row has a hidden difficulty that both classifiers, its epochs and
its cluster partly share. The true figures are worked out from the rates, not by strop.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from strop.stats.confusion import ConfusionStatistic
from strop.stats.statistic import Formula

STATISTICS = {
    "recall": Formula("tp / (tp + fn)", "0"),
    "precision": Formula("tp / (tp + fp)", "0"),
    "macro-F1": Formula("2 * tp / (2 * tp + fp + fn)"),
}
# The chance of a right answer on the rare label and on the others, for the two classifiers.
WORLDS = [
    ((0.0, 1.0), (1.0, 0.9)),
    ((0.02, 0.99), (0.02, 0.99)),
    ((0.25, 0.97), (0.5, 0.97)),
    ((0.5, 0.9), (0.5, 0.9)),
    ((0.7, 0.99), (0.78, 0.95)),
    ((0.9, 0.98), (0.9, 0.98)),
    ((0.85, 1.0), (0.98, 0.99)),
    ((1.0, 1.0), (0.75, 1.0)),
]
# Rows, labels, epochs, and rows in a cluster.
DESIGNS = {
    "100 rows": (100, 2, 1, 1),
    "100 rows, 10 labels": (100, 10, 1, 1),
    "100 rows, 3 epochs": (100, 2, 3, 1),
    "100 clusters of 3": (300, 2, 1, 3),
    "1,000 rows": (1000, 2, 1, 1),
}
Rates = tuple[float, float]


def shares(labels: int) -> NDArray[np.float64]:
    return np.array([0.1] + [0.9 / (labels - 1)] * (labels - 1))


def truth(rates: Rates, labels: int) -> dict[str, float]:
    right = np.array([rates[0]] + [rates[1]] * (labels - 1))
    tp, fn = shares(labels) * right, shares(labels) * (1 - right)
    fp = (fn.sum() - fn) / (labels - 1)
    precision = tp[0] / (tp[0] + fp[0]) if tp[0] + fp[0] else np.nan
    f1 = np.mean(2 * tp / (2 * tp + fp + fn))
    return {"recall": rates[0], "precision": precision, "macro-F1": f1}


def draw(world: tuple[Rates, Rates], design: tuple[int, ...], trials: int) -> Iterator[list]:
    """For each trial, both classifiers' rows. A cluster's rows have one target."""
    rows, labels, epochs, size = design
    rng = np.random.default_rng([WORLDS.index(world), *design])
    targets = rng.choice(labels, (trials, rows // size), p=shares(labels)).repeat(size, axis=1)
    shared = rng.normal(size=(trials, rows // size)).repeat(size, axis=1)[..., None]
    shape, targets = (2, trials, rows, epochs), targets[..., None]
    difficulty = ndtr((shared + rng.normal(size=shape)) / np.sqrt(2))
    chance = np.array([np.where(targets == 0, *rates) for rates in world])
    mistakes = (targets + rng.integers(1, labels, shape)) % labels
    answers = np.where(difficulty < chance, targets, mistakes).astype(str).swapaxes(0, 1)
    for wanted, runs in zip(targets[..., 0].astype(str).tolist(), answers.tolist(), strict=True):
        yield [
            [tuple((target, x) for x in row) for target, row in zip(wanted, run, strict=True)]
            for run in runs
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials = parser.parse_args().trials
    print("| Design | Figure | One run: mean, lowest | Difference: mean, lowest |")
    print("|---|---|---|---|")
    for (title, design), (name, formula) in product(DESIGNS.items(), STATISTICS.items()):
        statistic, held = ConfusionStatistic(formula), defaultdict(list)
        clusters = (np.arange(design[0]) // design[3]).tolist()
        for world in WORLDS:
            before, after = (truth(rates, design[1])[name] for rates in world)
            ends = np.array(
                [
                    (
                        statistic.interval(a, clusters),
                        statistic.difference(a, b, clusters).interval(),
                    )
                    for a, b in draw(world, design, trials)
                ]
            )
            for n, true in enumerate((before, after - before)):
                low, high = ends[~np.isnan(ends[:, n, 0]), n].T  # no claim is made of the others
                if len(low) and not np.isnan(true):
                    held[n].append(np.mean((low - 1e-9 <= true) & (true <= high + 1e-9)))
        cells = (f"{np.mean(each):.1%}, {min(each):.1%}" for each in held.values())
        print(f"| {title} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
