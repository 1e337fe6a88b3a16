"""`strop init`: a task, its data and a test to start from."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument

import strop

_TASK = '''\
"""Run this with `strop eval triage.py`. Add `--llm provider/model` for a real model."""

from pathlib import Path

import strop


def by_keyword(request):
    """Stands in for a model, so that this runs with no key."""
    return "high" if any(word in request.text for word in ("down", "cannot", "twice")) else "low"


llm = strop.scripted(by_keyword)  # or strop.chat("provider/model")

program = strop.module(
    "ticket -> priority: enum('low', 'high')",
    instructions="A ticket is high if customers are blocked or are losing money.",
)
triage = strop.Task(program, Path(__file__).with_name("triage.csv"), strop.detect_match(), llm=llm)
'''
_DATA = """\
ticket,target
The site is down for everyone,high
I cannot log in since the update,high
My card was charged twice,high
Checkout shows a blank page,high
There is a typo on the pricing page,low
Could you add a dark mode?,low
Where do I find last year's invoices?,low
The logo looks blurry on my phone,low
"""
_TEST = """\
from triage import triage


def test_triage():
    triage.eval().assert_score(0.75)
"""
_FILES = {"triage.py": _TASK, "triage.csv": _DATA, "test_triage.py": _TEST}


def init(folder: Annotated[Path, Argument(help="Where to write them.")] = Path()) -> None:
    """Write a small task, its data and a test, which run with no key."""
    import os

    if taken := [str(folder / name) for name in _FILES if os.path.lexists(folder / name)]:
        raise strop.ConfigError(
            f"There is already {' and '.join(taken)}, so nothing was written. "
            "Name a new folder: strop init FOLDER."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in _FILES.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise strop.StorageError(f"Cannot write in {folder}: {error.strerror}.") from None
    print(f"Wrote {', '.join(_FILES)}. Now run:")
    print(f"  strop eval {folder / 'triage.py'}\n  pytest {folder / 'test_triage.py'}")
    if not find_spec("pytest"):
        print("The test needs pytest in this environment: pip install pytest")
