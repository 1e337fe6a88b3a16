"""What an agent can call: how a function or a module is described to a model, and run for it."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from strop.programs.frozen import Frozen
from strop.programs.function import Function
from strop.programs.module import Module
from strop.runtime.calls.tracing import span, this_call
from strop.runtime.concurrency.bridge import call_user
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError, Failure, InputError, SignatureError, suggest
from strop.runtime.messages import Message, ToolCall, ToolSpec
from strop.signatures.field import Field, answer_names, answer_of
from strop.signatures.signature import Signature, as_prediction, parameters_of

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider accepts
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")


@dataclass(frozen=True)
class Tool:
    """A function, described once. With no `signature` it checks its own arguments."""

    spec: ToolSpec
    function: Callable[..., Any]
    signature: Signature[Any] | None = None

    async def __call__(self, /, **arguments: Any) -> Any:
        checked = self.signature.check_inputs(arguments) if self.signature else arguments
        return await call_user(self.function, **checked)


Given = Callable[..., Any] | tuple[Mapping[str, Any], Callable[..., Any]]
"""A function or a module, or a JSON description and the function that it describes."""
Tools = Mapping[str, Given] | Iterable[Given]
Toolbox = dict[str, Tool | Module]


def toolbox(tools: Tools) -> Toolbox:
    """The tools by name. Modules stay as they are, and so become part of the program's tree."""
    if not isinstance(tools, Iterable) or isinstance(tools, str):
        raise ConfigError(f"tools= takes a list of functions or modules, not {tools!r:.60}.")
    named = tools.items() if isinstance(tools, Mapping) else [(_name(t), t) for t in tools]
    box: Toolbox = {}
    for name, tool in named:
        match tool:
            case (Mapping() as described, function) if callable(function):
                tool = _from_schema(name, described, function)
        if not callable(tool):
            raise ConfigError(
                f"A tool is a function or a module, or a pair (schema, function), not {tool!r:.60}."
            )
        if name in box or not _NAME.fullmatch(str(name)):
            problem = "Two tools are" if name in box else "A tool cannot be"
            raise ConfigError(
                f"{problem} called {name!r}. Give each a name of up to 64 letters, digits, "
                "_ and -, with tools={'name': tool}."
            )
        box[name] = tool if isinstance(tool, Tool | Module) else _from_function(name, tool)
    if not box:
        raise ConfigError("react needs at least one tool. With none, use strop.module.")
    return box


def describe(name: str, tool: Tool | Module) -> ToolSpec:
    if isinstance(tool, Tool):
        return ToolSpec(name, tool.spec.description, tool.spec.parameters)
    if isinstance(tool, Frozen):
        return describe(name, tool.module)
    interface = tool.interface
    if isinstance(tool, Function):
        purpose = interface.instructions or _docstring(tool.function)
    elif hasattr(tool, "forward"):
        purpose = _docstring(type(tool))
    else:
        purpose = interface.instructions or getattr(tool, "instructions", "")
    gives = f"Gives: {', '.join(answer_names(interface.outputs))}." if interface.outputs else ""
    return ToolSpec(name, f"{purpose}\n{gives}".strip(), _parameters(name, interface.inputs))


async def answer(call: ToolCall, tools: Toolbox) -> Message:
    """Run a call, and give the model its result or its error.

    An error that the model can do nothing about, such as a provider's fault, is raised instead.
    """
    recorder = this_call()[1]
    arguments, handled = _arguments(call), recorder.stop
    try:
        with span("tool", call.name, call.arguments if arguments is None else arguments) as event:
            event.note(call_id=call.id)
            event.outputs = await _run(call.name, arguments, tools)
            said = Message("tool", to_text(event.outputs), call=call)
    except Exception as error:
        if (failure := Failure.of(error)).provider_failed or error is recorder.stop:
            raise
        said = Message("tool", f"Error: {failure.message}", call=call, is_error=True)
    if recorder.stop and recorder.stop is not handled:  # the tool caught it, or raised another
        raise recorder.stop
    return said


async def _run(name: str, arguments: dict[str, Any] | None, tools: Toolbox) -> Any:
    if name not in tools:
        raise InputError(
            f"There is no tool {name!r:.80} (the tools are: {', '.join(tools)})."
            f"{suggest(name, tools)}"
        )
    if arguments is None:
        raise InputError("The arguments must be one JSON object.")
    if isinstance(tool := tools[name], Module):
        return answer_of(as_prediction(await tool.acall(**arguments)))
    return await tool(**arguments)


def _arguments(call: ToolCall) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None


def _from_function(name: str, function: Callable[..., Any]) -> Tool:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # written in C
        parameters = None
    if parameters is None or any(p.kind is p.POSITIONAL_ONLY for p in parameters.values()):
        raise ConfigError(f"The tool {name!r} must take keywords. Wrap it in a function that does.")
    # What a partial has fixed, such as whose account to read, is not the model's to change.
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    fields = {
        parameter: field
        for parameter, field in parameters_of(_original(function)).items()
        if parameter in parameters and parameter not in fixed
    }
    spec = ToolSpec(name, _docstring(function), _parameters(name, fields))
    return Tool(spec, function, Signature(fields, {}))


def _from_schema(name: str, given: Mapping[str, Any], function: Callable[..., Any]) -> Tool:
    """`given` is a tool as OpenAI, Anthropic, Gemini or MCP lists it, or its parameters alone."""
    given = given.get("function", given)
    bare = given if "properties" in given else {"type": "object", "properties": {}}
    schema = dict(next((given[key] for key in _SCHEMA_KEYS if given.get(key)), bare))
    # Only what the schema offers is passed on: the function may take more than a model should set.
    fields = {
        key: Field(key, Any, required=key in schema.get("required", ()))
        for key in schema.get("properties", ())
    }
    spec = ToolSpec(name, given.get("description") or _docstring(function), schema)
    is_open = schema.get("additionalProperties")
    return Tool(spec, function, None if is_open else Signature(fields, {}))


def _parameters(name: str, fields: Mapping[str, Field]) -> dict[str, Any]:
    try:
        schema = Signature({}, fields).schema
    except SignatureError:
        types = ", ".join(f"{field.name}: {field.type_text}" for field in fields.values())
        raise ConfigError(
            f"A model can pass only JSON to the tool {name!r}, which takes ({types}). "
            "Fix the other parameters with functools.partial."
        ) from None
    required = [field.name for field in fields.values() if field.required]
    return {key: value for key, value in schema.items() if key != "title"} | {"required": required}


def _name(tool: Any) -> str:
    if isinstance(tool, Tool):
        return tool.spec.name
    if isinstance(tool, Frozen):
        return _name(tool.module)
    match tool:
        case (Mapping() as described, function):
            return str(described.get("function", described).get("name") or _name(function))
    if not isinstance(tool, Module):
        return getattr(_original(tool), "__name__", type(tool).__name__)
    has_name = isinstance(tool, Function) or not tool.interface.outputs
    if has_name and tool.__label__.isidentifier():
        return tool.__label__
    return "_".join(["get", *answer_names(tool.interface.outputs)])


def _original(function: Any) -> Any:
    return function.func if isinstance(function, functools.partial) else function


def _docstring(tool: Any) -> str:
    tool = _original(tool)
    text = inspect.cleandoc(tool.__doc__ or "")
    # A dataclass without a docstring is given one that shows its defaults, which may be secrets.
    made_up = text.startswith(f"{(tool if isinstance(tool, type) else type(tool)).__name__}(")
    return "" if made_up else text
