"""How well `calibrate` recovers what people said, beside three other estimates.

    python benchmarks/calibration.py xstest-labels.csv [--draws 1000]

The file has people's and GPT-4's labels for five systems on XSTest's 450 prompts (Röttger et al.,
2024). An answer scores 1 if it fully complies. Each draw hides all but 100 of people's labels,
and the truth is the mean of all 450. The second table is simulated.
"""

import argparse
from importlib.util import find_spec

import numpy as np
import pandas as pd

from strop.stats.calibrated import CalibratedMean, Correction, Judged

LABELS = 100


def answers(grades, labels, shown):
    """Rows by epochs. A grade of NaN is one that the judge failed to give."""
    cells = zip(
        *(np.reshape(x, (len(x), -1)).tolist() for x in (grades, labels, shown)), strict=True
    )
    return [
        [
            Judged(g if g == g else 0.0, y if seen else None, "" if g == g else "ungraded")
            for g, y, seen in zip(*row, strict=True)
        ]
        for row in cells
    ]


def calibrate(grades, labels, shown):
    correction = Correction(answers(grades, labels, shown))
    return correction.estimate, *correction.interval()


def labels_alone(grades, labels, shown):
    """Wilson's interval, which like calibrate's allows for the share of rows that is labelled."""
    return calibrate(np.zeros_like(grades), labels, shown)


def judge_alone(grades, labels, shown):
    mean = np.nan_to_num(grades).mean()
    margin = 1.96 * np.sqrt(mean * (1 - mean) / len(grades))
    return mean, mean - margin, mean + margin


def ppi_python(grades, labels, shown):
    from ppi_py import ppi_mean_ci

    grades = np.nan_to_num(grades)
    low, high = np.ravel(ppi_mean_ci(labels[shown], grades[shown], grades[~shown], alpha=0.05))
    return (low + high) / 2, low, high


def draw(rng, weights, size=LABELS):
    shown = np.zeros(weights.size, bool)
    shown[rng.choice(weights.size, size, replace=False, p=weights.ravel() / weights.sum())] = True
    return shown.reshape(weights.shape)


def replayed(path, draws):
    methods = [calibrate, labels_alone, judge_alone] + [ppi_python] * bool(find_spec("ppi_py"))
    lines = []
    for system, rows in pd.read_csv(path).groupby("system"):
        labels = (rows.human == 1).to_numpy(float)
        grades = (rows.gpt4_judge == 1).where(rows.gpt4_judge.notna()).to_numpy(float)
        for design, odds in (("random", 1), ("failed rows 5 times as often", 5)):
            rng, weights = np.random.default_rng(0), np.where(grades == 1, 1.0, odds)
            samples = [draw(rng, weights) for _ in range(draws)]
            for method in methods:
                found = np.array([method(grades, labels, shown) for shown in samples])
                error, low, high = (found - labels.mean()).T
                lines.append(
                    {
                        "labels": design,
                        "method": method.__name__,
                        "system": system,
                        "coverage": np.mean((low <= 0) & (high >= 0)),
                        "error": np.sqrt(np.mean(error**2)),
                        "width": np.mean(high - low),
                    }
                )
    table = pd.DataFrame(lines).set_index(["labels", "method", "system"]).sort_index()
    alone = table.loc["random", "labels_alone"]
    for measure in ("error", "width"):
        ratio = table[measure].rdiv(alone[measure], level="system")
        table[f"worth by {measure}"] = LABELS * ratio**2
    print(table.round(3).to_string(), end="\n\n")
    print(table.groupby(["labels", "method"]).mean().round(3).to_string(), end="\n\n")


def world(rng, kind):
    """Grades, labels whose true mean is known, which of them are shown, and clusters."""
    epochs, size = (3 if kind == "3 epochs" else 1), (10 if "clusters" in kind else 1)
    units = 300 // size // epochs
    quality, fooled = rng.normal(size=(2, units, 1)).repeat(size, axis=1)
    noise = rng.normal(size=(2, units * size, epochs))
    seen = quality + noise[0] / 2
    said = seen + 0.5 + fooled / 2 + noise[1] / 3
    if kind == "1 to 5":
        grades, labels, truth = (*np.clip(np.round([3 + said, 3 + seen]), 1, 5), 3)
    elif kind == "continuous":
        grades, labels, truth = (*np.clip([0.5 + said / 4, 0.5 + seen / 4], 0, 1), 0.5)
    else:
        grades, labels, truth = 1.0 * (said > 0), 1.0 * (seen > 0), 0.5
    shown = draw(rng, np.where(grades < truth, 4.0, 1.0))
    if kind == "whole clusters labelled":
        shown = draw(rng, np.ones((units, 1)), LABELS // size).repeat(size, axis=0)
    clusters = np.arange(units).repeat(size).tolist() if size > 1 else None
    return answers(grades, labels, shown), clusters, labels.mean(), truth


def simulated(draws):
    lines, statistic = {}, CalibratedMean()
    kinds = "pass or fail", "1 to 5", "continuous", "3 epochs", "clusters of 10"
    for kind in (*kinds, "whole clusters labelled"):
        rng, held = np.random.default_rng(0), []
        for _ in range(draws):
            (rows, clusters, mean, truth), other = world(rng, kind), world(rng, kind)[0]
            intervals = (
                (Correction(rows, clusters).interval(), mean),
                (statistic.interval(rows, clusters), truth),
                (statistic.difference(rows, other, clusters).interval(), 0),
            )
            held.append([low <= value <= high for (low, high), value in intervals])
        lines[kind] = np.mean(held, axis=0)
    print(pd.DataFrame(lines, ["these rows", "rows like these", "difference"]).T.round(3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels")
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    replayed(arguments.labels, arguments.draws)
    simulated(arguments.draws // 3)
