"""strop's optimizers beside DSPy's, at equal tokens, on real models.

    python benchmarks/side_by_side.py SHARED RESULTS.jsonl --peer-python PYTHON_WITH_DSPY [options]

A cell is one optimizer on one task, with one seed and budget. Each is added to RESULTS.jsonl when
it ends, and is not run again, so the benchmark can be run in pieces. strop's cells also resume from
the cache. With `--report` it only prints the table.

Both sides call the same Chat Completions server, one request at a time. The budget counts the
tokens in and out of both models, and the test rows come on top. strop keeps a third of the
validation rows for a confirmation, paid from the budget, so DSPy is given two thirds too.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from random import Random

import strop

OPTIMIZERS = ["LabeledFewShot", "Omni", "GEPA", "dspy.GEPA", "dspy.MIPROv2"]
CELL = "task", "solver", "reflector", "budget", "val_rows", "test_rows", "optimizer", "seed"
SOLVER_TOKENS, REFLECTOR_TOKENS = 300, 1000  # the longest replies


def load_task(shared, cell):
    """Its instructions, any labels, and its rows as `text` and `target`."""

    def rows(name, column):
        read = strop.read_data(shared / "data" / name)
        found = [{"text": row[column], "target": row["target"]} for row in read]
        return Random(0).sample(found, len(found))

    if cell["task"] == "banking10":
        parts = ("train", "val", "test")
        train, val, test = (rows(f"banking10-{part}.csv", "text") for part in parts)
        labels = sorted({row["target"] for row in train})
        task = {"instructions": "Classify this bank customer's message by its intent."}
    else:
        both, test = (rows(f"gsm8k-{part}.jsonl", "question") for part in ("train", "test"))
        train, val, labels = both[:100], both[100:], None
        task = {"instructions": "Solve this word problem. The answer is a whole number."}
    val, test = val[: cell["val_rows"]], test[: cell["test_rows"]]
    return task | {"labels": labels, "train": train, "val": val, "test": test}


def with_strop(cell, task, url):
    def model(name, **settings):
        return strop.chat(f"compatible/{name}", base_url=url, timeout=1800, **settings)

    def graded(prediction, expected):
        right = str(prediction.answer) == str(expected.target)
        return strop.Score(right, f"The right answer is {expected.target}.")

    def score(program, rows):
        return strop.evaluate(program, rows, graded, **options).mean_score

    solver = model(cell["solver"], temperature=0, max_tokens=SOLVER_TOKENS)
    options = {"llm": solver, "log": False, "progress": False}
    # A program that fails on every row scores 0, as it does in DSPy.
    options["concurrency"] = strop.Concurrency(max_active=1, max_errors=10**6)
    if labels := task["labels"]:
        outputs = f"answer: enum({', '.join(map(repr, labels))})"
    else:
        outputs = "reasoning, answer: int"
    program = strop.module(f"text -> {outputs}", instructions=task["instructions"])
    if cell["optimizer"] == "LabeledFewShot":
        tuned = strop.compile(program, strop.LabeledFewShot(seed=cell["seed"]), task["train"])
    else:
        reflector = model(cell["reflector"], max_tokens=REFLECTOR_TOKENS)
        optimizer = getattr(strop, cell["optimizer"])(reflector, seed=cell["seed"])
        search = {"valset": task["val"], "budget": strop.Budget(max_tokens=cell["budget"])}
        tuned = strop.compile(program, optimizer, task["train"], graded, **search | options)
    result = strop.optimization_result(tuned)
    if result.status == "interrupted":
        raise KeyboardInterrupt
    if "the provider keeps failing" in result.stop_reason:
        sys.exit(result.stop_reason)

    def on_val(trial):
        return score(result.program(trial), task["val"])

    trials = result.record.trials if cell["optimizer"] == "GEPA" else []
    accepted = [trial for trial in trials if trial.facts.get("accepted")]
    return {
        "tokens": result.usage.total_tokens or 0,
        "score": score(tuned, task["test"]),
        "children": [(on_val(trial.parents[0]), on_val(trial.number)) for trial in accepted],
        "instructions": tuned.instructions,
        "demos": len(tuned.demos),
        "report": str(result),
    }


def with_dspy(cell, task, url, python, done):
    """The adapter is chosen by the first cell of a task, and its trial is not charged to DSPy."""
    alike = (row for row in done if all(row[key] == cell[key] for key in ("task", "solver")))
    adapter = next((row["adapter"] for row in alike if "adapter" in row), None)
    job = cell | task | {"url": url, "adapter": adapter}
    job |= {"val": task["val"][: len(task["val"]) * 2 // 3]}
    job |= {"solver_tokens": SOLVER_TOKENS, "reflector_tokens": REFLECTOR_TOKENS}
    command = [python, Path(__file__).with_name("side_by_side_dspy.py")]
    environment = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    printed = subprocess.check_output(command, input=json.dumps(job), env=environment, text=True)
    return json.loads(printed.splitlines()[-1])


def report(done):
    tables = defaultdict(lambda: defaultdict(list))
    for row in done:
        setting = ", ".join(f"{key} {row[key]}" for key in CELL[:-2])
        tables[setting][row["optimizer"]].append(row)
    for setting, optimizers in tables.items():
        print(f"\n{setting}\n")
        print(
            "| Optimizer | Test score | By seed | Tokens | Accepted children worse on validation |"
        )
        print("|---|---|---|---|---|")
        for optimizer, rows in optimizers.items():
            score, tokens = (statistics.fmean(r[key] for r in rows) for key in ("score", "tokens"))
            seeds = ", ".join(f"{row['score']:.3f}" for row in rows)
            worse = [child < parent for row in rows for parent, child in row["children"]]
            share = f"{sum(worse)} of {len(worse)}" if worse else ""
            print(f"| {optimizer} | {score:.3f} | {seeds} | {tokens:,.0f} | {share} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("results", type=Path)
    tasks = ["banking10", "gsm8k"]
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--optimizers", nargs="+", choices=OPTIMIZERS, default=OPTIMIZERS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tokens", type=int, nargs="+", default=[150_000])
    parser.add_argument("--val-rows", type=int, default=75)
    parser.add_argument("--test-rows", type=int, default=200)
    parser.add_argument("--solver", default="smollm2:360m")
    parser.add_argument("--reflector", default="smollm3:3b")
    parser.add_argument("--base-url", default="http://127.0.0.1:11434/v1")
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    parser.add_argument("--report", action="store_true")
    args = parser.parse_args()

    lines = args.results.read_text().splitlines() if args.results.exists() else []
    done = [json.loads(line) for line in lines]
    cells = itertools.product(args.seeds, args.tasks, args.tokens, args.optimizers)
    for seed, name, budget, optimizer in () if args.report else cells:
        given = vars(args) | {"task": name, "budget": budget, "optimizer": optimizer, "seed": seed}
        cell = {key: given[key] for key in CELL}
        if any(cell.items() <= row.items() for row in done):
            continue
        task = load_task(args.shared, cell)
        if optimizer.startswith("dspy."):
            try:
                measured = with_dspy(cell, task, args.base_url, args.peer_python, done)
            except subprocess.CalledProcessError:
                print(f"{name}, seed {seed}, {optimizer}: crashed, and is not saved", flush=True)
                continue
        else:
            measured = with_strop(cell, task, args.base_url)
        done.append(cell | measured)
        with args.results.open("a") as file:
            print(json.dumps(done[-1]), file=file)
        print(f"{name}, seed {seed}, {optimizer}: {measured['score']:.3f}", flush=True)
    report(done)


if __name__ == "__main__":
    main()
