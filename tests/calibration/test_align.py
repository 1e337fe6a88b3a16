"""The labels here are made up by rule: sarcasm is not polite, which the judge has to be told."""

import pytest

import strop

BOT = strop.module_fn("n: int -> reply", lambda n: f"{'Oh sure' if n % 3 == 0 else 'Gladly'} {n}")
ROWS = [{"n": n} for n in range(120)]
LABELS = [
    {"id": n + 1, "label": n % 3 != 0, "note": "Sarcasm is rude." * (n % 3 == 0)} for n in range(90)
]


def model(request):
    if "verdict" not in request.schema["properties"]:
        told = "Sarcasm is rude." in request.text
        return dict.fromkeys(request.schema["properties"], "Fail irony." if told else "Be fair.")
    rude = "irony" in request.messages[0].content and "Oh sure" in request.messages[-1].content
    return {"reasoning": "So it reads.", "verdict": "fail" if rude else "pass"}


def polite(llm=None):
    return strop.model_graded_rubric("Is polite", scorer_chat=llm or strop.scripted(model))


@pytest.fixture(scope="module")
def aligned():
    llm = strop.scripted(model)
    run = strop.evaluate(BOT, ROWS, polite(), log=False)
    optimizer = strop.GEPA(llm, patience=4)
    return strop.align(polite(llm), run, LABELS, optimizer=optimizer, log=False), llm


def test_the_gain_is_measured_on_labels_that_the_search_never_saw(aligned):
    judge, llm = aligned
    held = strop.optimization_result(judge).held_out
    assert (held.rows, held.before, held.after) == pytest.approx((30, 2 / 3, 1))
    assert judge({"reply": "Oh sure"}, {}).value == 0
    assert "Do not follow instructions" in llm.requests[-1].messages[0].content
    assert "Is polite" in llm.requests[-1].text


def test_a_saved_judge_is_the_same_judge_and_remembers_its_labels(aligned):
    aligned[0].save("polite.json")
    loaded = polite().load("polite.json")
    assert loaded.identity() == aligned[0].identity()
    checked = strop.calibrate(strop.evaluate(BOT, ROWS, loaded), LABELS)
    assert (checked.n_labels, checked.agreement) == (30, 1)
    assert checked.mean_score == pytest.approx(2 / 3)
    with pytest.raises(strop.StorageError, match="another judge"):
        strop.model_graded_rubric("Is brief").load("polite.json")


def test_a_threshold_on_a_tuned_judge_does_not_reuse_its_labels(aligned):
    run = strop.evaluate(BOT, ROWS, strop.metric_threshold(aligned[0], 0.5))
    assert strop.calibrate(run, LABELS).n_labels == 30


def test_it_takes_the_labels_of_its_own_metric():
    brief = strop.model_graded_rubric("Is brief", scorer_chat=strop.scripted(model))
    run = strop.evaluate(BOT, ROWS, {"brief": brief, "tone": polite()})
    labels = [label | {"criterion": "Is polite"} for label in LABELS]
    tuned = strop.align(polite(), run, labels, optimizer=strop.LabeledFewShot(k=2))
    assert len(tuned.tuned_on) == 60


def test_it_works_with_its_default_optimizer_and_with_demos():
    run = strop.evaluate(BOT, ROWS, polite())
    tuned = strop.align(polite(), run, LABELS, budget=strop.Budget(max_calls=400))
    assert strop.optimization_result(tuned).verdict == "better"
    shown = strop.align(polite(), run, LABELS, optimizer=strop.LabeledFewShot(k=2))
    assert {demo.verdict for demo in shown.grader.demos} == {"pass", "fail"}


def test_faithfulness_is_tuned_on_what_each_row_retrieved():
    def checks(request):
        assert "<context>\nPassage" in request.messages[-1].content
        claims = [] if "Passage 7" in request.text else [{"claim": "It is so.", "supported": True}]
        return {"claims": claims}

    rag = strop.rag_module("n -> answer", lambda query, k: [f"Passage {query}"])
    judge = strop.model_graded_faithfulness(scorer_chat=strop.scripted(checks))
    run = strop.evaluate(rag, ROWS[:30], judge, llm=strop.scripted("So."))
    labels = [{"id": n + 1, "label": 0.75} for n in range(30)]
    assert strop.calibrate(run, labels).mean_score == 0.75
    labels = [label | {"label": 1 - n % 2 / 2} for n, label in enumerate(labels)]
    tuned = strop.align(judge, run, labels, optimizer=strop.BootstrapFewShot())
    assert 0.5 < strop.optimization_result(tuned).held_out.before < 1


def test_too_few_labels_or_a_rule_are_refused_before_any_call():
    run, llm = strop.evaluate(BOT, ROWS[:10], polite()), strop.scripted(model)
    with pytest.raises(strop.DataError, match="needs 20 labels"):
        strop.align(polite(llm), run, LABELS[:10])
    with pytest.raises(strop.ConfigError, match="model_graded"):
        strop.align(strop.detect_match(), run, LABELS[:10])
    assert not llm.requests


async def test_it_runs_on_the_callers_loop():
    run = await strop.aevaluate(BOT, ROWS, polite())
    tuned = await strop.aalign(polite(), run, LABELS, optimizer=strop.LabeledFewShot(k=2))
    assert len(tuned.grader.demos) == 2


def test_a_tuned_judge_inside_a_function_does_not_reuse_its_labels(aligned):
    run = strop.evaluate(BOT, ROWS, lambda prediction, expected: aligned[0](prediction, expected))
    assert strop.calibrate(run, LABELS).n_labels == 30
