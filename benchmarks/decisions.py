"""What ReAnchor gains on rows that it did not see.

Usage: python benchmarks/decisions.py SHARED_FOLDER replay [--splits 20]
       python benchmarks/decisions.py SHARED_FOLDER banking [--model M] [--rows 300]

`replay` gives back GPT-4.1-mini's recorded answer and runner-up for each row, as published by
gepa-ai/gepa. `banking` asks a real model.
"""

import argparse
import csv
import json
import math
import random
import statistics
from pathlib import Path
from typing import Any

from banking import classifier

import strop

METRICS = {"accuracy": strop.detect_match(), "macro-F1": strop.metric_macro_f1()}
LEAST = 5e-7  # the file has six decimals, so this is the most that a 0 can stand for


def replaying(rows: list[dict[str, str]]) -> Any:
    def reply(request: strop.Request) -> strop.Reply:
        row = rows[int(request.text.removeprefix("row: "))]
        top = {
            json.dumps(row[f"default_{label}"]): math.log(
                max(float(row[f"default_{score}"]), LEAST)
            )
            for label, score in [("top_alt", "top_alt_score"), ("predicted", "score")]
        }
        texts = '{"label": ', json.dumps(row["default_predicted"]), "}"
        tokens = tuple((text, top if text in top else {text: 0.0}) for text in texts)
        return strop.Reply(
            strop.Message("assistant", "".join(texts), logprobs=tokens), strop.Usage()
        )

    return strop.scripted(reply)


def replay(shared: Path, splits: int, fit_rows: int) -> None:
    with (shared / "data/recorded/gepa-before-after.csv").open(encoding="utf-8") as file:
        recorded = list(csv.DictReader(file))
    print("task, metric, before, mean gain in points, worst, best, fits kept")
    for task in dict.fromkeys(row["task"] for row in recorded):
        own = [row for row in recorded if row["task"] == task]
        labels = ", ".join(map(repr, sorted({row["expected"] for row in own})))
        program = strop.with_decisions(strop.module(f"row: int -> label: enum({labels})"))
        rows = [{"row": n, "target": row["expected"]} for n, row in enumerate(own)]
        run: dict[str, Any] = {"llm": replaying(own), "progress": False, "log": False}
        run["concurrency"] = 1
        for name, metric in METRICS.items():
            before, gains, kept = strop.evaluate(program, rows, metric, **run).mean_score, [], 0
            for seed in range(splits):
                order = random.Random(seed).sample(rows, len(rows))
                fit, test = order[:fit_rows], order[fit_rows:]
                # One held-out row cannot make compile refuse a fit, so this measures the fit alone.
                tuned = strop.compile(
                    program, strop.ReAnchor(), fit, metric, testset=test[:1], **run
                )
                pair = [program, tuned] if tuned.state() != program.state() else []
                scores = [strop.evaluate(each, test, metric, **run).mean_score for each in pair]
                gains.append(100 * (scores[1] - scores[0]) if pair else 0.0)
                kept += bool(pair)
            figures = (f"{gain:+.2f}" for gain in (statistics.mean(gains), min(gains), max(gains)))
            print(task, name, f"{before:.3f}", *figures, f"{kept}/{splits}", sep=", ", flush=True)


def banking(shared: Path, model: str, url: str | None, count: int) -> None:
    train, test = (shared / f"data/banking10-{part}.csv" for part in ("train", "test"))
    program = strop.with_decisions(classifier(train))
    llm = strop.chat(model, base_url=url, temperature=0)
    fit, held_out = ([dict(row) for row in strop.read_data(path)] for path in (train, test))
    fit, held_out = (random.Random(0).sample(r, min(count, len(r))) for r in (fit, held_out))
    run: dict[str, Any] = {"llm": llm, "testset": held_out}
    for metric in METRICS.values():  # the second replays the first's replies
        tuned = strop.compile(program, strop.ReAnchor(), fit, metric, **run)
        print(strop.optimization_result(tuned), end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("which", choices=["replay", "banking"])
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--model", default="ollama/smollm2:360m")
    parser.add_argument("--base-url")
    given = parser.parse_args()
    if given.which == "replay":
        replay(given.shared, given.splits, given.rows)
    else:
        banking(given.shared, given.model, given.base_url, given.rows)
