"""A comparison in words and tables, and as data."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from strop.comparison.findings import Findings
from strop.comparison.pairing import Pairing, Side
from strop.display.report import DiffSection, Report, TableSection, first_of
from strop.display.text import number
from strop.evaluation.rows import shown
from strop.runtime.encoding import plain, to_text
from strop.runtime.usage import dollars
from strop.stats.statistic import Interval

# These keep a report readable, and within the size of a pull-request comment.
MOST_ROWS, MOST_GROUPS, _MOST_CHANGES, _MOST_DIFFS = 10, 30, 12, 6

AMOUNTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "cost": ("cost", dollars),
    "tokens": ("tokens", "{:,.0f}".format),
    "latency_ms": ("latency", "{:,.0f} ms".format),
}


def as_report(comparison: Findings) -> Report:
    a, b = comparison.sides
    title = {
        "better": f"{b.label} is better than {a.label}",
        "worse": f"{b.label} is worse than {a.label}",
        "inconclusive": f"{b.label} against {a.label} is inconclusive",
    }[comparison.verdict]
    tables = [_groups(comparison), _rows(comparison, "broken"), _rows(comparison, "fixed")]
    diffs = [
        DiffSection(change.address, lines)
        for change in comparison.changes
        if (lines := change.lines)
    ]
    sections: list[TableSection | DiffSection] = [table for table in tables if table.rows]
    return Report(title, list(_facts(comparison)), [*sections, *diffs[:_MOST_DIFFS]])


def as_data(comparison: Findings, limit: int | None) -> dict[str, Any]:
    a, b = comparison.sides
    data = {
        **verdict_as_data(comparison),
        "a": side_as_data(a),
        "b": side_as_data(b),
        **pairing_as_data(comparison.pairing, comparison.level),
        "rows_needed": comparison.rows_needed,
        "advice": advice(comparison),
        "changes": [change.to_dict() for change in comparison.changes],
        "broken": comparison.changed_rows("broken", limit),
        "fixed": comparison.changed_rows("fixed", limit),
    }
    return dict(plain(data))


def verdict_as_data(comparison: Findings) -> dict[str, Any]:
    names = ("verdict", "difference", "ci", "n_fixed", "n_broken", "groups")
    return {name: getattr(comparison, name) for name in names}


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
        "comparable": not any(note.blocks for note in pairing.notes),
    }


def side_as_data(side: Side) -> dict[str, Any]:
    run = side.evaluation
    return {
        "label": side.label,
        "name": run.name,
        "model": run.log.start.model,
        "status": run.status,
        "log_path": run.log_path and str(run.log_path),
        "mean_score": side.mean,
        "failures": run.totals.causes.total(),
        **side.per_answer(),
    }


def advice(comparison: Findings) -> str | None:
    """What it would take to settle an inconclusive result."""
    if (rows := comparison.rows_needed) is None:
        return None
    if (size := comparison.resolution) is None:
        return f"about {rows:,} rows would settle it, if the difference is as large as it looks"
    return f"about {rows:,} rows like these would show any difference to be under {size:.2g}"


def shared_rows(pairing: Pairing) -> str:
    clusters = f" in {len(set(pairing.clusters)):,} clusters" if pairing.clusters else ""
    return f"{len(pairing.sides[0].rows):,} paired{clusters}"


def signed(value: float) -> str:
    """A difference, which never reads as 0 unless it is."""
    return f"{value:+.2g}" if 1e-12 < abs(value) < 0.001 else "+" * (value >= 0) + number(value)


def signed_range(ci: Interval) -> str:
    return " to ".join(map(signed, ci))


def _facts(comparison: Findings) -> Iterator[tuple[str, str]]:
    yield from (("NOTE", note) for note in comparison.notes)
    direction = "" if comparison.higher_is_better else " (lower is better)"
    means = f"{number(comparison.mean_a)} → {number(comparison.mean_b)}"
    yield str(comparison.metric), means + direction
    interval = f"{100 * comparison.level:.3g}% interval {signed_range(comparison.ci)}"
    yield "difference", f"{signed(comparison.difference)} ({interval})"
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


def _rows(comparison: Findings, kind: Literal["fixed", "broken"]) -> TableSection:
    total = comparison.n_fixed if kind == "fixed" else comparison.n_broken
    return TableSection(
        first_of(kind.capitalize(), MOST_ROWS, total),
        ["id", "inputs", "target", "before", "after", "score"],
        [
            [
                str(row.id),
                shown(row.inputs),
                shown(row.target),
                shown(row.output_a, row.error_a),
                shown(row.output_b, row.error_b),
                f"{row.score_a:.3g} → {row.score_b:.3g}",
            ]
            for row in comparison.changed_rows(kind, MOST_ROWS)
        ],
        quoted=range(5),
    )


def _groups(comparison: Findings) -> TableSection:
    by, groups = str(comparison.pairing.by), comparison.groups
    return TableSection(
        first_of(f"By {by}, corrected for {len(groups):,} groups", MOST_GROUPS, len(groups)),
        [by, "rows", "before", "after", "difference", "interval", "verdict"],
        [
            [
                to_text(group.value),
                f"{group.rows:,}",
                number(group.mean_a),
                number(group.mean_b),
                signed(group.difference),
                signed_range(group.ci),
                group.verdict,
            ]
            for group in groups[:MOST_GROUPS]
        ],
        quoted=[0],
    )
