"""Finding out, before any call, that a rule could pass no answer that the program can give."""

import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Any

from strop.scoring.metric import Metric
from strop.scoring.rules.fields import FieldMatch
from strop.scoring.rules.rule import Rule, alternatives, show
from strop.scoring.text import number_in
from strop.scoring.values import simple
from strop.signatures.field import Field
from strop.signatures.record import Row, typed_prediction
from strop.signatures.signature import Signature


def unmatchable(
    metric: Metric, signature: Signature[Any], columns: Collection[str], rows: Iterable[Row]
) -> str | None:
    """What is wrong, if the rule fails every choice, or every number, on every one of the rows."""
    while not metric.runs_user_code and (inner := getattr(metric, "inner", None)):
        metric = inner
    if isinstance(metric, FieldMatch):
        metric.check_labels(rows)
    kind: Any = type(metric)
    if not isinstance(metric, Rule) or kind.grade != Rule.grade:
        return None
    if kind.compare != Rule.compare and not metric.__formula__:  # it may give partial credit
        return None
    column, name = next(iter(metric.targets(signature, columns).items()), ("", None))
    if not (field := signature.outputs.get(name or "")) or _may_rewrite(signature, field):
        return None
    if not (field.choices or field.core in (int, float, Decimal)):
        return None
    choices = list(map(Field(field.name, field.core).validate, field.choices or ()))
    seen: dict[str, None] = {}
    for row in rows:
        labels = alternatives(simple(row[column]))
        for answer in [*(choices or _numbers(labels)), *[None] * field.nullable]:
            prediction = typed_prediction({field.name: answer}, signature.outputs)
            if bool(metric.compare(prediction, field.name, row[column])) == metric.higher_is_better:
                return None
        if len(seen) < 3:
            seen[show(row[column])] = None
    return (
        f"{column} has {', '.join(seen)}, but {field.name} is {field.type_text}. "
        "Change the labels or that type, or score with a judge or a function of your own."
    )


def _numbers(labels: list[Any]) -> list[Any]:
    found = (number_in(label) if isinstance(label, str) else label for label in labels)
    return [number for number in found if isinstance(number, int | float | Decimal)]


def _may_rewrite(signature: Signature[Any], field: Field) -> bool:
    """Whether a validator could turn the model's answer into a value of another kind."""
    declared = getattr(signature.output_model, "__pydantic_decorators__", None)
    has_own = declared and (declared.field_validators or declared.model_validators)
    return bool(has_own) or bool(re.search("(After|Wrap|Plain)Validator", repr(field.annotation)))
