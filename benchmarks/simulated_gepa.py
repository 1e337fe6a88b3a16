"""Optimizers on a simulated task whose true score is known.

    python benchmarks/simulated_gepa.py SHARED score [--optimizers GEPA Omni] [--world noise=0.5]
    python benchmarks/simulated_gepa.py SHARED time --peer-python PYTHON_WITH_GEPA

`score` gives the mean true score at each budget, by the world's own count of tokens. `time` goes
through the task's HTTP server. It gives the reference (gepa, with parallel proposals) a token
budget, and then gives strop the same tokens and a quarter of the reference's wall time. SHARED is
the folder that holds tools/prompt_world.py.
"""

import argparse
import inspect
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LATENCY = 0.05
PROPOSALS, WORKERS = 4, 64  # the reference's, at once


def with_strop(simulation, world, optimizer="GEPA", url=None, **caps):
    import strop

    async def graded(prediction, expected):
        return strop.Score(*world.grade(expected.ticket, prediction.desk))

    def model(name):
        async def reply(request):
            text = getattr(world, name)(json.dumps([turn.content for turn in request.messages]))
            message = strop.Message("assistant", json.dumps(simulation.fill(request.schema, text)))
            return strop.Reply(message, strop.Usage(1, simulation.TOKENS[name] - 10, 10))

        return strop.chat(f"compatible/{name}", base_url=url) if url else strop.scripted(reply)

    make = getattr(strop, optimizer)
    writers = inspect.signature(make).parameters.keys() & {"reflection_llm", "prompt_model"}
    began = time.perf_counter()
    tuned = strop.compile(
        strop.module("ticket -> desk", instructions=simulation.SEED_GUIDE),
        make(**dict.fromkeys(writers, model("reflect"))),
        world.train,
        graded,
        valset=world.val,
        llm=model("task"),
        budget=strop.Budget(**caps),
        cache=False,
        progress=False,
        log=False,
    )
    run = measured(world, tuned.instructions, time.perf_counter() - began)
    result = strop.optimization_result(tuned)

    def true_score(number):
        return world.true_score(result.program(number).instructions)

    accepted = [trial for trial in result.record.trials if trial.facts.get("accepted")]
    worse = [true_score(trial.number) < true_score(trial.parents[0]) for trial in accepted]
    return run | {"verdict": result.verdict, "worse": worse}


def with_reference(simulation, world, tokens):
    import gepa
    from gepa.core.adapter import EvaluationBatch
    from gepa.strategies.proposal_sampling import IndependentSampling

    def complete(model, messages):
        body = json.dumps({"model": model, "messages": messages}).encode()
        with urllib.request.urlopen(f"{url}/chat/completions", body) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    def solve(guide, row):
        turns = [{"role": "system", "content": guide}, {"role": "user", "content": row["ticket"]}]
        answer = complete("task", turns)
        score, feedback = world.grade(row["ticket"], answer)
        return score, {"Inputs": row["ticket"], "Generated Outputs": answer, "Feedback": feedback}

    class Adapter:
        propose_new_texts = None

        def evaluate(self, batch, candidate, capture_traces=False):
            return self.batch_evaluate([(candidate, batch)])[0]

        def batch_evaluate(self, items):
            started = [[pool.submit(solve, c["guide"], row) for row in rows] for c, rows in items]
            done = [zip(*(run.result() for run in runs), strict=True) for runs in started]
            return [EvaluationBatch(list(runs), list(scores), list(runs)) for scores, runs in done]

        def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
            return {"guide": eval_batch.trajectories}

    class Reflector:
        def __call__(self, prompt):
            turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            return complete("reflect", turns)

        def batch_complete(self, prompts):
            return list(pool.map(self, prompts))

    with simulation.serve(world, LATENCY) as url, ThreadPoolExecutor(WORKERS) as pool:
        began = time.perf_counter()
        result = gepa.optimize(
            {"guide": simulation.SEED_GUIDE},
            world.train,
            world.val,
            adapter=Adapter(),
            reflection_lm=Reflector(),
            sampling_strategy=IndependentSampling(PROPOSALS),
            stop_callbacks=lambda state: world.tokens >= tokens,
        )
        return measured(world, result.best_candidate["guide"], time.perf_counter() - began)


def measured(world, guide, seconds):
    return {"score": world.true_score(guide), "tokens": world.tokens, "seconds": seconds}


def scores(simulation, worlds, arguments):
    columns = ["Optimizer", "Tokens", "Mean true score", "Standard error", "Most tokens used"]
    columns += ["Accepted children worse than their parent", "Verdicts"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    budgets = arguments.tokens or [100_000, 200_000, 400_000, 800_000]
    for optimizer, tokens in itertools.product(arguments.optimizers, budgets):
        runs = [with_strop(simulation, world, optimizer, max_tokens=tokens) for world in worlds()]
        worse = [each for run in runs for each in run["worse"]]
        true = [run["score"] for run in runs]
        error = statistics.stdev(true) / len(true) ** 0.5 if len(true) > 1 else float("nan")
        verdicts = Counter(run["verdict"] for run in runs).most_common()
        print(
            f"| {optimizer} | {tokens:,} | {statistics.fmean(true):.3f} | {error:.3f} "
            f"| {max(run['tokens'] for run in runs):,} | {sum(worse)} of {len(worse)} "
            f"| {', '.join(f'{count} {verdict}' for verdict, count in verdicts)} |",
            flush=True,
        )


def times(simulation, worlds, arguments):
    tokens = (arguments.tokens or [800_000])[0]
    print("| Seed | gepa: score | seconds | tokens | strop: score | seconds | tokens |")
    print("|---|---|---|---|---|---|---|")
    for world in worlds():
        command = [arguments.peer_python, __file__, arguments.shared, "reference"]
        command += ["--seeds", world.seed, world.seed + 1, "--tokens", tokens]
        command += ["--world", *arguments.world]
        environment = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        printed = subprocess.check_output(list(map(str, command)), env=environment, text=True)
        theirs = json.loads(printed.splitlines()[-1])
        quarter = theirs["seconds"] / 4
        with simulation.serve(world, LATENCY) as url:
            ours = with_strop(simulation, world, url=url, max_tokens=tokens, max_seconds=quarter)
        cells = (f"{r['score']:.3f} | {r['seconds']:.1f} | {r['tokens']:,}" for r in (theirs, ours))
        print(f"| {world.seed} | {' | '.join(cells)} |", flush=True)


def reference(simulation, worlds, arguments):
    print(json.dumps(with_reference(simulation, next(worlds()), arguments.tokens[0])))


def main():
    modes = {"score": scores, "time": times, "reference": reference}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("mode", choices=modes, nargs="?", default="score")
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 20], metavar=("FROM", "BELOW"))
    parser.add_argument("--optimizers", nargs="+", default=["GEPA", "Omni"])
    parser.add_argument("--tokens", type=int, nargs="+")
    parser.add_argument("--world", nargs="*", default=[], metavar="NAME=VALUE")
    parser.add_argument("--peer-python", default=sys.executable)
    arguments = parser.parse_args()

    sys.path.insert(0, str(arguments.shared / "tools"))
    import prompt_world

    pairs = (pair.split("=") for pair in arguments.world)
    settings = {name: json.loads(value) for name, value in pairs}

    def worlds():
        return (prompt_world.World(seed, **settings) for seed in range(*arguments.seeds))

    modes[arguments.mode](prompt_world, worlds, arguments)


if __name__ == "__main__":
    main()
