"""Reads a signature's text, such as `"question, context: list[str] -> answer"`.

signature = fields "->" fields
field     = name [":" type]
type      = atom {"|" atom}
atom      = name [("[" | "(") arguments ("]" | ")")]
"""

import functools
import keyword
import operator
import re
from collections.abc import Callable
from types import GenericAlias
from typing import Annotated, Any, Literal, NamedTuple, NoReturn, TypeVar

from annotated_types import Ge, Le
from pydantic import AllowInfNan, BeforeValidator

from strop.runtime.checks import offer
from strop.runtime.errors import SignatureError
from strop.signatures.field import Field
from strop.signatures.media import Document, History, Image

T = TypeVar("T")

MAX_LENGTH = 100_000
MAX_DEPTH = 32


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):  # pydantic would make 1 of it, which might be the right answer
        raise ValueError("a number is needed")
    return value


_FINITE = AllowInfNan(False)
_NOT_A_BOOL = BeforeValidator(_refuse_bool)
_NUMBERS = {"int": int, "integer": int, "float": float, "number": float}
_SIMPLE: dict[str, Any] = {"str": str, "string": str, "bool": bool, "boolean": bool}
_INPUT_ONLY: dict[str, Any] = {"image": Image, "document": Document, "history": History}
_INPUT_ONLY |= {kind.__name__: kind for kind in _INPUT_ONLY.values()}
_GENERIC = ("enum", "Literal", "list", "dict", "Optional", "None")
_CONSTANTS = {"True": True, "False": False}
_ESCAPES = {"n": "\n", "t": "\t"}

