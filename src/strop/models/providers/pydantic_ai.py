"""Any model of pydantic-ai's as a strop model, for providers such as Bedrock and Vertex."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from strop.models.lazy import Once, in_thread
from strop.models.prices import Price, given_price, list_price, priced
from strop.models.protocol import Model, ModelProfile, OnText, Reply, Request
from strop.models.providers.endpoints import public, remember_key
from strop.models.providers.errors import Rejection
from strop.models.providers.settings import checked_settings
from strop.models.wire import schemas
from strop.models.wire.base import FILTERED, cut_off, listed, named_limit, no_answer
from strop.runtime.encoding import digest
from strop.runtime.errors import (
    AccessError,
    ConfigError,
    ContextOverflowError,
    ProviderError,
    RefusedError,
    StropError,
)
from strop.runtime.messages import Message, Prompt, ToolCall
from strop.runtime.secrets import redact
from strop.runtime.system.extras import needs_extra
from strop.runtime.usage import Usage

with needs_extra("pydantic-ai", "A model that is reached through pydantic-ai"):
    from pydantic_ai import direct, exceptions, models, providers
    from pydantic_ai import messages as theirs
    from pydantic_ai.output import OutputObjectDefinition
    from pydantic_ai.tools import ToolDefinition


def from_pydantic_ai(
    model: models.Model | str, /, *, price: Sequence[float] | None = None, **settings: Any
) -> Model:
    """A pydantic-ai model, or its name there, for use wherever strop takes `llm=`.

    >>> llm = from_pydantic_ai("bedrock:us.amazon.nova-pro-v1:0", max_tokens=500)
    """
    try:
        return _Bridged(models.infer_model(model), given_price(price), checked_settings(settings))
    except (exceptions.UserError, ValueError) as error:
        raise ConfigError(redact(f"pydantic-ai cannot make the model {model}: {error}")) from None


def on_cloud(cloud: str, name: str, reach: dict[str, Any], settings: dict[str, Any]) -> Model:
    """The model `name`, from pydantic-ai's provider `cloud` made with the options in `reach`."""
    provider = providers.infer_provider_class(cloud)(**reach)
    return _Bridged(models.infer_model(f"{cloud}:{name}", lambda _: provider), None, settings)


class _Bridged:
    def __init__(self, model: models.Model, price: Price | None, settings: dict[str, Any]) -> None:
        self.model, self.price = model, price
        self.name = f"{model.system}/{model.model_name}"
        own = {k: v for k, v in (model.settings or {}).items() if k != "extra_headers"}
        self.settings: Mapping[str, Any] = own | settings
        self._profile: Once[ModelProfile] = Once()
        client = getattr(model, "client", None)
        if isinstance(key := getattr(client, "api_key", None), str):
            remember_key(key)

    async def profile(self) -> ModelProfile:
        return await self._profile.get(lambda: in_thread(self._prepare))

    def _prepare(self) -> ModelProfile:
        self.price = self.price or list_price(self.model.system, self.model.model_name)
        address = public(self.model.base_url or "")
        # With no address it is a test model or a function, whose name does not fix its replies.
        identity = digest(["pydantic-ai", address, self.name, self.settings]) if address else None
        return ModelProfile(identity=identity, queue=f"{address} {self.name}")

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        await self.profile()
        settings = {**self.settings, **request.prompt.settings}
        prompt, parameters = self._parameters(request.prompt)
        messages = _conversation([*prompt.messages, *request.turns])
        options: Any = {
            "model_settings": _renamed(settings),
            "model_request_parameters": parameters,
        }
        try:
            if on_text:
                response = await self._stream(messages, options, on_text)
            else:
                response = await direct.model_request(self.model, messages, **options)
        except (exceptions.AgentRunError, exceptions.UserError) as error:
            raise _translated(error, self.name, settings) from None
        return priced(_reply(response, settings), self.price)

    def cost(self, usage: Usage) -> float | None:
        return self.price.of(usage) if self.price else None

    def __repr__(self) -> str:
        return f"from_pydantic_ai({self.name!r})"

    def _parameters(self, prompt: Prompt) -> tuple[Prompt, models.ModelRequestParameters]:
        tools = [
            ToolDefinition(
                name=t.name, description=t.description, parameters_json_schema=t.parameters
            )
            for t in prompt.tools
        ]
        parameters = models.ModelRequestParameters(function_tools=tools)
        # Only some providers take a schema beside tools, or one with free keys.
        native = self.model.profile.get("supports_json_schema_output") and not tools
        schema = prompt.schema and schemas.translate(prompt.schema, schemas.COMPATIBLE)
        if not (native and schema and schemas.is_closed(schema)):
            return schemas.instructed(prompt), parameters
        output = OutputObjectDefinition(json_schema=schema, name="outputs")
        return prompt, replace(parameters, output_mode="native", output_object=output)

    async def _stream(
        self, messages: list[theirs.ModelMessage], options: Any, on_text: OnText
    ) -> theirs.ModelResponse:
        async with direct.model_request_stream(self.model, messages, **options) as stream:
            async for event in stream:
                match event:
                    case theirs.PartStartEvent(part=theirs.TextPart(content=text)) if text:
                        on_text(text)
                    case theirs.PartDeltaEvent(delta=theirs.TextPartDelta(content_delta=text)):
                        on_text(text)
        response = stream.get()
        # Where a Chat Completions stream gave no reason, pydantic-ai makes one up.
        made_up = (
            response.finish_reason == "stop"
            and "finish_reason" not in (response.provider_details or {})
            and any(base.__name__ == "OpenAIChatModel" for base in type(self.model).__mro__)
        )
        if made_up or (response.finish_reason is None and self.model.base_url):
            raise ProviderError("The stream ended before the reply did.", retryable=True)
        return response


