"""What a race saves and loses, on the banking data with a real small model served by Ollama.

Usage: python benchmarks/racing.py SHARED_FOLDER [--val-rows N] [--test-rows N]

One request goes at a time, so that Ollama can reuse the prompt of the one before.
"""

import argparse
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from banking import classifier

import strop

# Ollama's threads spin while they wait for each other, so one is quicker on a busy machine.
SMALL = strop.chat("ollama/smollm2:360m", temperature=0, num_thread=1)
RUN: dict[str, Any] = {"llm": SMALL, "concurrency": 1, "progress": False}
RandomSearch = strop.BootstrapFewShotWithRandomSearch


class Banking:
    def __init__(self, shared: Path, val_rows: int, test_rows: int) -> None:
        self.train = shared / "data" / "banking10-train.csv"
        self.val = self._rows(self.train.with_name("banking10-val.csv"), val_rows)
        self.test = self._rows(self.train.with_name("banking10-test.csv"), test_rows)
        self.program = classifier(self.train)

    def compile(self, optimizer: Any, **options: Any) -> Any:
        # With the original's answers in the cache, the confirmation does not alternate prompts.
        strop.evaluate(self.program, self.test, strop.detect_match(), name="original", **RUN)
        rows = {"valset": self.val, "testset": self.test}
        metric = strop.detect_match()
        tuned = strop.compile(self.program, optimizer, self.train, metric, **RUN | rows | options)
        return strop.optimization_result(tuned)

    @staticmethod
    def _rows(path: Path, count: int) -> list[dict[str, Any]]:
        return [dict(row) for row in strop.read_data(path)][:count]


class Unraced(RandomSearch):
    """Makes the demo sets, and stops."""

    async def optimize(self, search: strop.Search, start: strop.Trial) -> strop.Trial:
        await self.candidates(search, start)
        return start


@dataclass(frozen=True, kw_only=True)
class Rerace(RandomSearch):
    """Races the given programs, so that the seed changes the order of the rows and nothing else."""

    programs: list[strop.Module]

    async def optimize(self, search: strop.Search, start: strop.Trial) -> strop.Trial:
        trials = [search.add(each, note="", demo_set=n) for n, each in enumerate(self.programs, 1)]
        winner = (await strop.race(search, [start, *trials], effort=self.effort))[0]
        start.facts["winner"] = winner.facts.get("demo_set", 0)
        return start  # so that nothing is spent on a confirmation


def racing(data: Banking, seeds: int = 50) -> None:
    made = data.compile(Unraced(), log=False)
    sets = [made.program(t.number) for t in made.record.trials if "demo_set" in t.facts]
    full = []
    for n, program in enumerate([data.program, *sets]):
        result = strop.evaluate(program, data.val, strop.detect_match(), name=f"set-{n}", **RUN)
        full.append(result.mean_score)
        print(f"set {n}: {result.mean_score:.3f} on {len(data.val)} rows", flush=True)
    in_full = len(sets) * len(data.val)

    def calls(result: Any) -> int:
        return result.spend["solver"].used.calls

    reruns = [data.compile(Rerace(programs=sets, seed=n), log=False) for n in range(seeds)]
    shares = [calls(result) / in_full for result in reruns]
    regrets = [max(full) - full[result.record.trials[0].facts["winner"]] for result in reruns]
    print(
        f"over {seeds} orders of the rows: {statistics.mean(shares):.1%} of the calls "
        f"(at most {max(shares):.1%}), {100 * statistics.mean(regrets):.1f} points behind the "
        f"best (at most {100 * max(regrets):.1f}), within 2 points in "
        f"{sum(round(regret, 9) <= 0.02 for regret in regrets)}",
        flush=True,
    )
    raced = data.compile(RandomSearch())
    choice = raced.record.trials[raced.record.best].facts.get("demo_set", 0)
    print(f"raced: {calls(raced)} calls of {in_full}; set {choice}, {full[choice]:.3f}")
    print(f"best in full: set {full.index(max(full))}, {max(full):.3f}", raced, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--val-rows", type=int, default=100)
    parser.add_argument("--test-rows", type=int, default=100)
    args = parser.parse_args()
    racing(Banking(args.shared, args.val_rows, args.test_rows))


if __name__ == "__main__":
    main()
