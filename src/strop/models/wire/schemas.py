"""A JSON schema as each provider accepts it, and the way back to the caller's shape.

What a provider cannot enforce is told to the model in a description. The caller still validates
the reply against the original.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from strop.runtime.encoding import to_json, to_text
from strop.runtime.messages import Message, Prompt

Json = dict[str, Any]

_STRUCTURE = frozenset({"type", "enum", "title", "description", "required"})
_NOT_RULES = frozenset({"discriminator", "$schema", "$id", "$comment", "deprecated", "readOnly"})
_RANGE = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})
_COUNT = frozenset({"minItems", "maxItems"})
_LENGTH = frozenset({"minLength", "maxLength"})
_TIMES = frozenset({"date-time", "date", "time"})
_FORMATS = _TIMES | {"duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_NOT_REGULAR = ("(?", "\\b", "\\B", "\\p", "\\1")


@dataclass(frozen=True)
class SchemaDialect:
    """The part of JSON Schema that a provider enforces."""

    rules: frozenset[str] = frozenset()
    formats: frozenset[str] = frozenset()
    closed: bool = False
    """Every object must list its keys and require them all, so a free-key dict becomes pairs."""
    recursion: bool = True
    lenient: bool = False
    """What cannot be closed as it stands is sent open."""


OPENAI = SchemaDialect(_RANGE | _COUNT | _LENGTH | {"multipleOf", "pattern"}, _FORMATS, closed=True)
AZURE = SchemaDialect(closed=True)
ANTHROPIC = SchemaDialect(frozenset({"pattern"}), _FORMATS | {"uri"}, closed=True, recursion=False)
GEMINI = SchemaDialect(_COUNT | {"minimum", "maximum", "prefixItems"}, _TIMES)
GRAMMAR = SchemaDialect(_RANGE | _COUNT | {"prefixItems"}, _TIMES | {"uuid"})
COMPATIBLE = SchemaDialect(_RANGE | _COUNT, _TIMES, closed=True, lenient=True)


class _InexpressibleError(Exception):
    pass


def translate(schema: Json, dialect: SchemaDialect) -> Json | None:
    """`schema` in the dialect, with its properties in order, or `None` if it has no such form."""
    try:
        if not dialect.recursion and _is_recursive(schema):
            return None
        return _Translation(schema, dialect).node(schema)
    except _InexpressibleError:
        return translate(schema, replace(dialect, closed=False)) if dialect.lenient else None


class _Translation:
    def __init__(self, root: Json, dialect: SchemaDialect) -> None:
        self.root = root
        self.dialect = dialect

    def node(self, schema: Json | bool) -> Json:
        rest = dict(schema) if isinstance(schema, dict) else {}
        if len(rest.get("allOf", ())) == 1:
            rest = rest.pop("allOf")[0] | rest
        if "const" in rest:
            rest["enum"] = [rest.pop("const")]
        made = {key: rest.pop(key) for key in list(rest) if key in _STRUCTURE}
        if defs := rest.pop("definitions", {}) | rest.pop("$defs", {}):  # the older name too
            made["$defs"] = {name: self.node(each) for name, each in defs.items()}

        if "$ref" in rest:
            reference = rest.pop("$ref").replace("#/definitions/", "#/$defs/")
            made["anyOf"] = [{"$ref": reference}]  # a reference may have no siblings
        elif options := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            made["anyOf"] = self._options(options)
        elif made.get("type") == "object":
            made = self._object(made, rest)
        elif made.get("type") == "array":
            made |= self._array(rest)
        elif self.dialect.closed and not made.keys() & {"type", "enum"}:
            raise _InexpressibleError

        made |= {key: rest.pop(key) for key in list(rest) if self._enforces(key, rest[key])}
        told = [f"{key}: {to_json(rest[key]).decode()}" for key in rest if key not in _NOT_RULES]
        if told:
            made["description"] = f"{made.get('description', '')} ({', '.join(told)})".lstrip()
        only: list[Json] = made.get("anyOf", [])
        return only[0] if len(made) == len(only) == 1 else made

    def _enforces(self, key: str, value: Any) -> bool:
        if key == "format":
            return value in self.dialect.formats
        if key == "pattern" and any(mark in value for mark in _NOT_REGULAR):
            return False
        return key in self.dialect.rules

    def _options(self, options: list[Json]) -> list[Json]:
        if self.dialect.closed and len(_containers(options, self.root)) > 1:
            # Pairs could not be told from a list, nor one model's from another's.
            reached = (node for option in options for node in _reach(option, self.root))
            if any(map(_is_free, reached)):
                raise _InexpressibleError
        return [self.node(option) for option in options]

    def _object(self, made: Json, rest: Json) -> Json:
        free = _is_free(made | rest)
        values = _values(rest)
        rest.pop("additionalProperties", None)
        rest.pop("patternProperties", None)
        if not free:
            fields = {name: self.node(each) for name, each in rest.pop("properties", {}).items()}
            required = list(fields) if self.dialect.closed else made.get("required", [])
            if values is not False and values != {} and self.dialect.closed:
                raise _InexpressibleError  # named keys and free ones at once
            others = self.node(values) or True if values else False
            return made | {
                "properties": fields,
                "required": required,
                "additionalProperties": others,
            }
        if not self.dialect.closed:
            return made | {"additionalProperties": self.node(values) or True}
        if self.dialect.lenient or "properties" not in self.root:
            raise _InexpressibleError
        keys = rest.pop("propertyNames", {})
        pair = {
            "type": "object",
            "properties": {
                "key": self.node(keys if "$ref" in keys else {"type": "string", **keys}),
                "value": self.node(values),
            },
            "required": ["key", "value"],
            "additionalProperties": False,
        }
        return made | {"type": "array", "items": pair}

    def _array(self, rest: Json) -> Json:
        items = rest.pop("items", {})
        if "prefixItems" not in rest:
            return {"items": self.node(items)}
        if "prefixItems" in self.dialect.rules:
            return {"prefixItems": [self.node(each) for each in rest.pop("prefixItems")]}
        kinds = {to_json(each): each for each in rest["prefixItems"]}
        return {"items": self.node({"anyOf": list(kinds.values())})}


def is_closed(schema: Json) -> bool:
    """Whether a translated schema may be sent as a strict one."""
    return all(
        node.keys() & {"type", "enum", "anyOf", "$ref"}
        and node.get("additionalProperties", False) is False
        and len(node.get("required", ())) == len(node.get("properties", ()))
        for node in _reach(schema, schema)
    )


class Pairs:
    """Turns the free-key dicts in a reply into lists of keys and values, and back."""

    def __init__(self, schema: Json) -> None:
        self.root = schema

    def encode(self, text: str) -> str:
        return self._convert(text, _to_pairs)

    def decode(self, text: str) -> str:
        return self._convert(text, _from_pairs)

    def _convert(self, text: str, change: Callable[[Any, Callable[[Any], Any]], Any]) -> str:
        def visit(value: Any, schema: Any) -> Any:
            if not isinstance(value, dict | list) or not isinstance(schema, dict):
                return value
            schema = _resolve(schema, self.root)
            if options := schema.get("anyOf") or schema.get("oneOf"):
                containers = _containers(options, self.root)
                return visit(value, containers[0]) if len(containers) == 1 else value
            if _is_free(schema):
                return change(value, lambda inner: visit(inner, _values(schema)))
            if isinstance(value, dict):
                fields = schema.get("properties", {})
                return {key: visit(each, fields.get(key)) for key, each in value.items()}
            places = dict(enumerate(schema.get("prefixItems", ())))
            return [visit(v, places.get(i, schema.get("items"))) for i, v in enumerate(value)]

        # Whatever surrounds the object, such as a code fence, is for the caller to read.
        end = text.rfind("}") + 1
        for start in (text.find("{"), text.find("{", text.find("</think>") + 1)):
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                value = _decode_exactly(text[start:end])
                return text[:start] + to_text(visit(value, self.root)) + text[end:]
        return text


_decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


def _to_pairs(value: Any, inner: Callable[[Any], Any]) -> Any:
    if not isinstance(value, dict):
        return value
    return [{"key": key, "value": inner(each)} for key, each in value.items()]


def _from_pairs(value: Any, inner: Callable[[Any], Any]) -> Any:
    match value:
        case list() if all(isinstance(p, dict) and p.keys() == {"key", "value"} for p in value):
            return {to_text(pair["key"]): inner(pair["value"]) for pair in value}
    return value


def constrained(prompt: Prompt, dialect: SchemaDialect) -> tuple[Prompt, Pairs | None]:
    """The prompt with its schema in the dialect or, failing that, in its instructions."""
    if not prompt.schema:
        return prompt, None
    schema = translate(prompt.schema, dialect)
    if schema is None:
        return instructed(prompt), None
    messages, pairs = prompt.messages, None
    has_pairs = dialect.closed and not dialect.lenient
    if has_pairs and any(map(_is_free, _reach(prompt.schema, prompt.schema))):
        pairs = Pairs(prompt.schema)
        messages = with_pairs(messages, pairs)
    return Prompt(messages, schema, prompt.tools, prompt.settings), pairs


def with_pairs(messages: tuple[Message, ...], pairs: Pairs) -> tuple[Message, ...]:
    """The conversation with earlier answers in the shape that the model must now give."""
    return tuple(
        msgspec.structs.replace(m, content=pairs.encode(m.content)) if m.role == "assistant" else m
        for m in messages
    )


def instructed(prompt: Prompt) -> Prompt:
    """The prompt with its schema asked for in words."""
    if not prompt.schema:
        return prompt
    when = "When you need no more tools, reply" if prompt.tools else "Reply"
    ask = f"{when} with only a JSON object that fits this JSON Schema:\n{to_text(prompt.schema)}"
    return with_instruction(Prompt(prompt.messages, None, prompt.tools, prompt.settings), ask)


def with_instruction(prompt: Prompt, text: str) -> Prompt:
    """The prompt with `text` at the end of its system turn."""
    messages = prompt.messages
    if messages and messages[0].role == "system":
        text, messages = f"{messages[0].content}\n\n{text}", messages[1:]
    return Prompt(
        (Message("system", text), *messages), prompt.schema, prompt.tools, prompt.settings
    )


def needs_tools(prompt: Prompt) -> bool:
    """Whether the model must be left free to call a tool."""
    return bool(prompt.tools) and prompt.settings.get("tool_choice") != "none"


def _is_free(schema: Json) -> bool:
    """Whether it is a dict, whose keys are the model's to choose."""
    return schema.get("type") == "object" and "properties" not in schema


