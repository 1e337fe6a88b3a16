"""Whether two runs were scored alike, going by what their scorers did."""

import itertools

import pytest
from stand_in import serve

import strop

ROWS = [{"q": f"w{n}", "target": f"w{n}" if n % 2 else f"W{n}"} for n in range(6)]
SAME = strop.module_fn("q -> a", lambda q: q)


def differ(a, b):
    change = strop.compare(a, b)
    return change.verdict == "incomparable" and " ".join(str(change).split())


def written(source):
    exec(source, scope := {})
    return scope["metric"]


def test_a_loosened_metric_is_seen_and_a_new_docstring_is_not():
    source = "RULES = {'fold': %s}\ndef metric(p, e):\n %r\n return p.a == RULES['fold'](e.target)"
    strict, reworded, loose = (
        strop.evaluate(SAME, ROWS, written(source % parts))
        for parts in [("str", ""), ("str", "Is it right?"), ("str.lower", "")]
    )
    assert not differ(strict, reworded)
    assert "the same output on row 1 scored 0" in differ(strict, loose)


def judged(judge):
    return strop.evaluate(SAME, ROWS, lambda p, e: judge(text=p.a).score, cache=False)


@pytest.mark.parametrize(
    ("name", "settings", "instructions", "said"),
    [
        ("big", {}, "", "the judge was compatible/test and then compatible/big"),
        ("test", {"temperature": 1}, "", "other settings"),
        ("test", {}, "Be kind.", "other instructions"),
        ("test", {}, "", None),
    ],
)
def test_a_judge_within_a_users_metric_is_known_from_the_trace(name, settings, instructions, said):
    with serve(lambda call: {"score": call.number / 100}) as server:
        judge = strop.module("text -> score: float", llm=server.llm())
        other = judge.update({"llm": server.llm(name, **settings), "instructions": instructions})
        found = differ(judged(judge), judged(other))
    assert said in found if said else not found


def test_a_score_may_rest_on_the_trace_or_on_what_the_tools_did():
    filed = set()

    def agent(uses_tool):
        def script(request):
            call = strop.ToolCall("1", "file", f'{{"q": "{request.text[3:]}"}}')
            return call if uses_tool and len(request.turns) == 1 else "done"

        return strop.react("q -> a", {"file": lambda q: filed.add(q)}, llm=strop.scripted(script))

    tokens = strop.metric_with_trace(lambda p, e, trace: trace.metadata.total_tokens)
    for metric in (lambda p, e: e.q in filed, tokens):
        idle, busy = (strop.evaluate(agent(uses), ROWS, metric) for uses in (False, True))
        assert idle.mean_score < busy.mean_score and not differ(idle, busy)


def test_a_metric_that_differs_from_itself_is_not_called_another():
    dice = itertools.count()
    runs = [strop.evaluate(SAME, ROWS, lambda p, e: next(dice), epochs=2) for _ in range(2)]
    assert not differ(*runs)
