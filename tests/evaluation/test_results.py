"""What every way of running takes, and what every result can do."""

import inspect
import pydoc

import pytest

import strop

SHARED = {"llm", "cache", "concurrency", "budget", "progress", "columns", "name", "dir", "log"}
RUNS = ["evaluate", "aevaluate", "run_dataset", "arun_dataset", "Task"]


@pytest.mark.parametrize("name", [*RUNS, "compile", "optimize_grid"])
def test_help_shows_every_option(name):
    function = getattr(strop, name)
    own = {"epochs", "resume"} if name in RUNS else {"valset", "testset"}
    assert SHARED | own <= inspect.signature(function).parameters.keys()
    assert "cache: bool = True" in pydoc.render_doc(function)


def test_an_estimate_and_an_evaluation_render_as_markdown():
    llm = strop.scripted({"answer": "a"})
    rows = [{"q": "a", "target": "a"}]
    task = strop.Task(strop.module("q -> answer"), rows, strop.detect_match(), llm=llm, name="*x*")
    for result in (task.estimate(), task.eval()):
        assert result.to_markdown().startswith(r"### \*x\*")
        assert "- **solver**" in result.to_markdown()
