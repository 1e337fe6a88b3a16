"""From a signature to a saved program and a verdict, on a priced model behind HTTP."""

from pathlib import Path

from stand_in import serve

import strop

RULE = "An outage is high."


def answer(call):
    if "priority" not in call.body["response_format"]["json_schema"]["schema"]["properties"]:
        return {"diagnosis": "A rule is missing.", "revised_instructions": RULE}
    knows = RULE in str(call.body["messages"][0]["content"])
    return {"priority": "high" if knows and "outage" in call.text else "low"}


def frugal(prediction, expected, program_trace):
    tokens = program_trace.metadata.total_tokens or 0
    return (prediction.priority == expected.target) - min(tokens / 10_000, 0.1)


def test_a_program_is_evaluated_optimized_saved_and_shown_to_be_better():
    for name, numbers in {"train.csv": range(100), "tickets.csv": range(100, 130)}.items():
        lines = (f"outage {n},high" if n % 2 else f"typo {n},low" for n in numbers)
        Path(name).write_text("\n".join(["ticket,target", *lines]))
    triage = strop.module("ticket -> priority: enum('low', 'medium', 'high')")

    with serve(answer) as server:
        llm = strop.chat("openai/gpt-6-luna", base_url=server.url, api_key="none", api="chat")
        task = strop.Task(triage, "tickets.csv", scorer=strop.detect_match(), epochs=3, llm=llm)
        before = task.eval()
        tuned = strop.compile(
            triage,
            strop.GEPA(),
            trainset="train.csv",
            llm=llm,
            metric=strop.metric_with_trace(frugal, field="target"),
            budget=strop.Budget(max_cost=2.00),
        )
        tuned.save("triage.json")
        loaded = triage.load("triage.json")
        after = strop.evaluate(loaded, "tickets.csv", strop.detect_match(), epochs=3, llm=llm)

    samples = task.get_samples()
    assert len(samples[samples.grade == "I"]) == 45
    assert strop.optimization_result(tuned).verdict == "better"
    assert 0 < before.spent.cost < 0.01
    comparison = strop.compare(before, after)
    assert (comparison.verdict, comparison.difference, len(comparison.fixed)) == ("better", 0.5, 15)
