"""What makes runs hard to compare, or impossible."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from strop.comparison.diff import diff_fields
from strop.comparison.scorers import scorer_check
from strop.comparison.sides import Side
from strop.display.text import one_line


@dataclass(frozen=True)
class Note:
    text: str
    blocks: bool = False
    """Whether it makes the verdict "incomparable", with `text` as the reason."""


def notes_on(sides: list[Side]) -> list[Note]:
    return [*_run_notes(sides), *_prompt_notes(sides), *_scorer_notes(sides), *_data_notes(sides)]


def _run_notes(sides: list[Side]) -> Iterator[Note]:
    for side in sides:
        run = side.evaluation
        if run.provisional:
            why = f" ({one_line(run.stop_reason, 200)})" if run.stop_reason else ""
            done = f"{run.totals.finished:,} of {run.n_samples:,} samples finished"
            yield Note(f"{side.label} is {run.status}: {done}{why}.")
        if math.isnan(side.mean):
            yield Note(f"{run.metric} is undefined for {side.label} on these rows.", blocks=True)
        if run.n_not_applicable:
            left = run.n_not_applicable - (run.n_rows - len(side.rows)) * run.log.start.epochs
            text = (
                f"{left:,} samples of {side.label} are not applicable, on rows that have a score."
            )
            yield from [Note(f"{text} They count as failures.")] * (left > 0)
        if side.share != 1:
            yield Note(f"{side.label} was batched. Its cost is compared without the discount.")
        if outages := run.totals.lost:
            yield Note(f"{side.label} lost {outages:,} of its samples to timeouts or the provider.")
        if shown := run.log.start.demo_rows:
            yield Note(f"{side.label} has {shown:,} of its rows among its demos, answers and all.")


def _prompt_notes(sides: list[Side]) -> Iterator[Note]:
    logs = [side.evaluation.log for side in sides]
    for side, log in zip(sides, logs, strict=True):
        for path in log.end.unsent if log.end else ():
            own = log.start.program.get(path)
            if any(other.start.program.get(path, own) != own for other in logs):
                yield Note(
                    f"The prompt {path} differs, but {side.label}'s was in no request. If the app "
                    "reads it once, start a new process. Give a file as a Path.",
                    blocks=True,
                )


def _scorer_notes(sides: list[Side]) -> Iterator[Note]:
    first, difference = sides[0].evaluation.metric_scores.metric, scorer_check(sides[0].evaluation)
    for side in sides[1:]:
        other = side.evaluation.metric_scores.metric
        changes = list(diff_fields(first.identity, other.identity))
        if not changes:
            if not (how := difference(side.evaluation)):
                continue
            what = f"The scorers differ ({how}) in"
        elif first.name != other.name:
            what = f"The scorers differ: {first.name} in {sides[0].label}, {other.name} in"
        else:
            judges = all("judge" in change.field.split(".") for change in changes)
            how = "; ".join(map(str, changes[:3]))
            what = f"The {'judge models' if judges else 'scorers'} differ ({how}) in"
        text = f"{what} {side.label}. Score the runs alike, or the change may be the scorer's."
        yield Note(text, blocks=True)


def _data_notes(sides: list[Side]) -> Iterator[Note]:
    shared, runs = len(sides[0].rows), [side.evaluation for side in sides]
    sizes_differ = len({run.n_rows for run in runs}) > 1
    decided = any(run.status == "decided" for run in runs)
    expected = min(len(run.row_values) for run in runs) if decided else runs[0].n_rows
    if sizes_differ or shared != expected:
        sizes = ", ".join(f"{side.evaluation.n_rows:,} in {side.label}" for side in sides)
        same = len({run.log.start.data.fingerprint for run in runs}) == 1
        # Rows that a run did not score are missing for another reason than other data.
        scored = math.prod(len(run.row_values) / run.n_rows for run in runs)
        yield Note(
            f"{'' if same else 'The data differs. '}Only the rows scored in every run are "
            f"compared: {shared:,}, out of {sizes}.",
            blocks=not same and shared < scored * max(run.n_rows for run in runs) / 2,
        )
    paired = list(zip(*(side.rows for side in sides), strict=True))
    inputs = [rows[0].id for rows in paired if len({row.inputs for row in rows}) > 1]
    targets = [rows[0].id for rows in paired if len({row.target for row in rows}) > 1]
    for what, ids in (("inputs", inputs), ("targets", targets)):
        if ids:
            yield Note(
                f"The data differs: other {what} in {len(ids):,} of the {shared:,} paired rows, "
                f"such as id {one_line(str(ids[0]), 40)}.",
                blocks=True,
            )
