"""A comparison of two runs on each of their metrics, as the pages take it."""

import copy
from typing import Any

from msgspec.structs import replace

from strop.calibration.calibrate import by_labels
from strop.comparison.compare import compare
from strop.comparison.comparison import Comparison
from strop.display.text import numbers
from strop.evaluation.result import Evaluation
from strop.evaluation.rows import shown
from strop.viewer.figures import estimate_text, money
from strop.viewer.table import heading

_MOST_CHANGED_ROWS, _FEWEST_CHANGED_ROWS = 1_000, 50


def comparison(a: Evaluation, b: Evaluation) -> dict[str, Any]:
    runs = {"a": heading(a.log), "b": heading(b.log)}
    if (a.name, a.log.model) == (b.name, b.log.model):
        for run, own in zip((a, b), runs.values(), strict=True):  # or they are numbered by side
            run.log = copy.copy(run.log)
            run.log.start = replace(run.log.start, name=f"{run.name:.24} {own['tag']}")
    found = compare(a, b).metrics.values()
    limit = max(_FEWEST_CHANGED_ROWS, _MOST_CHANGED_ROWS // len(found))
    metrics = [_on_one_metric(each, limit) for each in found]
    labelled = [_on_one_metric(each, 0) for each in by_labels(a, b)]
    return {"runs": runs, "metrics": metrics, "labelled": labelled}


def _on_one_metric(found: Comparison, limit: int) -> dict[str, Any]:
    data = found.to_dict(limit)
    data |= estimate_text(found.difference, found.ci, signed=True)
    for side, text in zip("ab", numbers(found.mean_a, found.mean_b), strict=True):
        del data[side]["log_path"]
        data[side] |= {"text": text, "per_thousand": money(data[side]["cost"], 1000)}
    for row in (*data["fixed"], *data["broken"]):
        row["score_a"], row["score_b"] = numbers(row["score_a"], row["score_b"])
        for part in ("id", "id_b", "inputs", "target", "output_a", "output_b"):
            row[part] = shown(row[part])
    return data | {"could_stop": bool(found.test.stopping)}
