"""GEPA on a simulated task: an unchanged app on the OpenAI SDK, against a strop predictor.

    python benchmarks/simulated_app.py SHARED [--seeds 0 20] [--tokens 100000]

Both get the same worlds and budget, and are judged by the true score of the text that they end
with. SHARED is the folder that holds tools/prompt_world.py.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import openai
from simulated_gepa import with_strop

import strop


def with_app(simulation, world, tokens):
    prompt = f"{simulation.SEED_GUIDE}\n\nTicket: {{ticket}}"

    async def graded(prediction, expected):
        return strop.Score(*world.grade(expected.ticket, prediction.desk))

    with simulation.serve(world) as url, tempfile.TemporaryDirectory() as folder:
        strop.configure(cache_dir=folder)
        client = openai.OpenAI(base_url=url, api_key="none")

        def route(ticket):
            turns = [{"role": "user", "content": prompt.format(ticket=ticket)}]
            return (
                client.chat.completions.create(model="task", messages=turns)
                .choices[0]
                .message.content
            )

        tuned = strop.compile(
            strop.module_fn("ticket -> desk", route, prompts={"guide": prompt}),
            strop.GEPA(strop.chat("compatible/reflect", base_url=url)),
            world.train,
            graded,
            valset=world.val,
            budget=strop.Budget(max_tokens=tokens),
            progress=False,
            dir=folder,
        )
    return world.true_score(tuned.prompts["guide"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 20], metavar=("FROM", "BELOW"))
    parser.add_argument("--tokens", type=int, default=100_000)
    arguments = parser.parse_args()
    sys.path.insert(0, str(arguments.shared / "tools"))
    import prompt_world

    seeds, tokens, make = range(*arguments.seeds), arguments.tokens, prompt_world.World
    predictor = [with_strop(prompt_world, make(s), max_tokens=tokens)["score"] for s in seeds]
    app = [with_app(prompt_world, make(seed), tokens) for seed in seeds]
    gaps = [ours - theirs for ours, theirs in zip(app, predictor, strict=True)]
    print("| | Mean true score | Standard error |\n|---|---|---|")
    for name, scores in {"Predictor": predictor, "App": app, "Difference": gaps}.items():
        error = statistics.stdev(scores) / len(scores) ** 0.5
        print(f"| {name} | {statistics.fmean(scores):.3f} | {error:.3f} |")


if __name__ == "__main__":
    main()
