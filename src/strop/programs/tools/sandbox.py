"""Runs a model's Python in Monty: another process, with no files, network or environment."""

import json
import os
import re
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from strop.programs.tools.toolbox import Toolbox, answer, describe
from strop.runtime.calls.tracing import span, this_call
from strop.runtime.concurrency.bridge import call_user, run_sync
from strop.runtime.concurrency.semaphore import Semaphore
from strop.runtime.encoding import plain
from strop.runtime.errors import InvalidOutputError
from strop.runtime.messages import ToolCall
from strop.runtime.system.extras import needs_extra

_MAX_RESULT = 1_000_000  # characters
_MAX_TEXT = 2_000  # of an error, or of what was printed
# The arguments are written out in there, under its limit on memory.
_STUB = "import json as _json\ndef {0}(*a, **k): return _call('{0}', _json.dumps([a, k]))\n"
_FENCED = re.compile(r"\s*```\w*\n(.*)\n```\s*", re.DOTALL)
_GRACE = 5.0  # seconds after its limit at which a process that has not stopped is killed

# Code is timed by the wall clock, so it must not have to share a core with other rows' code.
_cores = Semaphore(os.cpu_count() or 1)


def monty() -> ModuleType:
    with needs_extra("sandbox", "Running a model's code"):
        import pydantic_monty
    return pydantic_monty


@dataclass
class Session:
    """Variables that last from one piece of code to the next, and tools that the code can call."""

    variables: dict[str, Any]
    seconds: float
    megabytes: float
    tools: Toolbox
    printed: str = ""
    _state: bytes = b""
    _fault: BaseException | None = None  # it fails the row, even if the code catches it

    async def execute(self, code: str) -> Any:
        """The value of the code's last line. Raises `InvalidOutputError` if the code fails."""
        code = fenced[1] if (fenced := _FENCED.fullmatch(code)) else code
        with this_call()[1].queueing():
            await _cores.enter()
        try:
            with span("tool", "python", {"code": code}) as event:
                # In a thread, because Monty's async pool can abort the interpreter as it exits.
                event.outputs = await call_user(self._execute, code)
        finally:
            _cores.leave()
            if self._fault:
                raise self._fault
        return event.outputs

    def _execute(self, code: str) -> Any:
        library, self.printed = monty(), ""
        limits = {"max_feed_duration_secs": self.seconds, "max_memory": int(self.megabytes * 2**20)}
        policy = {"sleep": "zero", "random_start": {"seed": 0}}  # so that a rerun goes the same way
        host = {"_call": lambda name, given: run_sync(self._call(name, *json.loads(given)))}
        hooks = {"external_lookup": host if self.tools else None, "print_callback": self._print}
        inputs = {} if self._state else self.variables
        with library.Monty(max_processes=1, request_timeout=self.seconds + _GRACE) as pool:
            try:
                with pool.checkout(limits=limits, os_policy=policy) as box:
                    if self._state:
                        box.load_session(self._state)
                    elif self.tools:
                        box.feed_run("".join(map(_STUB.format, self.tools)))
                    value = box.feed_run(code, inputs=inputs, **hooks)
                    self._state = box.dump() if self.tools else b""
                # Measured in there: a list that holds one list many times is small until written.
                with pool.checkout(limits=limits) as box:
                    size = box.feed_run("len(repr(value))", inputs={"value": value})
            except library.MontyError as error:
                raise InvalidOutputError(_explain(error, self.seconds, self.megabytes)) from None
        if size > _MAX_RESULT:
            raise InvalidOutputError(f"The result is longer than {_MAX_RESULT:,} characters.")
        return value

    def _print(self, stream: str, text: str) -> None:
        self.printed = (self.printed + text)[:_MAX_TEXT]

    async def _call(self, name: str, positional: list[Any], named: dict[str, Any]) -> Any:
        names = describe(name, self.tools[name]).parameters.get("properties", ())
        call = ToolCall("", name, json.dumps(dict(zip(names, positional, strict=False)) | named))
        index = len(events := this_call()[1].events)
        _cores.widen(_cores.limit + 1)  # code that waits for a tool uses no core
        try:
            said = None if self._fault else await answer(call, self.tools)
        except BaseException as error:
            self._fault, said = error, None
        _cores.widen(_cores.limit - 1)
        if not said or said.is_error:
            raise RuntimeError(said and said.content)
        return plain(events[index].outputs)


def _explain(error: Any, seconds: float, megabytes: float) -> str:
    """Words without Monty's measurements, which would differ on a rerun and miss the cache."""
    if isinstance(error.exception(), TimeoutError) or getattr(error, "timed_out", False):
        return f"The code ran for longer than its limit of {seconds:g} s."
    if isinstance(error.exception(), MemoryError):
        return f"The code used more than its limit of {megabytes:g} MB."
    text: str = error.display() if hasattr(error, "display") else str(error)
    if "invalid input type" in text:  # from measuring the result
        return "The result must be made of numbers, text, lists and dicts, not of objects."
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]} ... {text[-half:]}"
