"""`load` gives back what `save` was given."""

import copy
import enum
import json
from pathlib import Path

import pydantic

import strop


class Tone(enum.Enum):
    DRY, WARM = "dry", "warm"


class Say(strop.Module):
    word: str = "no"
    tone: Tone = Tone.DRY
    stops: tuple[str, ...] = ()
    address: str = "http://here"
    password: str = "unset"

    def forward(self, q: str):
        return {"a": self.word}


def test_what_a_search_tuned_is_saved_and_other_text_is_not():
    rows = [{"q": str(n), "target": "yes"} for n in range(20)]
    grid = {"word": ["yes"], "tone": [Tone.WARM], "stops": [("a", "b")]}
    best = strop.optimize_grid(Say(), rows, strop.detect_match(), grid=grid, progress=False)
    copy.deepcopy(best).update({"password": "correcthorse"}).save("say.json")
    assert "correcthorse" not in Path("say.json").read_text()
    Say().load("say.json").save("say.json")
    loaded = Say(address="http://there").load("say.json")
    assert loaded == Say("yes", Tone.WARM, ("a", "b"), "http://there")


class Line(pydantic.BaseModel, extra="forbid"):
    price: float

    @pydantic.computed_field
    def gross(self) -> float:
        return self.price * 1.25


class Order(pydantic.BaseModel):
    lines: list[Line]


class Total(pydantic.BaseModel):
    total: Line


def test_a_demo_with_a_computed_field_loads_also_from_version_1():
    program = strop.module(strop.signature(inputs=Order, outputs=Total))
    tuned = program.update({"demos": [{"lines": [{"price": 4}], "total": {"price": 4}}]})
    tuned.save(path := Path("p.json"))
    assert program.load(path) == tuned
    saved = json.loads(path.read_text())
    (demo,) = saved["modules"][""]["demos"]
    demo["total"]["gross"] = demo["lines"][0]["gross"] = 5
    path.write_text(json.dumps(saved))
    assert program.load(path) == tuned