_TOKEN = re.compile(
    r"""\s*+(?:
        (?P<name>[^\W\d]\w*)
      | (?P<number>-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<text>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")
      | (?P<mark>->|=>|\S)
      | (?P<end>\Z)
    )""",
    re.VERBOSE,
)


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse(text: str) -> tuple[dict[str, Field], dict[str, Field]]:
    """The inputs and the outputs that `text` declares."""
    if len(text) > MAX_LENGTH:
        raise SignatureError(f"The signature has {len(text):,} characters; at most {MAX_LENGTH:,}.")
    return _Parser(text).signature()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.names: set[str] = set()
        self.in_outputs = False
        self.depth = 0
        self.token = self.read(0)

    def signature(self) -> tuple[dict[str, Field], dict[str, Field]]:
        inputs = self.several(self.field, until="->")
        if not self.accept("->"):
            self.expected("',' or '->'", "Write it as 'inputs -> outputs'.")
        self.in_outputs = True
        outputs = self.several(self.field, until="")
        if self.token.kind != "end":
            self.expected("',' or the end", "Separate fields with commas, and use one '->'.")
        return {each.name: each for each in inputs}, {each.name: each for each in outputs}

    def field(self) -> Field:
        name = self.token
        if name.kind != "name":
            side = "output" if self.in_outputs else "input"
            self.expected(f"the name of an {side}", "For example: 'question -> answer'.")
        if keyword.iskeyword(name.text) or name.text.startswith("_"):
            self.fail(f"{name.text!r} cannot name a field. Try '{name.text.strip('_')}_'.", name)
        if name.text in self.names:
            self.fail(f"The name {name.text!r} is used twice. Give each field its own.", name)
        self.names.add(name.text)
        self.advance()
        if self.token.kind == "name":
            after = self.token.text
            fixes = f"'{name.text}, {after}', '{name.text}_{after}' or '{name.text}: {after}'"
            self.expected("',', ':' or '->'", f"Did you mean {fixes}?")
        annotation = self.type() if self.accept(":") else str
        required = not Field(name.text, annotation).nullable and annotation is not History
        return Field(name.text, annotation, required=required)

    def type(self) -> Any:
        first = self.token
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"Types nest at most {MAX_DEPTH} deep.", first)
        options = [self.atom()]
        while self.accept("|"):
            options.append(self.atom())
        self.depth -= 1
        if set(options) == {type(None)}:
            self.fail("None is not a type on its own. Write 'str | None'.", first)
        return functools.reduce(operator.or_, options)

    def atom(self) -> Any:
        token = self.token
        if token.kind != "name":
            hint = "For a choice, write enum('a', 'b')." if token.kind == "text" else "Try 'str'."
            self.expected("a type", hint)
        self.advance()
        match token.text:
            case "None":
                return type(None)
            case "enum" | "Literal":
                return Literal[tuple(self.arguments(self.choice, token, f"{token.text}['a', 'b']"))]
            case "Optional":
                return self.arguments(self.type, token, "Optional[str]", count=1)[0] | None
            case "list":
                return GenericAlias(list, *self.arguments(self.type, token, "list[str]", count=1))
            case "dict":
                key, value = self.arguments(self.type, token, "dict[str, int]", count=2)
                if Field("key", key).core not in (str, int) and not Field("key", key).choices:
                    self.fail("A dict's keys must be str, int or a choice.", token)
                return GenericAlias(dict, (key, value))
            case name if name in _NUMBERS:
                return self.number_type(token)
            case name if name in _INPUT_ONLY:
                if self.in_outputs:
                    self.fail(f"Only an input can have the type {name}.", token)
                return _INPUT_ONLY[name]
            case name if name in _SIMPLE:
                if self.token.text == "[":
                    self.fail(
                        f"{name} takes no bounds. For a list, write list[{name}].", self.token
                    )
                return _SIMPLE[name]
        known = [*_SIMPLE, *_NUMBERS, *_GENERIC, "image", "document", "history"]
        self.fail(f"Unknown type {token.text!r}.{offer(token.text, known, 'type')}", token)

    def number_type(self, token: _Token) -> Any:
        base = _NUMBERS[token.text]
        rules: list[Any] = [_FINITE] if base is float else []
        if self.token.text in ("[", "("):
            low, high = self.arguments(self.number, token, f"{token.text}[0, 1]", count=2)
            if low > high:
                self.fail(f"The lower bound comes first: {token.text}[{high}, {low}].", token)
            if base is int and not (isinstance(low, int) and isinstance(high, int)):
                self.fail("The bounds of an int are whole numbers. Did you mean 'float'?", token)
            rules = [Ge(low), Le(high), *rules]
        return Annotated[(base, *rules, _NOT_A_BOOL)]

    def choice(self) -> Any:
        token = self.token
        if token.kind == "number":
            return self.number()
        if token.kind != "text" and token.text not in _CONSTANTS:
            hint = f"Did you mean '{token.text}'?" if token.kind == "name" else "As in 'low'."
            self.expected("a choice in straight quotes", hint)
        self.advance()
        if token.text in _CONSTANTS:
            return _CONSTANTS[token.text]
        return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token.text[1:-1])

    def number(self) -> int | float:
        token = self.token
        if token.kind != "number" or len(token.text) > 100:
            self.expected("a number", "For example: float[0, 1].")
        self.advance()
        return int(token.text) if token.text.lstrip("-").isdigit() else float(token.text)

    def arguments(
        self, item: Callable[[], T], owner: _Token, example: str, count: int | None = None
    ) -> list[T]:
        close = {"[": "]", "(": ")"}.get(self.token.text)
        if close is None:
            self.fail(f"{owner.text} needs arguments, as in {example}.", owner)
        self.advance()
        items = self.several(item, until=close)
        if not self.accept(close):
            self.expected(f"',' or '{close}'", f"As in {example}.")
        if count not in (None, len(items)):
            self.fail(f"{owner.text} takes {count}, not {len(items)}, as in {example}.", owner)
        return items

    def several(self, item: Callable[[], T], until: str) -> list[T]:
        items = [item()]
        while self.accept(",") and self.token.text != until:
            items.append(item())
        return items

    def read(self, position: int) -> _Token:
        found = _TOKEN.match(self.text, position)
        assert found and found.lastgroup  # any character is at least a mark
        return _Token(found.lastgroup, found[found.lastgroup], found.start(found.lastgroup))

    def advance(self) -> None:
        self.token = self.read(self.token.start + len(self.token.text))

    def accept(self, mark: str) -> bool:
        if found := self.token.text == mark:
            self.advance()
        return found

    def expected(self, what: str, hint: str) -> NoReturn:
        if self.token.text in ("'", '"'):
            self.fail("This quote is never closed.", self.token)
        found = "the end" if self.token.kind == "end" else f"{self.token.text!r:.40}"
        self.fail(f"Expected {what}, found {found}. {hint}", self.token)

    def fail(self, problem: str, token: _Token) -> NoReturn:
        left = max(0, token.start - 60)
        excerpt = re.sub(r"\s", " ", self.text[left : token.start + 40])
        pointer = " " * (token.start - left) + "^" * min(max(1, len(token.text)), 40)
        raise SignatureError(f"{problem}\n  {excerpt}\n  {pointer}")
