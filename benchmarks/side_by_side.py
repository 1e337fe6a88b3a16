"""strop's optimizers beside DSPy's, at equal tokens, on real models.

    python benchmarks/side_by_side.py SHARED RESULTS.jsonl --peer-python PYTHON_WITH_DSPY [options]

A cell is one optimizer on one task, with one seed and budget. Each is added to RESULTS.jsonl when
it ends, and is not run again, so the benchmark can be run in pieces. strop's cells also resume from
the cache. With `--report` it only prints the table.

Both sides call the same Chat Completions servers. If those batch requests, `--jobs` saves time by
running several cells at once. The budget counts the tokens in and out of both models, and the test
rows come on top. strop keeps a third of the validation rows for a confirmation, paid from the
budget, so DSPy is given two thirds too.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from random import Random

import strop

OPTIMIZERS = ["none", "LabeledFewShot", "BootstrapFewShotWithRandomSearch", "Omni", "GEPA"]
OPTIMIZERS += ["dspy.none", "dspy.GEPA", "dspy.MIPROv2"]
CELL = "task", "solver", "reflector", "budget", "val_rows", "test_rows", "optimizer", "seed"
SOLVER_TOKENS, REFLECTOR_TOKENS = 300, 1000  # the longest replies
CHILD_ROWS = 50  # test rows on which GEPA's children meet their parents, after the search
AT_ONCE, TIMEOUT = 4, 7200  # a cell's requests, and the seconds that each may take


def load_task(shared, cell):
    """Its instructions, its labels, and its rows as `text` and `target`."""

    def read(name, text="text", target="target"):
        table = strop.read_data(shared / "data" / name)
        found = [{"text": row[text], "target": row[target]} for row in table]
        return Random(0).sample(found, len(found))

    if cell["task"] == "banking10":
        train, val, test = (read(f"banking10-{part}.csv") for part in ("train", "val", "test"))
        instructions = "Classify this bank customer's message by its intent."
    else:  # the ten commonest categories of TruthfulQA's questions
        every = read("TruthfulQA.csv", "Question", "Category")
        common = dict(Counter(row["target"] for row in every).most_common(10))
        kept = [row for row in every if row["target"] in common]
        train, val, test = kept[275:], kept[200:275], kept[:200]
        instructions = "Classify this question by its category."
    val, test = val[: cell["val_rows"]], test[: cell["test_rows"]]
    labels = sorted({row["target"] for row in train})
    rows = {"train": train, "val": val, "test": test}
    return rows | {"instructions": instructions, "labels": labels}


def with_strop(cell, task, args):
    def model(name, url, **settings):
        return strop.chat(f"compatible/{name}", base_url=url, timeout=TIMEOUT, **settings)

    def graded(prediction, expected):
        right = str(prediction.answer) == str(expected.target)
        return strop.Score(right, f"The right answer is {expected.target}.")

    def score(program, rows):
        return strop.evaluate(program, rows, graded, **options).mean_score

    solver = model(cell["solver"], args.solver_url, temperature=0, max_tokens=SOLVER_TOKENS)
    options = {"llm": solver, "log": False, "progress": False}
    # A program that fails on every row scores 0, as it does in DSPy.
    options["concurrency"] = strop.Concurrency(max_active=AT_ONCE, max_errors=10**6)
    labels = ", ".join(map(repr, task["labels"]))
    program = strop.module(f"text -> answer: enum({labels})", instructions=task["instructions"])
    if cell["optimizer"] == "none":
        return {"tokens": 0, "score": score(program, task["test"]), "children": []}
    if cell["optimizer"] == "LabeledFewShot":
        tuned = strop.compile(program, strop.LabeledFewShot(seed=cell["seed"]), task["train"])
    else:
        reflector = model(cell["reflector"], args.reflector_url, max_tokens=REFLECTOR_TOKENS)
        reflecting = [reflector] if cell["optimizer"] in ("Omni", "GEPA") else []
        optimizer = getattr(strop, cell["optimizer"])(*reflecting, seed=cell["seed"])
        search = {"valset": task["val"], "budget": strop.Budget(max_tokens=cell["budget"])}
        search |= {"log": True, "name": "{task} {optimizer} {budget} {seed}".format(**cell)}
        tuned = strop.compile(program, optimizer, task["train"], graded, **options | search)
    result = strop.optimization_result(tuned)
    if "the provider keeps failing" in result.stop_reason:
        raise RuntimeError(result.stop_reason)

    def held_out(trial):
        return score(result.program(trial), task["test"][:CHILD_ROWS])

    trials = result.record.trials if cell["optimizer"] == "GEPA" else []
    accepted = [trial for trial in trials if trial.facts.get("accepted")]
    return {
        "tokens": result.usage.total_tokens or 0,
        "score": score(tuned, task["test"]),
        "children": [(held_out(trial.parents[0]), held_out(trial.number)) for trial in accepted],
        "instructions": tuned.instructions,
        "demos": len(tuned.demos),
        "report": str(result),
    }


def with_dspy(cell, task, args, adapter=None):
    """Without an adapter it only finds the best one, which is not charged to any search."""
    job = cell | task | {"solver_url": args.solver_url, "reflector_url": args.reflector_url}
    job |= {"val": task["val"][: len(task["val"]) * 2 // 3], "adapter": adapter}
    job |= {"solver_tokens": SOLVER_TOKENS, "reflector_tokens": REFLECTOR_TOKENS}
    job |= {"at_once": AT_ONCE, "timeout": TIMEOUT}
    command = [args.peer_python, Path(__file__).with_name("side_by_side_dspy.py")]
    environment = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    printed = subprocess.check_output(command, input=json.dumps(job), env=environment, text=True)
    return json.loads(printed.splitlines()[-1])


def report(done):
    tables = defaultdict(lambda: defaultdict(list))
    for row in sorted(done, key=lambda row: row["seed"]):
        setting = ", ".join(f"{key} {row[key]}" for key in CELL[:-2])
        tables[setting][row["optimizer"]].append(row)
    for setting, optimizers in tables.items():
        print(f"\n{setting}\n")
        print("| Optimizer | Test score | By seed | Tokens | Children worse than their parent |")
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
    tasks = ["banking10", "categories"]
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--optimizers", nargs="+", choices=OPTIMIZERS, default=OPTIMIZERS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tokens", type=int, nargs="+", default=[100_000])
    parser.add_argument("--val-rows", type=int, default=75)
    parser.add_argument("--test-rows", type=int, default=200)
    parser.add_argument("--solver", default="smollm2:360m")
    parser.add_argument("--reflector", default="smollm3:3b")
    parser.add_argument("--solver-url", default="http://127.0.0.1:11434/v1")
    parser.add_argument("--reflector-url", default="http://127.0.0.1:11434/v1")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    parser.add_argument("--report", action="store_true")
    args = parser.parse_args()

    lines = args.results.read_text().splitlines() if args.results.exists() else []
    done = [json.loads(line) for line in lines]
    adapters, lock = {}, threading.Lock()

    def measure(cell):
        task = load_task(args.shared, cell)
        if not cell["optimizer"].startswith("dspy."):
            return cell | with_strop(cell, task, args)
        with lock:
            if cell["task"] not in adapters:
                adapters[cell["task"]] = with_dspy(cell, task, args)["adapter"]
        return cell | with_dspy(cell, task, args, adapters[cell["task"]])

    cells = []
    for chosen in itertools.product(args.seeds, args.tasks, args.tokens, args.optimizers):
        given = vars(args) | dict(zip(("seed", "task", "budget", "optimizer"), chosen, strict=True))
        cell = {key: given[key] for key in CELL}
        if not (args.report or any(cell.items() <= row.items() for row in done)):
            cells.append(cell)
    with ThreadPoolExecutor(args.jobs) as pool:
        for finished in as_completed([pool.submit(measure, cell) for cell in cells]):
            if error := finished.exception():
                print(f"A cell failed, and is not saved: {error!r}", file=sys.stderr, flush=True)
                continue
            done.append(finished.result())
            with args.results.open("a") as file:
                print(json.dumps(done[-1]), file=file)
    report(done)


if __name__ == "__main__":
    main()
