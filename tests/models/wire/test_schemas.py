"""Each provider gets a schema that it accepts, and the caller sees only the original shape."""

import json
from datetime import date
from typing import Any, Literal

import jsonschema
import pytest
from canned import FORMATS, ask, saying, serve
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import strop
from strop.models.wire import schemas
from strop.runtime.errors import AccessError, ContextOverflowError, ProviderError
from strop.runtime.messages import Message, Prompt


class Question(BaseModel):
    question: str


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Line(BaseModel):
    counts: dict[str, list[dict[str, float]]] | None = None


class Order(BaseModel):
    title: str = Field(min_length=2, pattern=r"^\w+$")
    share: float = Field(ge=0, lt=1)
    default: int = 3
    day: date
    labels: set[str] = Field(max_length=3)
    span: tuple[int, int]
    pet: Cat | Dog = Field(discriminator="kind")
    line: Line = Field(description="The first")
    stock: dict[Literal["a", "b"], int]


class Tree(BaseModel):
    children: list["Tree"]


class Anything(BaseModel):
    value: Any


def schema_of(model):
    return strop.signature(inputs=Question, outputs=model).schema


def nodes(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    inner += [*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")]
    for each in inner:
        if isinstance(each, dict):
            yield from nodes(each)


ORDER = {
    "title": "ab",
    "share": 0.5,
    "default": 1,
    "day": "2027-01-02",
    "labels": ["x"],
    "span": [1, 2],
    "pet": {"kind": "dog"},
    "stock": {"a": 1},
    "line": {"counts": {"key": [{"value": 1.5}, {}]}},
}
NOWHERE = {"default", "oneOf", "const", "uniqueItems", "propertyNames", "discriminator"}
BOUNDS = {"minimum", "exclusiveMaximum", "minLength", "maxItems", "minItems"}


@pytest.mark.parametrize(
    ("dialect", "rejected"),
    [
        (schemas.OPENAI, {"prefixItems"}),
        (schemas.AZURE, BOUNDS | {"prefixItems", "pattern", "format"}),
        (schemas.ANTHROPIC, BOUNDS | {"prefixItems"}),
        (schemas.GEMINI, {"pattern", "minLength", "exclusiveMaximum"}),
        (schemas.GRAMMAR, {"pattern"}),
        (schemas.COMPATIBLE, {"minLength"}),
    ],
)
def test_a_dialect_keeps_to_its_rules_and_admits_a_right_answer(dialect, rejected):
    prompt, pairs = schemas.constrained(Prompt(schema=schema_of(Order)), dialect)
    assert list(prompt.schema["properties"]) == list(Order.model_fields)
    for node in nodes(prompt.schema):
        assert not node.keys() & (NOWHERE | rejected)
        assert "$ref" not in node or len(node) == 1
        if pairs and node.get("type") == "object":
            assert node["additionalProperties"] is False
            assert node["required"] == list(node["properties"])
    answer = json.loads(pairs.encode(json.dumps(ORDER))) if pairs else ORDER
    jsonschema.validate(answer, prompt.schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(answer | {"pet": {"kind": "eel"}}, prompt.schema)


def test_a_bound_that_cannot_be_enforced_is_described():
    share = schemas.translate(schema_of(Order), schemas.ANTHROPIC)["properties"]["share"]
    assert "minimum: 0" in share["description"] and "exclusiveMaximum: 1" in share["description"]


keys = st.sampled_from(["key", "value", "{", "</think>"]) | st.text(max_size=3)
leaves = st.dictionaries(keys, st.floats(allow_nan=False, allow_infinity=False), max_size=2)


@given(st.none() | st.dictionaries(keys, st.lists(leaves, max_size=2), max_size=3))
def test_free_keys_survive_the_way_there_and_back(counts):
    prompt, pairs = schemas.constrained(Prompt(schema=schema_of(Line)), schemas.OPENAI)
    encoded = pairs.encode(json.dumps({"counts": counts}))
    jsonschema.validate(json.loads(encoded), prompt.schema)
    assert json.loads(pairs.decode(encoded)) == {"counts": counts}


@pytest.mark.parametrize("provider", ["openai", "anthropic", "openrouter"])
@pytest.mark.parametrize("wrapping", ["%s", "<think>{hm}</think>\n```json\n%s\n```"])
async def test_the_caller_never_sees_pairs(provider, wrapping):
    demos = (Message("user", "Q"), Message("assistant", '{"ages": {"Ann": 3}}'))
    prompt, pieces = Prompt(demos, strop.signature("q -> ages: dict[str, int]").schema), []
    said = wrapping % '{"ages": [{"key": "Bo", "value": 4}]}'
    async with serve(*FORMATS[provider](said)) as server:
        llm = server.llm(provider)
        reply = await llm.complete(ask(prompt))
        assert reply == await llm.complete(ask(prompt), pieces.append)
    assert reply.message.content == "".join(pieces) == wrapping % '{"ages": {"Bo": 4}}'
    assert json.dumps('{"ages": [{"key": "Ann", "value": 3}]}') in json.dumps(server.seen[0].body)


@pytest.mark.parametrize(
    ("provider", "model", "in_words"),
    [
        ("anthropic", Tree, True),
        ("openai", Tree, False),
        ("openai", Anything, True),
        ("compatible", Anything, False),
    ],
)
async def test_what_a_dialect_cannot_say_is_asked_in_words(provider, model, in_words):
    async with serve(saying(provider)) as server:
        await server.llm(provider).complete(ask(Prompt(schema=schema_of(model))))
    sent = json.dumps(server.seen[0].body)
    assert ("fits this JSON Schema" in sent, "json_schema" in sent) == (in_words, not in_words)


async def test_a_compatible_server_gets_a_strict_schema_only_if_it_is_one():
    async with serve(saying("compatible")) as server:
        for model in (Cat, Line, Anything):
            await server.llm("compatible").complete(ask(Prompt(schema=schema_of(model))))
    sent = [seen.body["response_format"]["json_schema"]["strict"] for seen in server.seen]
    assert sent == [True, False, False]


def error(message):
    return 400, {"error": {"message": message}}


async def test_a_server_that_rejects_schemas_is_asked_with_one_only_once():
    async with serve(error("response_format is not supported"), saying("compatible")) as server:
        llm = server.llm("compatible")
        for model in (Cat, Cat, Dog):
            await llm.complete(ask(Prompt((Message("system", "S"),), schema_of(model))))
    assert ["response_format" in seen.body for seen in server.seen] == [True, False, False, False]
    assert server.seen[-1].body["messages"][0]["content"].startswith("S\n\nReply with only")


async def test_a_hosted_api_that_rejects_one_schema_is_still_given_others():
    async with serve(error("Schema is too complex"), saying("anthropic")) as server:
        llm = server.llm("anthropic")
        for model in (Cat, Cat, Dog):
            await llm.complete(ask(Prompt(schema=schema_of(model))))
    assert ["output_config" in seen.body for seen in server.seen] == [True, False, False, True]


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (error("With its schema, the prompt is too long"), ContextOverflowError),
        (error("Bad temperature in {'response_format': ...}"), AccessError),
        ((500, '<html itemtype="schema.org">'), ProviderError),
    ],
)
async def test_another_fault_does_not_cost_the_schema(fault, raised):
    prompt = Prompt(schema=schema_of(Cat))
    async with serve(fault) as server:
        llm = server.llm("compatible", temperature=9)
        with pytest.raises(raised):
            await llm.complete(ask(prompt))
        server.replies = [saying("compatible")]
        await llm.complete(ask(prompt))
    assert "response_format" in server.seen[-1].body
