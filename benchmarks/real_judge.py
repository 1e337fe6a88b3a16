"""A real model as a judge: strop's default, before and after `align`, beside Inspect's.

    python benchmarks/real_judge.py judged-answers.jsonl [--rows 100] [--labels 60]

The file has answers to trivia questions with people's verdicts (EVOUNA, Wang et al., 2023). `align`
gets other rows than those that are measured. Stop it when you like: strop replays from its cache,
and Inspect's verdicts are kept in --folder, since its prompts differ on every call.
"""

import argparse
import asyncio
import json
import random
from pathlib import Path

import strop

TIMEOUT = 7200
OPTIMIZERS = {
    "gepa": lambda llm: strop.GEPA(llm, parallel=1, max_words=150),
    "bootstrap": lambda llm: strop.BootstrapFewShot(),
}


def read(path):
    """The rows in a random order, right and wrong by turns, so that any stretch is balanced."""
    rows = [{"id": n, **row} for n, row in enumerate(strop.read_data(path))]
    random.Random(0).shuffle(rows)
    right, wrong = ([row for row in rows if row["correct"] is kind] for kind in (True, False))
    return [row for pair in zip(right, wrong, strict=False) for row in pair]


async def by_inspect(rows, options):
    from inspect_ai.model import GenerateConfig, ModelName, ModelOutput, get_model
    from inspect_ai.scorer import Target, model_graded_qa
    from inspect_ai.solver import TaskState

    config = GenerateConfig(temperature=0, max_tokens=options.max_tokens, max_retries=2)
    server = {"base_url": options.url, "api_key": "none", "client_timeout": TIMEOUT}
    model = get_model(f"openai-api/local/{options.model}", config=config, **server)
    scorer, path = model_graded_qa(model=model), options.folder / "inspect.jsonl"
    path.touch()
    known = {tuple(key): grade for *key, grade in map(json.loads, path.read_text().splitlines())}
    left = (row for row in rows if (options.model, options.max_tokens, row["id"]) not in known)

    async def work():
        for row in left:
            key = options.model, options.max_tokens, row["id"]
            output = ModelOutput.from_content("recorded", row["answer"])
            state = TaskState(ModelName(model), row["id"], 1, row["question"], [], output=output)
            known[key] = {"C": 1.0, "I": 0.0}.get(
                (await scorer(state, Target(row["target"]))).value
            )
            with path.open("a") as file:
                print(json.dumps([*key, known[key]]), file=file)

    await asyncio.gather(*(work() for _ in range(options.concurrency)))
    return [known[options.model, options.max_tokens, row["id"]] for row in rows]


def report(name, grades, rows):
    """No verdict counts as a fail, as it does in a run."""
    pairs = [(bool(grade), row["correct"]) for grade, row in zip(grades, rows, strict=True)]
    misses, false_passes = pairs.count((False, True)), pairs.count((True, False))
    print(
        f"{name}: {misses + false_passes} disagreements in {len(rows)} rows ({misses} misses, "
        f"{false_passes} false passes), {grades.count(None)} without a verdict",
        flush=True,
    )


def main(options):
    options.folder.mkdir(parents=True, exist_ok=True)
    everything = read(options.answers)
    rows, labelled = everything[: options.rows], everything[::-1][: options.labels]
    if options.rows + options.labels > len(everything):
        raise SystemExit(f"--rows and --labels share {len(everything)} rows.")
    settings = {"temperature": 0, "max_tokens": options.max_tokens, "timeout": TIMEOUT}
    llm = strop.chat(f"compatible/{options.model}", base_url=options.url, **settings)
    run = {"concurrency": options.concurrency, "dir": options.folder}

    def score(name, rows, metric):
        return strop.score(rows, metric, output="answer", inputs="question", name=name, **run)

    judge = strop.model_graded_qa(scorer_chat=llm)
    report("strop", score("default", rows, judge).scores, rows)
    if options.inspect:
        report("Inspect", asyncio.run(by_inspect(rows, options)), rows)
    if options.labels:
        answers = score("labelled", labelled, strop.detect_match())  # align needs only the answers
        labels = [{"id": row["id"], "label": row["correct"]} for row in labelled]
        optimizer, budget = (
            OPTIMIZERS[options.optimizer](llm),
            strop.Budget(max_calls=options.calls),
        )
        judge = strop.align(judge, answers, labels, optimizer=optimizer, budget=budget, **run)
        judge.save(options.folder / f"{options.optimizer}.json")
        report(f"strop, aligned by {options.optimizer}", score("aligned", rows, judge).scores, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers")
    parser.add_argument("--rows", type=int, default=100, help="how many to measure on")
    parser.add_argument("--labels", type=int, default=60, help="how many for align; 0 skips it")
    parser.add_argument("--inspect", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="gepa")
    parser.add_argument("--calls", type=int, default=200, help="the budget of align")
    parser.add_argument("--max-tokens", type=int, default=600, help="for each reply, in both")
    parser.add_argument("--model", default="smollm3:3b")
    parser.add_argument("--url", default="http://127.0.0.1:11434/v1")
    parser.add_argument("--concurrency", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("logs/real_judge"))
    main(parser.parse_args())
