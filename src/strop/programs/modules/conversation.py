"""A conversation between a bot and a model that plays its user."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from strop.models.protocol import Model
from strop.models.wire.chat_completions import ChatCompletions
from strop.programs.module import Module
from strop.programs.predictor import module
from strop.runtime.calls.trace import Event
from strop.runtime.calls.tracing import as_user, below, this_call
from strop.runtime.checks import check_count
from strop.runtime.concurrency.bridge import call_user
from strop.runtime.encoding import to_json, to_text
from strop.runtime.errors import (
    ConfigError,
    Failure,
    InvalidOutputError,
    ProviderError,
    SimulatedUserError,
)
from strop.runtime.messages import Message, ToolCall
from strop.runtime.transcripts import read_messages
from strop.signatures.field import Field, answer_of
from strop.signatures.media import History
from strop.signatures.record import Prediction
from strop.signatures.signature import Signature, as_prediction, parameters_of

_PLAY = (
    "You play a person who is chatting with an assistant. The brief below says who you are and "
    "what you want. Write only that person's next message, in their words, and keep it short. "
    "Give details when you are asked for them, and make up none that the brief lacks. Never do "
    "the assistant's work. When you have what you came for, or clearly cannot get it, end the "
    "chat by giving null as your message."
)
_OPENING = Message("user", "(The chat is open. Write your first message.)")
_OTHER_SIDE: dict[str, Any] = {"user": "assistant", "assistant": "user"}
_as_openai = ChatCompletions("", "").turns


@dataclass(frozen=True)
class SimulatedUser:
    """It is no part of the program's tree, so nothing tunes it or counts it as a solver."""

    player: Module

    async def say(self, brief: str, turns: list[Message]) -> str:
        """The next message, or none to end the conversation. It does not see the bot's tools."""
        seen = [
            Message(_OTHER_SIDE[turn.role], turn.content)
            for turn in turns
            if turn.content and turn.role in _OTHER_SIDE
        ]
        inputs: dict[str, Any] = {"brief": brief} if "brief" in self.player.interface.inputs else {}
        system = [] if inputs else [Message("system", brief)]
        inputs["history"] = History([*system, _OPENING, *seen])
        try:
            with as_user():
                said = _text(await self.player.acall(**inputs)).strip()
            if not (said or turns):
                raise InvalidOutputError("It left before it had said anything.")
        except Exception as error:
            if getattr(error, "stops_run", False):
                raise
            failure = Failure.of(error)
            kind = ProviderError if failure.provider_failed else SimulatedUserError
            raise kind(f"The simulated user failed: {failure}") from error
        return said


class ChatFunction(Module[Prediction]):
    """A function of OpenAI-style messages. It gives text, a message, or several."""

    function: Callable[..., Any]

    @property
    def __label__(self) -> str:
        return getattr(self.function, "__name__", "bot")

    @cached_property
    def interface(self) -> Signature[Any]:
        if not (fields := list(parameters_of(self.function).values())):
            raise ConfigError(f"The bot {self.__label__} must take the list of messages.")
        inputs = [Field(fields[0].name, History), *(each for each in fields[1:] if each.required)]
        return Signature({field.name: field for field in inputs}, {})

    async def __run__(self, inputs: dict[str, Any]) -> Prediction:
        name = next(iter(self.interface.inputs))
        turns = inputs[name]
        result = await call_user(self.function, **inputs | {name: _as_openai(turns)})
        if isinstance(result, str):
            result = {"role": "assistant", "content": result}
        new = read_messages(result if isinstance(result, list | tuple) else [result], strict=False)
        asked = [index for index, turn in enumerate(new) if turn == turns[-1]]
        new = new[asked[-1] + 1 :] if asked else new  # it may give back the whole conversation
        if not new or new[-1].role != "assistant":
            raise InvalidOutputError(
                f"{self.__label__} must return its reply as text, or messages that end with the "
                f"assistant's, not {result!r:.80}."
            )
        return Prediction(messages=History(new))


