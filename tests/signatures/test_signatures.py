import enum
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import strop


def outputs(text, **values):
    return strop.signature(f"q -> {text}").check_outputs(values)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("str", "a", ["a"]),
        ("string", "a", None),
        ("int", 3, 3.5),
        ("integer", -3, "three"),
        ("float", 0.5, float("nan")),
        ("number", 2.0, "x"),
        ("bool", True, "perhaps"),
        ("boolean", False, 2),
        ("enum('a', \"b c\")", "b c", "c"),
        ("enum('a, b', 'c -> d')", "c -> d", "a"),
        ("Literal[1, 2]", 2, 3),
        ("float[0, 1]", 1.0, 1.01),
        ("int[-2, 2]", -2, -3),
        ("list[int[1, 5]]", [1, 5], [1, 6]),
        ("list[list[enum('a')]]", [["a"]], [["b"]]),
        ("dict[str, list[float[0, 1]]]", {"k": [0.5]}, {"k": [2]}),
        ("int | None", None, "x"),
        ("Optional[enum('a', 'b')]", None, "c"),
        ("int | list[int]", [1], {"a": 1}),
    ],
)
def test_each_type_takes_its_values_and_refuses_others(kind, good, bad):
    assert outputs(f"a: {kind}", a=good).a == good
    with pytest.raises(strop.InvalidOutputError):
        outputs(f"a: {kind}", a=bad)


def test_a_bool_is_not_a_number():
    for kind in ("int", "float", "list[int]"):
        reply = '{"a": [true]}' if "list" in kind else '{"a": true}'
        with pytest.raises(strop.InvalidOutputError):
            strop.signature(f"q -> a: {kind}").parse_outputs(reply)


def test_bounds_and_nesting_reach_the_schema():
    schema = strop.signature("q -> a: list[float[0, 1]], b: enum('x', 'y')").schema
    assert schema["properties"]["a"]["items"] == {"type": "number", "minimum": 0, "maximum": 1}
    assert schema["properties"]["b"]["enum"] == ["x", "y"]
    assert schema["required"] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "says", "at"),
    [
        ("q -> a: flaot", "Did you mean 'float'", "flaot"),
        ("q -> a: List[str]", "Did you mean 'list'", "List"),
        ("q => a", "inputs -> outputs", "=>"),
        ("q -> a b", "'a, b'", "b"),
        ("q -> a: enum(low, high)", "Did you mean 'low'", "low"),
        ("q -> a: enum('low)", "never closed", "'"),
        ("q -> a: float[1, 0]", r"float\[0, 1\]", "float"),
        ("q -> a: dict[str]", "takes 2, not 1", "dict"),
        ("q -> a: list", r"list\[str\]", "list"),
        ("q -> q", "used twice", "q"),
        ("q -> class", "class_", "class"),
        ("q -> a: image", "Only an input", "image"),
        ("q -> a -> b", "one '->'", "->"),
        ("q -> a: __import__('os')", "Unknown type", "__import__"),
    ],
)
def test_a_mistake_is_pointed_at_with_a_suggestion(text, says, at):
    with pytest.raises(strop.SignatureError, match=says) as caught:
        strop.signature(text)
    *_, shown, pointer = str(caught.value).splitlines()
    assert shown[pointer.index("^") : len(pointer)] == at


@pytest.mark.parametrize(
    ("text", "says"),
    [("q -> a: " + "list[" * 5000, "nest at most"), ("q -> " + "a" * 10**7, "at most 100,000")],
    ids=["deep", "long"],
)
def test_a_signature_past_the_limits_is_refused(text, says):
    with pytest.raises(strop.SignatureError, match=says):
        strop.signature(text)


PIECES = ["q", "a", "->", ",", ":", "|", "[", "]", "(", ")", "'x'", "'", "1", "-.5", "1e999", " "]
PIECES += ["int", "float", "list", "dict", "enum", "None", "Optional", "str", "True", "history"]


@given(st.text() | st.lists(st.sampled_from(PIECES)).map(lambda parts: "q -> a:" + "".join(parts)))
def test_any_text_is_a_usable_signature_or_a_signature_error(text):
    try:
        signature = strop.signature(text)
    except strop.SignatureError:
        return
    assert list(signature.schema["properties"]) == list(signature.outputs)


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\n")), min_size=1, unique=True
    )
)
def test_quoted_choices_are_read_as_written(choices):
    quoted = ", ".join("'" + c.replace("\\", "\\\\").replace("'", "\\'") + "'" for c in choices)
    assert strop.signature(f"q -> a: enum({quoted})").outputs["a"].choices == tuple(choices)


def test_a_field_may_be_named_like_a_method():
    prediction = outputs("items: list[str], keys, schema", items=["a"], keys="k", schema="s")
    assert (prediction.items, prediction["keys"], prediction.schema) == (["a"], "k", "s")
    assert prediction == {"items": ["a"], "keys": "k", "schema": "s"}


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


class Part(BaseModel):
    weight: Annotated[float, Field(ge=0, le=1)]


class Review(BaseModel):
    text: str = Field(description="What the customer wrote")
    language: Literal["en", "fr"] = "en"


class Verdict(BaseModel):
    mood: Mood
    parts: list[Part] = Field(alias="Parts")


def test_pydantic_models_are_used_as_they_are():
    program = strop.chain_of_thought(strop.signature(inputs=Review, outputs=Verdict))
    llm = strop.scripted({"reasoning": "hm", "mood": "glad", "parts": [{"weight": 0.5}]})
    with strop.using(llm):
        verdict = program(text="Lovely")
    assert isinstance(verdict, Verdict)
    assert (verdict.mood, verdict.parts, verdict.reasoning) == (Mood.GLAD, [Part(weight=0.5)], "hm")
    assert list(llm.requests[0].schema["properties"]) == ["reasoning", "mood", "parts"]
    assert "What the customer wrote" in llm.requests[0].messages[0].content
    assert llm.requests[0].text == "text: Lovely\nlanguage: en"


def test_a_nested_bound_is_enforced():
    program = strop.module(strop.signature(inputs=Review, outputs=Verdict))
    with (
        strop.using(strop.scripted({"mood": "sad", "parts": [{"weight": 2}]})),
        pytest.raises(strop.InvalidOutputError, match="parts.0.weight"),
    ):
        program(text="x")
