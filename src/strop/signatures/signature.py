"""A task's inputs and outputs, and the checks that hold a call to them."""

import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, lru_cache
from typing import Annotated, Any, Generic, NotRequired, cast, overload

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic import Field as PydanticField
from typing_extensions import TypedDict, TypeVar

from strop.runtime.errors import InputError, InvalidOutputError, SignatureError, suggest
from strop.signatures.field import LENIENT, REASONING, Field, explain
from strop.signatures.parse import parse
from strop.signatures.record import Prediction, typed_prediction

Outputs = TypeVar("Outputs", covariant=True, default=Prediction)
"""What a call gives: the output model, or for a signature given as text, a `Prediction`."""
OutputModel = TypeVar("OutputModel", bound=BaseModel)

BARE = "result"
"""What a bare value is called, when it comes from a program that declares no outputs."""


@dataclass(frozen=True)
class Signature(Generic[Outputs]):
    """What goes in and what comes out. Make one with `signature`.

    `outputs` is empty for a user's `Module`, whose outputs are whatever `forward` returns.
    """

    inputs: Mapping[str, Field]
    outputs: Mapping[str, Field]
    instructions: str = ""
    input_model: type[BaseModel] | None = None
    output_model: type[BaseModel] | None = None

    def check_inputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """The inputs as their declared types, in their declared order."""
        if not inputs.keys() <= self.inputs.keys():
            name = next(name for name in inputs if name not in self.inputs)
            raise InputError(
                f"Unknown input {name!r} (the inputs are: {', '.join(self.inputs)})."
                f"{suggest(name, self.inputs)}"
            )
        try:
            checked = self._input_adapter.validate_python(inputs, by_name=True)
        except ValidationError as error:
            raise InputError(f"Bad input. {explain(error)}.") from None
        return dict(iter(checked)) if self.input_model else checked

    def check_outputs(self, outputs: Mapping[str, Any]) -> Outputs:
        """The outputs as their declared types."""
        return self._outputs(self._output_adapter.validate_python, outputs)

    def parse_outputs(self, text: str | bytes) -> Outputs:
        """The outputs that a JSON object holds."""
        return self._outputs(self._output_adapter.validate_json, text)

    def _outputs(self, validate: Callable[..., Any], given: Any) -> Outputs:
        try:
            checked = validate(given, by_name=True)
        except ValidationError as error:
            raise InvalidOutputError(explain(error)) from None
        if given and not (checked.model_fields_set if self.output_model else checked):
            raise InvalidOutputError(f"It has none of the fields {', '.join(self.outputs)}")
        if self.output_model:
            return cast(Outputs, checked)
        if len(checked) < len(self.outputs):
            checked = {name: checked.get(name) for name in self.outputs}
        return cast(Outputs, typed_prediction(checked, self.outputs))

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The JSON schema of the outputs."""
        try:
            schema = self._output_adapter.json_schema(by_alias=False)
        except PydanticUserError as error:
            raise SignatureError(f"The outputs have no JSON schema: {error.message}") from None
        if "$ref" in schema:  # a recursive model; providers want an object at the root
            schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
        if not self.output_model:
            for described in schema["properties"].values():
                described.pop("title", None)
            schema |= {"required": list(self.outputs), "additionalProperties": False}
        return schema

    def with_reasoning(self) -> "Signature[Outputs]":
        """This signature with a `reasoning` output before the others."""
        if REASONING in self.inputs or REASONING in self.outputs:
            raise SignatureError("The signature already has a field called 'reasoning'.")
        outputs = {REASONING: _fields(_Reasoning)[REASONING], **self.outputs}
        model = self.output_model
        if model:  # pydantic puts the last base's fields first
            model = type(model.__name__, (model, _Reasoning), {"__module__": __name__})
        return replace(self, outputs=outputs, output_model=model)

    @cached_property
    def _input_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.input_model or _typed_dict("Inputs", self.inputs))

    @cached_property
    def _output_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.output_model or _typed_dict("Outputs", self.outputs))

    def __reduce__(self) -> tuple[Any, ...]:
        models = self.input_model, self.output_model
        return Signature, (self.inputs, self.outputs, self.instructions, *models)

    def __hash__(self) -> int:
        return hash((*self.inputs, *self.outputs))

    def __str__(self) -> str:
        return f"{', '.join(self.inputs)} -> {', '.join(self.outputs) or '...'}"

    def __repr__(self) -> str:
        return f"<Signature {self}>"


class _Reasoning(BaseModel):
    reasoning: str = PydanticField(description="Work the problem out step by step here first.")


@overload
def signature(text: str, /, instructions: str = "") -> Signature[Prediction]: ...
@overload
def signature(
    *, inputs: type[BaseModel], outputs: type[OutputModel], instructions: str = ""
) -> Signature[OutputModel]: ...
def signature(
    text: str | None = None,
    /,
    instructions: str = "",
    *,
    inputs: type[BaseModel] | None = None,
    outputs: type[BaseModel] | None = None,
) -> Signature[Any]:
    """Declare a task's inputs and outputs, as text or as two pydantic models.

    >>> signature("review -> stars: int[1, 5]", instructions="Rate the review.")
    >>> signature(inputs=Review, outputs=Rating)
    """
    if isinstance(text, str) and inputs is None and outputs is None:
        return Signature(*parse(text), instructions)
    if text is None and _is_model(inputs) and _is_model(outputs):
        ins, outs = _fields(inputs), _fields(outputs)
        if shared := ins.keys() & outs.keys():
            raise SignatureError(f"{min(shared)!r} is both an input and an output. Rename one.")
        return Signature(ins, outs, instructions, inputs, outputs)
    raise SignatureError(
        "Give a signature as text, such as 'question -> answer', or as two pydantic models: "
        "signature(inputs=Question, outputs=Answer)."
    )


def as_signature(given: "str | Signature[Any]") -> Signature[Any]:
    return given if isinstance(given, Signature) else signature(given)


def parameters_of(function: Callable[..., Any]) -> dict[str, Field]:
    """A function's named parameters as fields. One without a usable annotation takes anything."""
    fields = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            required = parameter.default is parameter.empty
            fields[name] = Field(name, _resolve(parameter.annotation, function), "", required)
    return fields


