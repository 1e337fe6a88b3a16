"""Three or more runs in order, with verdicts that allow for how many pairs were compared."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from strop.comparison import report as words
from strop.comparison.comparison import Comparison
from strop.comparison.gates import Gate, Gated
from strop.comparison.pairing import Pairing
from strop.display.checks import Check
from strop.display.report import Report, TableSection, first_of
from strop.display.text import numbers
from strop.evaluation.result import Evaluation
from strop.evaluation.rows import groups_of
from strop.runtime.encoding import plain, to_text
from strop.stats.margins import Margin, margins_by_metric
from strop.stats.statistic import corrected_level, take

_GOOD_ENOUGH = 0.03


@dataclass(frozen=True)
class RankedRun:
    """One run's place. `index` is where it came among the arguments of `compare`, from 0."""

    index: int
    label: str
    evaluation: Evaluation
    mean_score: float
    rank: int
    """1 plus the number of runs shown to be better, so runs that cannot be told apart tie."""


class Ranking(Gated):
    """Runs on the rows that all of them share.

    Every interval is at `level`, so that all of them together hold with 95% confidence.

    >>> ranking = compare(base, shorter, with_demos)
    >>> ranking.standings[0].label, ranking.winner, ranking.between(0, 2).verdict
    """

    def __init__(self, pairing: Pairing, margin: Margin = None) -> None:
        self.pairing = pairing
        first = str(pairing.sides[0].evaluation.metric)
        self.margin = {first: _GOOD_ENOUGH} if margin is None else margin
        self.n_pairs = math.comb(len(pairing.sides), 2)
        self.level = corrected_level(pairing.level, self.n_pairs)
        self.notes = [note.text for note in pairing.notes]
        self._comparisons: dict[tuple[int, int], Comparison] = {}

    def between(self, a: int, b: int) -> Comparison:
        """The run given at position `b` against the one at `a`."""
        if (a, b) not in self._comparisons:
            sides = self.pairing.sides
            self._comparisons[a, b] = Comparison(self.pairing, sides[a], sides[b], self.n_pairs)
        return self._comparisons[a, b]

    @cached_property
    def standings(self) -> list[RankedRun]:
        """The best mean score first."""
        sides = self.pairing.sides
        beaten = [0] * len(sides)
        for a, b in self._pairs():
            verdict = self.between(a, b).verdict
            beaten[a] += verdict == "better"
            beaten[b] += verdict == "worse"
        standings = [
            RankedRun(n, side.label, side.evaluation, side.mean, 1 + beaten[n])
            for n, side in enumerate(sides)
        ]
        descending = sides[0].evaluation.higher_is_better
        return sorted(standings, key=lambda run: run.mean_score, reverse=descending)

    @property
    def winner(self) -> RankedRun | None:
        """The run that is shown to be better than every other, if there is one."""
        first, *others = self.standings
        clear = all(self.between(first.index, other.index).verdict == "worse" for other in others)
        return first if clear and not self.reason else None

    def cheapest(self, margin: Margin = None) -> RankedRun | None:
        """The cheapest run that is shown to lose less than `margin` against the leader.

        By default that is 0.03 on the first metric. A run of unknown cost is never the cheapest.
        """
        return self._cheapest(Gate(margin=self.margin if margin is None else margin))

    def _cheapest(self, gate: Gate) -> RankedRun | None:
        leader = self.standings[0]
        priced = [run for run in self.standings if self._costs[run.index] is not None]
        for run in sorted(priced, key=lambda run: self._costs[run.index] or 0.0):
            checks = [] if run is leader else self.between(leader.index, run.index).checks(gate)
            if all(check.outcome == "passed" for check in checks):
                return None if self.reason else run
        return None

    @cached_property
    def _costs(self) -> list[float | None]:
        return [side.per_answer()["cost"] for side in self.pairing.sides]

    def _cheapest_facts(self) -> Iterator[tuple[str, str]]:
        leader, run, maybe = self.standings[0], self.cheapest(), self._cheapest(Gate())
        margins = margins_by_metric(self.margin, list(self.between(0, 1).metrics))
        within = ", ".join(f"{size:g} on {name}" for name, size in margins.items())
        if run:
            ours, theirs = self._costs[run.index], self._costs[leader.index]
            share = f", at {ours / theirs:.0%} of its cost" if ours and theirs else ""
            held = f"is shown to be within {within} of the leader"
            why = f"as nothing cheaper {held}" if run is leader else f"which {held}{share}"
            yield "cheapest", f"{run.label}, {why}"
        if maybe and maybe is not run:
            yield "undecided", f"{maybe.label} is cheaper and not shown to be worse. Add rows."
        if (run or maybe) and (unknown := self._costs.count(None)):
            yield "unpriced", f"{unknown} of the runs, which may be cheaper. Give them a price."

    @cached_property
    def reason(self) -> str | None:
        """Why some of the runs are incomparable, if they are."""
        reasons = (self.between(a, b).reason for a, b in self._pairs())
        return next(filter(None, reasons), None)

    def checks(self, gate: Gate) -> list[Check]:
        """Those of each later run against the first."""
        later = range(1, len(self.pairing.sides))
        return [check for n in later for check in self.between(0, n).checks(gate)]

    def to_dict(self) -> dict[str, Any]:
        """Everything as JSON data. Runs are referred to by their `index`."""
        data = {
            **words.pairing_as_data(self.pairing, self.level),
            "comparable": not self.reason,
            "reason": self.reason,
            "winner": self.winner and self.winner.index,
            "cheapest": (cheapest := self.cheapest()) and cheapest.index,
            "standings": [
                {"index": each.index, "rank": each.rank}
                | words.side_as_data(self.pairing.sides[each.index])
                for each in self.standings
            ],
            "pairs": [
                {"a": a, "b": b} | words.verdict_as_data(self.between(a, b))
                for a, b in self._pairs()
            ],
        }
        return dict(plain(data))

    def report(self) -> Report:
        pairing, leader = self.pairing, self.standings[0]
        runs = f"{len(pairing.sides)} runs"
        title = f"{leader.label} {'is the best' if self.winner else 'leads, but not clearly,'} of"
        title = f"The {runs} are incomparable" if self.reason else f"{title} {runs}"
        metrics = f" and {1 + len(pairing.others)} metrics" if pairing.others else ""
        direction = "" if leader.evaluation.higher_is_better else " (lower is better)"
        facts = [
            *words.warnings(self.reason, self.notes),
            ("metric", f"{leader.evaluation.metric}{direction}"),
            ("rows", words.shared_rows(pairing)),
            (
                "intervals",
                f"{100 * self.level:.4g}% each, corrected for {self.n_pairs} pairs{metrics}",
            ),
            *self._cheapest_facts(),
        ]
        tables = [self._standings_table(), *map(self._against, dict.fromkeys([leader.index, 0]))]
        tables += [self._against(0, other.sides[0].evaluation.metric) for other in pairing.others]
        if pairing.by:
            tables.append(self._groups_table())
        provisional = any(side.evaluation.provisional for side in pairing.sides)
        return Report(title + words.PROVISIONAL * provisional, facts, tables)

    def _pairs(self) -> list[tuple[int, int]]:
        return list(itertools.combinations(range(len(self.pairing.sides)), 2))

    def _standings_table(self) -> TableSection:
        amounts = [self.pairing.sides[each.index].per_answer() for each in self.standings]
        known = {
            name: how for name, how in words.AMOUNTS.items() if any(row[name] for row in amounts)
        }
        scores = numbers(*(each.mean_score for each in self.standings))
        return TableSection(
            "Standings, with amounts for an answer",
            ["rank", "run", "score", "failures", *(label for label, _ in known.values())],
            [
                [
                    str(each.rank),
                    each.label,
                    score,
                    f"{each.evaluation.totals.causes.total():,}",
                    *(
                        "unknown" if (amount := row[name]) is None else write(amount)
                        for name, (_, write) in known.items()
                    ),
                ]
                for each, score, row in zip(self.standings, scores, amounts, strict=True)
            ],
            quoted=[1],
        )

    def _against(self, base: int, metric: str | None = None) -> TableSection:
        pairs = [self.between(base, each.index) for each in self.standings if each.index != base]
        pairs = [pair.metrics[metric] for pair in pairs] if metric else pairs
        return TableSection(
            f"Against {self.pairing.sides[base].label}" + f", on {metric}" * bool(metric),
            ["run", "difference", "interval", "fixed", "broken", "verdict"],
            [
                [
                    pair.sides[1].label,
                    *words.difference_and_range(pair.difference, pair.ci),
                    f"{pair.n_fixed:,}",
                    f"{pair.n_broken:,}",
                    pair.verdict,
                ]
                for pair in pairs
            ],
            quoted=[0],
        )

    def _groups_table(self) -> TableSection:
        groups = groups_of(self.pairing.groups or ())
        sides = [self.pairing.sides[each.index] for each in self.standings]
        return TableSection(
            first_of(f"By {self.pairing.by}", words.MOST_GROUPS, len(groups)),
            [str(self.pairing.by), "rows", *(side.label for side in sides)],
            [
                [
                    to_text(value),
                    f"{len(positions):,}",
                    *numbers(
                        *(side.statistic.estimate(take(side.values, positions)) for side in sides)
                    ),
                ]
                for value, positions in groups[: words.MOST_GROUPS]
            ],
            quoted=[0],
        )
