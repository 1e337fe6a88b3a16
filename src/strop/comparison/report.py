"""A comparison in words and tables, and as data."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from strop.comparison.findings import Findings, Group
from strop.comparison.pairing import Pairing
from strop.comparison.sides import Side
from strop.display.report import DiffSection, Report, TableSection, first_of
from strop.display.text import number, numbers
from strop.evaluation.rows import shown
from strop.runtime.encoding import plain, to_text
from strop.runtime.usage import dollars
from strop.stats.statistic import Interval

# These keep a report readable, and within the size of a pull-request comment.
MOST_ROWS, MOST_GROUPS, _MOST_CHANGES, _MOST_DIFFS = 10, 30, 12, 6
PROVISIONAL = " (provisional)"
_RESULT = ["before", "after", "difference", "interval", "verdict"]

AMOUNTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "cost": ("cost", dollars),
    "tokens": ("tokens", "{:,.0f}".format),
    "latency_ms": ("latency", "{:,.0f} ms".format),
}


def as_report(comparison: Findings) -> Report:
    tables = [_metrics(comparison), *map(_groups, comparison.metrics.values())]
    tables += [_rows(comparison, "broken"), _rows(comparison, "fixed")]
    tables += [_rows(other, "broken", f" on {other.metric}") for other in _fallen(comparison)]
    diffs = [
        DiffSection(change.address, lines)
        for change in comparison.changes
        if (lines := change.lines)
    ]
    sections: list[TableSection | DiffSection] = [table for table in tables if table.rows]
    return Report(_title(comparison), list(_facts(comparison)), [*sections, *diffs[:_MOST_DIFFS]])


def as_data(comparison: Findings, limit: int | None) -> dict[str, Any]:
    a, b = comparison.sides
    data = {
        **verdict_as_data(comparison),
        "a": side_as_data(a),
        "b": side_as_data(b),
        **pairing_as_data(comparison.pairing, comparison.level),
        "comparable": not comparison.reason,
        "headline": _title(comparison),
        "rows_needed": comparison.rows_needed,
        "advice": advice(comparison),
        "changes": [change.to_dict() for change in comparison.changes],
        "broken": comparison.changed_rows("broken", limit),
        "fixed": comparison.changed_rows("fixed", limit),
    }
    return dict(plain(data))


def verdict_as_data(comparison: Findings) -> dict[str, Any]:
    names = ("verdict", "reason", "difference", "ci", "n_fixed", "n_broken", "groups")
    metrics = {
        metric: {name: getattr(found, name) for name in names}
        for metric, found in comparison.metrics.items()
    }
    return metrics[str(comparison.metric)] | {"metrics": metrics}


def pairing_as_data(pairing: Pairing, level: float) -> dict[str, Any]:
    first = pairing.sides[0]
    return {
        "metric": first.evaluation.metric,
        "higher_is_better": first.evaluation.higher_is_better,
        "level": level,
        "rows": len(first.rows),
        "cluster": pairing.cluster,
        "by": pairing.by,
        "notes": [note.text for note in pairing.notes],
        "provisional": any(side.evaluation.provisional for side in pairing.sides),
    }


def side_as_data(side: Side) -> dict[str, Any]:
    run = side.evaluation
    return {
        "label": side.label,
        "name": run.name,
        "model": run.log.model,
        "status": run.status,
        "log_path": run.log_path and str(run.log_path),
        "mean_score": side.mean,
        "failures": run.totals.causes.total(),
        **side.per_answer(),
    }


def advice(comparison: Findings) -> str | None:
    """What it would take to settle an inconclusive result."""
    if comparison.test.stopped_early or (rows := comparison.rows_needed) is None:
        return None
    if (size := comparison.resolution) is None:
        return f"about {rows:,} rows would settle it, if the difference is as large as it looks"
    return f"about {rows:,} rows like these would show any difference to be under {size:.2g}"


def shared_rows(pairing: Pairing) -> str:
    clusters = f" in {len(set(pairing.clusters)):,} clusters" if pairing.clusters else ""
    return f"{len(pairing.sides[0].rows):,} paired{clusters}"


def difference_and_range(difference: float, ci: Interval) -> tuple[str, str]:
    estimate, low, high = numbers(difference, *ci, signed=True)
    return estimate, f"{low} to {high}"


def warnings(reason: str | None, notes: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The facts that come first: why there is no verdict, and whatever that does not say."""
    if reason:
        yield "REASON", reason
    yield from (("NOTE", note) for note in notes if note not in (reason or ""))