def as_prediction(result: Any) -> Prediction:
    """Whatever a program returned, in the one shape that metrics and logs take."""
    if isinstance(result, Prediction):
        return result
    if isinstance(result, BaseModel):
        return typed_prediction(dict(iter(result)), _fields(type(result)), result)
    if isinstance(result, Mapping):
        return Prediction(result)
    if is_dataclass(result) and not isinstance(result, type):
        return Prediction({field.name: getattr(result, field.name) for field in fields(result)})
    return Prediction(result._asdict() if hasattr(result, "_asdict") else {BARE: result})


def signature_returned_by(function: Callable[..., Any]) -> Signature[Any]:
    """The outputs that a function's return annotation declares, if it is a pydantic model."""
    returned = _resolve(inspect.signature(function).return_annotation, function)
    if not _is_model(returned):
        return Signature({}, {})
    return Signature({}, _fields(returned), output_model=returned)


def _resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    try:
        return typing.get_type_hints(holder, namespace, namespace, include_extras=True)["value"]
    except NameError:  # a name that only a type checker can see
        return Any


def _is_model(given: object) -> typing.TypeGuard[type[BaseModel]]:
    return isinstance(given, type) and issubclass(given, BaseModel) and bool(given.model_fields)


@lru_cache(maxsize=256)
def _fields(model: type[BaseModel]) -> Mapping[str, Field]:
    return {
        name: Field(name, info.rebuild_annotation(), info.description or "", info.is_required())
        for name, info in model.model_fields.items()
    }


def _typed_dict(name: str, fields: Mapping[str, Field]) -> Any:
    """A TypedDict rather than a model, so that a field may be called `schema` or `copy`."""
    annotations = {}
    for field in fields.values():
        annotation = field.annotation
        if field.description:
            annotation = Annotated[annotation, PydanticField(description=field.description)]
        annotations[field.name] = annotation if field.required else NotRequired[annotation]
    made = cast(Any, TypedDict)(name, annotations)
    made.__pydantic_config__ = LENIENT
    return made
