"""Replay `against=` on recorded results: how many calls it takes, and which verdicts it keeps.

    python benchmarks/stopping.py RECORDED/crux-correct.csv [--equal 2000]

The file has a line for each row, and a column for each model with 1 where it was right. Every
pair of models is replayed once, in its own random order, through strop's stopping rule. Equal
programs are made from a pair by swapping the two scores on a random half of the rows.
"""

import argparse
import itertools
from statistics import fmean

import numpy as np
import pandas as pd

from strop.stats.mean import Mean
from strop.stats.paired import PairedTest, Verdict
from strop.stats.sequential import Stopping
from strop.stats.stopping import FIRST_UNITS, units_to_add


def replay(a: list[float], b: list[float]) -> tuple[Verdict, float]:
    """The verdict on rows in this order, and the share of them that were run."""
    rows, seen = len(a), FIRST_UNITS
    while seen < rows:
        test = PairedTest(Mean(), a[:seen], b[:seen], stopping=Stopping(rows, 1, seen))
        if not (more := units_to_add([(test, 0.0)], seen)):
            return test.verdict, seen / rows
        seen += more
    return PairedTest(Mean(), a, b, stopping=Stopping(rows, 1)).verdict, 1.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--equal", type=int, default=2000, help="trials between equal programs")
    options = parser.parse_args()
    scores = pd.read_csv(options.file, index_col=0).select_dtypes("number").to_numpy(float).T
    pairs, rng = list(itertools.combinations(scores, 2)), np.random.default_rng(0)

    shares, wide, kept, added = [], [], [], 0
    for pair in pairs:
        a, b = rng.permutation(np.array(pair), axis=1).tolist()
        full, (verdict, share) = PairedTest(Mean(), a, b), replay(a, b)
        shares.append(share)
        wide += [share] * (abs(full.after - full.before) >= 0.1 - 1e-9)
        kept += [verdict == full.verdict] * (full.verdict != "inconclusive")
        added += verdict not in (full.verdict, "inconclusive")
    alarms = []
    for pair in itertools.islice(itertools.cycle(pairs), options.equal):
        shuffled = rng.permuted(rng.permutation(np.array(pair), axis=1), axis=0)
        alarms.append(replay(*shuffled.tolist())[0] != "inconclusive")

    print(f"| On {len(pairs):,} pairs of models, with {scores.shape[1]:,} rows | |\n|---|--:|")
    print(f"| Share of the calls, where the gap is 10 points or more | {fmean(wide):.1%} |")
    print(f"| Share of the calls, over all pairs | {fmean(shares):.1%} |")
    print(f"| Verdicts of the full run that are kept, of {len(kept):,} | {fmean(kept):.1%} |")
    print(f"| Verdicts that the full run does not give | {added:,} |")
    print(f"| False alarms between equal programs, in {len(alarms):,} | {fmean(alarms):.1%} |")


if __name__ == "__main__":
    main()
