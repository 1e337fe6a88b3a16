"""A model that runs in this process, on mistral.rs."""

import math
import os
import random
import re
import threading
import time
from asyncio import get_running_loop
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from strop.models.base import ConfiguredModel
from strop.models.lazy import in_thread
from strop.models.local.weights import Weights, find_weights, first_absent
from strop.models.prices import priced
from strop.models.protocol import ModelProfile, OnText, Reply, Request
from strop.models.wire import schemas
from strop.models.wire.base import CONTEXT_WINDOW, cut_off, function, listed
from strop.runtime.checks import check_names
from strop.runtime.encoding import digest, to_json, to_text
from strop.runtime.errors import AccessError, ContextOverflowError, ProviderError
from strop.runtime.messages import Message, Prompt, ToolCall
from strop.runtime.system.environment import environment_defaults
from strop.runtime.system.extras import needs_extra
from strop.runtime.usage import Usage

DEFAULT_MAX_TOKENS = 1024

_FILES = ["*config.json", "token*.json", "*_map.json", "*.jinja", "model*.safetensors*"]
_SAMPLING = (
    *("max_tokens", "temperature", "top_p", "top_k", "min_p", "reasoning_effort"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
)
_SETTINGS = (*_SAMPLING, "stop", "quantize", "tool_choice", "top_logprobs")
# Left free, a small model can write blanks until it reaches the token cap.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_CALL = '<tool_call>{{"name": "{}", "arguments": {}}}</tool_call>'
_CALLED = re.compile(r'<tool_call>\{"name": "([^"]+)", "arguments": (.*)\}</tool_call>', re.S)

# It logs to the terminal, and its threads spin while they wait for each other, which is ruinous if
# a core is busy. It reads the second variable once, when the first token starts those threads.
_ENVIRONMENT = {"RUST_LOG": "off", "CANDLE_BARRIER_POOL_SPIN_LIMIT": "0"}

# One request at a time: each uses every core, and finds the last one's prefix in the cache.
_generating = threading.Lock()


@dataclass(frozen=True, repr=False)
class LocalModel(ConfiguredModel[tuple[Weights, ModelProfile]]):
    def __post_init__(self) -> None:
        super().__post_init__()
        _check(self.given)

    async def profile(self) -> ModelProfile:
        return (await self._prepared.get(self._find))[1]

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        weights, _ = await self._prepared.get(self._find)
        settings = {"max_tokens": DEFAULT_MAX_TOKENS, **self.given}
        settings |= {k: v for k, v in request.prompt.settings.items() if v is not None}
        _check(settings)
        loop, context, left = get_running_loop(), copy_context(), threading.Event()

        def pass_on(text: str) -> None:
            if on_text and not left.is_set():
                loop.call_soon_threadsafe(on_text, text, context=context)

        try:
            reply = await in_thread(
                lambda: _generate(weights, request, settings, pass_on, left.is_set)
            )
        finally:
            left.set()
        return priced(reply, self.price)

    async def _find(self) -> tuple[Weights, ModelProfile]:
        # The weights are loaded by the first call, so a run that is all in the cache needs none.
        def find() -> Weights:
            _mistralrs()
            return find_weights(self.model_id, _FILES, _missing)

        weights = await in_thread(find)
        return weights, ModelProfile(
            identity=digest([self.name, weights.revision, DEFAULT_MAX_TOKENS, self.given]),
            queue="local",
            first_limit=1,
            max_limit=1,
            timeout=self.timeout or math.inf,
            max_retries=self.max_retries,
        )


def _check(settings: dict[str, Any]) -> None:
    check_names(settings, _SETTINGS, "setting", "A local model")


def _missing(folder: Path) -> str | None:
    index = folder / "model.safetensors.index.json"
    shards = {"model.safetensors"}
    if index.is_file():
        shards = set(msgspec.json.decode(index.read_bytes())["weight_map"].values())
    return first_absent(folder, "config.json", "tokenizer.json", "tokenizer_config.json", *shards)


def _mistralrs() -> Any:
    with needs_extra("local", "A local model"), environment_defaults(**_ENVIRONMENT):
        import mistralrs
    return mistralrs


@cache
def _load(weights: Weights, quantize: str | bool) -> Any:
    mistralrs = _mistralrs()
    try:
        with environment_defaults(**_ENVIRONMENT):
            runner = mistralrs.Runner(
                mistralrs.Which.Plain(model_id=str(weights.folder)),
                in_situ_quant=quantize or None,
                token_source="none",
            )
            _sample(runner, 1)
    except (ValueError, TypeError) as error:
        raise AccessError(f"Cannot load the model in {weights.folder}: {_brief(error)}") from None
    return runner, os.getpid()


@cache
def _advance_sampler(runner: Any) -> None:
    """Move the sampler on by a random number of draws.

    Its seed is fixed, so a new process would otherwise repeat the last one's first sample.
    """
    _sample(runner, random.SystemRandom().randint(1, 32))


def _sample(runner: Any, tokens: int) -> None:
    idle = _mistralrs().CompletionRequest("0", "default", max_tokens=tokens, ignore_eos=True)
    runner.send_completion_request(idle)


def _generate(
    weights: Weights,
    request: Request,
    settings: dict[str, Any],
    on_text: OnText,
    abandoned: Callable[[], bool],
) -> Reply:
    prompt = request.prompt
    tools = bool(prompt.tools) and settings.get("tool_choice") != "none"
    options = {name: settings[name] for name in _SAMPLING if name in settings}
    options |= _grammar(prompt, tools) | {"stop_seqs": listed(settings.get("stop"))}
    messages = [*(_offer_tools(prompt) if tools else prompt.messages), *request.turns]
    turns = [_as_text(message) for message in messages]

    text, reason, used = "", None, None
    with _generating:
        runner, owner = _load(weights, settings.get("quantize", "Q8_0"))
        if owner != os.getpid():
            raise AccessError("A loaded local model does not survive a fork. Start with 'spawn'.")
        if settings.get("temperature") != 0:
            _advance_sampler(runner)
        started = time.perf_counter()
        try:
            # Always streamed: dropping the stream is the only way to stop a reply early.
            asked = _mistralrs().ChatCompletionRequest(turns, "default", stream=True, **options)
            for chunk in () if abandoned() else runner.send_chat_completion_request(asked):
                if abandoned():
                    break
                reason, used = chunk.choices[0].finish_reason, chunk.usage
                if delta := chunk.choices[0].delta.content:
                    text += delta
                    if not (tools and text.startswith("<")):
                        on_text(delta)
        except (ValueError, TypeError) as error:
            if "sequence length is greater" in str(error):
                raise ContextOverflowError(
                    f"The prompt is over the model's {runner.max_sequence_length():,} tokens."
                ) from None
            raise ProviderError(f"The local model failed: {_brief(error)}") from None
    if used is None or reason not in ("stop", "length"):
        raise ProviderError(f"The local model stopped before the end of its reply ({reason}).")

    message = Message("assistant", text)
    if tools and (called := _CALLED.fullmatch(text)):
        call = ToolCall(f"call_{len(request.turns)}", called[1], called[2])
        message = Message("assistant", "", tool_calls=(call,))
    usage = Usage(1, used.prompt_tokens, used.completion_tokens)
    cap = settings["max_tokens"]
    limit = f"max_tokens={cap}" if used.completion_tokens >= cap else CONTEXT_WINDOW
    latency_ms = (time.perf_counter() - started) * 1000
    if reason == "length":
        return Reply(message, usage, "truncated", cut_off(limit), latency_ms)
    return Reply(message, usage, latency_ms=latency_ms)


def _brief(error: Exception) -> str:
    return str(error).partition("\n")[0]  # a backtrace of Rust may follow


def _grammar(prompt: Prompt, tools: bool) -> dict[str, str]:
    def rule(schema: schemas.Json) -> str:
        enforced = schemas.translate(schema, schemas.GRAMMAR) or {}
        return to_json(enforced | {"x-guidance": _SPACING}).decode()

    if not tools:
        return (
            {"grammar": rule(prompt.schema), "grammar_type": "json_schema"} if prompt.schema else {}
        )
    answer = f"%json {rule(prompt.schema)}" if prompt.schema else r"/[^<](.|\n)*/"
    choices, rules = ["answer"], [f"answer: {answer}"]
    for number, tool in enumerate(prompt.tools):
        before, after = (to_json(s).decode() for s in _CALL.format(tool.name, "\0").split("\0"))
        choices.append(f"{before} arguments_{number} {after}")
        rules.append(f"arguments_{number}: %json {rule(tool.parameters)}")
    return {"grammar": "\n".join([f"start: {' | '.join(choices)}", *rules]), "grammar_type": "lark"}


def _offer_tools(prompt: Prompt) -> tuple[Message, ...]:
    """Tools in words, since many a small model's chat template would leave them out."""
    listing = "\n".join(to_text(function(tool)) for tool in prompt.tools)
    offer = f"You have these tools:\n{listing}\nTo call one, reply {_CALL.format('...', '{...}')}"
    return schemas.instructed(schemas.with_instruction(prompt, offer)).messages


def _as_text(message: Message) -> dict[str, str]:
    if message.attachments:
        raise AccessError("A local model reads only text. Use Ollama for a model with vision.")
    if message.role == "tool":
        return {"role": "user", "content": f"<tool_response>{message.content}</tool_response>"}
    calls = "".join(_CALL.format(call.name, call.arguments) for call in message.tool_calls)
    return {"role": message.role, "content": message.content + calls}
