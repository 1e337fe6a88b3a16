"""Replay `optimize_grid` and `Cheaper` on the recorded CRUXEval results of real models.

    python benchmarks/cheaper.py RECORDED grid [--trials 100]
    python benchmarks/cheaper.py RECORDED cheaper [--trials 20] [--all-rows]

RECORDED is a folder with crux-answers.csv, where equal codes in a row are equal answers and 0 is
right, and crux-characters.csv. A model replies with a hash of its code, so that only the scorer
knows which is right. Four characters count as a token, at list prices. A recording cannot show
what demos would have changed, so `Cheaper` tries none.
"""

import argparse
import hashlib
import json
import random
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd

import strop
from strop.models.prices import list_price
from strop.models.protocol import ModelProfile

# o1's hidden reasoning is not in the files, so its cost is unknown.
PROVIDERS = {"gpt": "openai", "claude": "anthropic", "gemini": "gemini"}
ORIGINALS = ("gpt-4o-2024-08-06", "claude-3-5-sonnet-20240620")
MARGIN = 0.03
PROGRAM = strop.module("question -> answer")
MATCH = strop.detect_exact()
QUIET = {"progress": False, "log": False}


def disguised(row: str, code: float) -> str:
    return hashlib.sha256(f"{row} {code:.0f}".encode()).hexdigest()[:12]


class Replayed:
    def __init__(self, name: str, codes: pd.Series, sizes: pd.DataFrame) -> None:
        self.name, self.settings = name, {}
        provider = PROVIDERS.get(name.partition("-")[0])
        self.price = provider and list_price(provider, name)
        self.accuracy, self.replies = (codes == 0).mean(), {}
        tokens = (sizes[["prompt_chars", name]].fillna(0) / 4).round().astype(int).to_numpy()
        for (row, code), counts in zip(codes.items(), tokens.tolist(), strict=True):
            said = strop.Message("assistant", json.dumps({"answer": disguised(row, code)}))
            # With no answer in the real reply, this one is unusable too, and is not repaired.
            finish = "refused" if pd.isna(code) else "stop"
            self.replies[row] = strop.Reply(said, strop.Usage(1, *counts), finish=finish)

    async def profile(self) -> ModelProfile:
        return ModelProfile(identity=None)

    async def complete(self, request, on_text=None):
        return self.replies[request.text.split()[-1]]

    def cost(self, usage):
        return self.price.of(usage) if self.price else None


def grid(models: list[Replayed], rows: list[dict], trials: int) -> None:
    found, shares = [], []
    for seed in range(trials):
        some = random.Random(seed).sample(models, 12)
        best = strop.optimize_grid(PROGRAM, rows, MATCH, {"llm": some}, seed=seed, **QUIET)
        found.append(best.llm.accuracy >= max(each.accuracy for each in some) - 0.01 - 1e-9)
        shares.append(strop.optimization_result(best).usage.calls / (12 * len(rows)))
    print(f"Within a point of the best in {sum(found)} of {trials} trials.")
    print(f"Share of the calls, with the confirmation: {mean_and_error(shares)}")


def cheaper(models: list[Replayed], rows: list[dict], trials: int, all_rows: bool) -> None:
    for original in (model for model in models if model.name in ORIGINALS):
        others = [model for model in models if model.price and model is not original]
        whole, shares, lost, paybacks = {}, [], 0, []
        before = strop.evaluate(PROGRAM, rows, MATCH, llm=original, **QUIET)
        for seed in range(trials):
            mixed, half = random.Random(seed).sample(rows, len(rows)), len(rows) // 2
            train, test = (mixed, None) if all_rows else (mixed[:half], mixed[half:])
            search = strop.Cheaper(others, margin=MARGIN, max_bootstrapped_demos=0, seed=seed)
            lean = strop.compile(PROGRAM, search, train, MATCH, llm=original, testset=test, **QUIET)
            result = strop.optimization_result(lean)
            note = result.record.trials[result.record.chosen].note
            if note not in whole:
                whole[note] = strop.evaluate(lean, rows, MATCH, **QUIET)
            shares.append(whole[note].usage.cost / before.usage.cost)
            lost += whole[note].mean_score < before.mean_score - MARGIN
            paybacks += [result.saving.payback] if result.verdict == "cheaper" else []
        print(f"{original.name}, with {len(others)} other models, in {trials} splits:")
        print(f"  share of its cost on all rows: {mean_and_error(shares)}")
        print(f"  lose more than the margin on all rows: {lost}")
        print(
            f"  shown to hold: {len(paybacks)}, paid for after {fmean(paybacks or [0]):,.0f} calls"
        )


def mean_and_error(shares: list[float]) -> str:
    return f"{fmean(shares):.1%} (standard error {stdev(shares) / len(shares) ** 0.5:.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("what", choices=["grid", "cheaper"])
    parser.add_argument("--trials", type=int)
    parser.add_argument("--all-rows", action="store_true", help="let compile split the rows")
    options = parser.parse_args()
    codes = pd.read_csv(options.folder / "crux-answers.csv", index_col=0)
    sizes = pd.read_csv(options.folder / "crux-characters.csv", index_col=0).loc[codes.index]
    models = [Replayed(name, codes[name], sizes) for name in codes]
    rows = [{"question": row, "target": disguised(row, 0)} for row in codes.index]
    if options.what == "grid":
        grid(models, rows, options.trials or 100)
    else:
        cheaper(models, rows, options.trials or 20, options.all_rows)


if __name__ == "__main__":
    main()
