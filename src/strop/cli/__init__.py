"""The `strop` command.

Each command's file imports the library inside its function, so that `--help` stays quick.
"""

import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, TextIO

import typer

from strop.cli import cache, calibrate, compare, doctor, eval, export, init, optimize, score, view
from strop.cli.exits import Exit

app = typer.Typer(
    help="Evaluate, compare and optimize LLM programs.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(init.init)
app.command("eval")(eval.evaluate)
app.command()(score.score)
app.command()(optimize.optimize)
app.command()(compare.compare)
app.command()(calibrate.calibrate)
app.command()(view.view)
app.command()(export.export)
app.command()(cache.cache)
app.command()(doctor.doctor)

# The library's errors give the fix as a keyword.
_FLAGS = {
    "columns": '--column "HEADER=FIELD"',
    "inputs": "--input COLUMN",
    "target": "--target COLUMN",
    "encoding": "--encoding NAME",
    "sheet": "--sheet NAME",
    "header": "--header NAME,NAME",
    "base_url": "--base-url URL",
    "api_key": "--api-key-env VARIABLE",
    "price": '--set "price=[INPUT, OUTPUT]"',
    "replay": "--no-replay",
    "output": "--scorer-arg output=FIELD",
}


class _Output:
    """A stream whose reader may leave, as `head` does, with no effect on the run or its gate."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main() -> None:
    with redirect_stdout(_Output(sys.stdout)), redirect_stderr(_Output(sys.stderr)):
        try:
            app()
        except Exception as error:  # Python's own exit code for this would read as a regression
            sys.exit(_report(error))


def _report(error: Exception) -> Exit:
    import traceback

    from strop.display.text import inert
    from strop.engine.doomed import DoomedError
    from strop.runtime.errors import AccessError, CallError, StropError
    from strop.runtime.secrets import redact

    ours = isinstance(error, StropError)
    text = f"Error: {error}" if ours else "".join(traceback.format_exception(error))
    if ours and (flags := [flag for keyword, flag in _FLAGS.items() if f"{keyword}=" in text]):
        text += f"\nOn the command line, that is {' or '.join(flags)}."
    print(inert(redact(text)), file=sys.stderr)
    if not isinstance(error, StropError) or isinstance(
        error, AccessError | CallError | DoomedError
    ):
        return Exit.INCOMPLETE
    return Exit.INCOMPLETE if error.evaluation else Exit.USAGE