def _renamed(settings: Mapping[str, Any]) -> dict[str, Any]:
    renamed = dict(settings)
    if "stop" in renamed:
        renamed["stop_sequences"] = listed(renamed.pop("stop"))
    if effort := renamed.pop("reasoning_effort", None):
        renamed["thinking"] = effort != "none" and effort
    return renamed


def _conversation(messages: list[Message]) -> list[theirs.ModelMessage]:
    conversation: list[theirs.ModelMessage] = []
    for message in messages:
        if message.raw is not None:
            conversation += theirs.ModelMessagesTypeAdapter.validate_json(
                msgspec.json.encode(message.raw)
            )
        elif message.role == "assistant":
            calls = [theirs.ToolCallPart(c.name, c.arguments, c.id) for c in message.tool_calls]
            conversation.append(theirs.ModelResponse([theirs.TextPart(message.content), *calls]))
        elif conversation and isinstance(last := conversation[-1], theirs.ModelRequest):
            last.parts = [*last.parts, _part(message)]
        else:
            conversation.append(theirs.ModelRequest([_part(message)]))
    return conversation


def _part(message: Message) -> theirs.ModelRequestPart:
    if message.role == "system":
        return theirs.SystemPromptPart(message.content)
    if call := message.call:
        return theirs.ToolReturnPart(call.name, message.content, call.id)
    files = [theirs.BinaryContent(f.data, media_type=f.media_type) for f in message.attachments]
    return theirs.UserPromptPart([*files, message.content] if files else message.content)


def _reply(response: theirs.ModelResponse, settings: Mapping[str, Any]) -> Reply:
    text = "".join(p.content for p in response.parts if isinstance(p, theirs.TextPart))
    calls = tuple(
        ToolCall(call.tool_call_id, call.tool_name, call.args_as_json_str())
        for call in response.tool_calls
    )
    raw = None
    if calls:
        raw = msgspec.json.decode(theirs.ModelMessagesTypeAdapter.dump_json([response]))
    used = response.usage
    usage = Usage(1)
    if used.input_tokens:  # pydantic-ai gives 0 for unknown
        breakdown = (used.cache_read_tokens, used.cache_write_tokens, used.output_reasoning_tokens)
        read, stored, thought = (tokens or None for tokens in breakdown)
        usage = Usage(1, used.input_tokens, used.output_tokens, read, stored, thought)

    message = Message("assistant", text, tool_calls=calls, raw=raw)
    if response.finish_reason == "length":
        return Reply(message, usage, "truncated", cut_off(named_limit(settings)))
    if response.finish_reason == "content_filter":
        return Reply(message, usage, "refused", FILTERED)
    if response.finish_reason == "error" or not response.parts:
        raise no_answer("the provider failed to generate one")
    return Reply(message, usage)


def _translated(error: Exception, name: str, settings: Mapping[str, Any]) -> StropError:
    said = redact(f"{name}: {error!s:.600}")
    match error:
        case exceptions.ModelContextWindowExceededError():
            return ContextOverflowError(said)
        case exceptions.ContentFilterError():
            return RefusedError(said)
        case (
            exceptions.UserError()
            | exceptions.ModelAuthenticationError()
            | exceptions.ModelNotFoundError()
            | exceptions.ModelQuotaExceededError()
        ):
            return AccessError(said)
        case exceptions.ModelHTTPError():
            return Rejection(error.status_code, error.body, error.headers).error(name, settings)
    return ProviderError(
        said,
        retryable=not isinstance(error, exceptions.ModelRequestRejectedError),
        unreachable=type(error) is exceptions.ModelConnectionError,
    )
