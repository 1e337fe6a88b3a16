"""The answer that a person is to label, without its grade, and saving what they say of it."""

from typing import Annotated, Any

import msgspec

from strop.calibration.labels import LabelFile
from strop.log.records import TracedSample
from strop.runtime.errors import StorageError
from strop.scoring.judges.case import with_transcripts
from strop.signatures.field import answer_of
from strop.viewer.details import attachments, fields


class GivenLabel(msgspec.Struct):
    file: str
    metric: str
    key: str
    label: str
    note: Annotated[str, msgspec.Meta(max_length=10_000)]
    replaces: float | None
    """The label that the page showed, so that one from another tab is not lost unseen."""


decode = msgspec.json.Decoder(GivenLabel).decode


def to_label(labels: LabelFile, place: int | None) -> dict[str, Any]:
    """The answer at this place in the draw, or else the first that has no label."""
    draw, identity = labels.draw, labels.metric.identity
    found = labels.read()[0]
    first = next((n for n, position in enumerate(draw) if position not in found), len(draw))
    place = first if place is None else min(place, first)  # looking ahead would allow picking
    document = {
        "name": labels.run.name,
        "path": labels.source.name,
        "criterion": identity.get("criterion"),
        "scale": identity.get("scale", []),
        "is_graded": labels.scale == (0, 1),
        "higher_is_better": labels.metric.higher_is_better,
        "total": len(draw),
        "labelled": len(found),
        "place": place,
        "first": first,
    }
    for position, sample in labels.run.log.read_samples(TracedSample, draw[place : place + 1]):
        label = found.get(position)
        document["answer"] = {
            "key": labels.keys[position],
            "given": fields(labels.evidence(sample)),
            "outputs": fields(with_transcripts(answer_of(sample.outputs or {}))),
            "files": attachments(sample),
            "label": label and label.value,
            "note": label.note if label else "",
        }
    return document


def save(labels: LabelFile, given: GivenLabel) -> None:
    position = next((at for at in labels.draw if labels.keys[at] == given.key), None)
    if position is None:
        raise StorageError("This answer is no longer in the run, so its label was not saved.")
    value = labels.value_of(given.label)
    earlier = labels.read()[0].get(position)
    note = given.note
    if earlier and earlier.value != given.replaces:
        if earlier.value != value:
            raise StorageError(
                f"This answer was just labelled {earlier.value:g} elsewhere. "
                "Choose again to replace that."
            )
        note = note or earlier.note
    labels.write({position: {"label": int(value) if value.is_integer() else value, "note": note}})
