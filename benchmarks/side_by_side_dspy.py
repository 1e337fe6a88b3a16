"""One of DSPy's cells in side_by_side.py, which gives the job on stdin and reads the last line."""

import json
import sys
from typing import Literal

import dspy

ADAPTERS = {"json": dspy.JSONAdapter, "chat": dspy.ChatAdapter, "xml": dspy.XMLAdapter}
ADAPTER_ROWS, MIPRO_ROWS = 20, 25


class MeteredLM(dspy.LM):
    """Counts the tokens of all models. Replies from DSPy's cache are free."""

    tokens, limit = 0, float("inf")
    # DSPy does not know these models, and would otherwise not ask for a schema as strop does.
    supports_response_schema = True

    @property
    def supported_params(self):
        return super().supported_params | {"response_format"}

    def __call__(self, *args, **kwargs):
        if MeteredLM.tokens >= MeteredLM.limit:
            raise RuntimeError("The budget is spent.")
        return super().__call__(*args, **kwargs)

    def update_history(self, entry):
        MeteredLM.tokens += entry["usage"].get("total_tokens") or 0


def graded(example, prediction, trace=None, pred_name=None, pred_trace=None):
    right = float(str(prediction.answer) == example.answer)
    feedback = f"The right answer is {example.answer}."
    return dspy.Prediction(score=right, feedback=feedback) if pred_name else right


def score(program, rows):
    evaluate = dspy.Evaluate(devset=rows, metric=graded, max_errors=10**6)
    return evaluate(program).score / 100


def best_adapter(program, rows):
    """The one that scores highest on some validation rows, and of equals the cheapest."""
    standing = {}
    for name, adapter in ADAPTERS.items():
        before = MeteredLM.tokens
        with dspy.context(adapter=adapter(), lm=dspy.settings.lm.copy(cache=False)):
            standing[name] = score(program, rows[:ADAPTER_ROWS]), before - MeteredLM.tokens
    print(f"Adapters, with their score and tokens saved: {standing}", file=sys.stderr)
    return max(standing, key=standing.get)


def gepa(job, program, train, val, reflector):
    """It ends the step in which the budget runs out, so it may go over."""
    optimizer = dspy.GEPA(
        graded,
        max_metric_calls=job["budget"] // 20,  # tokens run out first, unless all is cached
        reflection_lm=reflector,
        num_threads=job["at_once"],
        track_stats=True,
        seed=job["seed"],
        gepa_kwargs={"stop_callbacks": lambda state: MeteredLM.tokens >= job["budget"]},
    )
    tuned = optimizer.compile(program, trainset=train, valset=val)
    scores, parents = tuned.detailed_results.val_aggregate_scores, tuned.detailed_results.parents
    return tuned, [(scores[parents[n][0]], scores[n]) for n in range(1, len(scores))]


def mipro(job, program, train, val, reflector):
    """It has no budget of tokens. So each trial is scored in full, and the best so far stands.

    With six candidates and all its proposers, it can spend the budget before its first trial. These
    settings leave most of it for trials.
    """
    MeteredLM.limit = job["budget"]
    optimizer = dspy.MIPROv2(
        graded,
        prompt_model=reflector,
        auto=None,
        num_candidates=3,
        max_bootstrapped_demos=2,
        max_labeled_demos=16,  # as in strop
        num_threads=job["at_once"],
        max_errors=10**6,
        seed=job["seed"],
    )
    trials = {"valset": val[:MIPRO_ROWS], "num_trials": 20, "minibatch": False}
    proposers = {"program_aware_proposer": False, "data_aware_proposer": False}
    return optimizer.compile(program, trainset=train, **trials, **proposers), []


def main():
    job = json.load(sys.stdin)
    dspy.configure_cache(enable_disk_cache=False)

    def model(role, **settings):
        server = {"api_base": job[f"{role}_url"], "api_key": "none", "timeout": job["timeout"]}
        settings["max_tokens"] = job[f"{role}_tokens"]
        return MeteredLM(f"openai/{job[role]}", "chat", **server, **settings)

    train, val, test = (
        [dspy.Example(text=r["text"], answer=r["target"]).with_inputs("text") for r in job[part]]
        for part in ("train", "val", "test")
    )
    answer = Literal[tuple(job["labels"])]
    fields = {"text": (str, dspy.InputField()), "answer": (answer, dspy.OutputField())}
    program = dspy.Predict(dspy.Signature(fields, job["instructions"]))

    solver = model("solver", temperature=0)
    solver("Hello.", cache=False)  # DSPy would score a server that is down as 0
    dspy.configure(lm=solver, num_threads=job["at_once"])
    if not (adapter := job["adapter"]):
        print("\n" + json.dumps({"adapter": best_adapter(program, val)}))
        return
    dspy.configure(adapter=ADAPTERS[adapter]())
    search = {"dspy.GEPA": gepa, "dspy.MIPROv2": mipro}.get(job["optimizer"])
    reflector = model("reflector")

    MeteredLM.tokens = 0
    tuned, children = search(job, program, train, val, reflector) if search else (program, [])
    result = {"tokens": MeteredLM.tokens, "children": children, "adapter": adapter}
    MeteredLM.limit = float("inf")
    [predictor] = tuned.predictors()
    result |= {"instructions": predictor.signature.instructions, "demos": len(predictor.demos)}
    print("\n" + json.dumps(result | {"score": score(tuned, test)}))


if __name__ == "__main__":
    main()
