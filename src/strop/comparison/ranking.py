"""Three or more runs in order, with verdicts that allow for how many pairs were compared."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from strop.comparison import report as words
from strop.comparison.comparison import Comparison
from strop.comparison.gates import Gate, Gated
from strop.comparison.pairing import Pairing
from strop.display.report import Report, TableSection, first_of
from strop.display.text import number
from strop.evaluation.result import Evaluation
from strop.evaluation.rows import groups_of
from strop.runtime.encoding import plain, to_text
from strop.stats.statistic import LEVEL, corrected_level, take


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

    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.n_pairs = math.comb(len(pairing.sides), 2)
        self.level = corrected_level(LEVEL, self.n_pairs)
        self.notes = [note.text for note in pairing.notes]
        self._comparisons: dict[tuple[int, int], Comparison] = {}

    def between(self, a: int, b: int) -> Comparison:
        """The run given at position `b` against the one at `a`."""
        if (a, b) not in self._comparisons:
            sides = self.pairing.sides
            self._comparisons[a, b] = Comparison(self.pairing, sides[a], sides[b], self.level)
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
        return first if clear else None

    def fails(self, gate: Gate) -> bool:
        """Whether any later run fails against the first."""
        return any(pair.fails(gate) for pair in self._with_first())

    def obstacles(self, gate: Gate) -> list[str]:
        """Why the gate cannot be judged."""
        found = (text for pair in self._with_first() for text in pair.obstacles(gate))
        return list(dict.fromkeys(found))

    def to_dict(self) -> dict[str, Any]:
        """Everything as JSON data. Runs are referred to by their `index`."""
        data = {
            **words.pairing_as_data(self.pairing, self.level),
            "winner": self.winner and self.winner.index,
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
        title = f"{leader.label} {'is the best' if self.winner else 'leads, but not clearly,'} of"
        direction = "" if leader.evaluation.higher_is_better else " (lower is better)"
        facts = [
            *(("NOTE", note) for note in self.notes),
            ("metric", f"{leader.evaluation.metric}{direction}"),
            ("rows", words.shared_rows(pairing)),
            ("intervals", f"{100 * self.level:.4g}% each, corrected for {self.n_pairs} pairs"),
        ]
        tables = [self._standings_table(), *map(self._against, dict.fromkeys([leader.index, 0]))]
        if pairing.by:
            tables.append(self._groups_table())
        return Report(f"{title} {len(pairing.sides)} runs", facts, tables)

    def _with_first(self) -> list[Comparison]:
        return [self.between(0, n) for n in range(1, len(self.pairing.sides))]

    def _pairs(self) -> list[tuple[int, int]]:
        return list(itertools.combinations(range(len(self.pairing.sides)), 2))

    def _standings_table(self) -> TableSection:
        amounts = [self.pairing.sides[each.index].per_answer() for each in self.standings]
        known = {
            name: how for name, how in words.AMOUNTS.items() if any(row[name] for row in amounts)
        }
        return TableSection(
            "Standings, with amounts for an answer",
            ["rank", "run", "score", "failures", *(label for label, _ in known.values())],
            [
                [
                    str(each.rank),
                    each.label,
                    number(each.mean_score),
                    f"{each.evaluation.totals.causes.total():,}",
                    *(
                        "unknown" if (amount := row[name]) is None else write(amount)
                        for name, (_, write) in known.items()
                    ),
                ]
                for each, row in zip(self.standings, amounts, strict=True)
            ],
            quoted=[1],
        )

    def _against(self, base: int) -> TableSection:
        pairs = [self.between(base, each.index) for each in self.standings if each.index != base]
        return TableSection(
            f"Against {self.pairing.sides[base].label}",
            ["run", "difference", "interval", "fixed", "broken", "verdict"],
            [
                [
                    pair.sides[1].label,
                    words.signed(pair.difference),
                    words.signed_range(pair.ci),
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
                    *(
                        number(side.statistic.estimate(take(side.values, positions)))
                        for side in sides
                    ),
                ]
                for value, positions in groups[: words.MOST_GROUPS]
            ],
            quoted=[0],
        )
