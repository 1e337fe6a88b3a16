import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import strop


class Line(pydantic.BaseModel):
    name: str
    price: float


ANSWER = {"to": {"city": "Oslo"}, "lines": [Line(name="a", price=1.0), Line(name="b", price=200)]}
SWAPPED = [{"name": "b", "price": 201}, {"name": "a", "price": 1.01}]


@pytest.mark.parametrize(
    ("field", "row", "options", "passes"),
    [
        ("to.city", {"to": '{"city": "Oslo", "zip": 1}'}, {}, True),
        ("to.city", {"to.city": "Oslo"}, {}, True),
        ("to.city", {"target": {"to": {"city": "Bergen"}}}, {}, False),
        ("lines.1.name", {"lines.1.name": "b"}, {}, True),
        ("lines.2.name", {"lines.2.name": "b"}, {}, False),
        ("lines.name", {"lines": SWAPPED}, {}, False),
        ("lines.name", {"lines": SWAPPED}, {"any_order": True}, True),
        ("lines.name", {"lines.name": ["a", "a"]}, {"any_order": True}, False),
        ("lines", {"lines": SWAPPED}, {"any_order": True, "relative_tolerance": 0.01}, True),
        ("lines", {"lines": SWAPPED}, {"any_order": True, "tolerance": 0.01}, False),
        ("lines.0.price", {"lines.0.price": "$1.01"}, {"tolerance": {"lines.0.price": 0.01}}, True),
    ],
)
def test_paths_tolerance_and_order(field, row, options, passes):
    assert strop.metric_field_match(field, **options)(ANSWER, row) == passes


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=6), st.data())
def test_any_order_finds_a_pairing_whenever_there_is_one(wanted, data):
    got = [x + data.draw(st.integers(-2, 2)) for x in data.draw(st.permutations(wanted))]
    near = all(abs(a - b) <= 1 for a, b in zip(sorted(got), sorted(wanted), strict=True))
    assert strop.metric_field_match(any_order=True, tolerance=1)({"x": got}, {"x": wanted}) == near


def test_a_code_gets_no_tolerance_and_a_misspelt_path_no_score():
    assert not strop.metric_field_match(tolerance=5)({"zip": "10001"}, {"zip": "10002"})
    with pytest.raises(strop.MetricError, match="'prize'"):
        strop.metric_field_match("lines.prize")(ANSWER, {"lines": SWAPPED})


def test_each_field_has_its_own_score_in_a_run():
    program = strop.module_fn(
        "n: int -> to: dict[str, str]", lambda n: {"to": {"city": "Oslo", "zip": f"{n}"}}
    )
    rows = [{"n": n, "to": {"city": "Oslo", "zip": 0}} for n in range(4)]
    result = strop.evaluate(program, rows, {"m": strop.metric_field_match(["to.city", "to.zip"])})
    assert [result[name].mean_score for name in ("m", "m.to.city", "m.to.zip")] == [0.25, 1, 0.25]
    assert result["m.to.zip"].get_samples().grade.tolist() == list("CIII")
    with pytest.raises(strop.DataError, match="No row has a label at 'to.cty'"):
        strop.evaluate(program, rows, strop.metric_field_match("to.cty"))