def _title(comparison: Findings) -> str:
    a, b = (side.label for side in comparison.sides)
    title = {
        "better": f"{b} is better than {a}",
        "worse": f"{b} is worse than {a}",
        "inconclusive": f"{b} against {a} is inconclusive",
        "incomparable": f"{b} and {a} are incomparable",
    }[comparison.verdict]
    if comparison.verdict in ("better", "inconclusive"):  # so that it hides no bad news
        news = [
            f"{found.verdict} on {metric}"
            for metric, found in comparison.metrics.items()
            if found.verdict in ("worse", "incomparable")
        ]
        title += f" on {comparison.metric}" * (len(comparison.metrics) > 1)
        groups = (group for found in comparison.metrics.values() for group in found.groups)
        if fallen := {to_text(group.value) for group in groups if group.verdict == "worse"}:
            news.append(f"worse in {len(fallen):,} of the groups by {comparison.pairing.by}")
        title += f", but {' and '.join(news)}" * bool(news)
    return title + PROVISIONAL * comparison.provisional


def _fallen(comparison: Findings) -> list[Findings]:
    """The first few of the other metrics that got worse."""
    _, *others = comparison.metrics.values()
    return [other for other in others if other.verdict == "worse"][:2]


def _facts(comparison: Findings) -> Iterator[tuple[str, str]]:
    reasons = dict.fromkeys(found.reason for found in comparison.metrics.values() if found.reason)
    yield from warnings(" ".join(reasons), comparison.notes)
    direction = "" if comparison.higher_is_better else " (lower is better)"
    means = " → ".join(numbers(comparison.mean_a, comparison.mean_b))
    yield str(comparison.metric), means + direction
    difference, interval = difference_and_range(comparison.difference, comparison.ci)
    yield "difference", f"{difference} ({100 * comparison.level:.4g}% interval {interval})"
    if stopping := comparison.test.stopping:
        how = "stopped once it was settled" if stopping.stopped_at else "could have stopped early"
        yield "stopping", f"the run {how}, which the interval allows for"
    moved = f"{comparison.n_fixed:,} fixed, {comparison.n_broken:,} broken"
    yield "rows", f"{shared_rows(comparison.pairing)}: {moved}"
    if text := advice(comparison):
        yield "to settle", text
    failures = [run.totals.causes.total() for run in (comparison.a, comparison.b)]
    if any(failures):
        counted = number(comparison.sides[0].statistic.scale.worst)
        yield "failures", f"{failures[0]:,} → {failures[1]:,} (unscored ones count as {counted})"
    for name, (label, write) in AMOUNTS.items():
        old, new = comparison.usage[name]
        if write(old or 0) != write(0) or write(new or 0) != write(0):
            both = " → ".join("unknown" if x is None else write(x) for x in (old, new))
            share = f" ({new / old - 1:+.0%})" if old and new is not None else ""
            yield label, f"{both} an answer{share}"
    yield from (("changed", str(change)) for change in comparison.changes[:_MOST_CHANGES])
    if (left := len(comparison.changes) - _MOST_CHANGES) > 0:
        yield "changed", f"and {left:,} more"


def _rows(comparison: Findings, kind: Literal["fixed", "broken"], on: str = "") -> TableSection:
    total = comparison.n_fixed if kind == "fixed" else comparison.n_broken
    return TableSection(
        first_of(kind.capitalize() + on, MOST_ROWS, total),
        ["id", "inputs", "target", "before", "after", "score"],
        [
            [
                str(row.id),
                shown(row.inputs),
                shown(row.target),
                shown(row.output_a, row.error_a),
                shown(row.output_b, row.error_b),
                " → ".join(numbers(row.score_a, row.score_b)),
            ]
            for row in comparison.changed_rows(kind, MOST_ROWS)
        ],
        quoted=range(5),
    )


def _metrics(comparison: Findings) -> TableSection:
    metrics = comparison.metrics if len(comparison.metrics) > 1 else {}
    return TableSection(
        f"Every metric, corrected for {len(metrics):,} of them",
        ["metric", *_RESULT],
        [
            [name + " (lower is better)" * (not found.higher_is_better), *_result(found)]
            for name, found in metrics.items()
        ],
    )


def _groups(comparison: Findings) -> TableSection:
    by, groups = str(comparison.pairing.by), comparison.groups
    title = f"By {by}, on {comparison.metric}, corrected for {len(groups):,} groups"
    worse_first = sorted(groups, key=lambda group: group.verdict != "worse")
    shown = worse_first[:MOST_GROUPS] if len(groups) > MOST_GROUPS else groups
    return TableSection(
        first_of(title, MOST_GROUPS, len(groups)),
        [by, "rows", *_RESULT],
        [[to_text(group.value), f"{group.rows:,}", *_result(group)] for group in shown],
        quoted=[0],
    )


def _result(found: Findings | Group) -> list[str]:
    difference = difference_and_range(found.difference, found.ci)
    return [*numbers(found.mean_a, found.mean_b), *difference, found.verdict]
