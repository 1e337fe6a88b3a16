"""What a user's editor and type checker make of strop."""

import inspect
import json
import os
import pydoc
import re
import subprocess
import sys

import pytest

import strop

# Exactly the lines marked "refused" must be errors.
SCRIPT = """
from collections.abc import Callable
from typing import assert_type
from pydantic import BaseModel
import strop

class In(BaseModel):
    text: str
class Out(BaseModel):
    stars: int

rate = strop.signature(inputs=In, outputs=Out)
assert_type(strop.module(rate)(text="x"), Out)
assert_type(strop.chain_of_thought(rate).update({})(text="x").stars, int)
assert_type(strop.module("q -> a", settings={"temperature": 0})(q="x"), strop.Prediction)
assert_type(strop.react(rate, [len], llm="ollama/x")(text="x"), Out)
assert_type(strop.rag_module("q -> a", str.split, query="q")(q="x"), strop.Prediction)
assert_type(strop.best_of_n(strop.program_of_thought(rate), 2, bool)(text="x"), Out)

strop.module("q -> a", lm="x")  # refused
strop.chain_of_thought("q -> a", lm="x")  # refused
strop.chain_of_thought("q -> a", instructions=3)  # refused
strop.react("q -> a", [len], demo=[])  # refused
strop.rag_module("q -> a", str.split, top_k=3)  # refused
strop.program_of_thought("q -> a", max_second=3)  # refused
strop.multi_chain_comparison("q -> a", n=3)  # refused

class Answer(strop.Module):
    search: Callable[[str], list[str]]
    respond: strop.Module = strop.module("q -> a")

    def forward(self, q: str) -> Out:
        return Out(stars=self.respond(q=self.search(q)[0]).a)

class Later(strop.Module):
    async def forward(self, n: int, unit: str = "s") -> Out:
        return Out(stars=n)

class Named(strop.Module):
    def forward(self, q: str) -> dict[str, str]:
        return {"a": q}

answer = Answer(search=str.split)
assert_type(answer(q="x"), Out)
assert_type(answer.update({})(q="x"), Out)
assert_type(Later()(n=1), Out)
assert_type(Named()(q="x"), strop.Prediction)
strop.react("q -> a", [answer, strop.module("q -> a")])
strop.ensemble([answer, answer])
function: Callable[..., object] = answer
answer(q=1)  # refused
answer(question="x")  # refused
Later()()  # refused

def stars(text: str) -> int:
    return 3

async def main() -> None:
    assert_type(await strop.module_fn(rate, stars).acall(text="x"), Out)
    assert_type(await answer.acall(q="x"), Out)
    assert_type(await Later().acall(n=1), Out)
    assert_type(await Named().acall(q="x"), strop.Prediction)
    await Later().acall(n="1")  # refused

assert_type(strop.Score("C") >= 0.8, bool)
assert_type(0.8 < strop.Score(True, "Why.").value, bool)
strop.Score("good")  # refused
"""


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_strict_type_checker_refuses_the_mistakes_alone(checker, tmp_path, pytestconfig):
    pytest.importorskip(checker)
    (tmp_path / "user.py").write_text(SCRIPT)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"typeCheckingMode": "strict"}))
    options = {
        "mypy": [tmp_path / "user.py"],  # with the project's strict settings, and its cache
        "pyright": ["--project", tmp_path, "--pythonpath", sys.executable],
    }
    checked = subprocess.run(
        [sys.executable, "-m", checker, *options[checker]],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},  # or it looks for a new version
        capture_output=True,
        text=True,
    )
    errors = {int(line) for line in re.findall(r"user\.py:(\d+):.*? error:", checked.stdout)}
    marked = {n for n, line in enumerate(SCRIPT.split("\n"), 1) if line.endswith("# refused")}
    assert errors == marked, checked.stdout + checked.stderr


@pytest.mark.parametrize(
    ("make", "more"),
    [
        (strop.module, ()),
        (strop.chain_of_thought, ()),
        (strop.react, ([lambda: 1],)),
        (strop.rag_module, (str.split,)),
        (strop.multi_chain_comparison, ()),
        (strop.program_of_thought, ()),
    ],
)
def test_help_shows_a_predictors_options_and_a_typo_is_named(make, more):
    shown = pydoc.render_doc(make)
    for option in ("instructions", "demos", "template", "llm", "settings"):
        assert f"{option}: " in shown
    assert "options" not in inspect.signature(make).parameters
    with pytest.raises(strop.ConfigError, match="no option 'lm'. Did you mean 'llm'"):
        make("q -> a", *more, lm="x")