class Conversation(Module[Prediction]):
    bot: Module
    user: SimulatedUser
    max_turns: int = 10

    __label__ = "conversation"

    def __post_init__(self) -> None:
        check_count("max_turns", self.max_turns)
        _ = self.interface

    @cached_property
    def _slots(self) -> list[str]:
        """The bot's input for the history, and the one for the new message, if it has one."""
        inputs = self.bot.interface.inputs
        history = next((n for n in inputs if inputs[n].core is History or n == "history"), None)
        if history is None:
            raise ConfigError(
                f"The bot has no input for the earlier turns (found: {', '.join(inputs)}). "
                'Give it one, as in "history: history, message -> reply".'
            )
        others = [] if isinstance(self.bot, ChatFunction) else [n for n in inputs if n != history]
        return [history, *(["message"] if "message" in others else others[:1])]

    @cached_property
    def interface(self) -> Signature[Any]:
        inputs = {n: f for n, f in self.bot.interface.inputs.items() if n not in self._slots}
        return Signature(
            {"brief": Field("brief"), **inputs}, {"messages": Field("messages", History)}
        )

    async def __run__(self, inputs: dict[str, Any]) -> Prediction:
        event, recorder = this_call()
        fixed = {name: inputs[name] for name in inputs if name in self.bot.interface.inputs}
        history, *message = self._slots
        turns: list[Message] = []
        for _ in range(self.max_turns):
            if not (said := await self.user.say(inputs["brief"], turns)):
                break
            turns.append(Message("user", said))
            given: dict[str, Any] = {history: History(turns[:-1] if message else turns)}
            index = len(recorder.events)  # a call opens its event before it first waits
            result = await self.bot.acall(**fixed, **given, **dict.fromkeys(message, said))
            if isinstance(self.bot, ChatFunction):
                turns += result.messages
            else:
                turns += _tool_turns(below(recorder.events[index], recorder))
                turns.append(Message("assistant", _text(result)))
        else:
            event.note(stopped="max_turns")
        return as_prediction(self.interface.check_outputs({"messages": turns}))

    def __extra_state__(self) -> dict[str, Any]:
        state = self.user.player.state()[""]
        return {"model": state["model"]} if "model" in state else {}


def conversation(
    bot: Callable[..., Any], *, user: Model | str | Module, max_turns: int = 10
) -> Module[Prediction]:
    """The program `brief -> messages`, in which the model `user` plays the person in the brief.

    `bot` is a program such as `"history: history, message -> reply"`, or a function of a list of
    OpenAI-style messages. Its other inputs come from the row. The user speaks first, and the
    conversation ends when it leaves, or after `max_turns` replies.

    >>> evaluate(conversation(support, user=llm), "customers.csv", resolved, llm=llm)
    """
    if not callable(bot):
        raise ConfigError(f"The bot is a program or a function, not {bot!r:.60}.")
    if not isinstance(user, Module):
        user = module("history: history -> message: str | None", instructions=_PLAY, llm=user)
    elif "history" not in user.interface.inputs:
        raise ConfigError('A program that plays the user is "brief, history: history -> message".')
    program = bot if isinstance(bot, Module) else ChatFunction(bot)
    return Conversation(program, SimulatedUser(user), max_turns)


def _text(result: Any) -> str:
    said = next(iter(answer_of(as_prediction(result)).values()), None)
    return "" if said is None else to_text(said)


def _tool_turns(events: dict[int, Event]) -> Iterator[Message]:
    """The tools that a reply rests on, so that the bot's next turn and the metric know of them."""
    inner: set[int | None] = set()
    for index, event in events.items():
        notes = event.notes or {}
        if event.kind == "tool" and event.parent not in inner and not notes.get("discarded"):
            call = ToolCall(notes.get("call_id", ""), event.name, to_json(event.inputs).decode())
            said = f"Error: {event.error.message}" if event.error else to_text(event.outputs)
            yield Message("assistant", "", tool_calls=(call,))
            yield Message("tool", said, call=call, is_error=bool(event.error))
        if event.kind == "tool" or event.parent in inner:
            inner.add(index)
