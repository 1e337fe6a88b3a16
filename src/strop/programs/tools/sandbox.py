"""Runs a model's Python in Monty: another process, with no files, network or environment."""

import asyncio
import os
from types import ModuleType
from typing import Any

from strop.runtime.calls.tracing import span, this_call
from strop.runtime.concurrency.semaphore import Semaphore
from strop.runtime.errors import InvalidOutputError
from strop.runtime.system.extras import needs_extra

_MAX_RESULT = 1_000_000  # characters
_MAX_ERROR = 2_000
_GRACE = 5.0  # seconds after its limit at which a process that has not stopped is killed

# Code is timed by the wall clock, so it must not have to share a core with other rows' code.
_cores = Semaphore(os.cpu_count() or 1)


def monty() -> ModuleType:
    with needs_extra("sandbox", "program_of_thought"):
        import pydantic_monty
    return pydantic_monty


async def execute(code: str, variables: dict[str, Any], seconds: float, megabytes: float) -> Any:
    """The value of the code's last line. Raises `InvalidOutputError` if the code fails."""
    with this_call()[1].queueing():
        await _cores.enter()
    try:
        with span("tool", "python", {"code": code}) as event:
            # In a thread, because Monty's async pool can abort the interpreter as it exits.
            event.outputs = await asyncio.to_thread(_execute, code, variables, seconds, megabytes)
    finally:
        _cores.leave()
    return event.outputs


def _execute(code: str, variables: dict[str, Any], seconds: float, megabytes: float) -> Any:
    library = monty()
    limits = {"max_feed_duration_secs": seconds, "max_memory": int(megabytes * 2**20)}
    policy = {"sleep": "zero", "random_start": {"seed": 0}}  # so that a rerun goes the same way
    with library.Monty(max_processes=1, request_timeout=seconds + _GRACE) as pool:

        def run(code: str, inputs: dict[str, Any]) -> Any:
            with pool.checkout(limits=limits, os_policy=policy) as session:
                return session.feed_run(code, inputs=inputs, print_callback=lambda *printed: None)

        try:
            value = run(code, variables)
            # Measured in there: a list that holds one list many times is small until written out.
            size = run("len(repr(value))", {"value": value})
        except library.MontyError as error:
            raise InvalidOutputError(_explain(error, seconds, megabytes)) from None
    if size > _MAX_RESULT:
        raise InvalidOutputError(f"The result is longer than {_MAX_RESULT:,} characters.")
    return value


def _explain(error: Any, seconds: float, megabytes: float) -> str:
    """Words without Monty's measurements, which would differ on a rerun and miss the cache."""
    if isinstance(error.exception(), TimeoutError) or getattr(error, "timed_out", False):
        return f"The code ran for longer than its limit of {seconds:g} s."
    if isinstance(error.exception(), MemoryError):
        return f"The code used more than its limit of {megabytes:g} MB."
    text: str = error.display() if hasattr(error, "display") else str(error)
    if "invalid input type" in text:  # from measuring the result
        return "The result must be made of numbers, text, lists and dicts, not of objects."
    half = _MAX_ERROR // 2
    return text if len(text) <= _MAX_ERROR else f"{text[:half]} ... {text[-half:]}"
