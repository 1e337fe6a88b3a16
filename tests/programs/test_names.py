"""Users' own names for fields and methods do not change what strop does."""

import pytest

import strop

FREE = "run _run label declared runs_user_code saved respond ask read turns prompt _paths".split()  # noqa: SIM905
FOR_CALLERS = ["render", "save", "load", "stream", "astream"]
RELIED_ON = ["interface", "acall", "predictors", "walk", "update", "state"]
STEP = strop.module("q -> a", llm=strop.scripted("x"))


def check_that_it_works(program):
    run = strop.evaluate(program, [{"q": "?", "target": "x"}], strop.detect_exact())
    assert (run.mean_score, run.trace(1).events[0].name) == (1, "Mine")
    return run


@pytest.mark.parametrize("name", FREE + FOR_CALLERS)
def test_a_helper_may_have_an_ordinary_name(name):
    def forward(self, q):
        return {"a": getattr(self, name)(q)}

    program = type(
        "Mine", (strop.Module,), {name: lambda self, q: STEP(q=q).a, "forward": forward}
    )()
    check_that_it_works(program)
    with pytest.raises(strop.ConfigError, match="What Mine sends depends"):
        strop.best_of_n(program, 2, bool).render(q="?")


@pytest.mark.parametrize("name", FREE)
def test_a_field_may_have_an_ordinary_name(name):
    def forward(self, q):
        return getattr(self, name)(q=q)

    body = {"__annotations__": {name: strop.Module}, name: STEP, "forward": forward}
    run = check_that_it_works(type("Mine", (strop.Module,), body)())
    assert run.trace(1).events[1].path == name


@pytest.mark.parametrize("name", RELIED_ON)
def test_a_name_that_strop_relies_on_is_refused_also_from_a_mixin(name):
    helper = {name: lambda self: None}
    for bases, body in [
        ((strop.Module,), helper),
        ((type("Mixin", (), helper), strop.Module), {}),
        ((strop.Module,), {"__annotations__": {name: int}}),
    ]:
        with pytest.raises(strop.ConfigError, match=f"Mine cannot have a .* '{name}'"):
            type("Mine", bases, body)


def test_a_predictors_subclass_may_set_defaults_but_not_replace_its_prompt():
    class Brief(strop.Predictor):
        instructions: str = "Be brief."

        def read(self):
            raise AssertionError

    assert Brief(STEP.signature, llm=STEP.llm)(q="?").a == "x"
    with pytest.raises(strop.ConfigError, match="'prompt'"):
        type("Mine", (strop.Predictor,), {"prompt": "Be brief."})


@pytest.mark.parametrize("name", ["type", "inputs", "outputs", "model"])
def test_a_field_named_like_a_key_of_the_saved_file_is_loaded_like_any_other(name):
    mine = type("Mine", (strop.Module,), {"__annotations__": {name: object}})
    for saved, loaded in [(2, 2), ("text is not saved", "own")]:
        mine(saved).save("p.json")
        assert mine("own").load("p.json") == mine(loaded)


@pytest.mark.parametrize(
    "names", [("keys", "items"), ("items", "keys"), ("values", "get"), ("get", "values")]
)
def test_inputs_and_outputs_may_be_named_like_a_mappings_methods(names):
    asked, answer = names
    step = strop.module(f"{asked} -> {answer}", llm=strop.scripted("x"))
    rows = [{asked: f"row {n}", answer: "x"} for n in range(6)]
    train = [{asked: f"other {n}", answer: "x"} for n in range(6)]

    def same(prediction, expected):
        return getattr(prediction, answer) == getattr(expected, answer)

    metrics = {"own": same, "rule": strop.detect_exact(), "fields": strop.metric_field_match()}
    for program in [
        strop.ensemble([strop.refine(step, 2, lambda p: True)] * 2),
        strop.pipeline(strop.with_assertions(step, lambda p: p)),
        strop.module_fn(step.signature, lambda **inputs: step(**inputs)),
        strop.compile(step, strop.LabeledFewShot(2), train, same),
        strop.compile(step, strop.BootstrapFewShot(), train, same),
    ]:
        program.save("p.json")
        run = strop.evaluate(program.load("p.json"), rows, metrics)
        assert run.get_samples().filter(like="score").sum().eq(6).all()
        assert run.mean_score == 1
        assert strop.compare(run, run).verdict == "inconclusive"


class Exact(strop.Metric):
    name = "exact"

    async def score(self, prediction, row, trace):
        return strop.Score(prediction.a == row.target)

    def identity(self):
        return {"name": self.name}


@pytest.mark.parametrize(
    ("name", "value"),
    [("targets", ["x"]), ("judges", lambda self, row: []), ("score", lambda *_: 1), ("field", 3)],
)
def test_a_metric_that_misuses_a_name_of_the_contract_is_refused(name, value):
    rows = [{"q": "?", "target": "x"}]
    assert strop.evaluate(STEP, rows, Exact()).mean_score == 1
    with pytest.raises(strop.MetricError, match=f"Mine.{name} is not what strop expects"):
        strop.evaluate(STEP, rows, type("Mine", (Exact,), {name: value})())


def test_a_metric_class_may_return_what_a_function_may():
    class Bare(Exact):
        async def score(self, prediction, row, trace):
            return prediction.a == row.target

    rows = [{"q": "?", "target": "x"}, {"q": "!", "target": "y"}]
    for metric in (Bare(), strop.metric_threshold(Bare())):
        assert strop.evaluate(STEP, rows, metric).scores == [1, 0]
        assert metric({"a": "x"}, rows[0]).passed