def _values(schema: Json) -> Any:
    """The schema of the values under an object's free keys."""
    patterned = schema.get("patternProperties", {}).values()
    return next(iter(patterned), schema.get("additionalProperties", {}))


def _resolve(schema: Json, root: Json) -> Json:
    if "$ref" not in schema:
        return schema
    for step in schema["$ref"].split("/")[1:]:
        root = root[step]
    return root


def _containers(options: list[Json], root: Json) -> list[Json]:
    scalars = ("string", "integer", "number", "boolean", "null")
    return [option for option in options if _resolve(option, root).get("type") not in scalars]


def _children(schema: Json, root: Json) -> list[Json]:
    found = [
        *schema.get("properties", {}).values(),
        *schema.get("patternProperties", {}).values(),
        *(
            each
            for key in ("anyOf", "oneOf", "allOf", "prefixItems")
            for each in schema.get(key, ())
        ),
        schema.get("items"),
        schema.get("additionalProperties"),
        _resolve(schema, root) if "$ref" in schema else None,
    ]
    return [child for child in found if isinstance(child, dict)]


def _reach(schema: Json, root: Json) -> Iterator[Json]:
    """`schema` and every schema that it holds or refers to, once each."""
    seen, waiting = set(), [schema]
    while waiting:
        if id(node := waiting.pop()) not in seen:
            seen.add(id(node))
            yield node
            waiting += _children(node, root)


def _is_recursive(root: Json) -> bool:
    references = (node for node in _reach(root, root) if "$ref" in node)
    return any(inner is ref for ref in references for inner in _reach(_resolve(ref, root), root))
