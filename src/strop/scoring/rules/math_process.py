"""Runs math-verify in a process of its own.

Its timeouts are signals, which work only on the main thread and cannot interrupt a long step of
arithmetic, such as `9^{9^{9}}`. A process can always be ended.
"""

import atexit
import contextlib
import faulthandler
import json
import math
import os
import re
import subprocess
import sys
import threading
from typing import Any

SECONDS = 5
_MEMORY = 2 << 30
_DELIMITED = re.compile(r"\\boxed|\\fbox|(?<!\\)\$[^$]*+\$|(?<!\\)\\[(\[]")
_PROSE = re.compile(r"(?<![\\{\w])[^\W\d_]{2,}+:?\s")
_DENIED = re.compile(r"(?:\bnot|n't) [-$\d]\S{0,40}\s*+\Z")
# As in 1.2e3, but not 2e-1, which may be twice Euler's number less one.
_SCIENTIFIC = re.compile(r"\A\s*+(?![2-9]\d*e[-+][1-9])(-?[\d.]++)[eE]\+?(-?\d++)(?=\.?\s*+\Z)")
_MIXED = re.compile(r"\A\s*+(-?\d++) (\d++)/(\d++)(?=\.?\s*+\Z)")


class Checker:
    """Answers one question at a time. The process starts on first use, and again if it ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        atexit.register(self.close)

    def equal(self, answer: str, targets: list[str]) -> bool | None:
        """Whether the answer equals one of the targets, or `None` if finding out took too long."""
        with self._lock:
            if not self._child or self._child.poll() is not None:
                self._start()
            assert self._child and self._child.stdin and self._child.stdout
            try:
                self._child.stdin.write(json.dumps([answer, targets, SECONDS]).encode() + b"\n")
                self._child.stdin.flush()
                return bool(json.loads(self._child.stdout.readline()))
            except BaseException as error:
                self.close()  # or a late reply would be taken for the next question's
                if isinstance(error, json.JSONDecodeError):
                    return None
                raise

    def _start(self) -> None:
        self.close()
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        command, pipe = [sys.executable, "-P", __file__], subprocess.PIPE
        self._child = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env
        )
        if not (self._child.stdout and self._child.stdout.readline()):
            raise RuntimeError("math-verify did not load. Try: python -c 'import math_verify'")

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with contextlib.suppress(OSError), child:
                child.kill()


def _as_latex(text: str, may_be_prose: bool) -> str:
    """Left to itself, math-verify reads only the `2` of a bare `2\\sqrt{3}`."""
    text = _MIXED.sub(r"\1\\frac{\2}{\3}", _DENIED.sub("", text))
    text = _SCIENTIFIC.sub(r"\1\\times10^{\2}", text)
    marked = _DELIMITED.search(text) or (may_be_prose and _PROSE.search(text))
    return text if marked else rf"\boxed{{{text.strip().removesuffix('.')}}}"


def _decimals(parsed: list[Any]) -> int:
    """math-verify rounds to six decimals, at which all small numbers are equal."""
    sizes = [abs(float(each)) for each in parsed if getattr(each, "is_Number", False)]
    return 5 - math.floor(math.log10(min([0.1, *filter(None, sizes)])))


def _serve() -> None:
    from math_verify import parse, verify

    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError):  # a tighter limit is in force
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    replies, sys.stdout = sys.stdout, sys.stderr
    verify(parse("$x+1$"), parse("$1+x$"))  # what loads on first use is no answer's time
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        answer, targets, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # its thread needs no GIL
        given = parse(_as_latex(answer, True), parsing_timeout=None)
        wanted = (parse(_as_latex(target, False), parsing_timeout=None) for target in targets)
        equal = any(
            verify(each, given, _decimals([*each, *given]), timeout_seconds=None) for each in wanted
        )
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(equal), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
