import ast
import dataclasses
import inspect
import textwrap

import pytest

import strop

PROMISED = """
chat scripted using configure signature module chain_of_thought module_fn Module react pipeline
best_of_n refine ensemble multi_chain_comparison with_assertions rag_module program_of_thought
with_decisions ReAnchor rlm_module
run_dataset arun_dataset evaluate aevaluate Task Concurrency Budget read_log split
detect_match detect_includes detect_pattern detect_exact detect_answer model_graded_qa
model_graded_fact metric_exact_match metric_f1 metric_contains metric_field_match metric_threshold
metric_custom metric_with_feedback metric_with_trace Score compile LabeledFewShot BootstrapFewShot
BootstrapFewShotWithRandomSearch KNNFewShot COPRO MIPROv2 SIMBA GEPA BetterTogether optimize_grid
optimization_result compare view export_inspect as_inspect_solver as_inspect_scorer as_metric
StropError
"""


def written_docstring(value):
    """The docstring in the source. `__doc__` may be made up by `dataclass`, or inherited."""
    return ast.get_docstring(ast.parse(textwrap.dedent(inspect.getsource(value))).body[0])


def test_a_docstring_that_nobody_wrote_does_not_count():
    @dataclasses.dataclass
    class Bare:
        value: int

    assert Bare.__doc__
    assert not written_docstring(Bare)


def test_the_promised_names_are_exported():
    assert set(PROMISED.split()) <= set(strop.__all__)


@pytest.mark.parametrize("name", strop.__all__)
def test_each_public_name_loads_and_is_documented(name):
    value = getattr(strop, name)
    assert inspect.isclass(value) or inspect.isfunction(value)
    assert written_docstring(value)
    assert not name.endswith("Error") or issubclass(value, strop.StropError)
