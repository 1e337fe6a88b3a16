"""Going on from a log, whole or damaged."""

import pytest
from stand_in import completion, echo, fault, serve

import strop

ECHO = strop.module("q -> answer")
MATCH = strop.detect_match()


def rows(count):
    return [{"q": f"w{n}", "target": f"w{n}"} for n in range(count)]


def test_an_answer_whose_judge_was_cut_off_is_kept_and_scored_on_resuming():
    def judged(prediction, expected):
        return ECHO(q=prediction.answer).answer == expected.target

    with serve() as server:
        options = {"llm": server.llm(), "cache": False, "concurrency": 1}
        first = strop.evaluate(ECHO, rows(1), judged, budget=strop.Budget(max_calls=1), **options)
        assert (first.status, first.mean_score, first.get_samples().result[0]) == (
            "partial",
            None,
            "w0",
        )
        assert strop.evaluate(ECHO, rows(1), judged, resume=first, **options).mean_score == 1
    assert len(server.calls) == 2


def test_resuming_runs_again_only_what_the_provider_failed():
    def answer(call):
        return {"q: w0": fault(500), "q: w1": completion("{", "length")}.get(call.text) or echo(
            call
        )

    with serve(answer) as server:
        options = {"llm": server.llm(max_retries=0), "cache": False}
        first = strop.evaluate(ECHO, rows(3), lambda p, e: 0, **options)
        server.answer = echo
        second = strop.evaluate(ECHO, rows(3), MATCH, resume=first.log_path, **options)
    assert [call.text for call in server.calls[3:]] == ["q: w0"]
    assert (second.scores, second.log_path, second.spent.calls) == ([1, None, 1], first.log_path, 3)
    assert strop.read_log(first.log_path).to_dict() == second.to_dict()


@pytest.mark.parametrize("what", ["program", "data", "model", "settings", "epochs"])
def test_resuming_refuses_a_different_run(what):
    with serve() as server:
        run = {"program": ECHO, "data": rows(2), "metric": MATCH, "llm": server.llm()}
        first = strop.evaluate(**run)
        before = first.log_path.read_bytes()
        run |= {
            "program": {"program": ECHO.update({"instructions": "New."})},
            "data": {"data": rows(3)},
            "model": {"llm": server.llm("other")},
            "settings": {"llm": server.llm(temperature=1)},
            "epochs": {"epochs": 2},
        }[what]
        with pytest.raises(strop.ConfigError, match=f"Cannot resume.*{what}"):
            strop.evaluate(**run, resume=first)
    assert first.log_path.read_bytes() == before


def test_resuming_refuses_a_function_whose_code_changed():
    first = strop.evaluate(strop.module_fn("q -> a", lambda q: q), rows(1), MATCH)
    with pytest.raises(strop.ConfigError, match="the program changed"):
        strop.evaluate(strop.module_fn("q -> a", lambda q: q + "!"), rows(1), MATCH, resume=first)


def test_a_log_torn_anywhere_keeps_every_whole_row_and_resumes():
    program = strop.module_fn("q -> answer", lambda q: q)
    path = strop.evaluate(program, rows(4), MATCH, concurrency=1).log_path
    whole = path.read_bytes()
    for cut in range(whole.index(b"\n"), len(whole), 37):
        path.write_bytes(whole[:cut])
        kept = sum(
            line.endswith(b"}") and b'"latency_ms"' in line for line in whole[:cut].splitlines()
        )
        assert strop.read_log(path).scores.count(1) == kept
        assert strop.evaluate(program, rows(4), MATCH, resume=path).scores == [1] * 4
        assert strop.read_log(path).status == "complete"


def test_a_damaged_line_makes_a_run_partial():
    path = strop.evaluate(strop.module_fn("q -> a", lambda q: q), rows(3), MATCH).log_path
    path.write_bytes(path.read_bytes().replace(b'"row":1,', b'"row":\xff'))
    read = strop.read_log(path)
    assert (read.scores, read.stop_reason) == ([1, None, 1], "lines of the log are damaged")


def judged_by_model(prediction, expected):
    return ECHO(q=prediction.answer).answer == expected.target


def test_each_resumption_under_a_budget_gets_further():
    with serve() as server:
        options = {"llm": server.llm(), "cache": False, "budget": strop.Budget(max_calls=20)}
        runs = [
            strop.evaluate(ECHO, rows(30), judged_by_model, resume=True, **options)
            for _ in range(3)
        ]
    assert [run.scores.count(1) for run in runs] == [10, 20, 30]


def test_a_rerun_rows_new_answer_is_kept_when_its_judge_is_cut_off():
    def wraps(q):
        try:
            return ECHO(q=q)
        except strop.ProviderError as error:
            raise RuntimeError("upstream") from error

    run = strop.module_fn("q -> answer", wraps), rows(1), judged_by_model
    with serve(lambda call: fault(500)) as server:
        options = {"llm": server.llm(max_retries=0), "cache": False, "resume": True}
        assert strop.evaluate(*run, **options).n_run_errors == 1
        server.answer = echo
        cut = strop.evaluate(*run, budget=strop.Budget(max_calls=1), **options)
        assert (cut.status, cut.n_run_errors, cut.spent.calls) == ("partial", 0, 1)
        assert strop.evaluate(*run, **options).mean_score == 1
    assert len(server.calls) == 3


def test_solving_again_leaves_a_logs_scores_alone():
    task = strop.Task(strop.module_fn("q -> a", lambda q: q), rows(2), MATCH, resume=True)
    assert task.eval().scores == task.solve().scores == [1, 1]


class Holds(strop.Module):
    held: object

    def forward(self, q):
        return q


def closing_over(value):
    return strop.module_fn("q -> a", lambda q: value and q)


@pytest.mark.parametrize("make", [Holds, closing_over])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("a",), ("b",)),
        (ECHO, ECHO.update({"instructions": "New."})),
        (strop.chat("ollama/small"), strop.chat("ollama/big")),
        (strop.react("q -> a", {"f": lambda: 1}), strop.react("q -> a", {"f": lambda: 2})),
    ],
    ids=["value", "module", "model", "tool"],
)
def test_resuming_sees_a_change_in_what_a_program_holds(make, before, after):
    first = strop.evaluate(make(before), rows(1), MATCH)
    assert strop.evaluate(make(before), rows(1), MATCH, resume=first).status == "complete"
    with pytest.raises(strop.ConfigError, match="the program changed"):
        strop.evaluate(make(after), rows(1), MATCH, resume=first)


def test_a_program_whose_functions_all_call_each_other_can_be_resumed():
    names, code = [f"step{n}" for n in range(40)], {}
    for name in names:
        exec(f"def {name}(q): return q or ({', '.join(names)})", code)
    program = strop.module_fn("q -> a", code["step0"])
    assert strop.evaluate(
        program, rows(1), MATCH, resume=strop.evaluate(program, rows(1), MATCH)
    ).scores == [1]
