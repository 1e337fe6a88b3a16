"""What holds for every optimizer, shown with LabeledFewShot and a scripted one."""

import asyncio
import copy
import json
import pickle
import random
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest
from stand_in import completion, serve

import strop
from strop.search.race import race_steps
from strop.search.record import read_search

PROGRAM = strop.module("text -> answer", instructions="0.3")
LABELS = strop.module("text -> label: enum('a', 'b', 'c')")


def rows(count, first=0):
    return [{"text": f"row {n}", "target": "yes"} for n in range(first, first + count)]


def by_skill(system, text):
    """The instructions begin with the share of the rows that are answered rightly."""
    return "yes" if random.Random(text).random() < float(system.split()[0]) else "no"


def skilled(answer=by_skill):
    async def reply(request):
        return answer(request.messages[0].content, request.text)

    return strop.scripted(reply)


@dataclass(frozen=True)
class Trying(strop.Optimizer):
    """Races the start and each of some instructions."""

    texts: tuple = ("0.1", "0.9", "0.5")
    seed: int = 0

    def plan(self, program, splits):
        return strop.SearchPlan("race", race_steps(len(self.texts) + 1, len(splits.val)))

    async def optimize(self, search, start):
        programs = [start.program.update({"instructions": text}) for text in self.texts]
        trials = [search.add(program, start, note=program.instructions) for program in programs]
        return (await strop.race(search, [start, *trials]))[0]


def search(optimizer=None, data=None, metric=None, program=PROGRAM, **options):
    options = {"llm": skilled(), "progress": False} | options
    tuned = strop.compile(
        program, optimizer or Trying(), data or rows(300), metric or strop.detect_match(), **options
    )
    return tuned, strop.optimization_result(tuned)


def asked(llm):
    return [(request.messages[0].content.split()[0], request.text) for request in llm.requests]


def test_labelled_demos_need_no_model_and_cover_the_labels_in_no_fixed_order():
    data = [{"body": f"row {n}", "target": "aaaaaaaabc"[n % 10]} for n in range(100)]
    tuned = strop.compile(LABELS, strop.LabeledFewShot(k=9), data, columns={"body": "text"})
    labels = [demo.label for demo in tuned.demos]
    assert sorted(labels) == list("aaabbbccc") != labels
    assert not LABELS.demos
    result = strop.optimization_result(tuned)
    assert (result.verdict, result.usage.calls) == ("unconfirmed", 0)


def test_the_seed_decides_which_rows_become_demos():
    def demos(seed):
        return strop.compile(PROGRAM, strop.LabeledFewShot(3, seed=seed), rows(50)).demos

    assert demos(1) == demos(1) != demos(2)


@pytest.mark.parametrize("count", [4, 70])
def test_a_k_of_all_the_rows_uses_them_all_and_holds_none_out(count):
    tuned = strop.compile(PROGRAM, strop.LabeledFewShot(70), rows(count), strop.detect_match())
    assert len(tuned.demos) == count


def test_demos_take_their_outputs_from_the_metrics_field_or_columns_of_their_names():
    metric = strop.metric_with_feedback(lambda p, e: True, field="gold")
    program = strop.chain_of_thought("text -> count: int")
    tuned = strop.compile(program, strop.LabeledFewShot(), [{"text": "a", "gold": "3"}], metric)
    assert tuned.demos == ({"text": "a", "count": 3},)
    row = {"text": "a", "city": "Lyon", "country": "France"}
    tuned = strop.compile(strop.module("text -> city, country"), strop.LabeledFewShot(), [row])
    assert tuned.demos == (row,)


class TwoSteps(strop.Module):
    rewrite: strop.Module = strop.module("text -> query")
    respond: strop.Module = strop.module("text, query: str | None -> answer")

    async def forward(self, text: str):
        query = (await self.rewrite.acall(text=text)).query
        return await self.respond.acall(text=text, query=query)


def test_the_target_fills_the_last_step_and_not_an_earlier_one():
    tuned = strop.compile(TwoSteps(), strop.LabeledFewShot(2), rows(5))
    assert (len(tuned.rewrite.demos), len(tuned.respond.demos)) == (0, 2)


def test_rows_that_fill_no_predictor_are_an_error():
    with pytest.raises(strop.DataError, match="fill the fields of no predictor"):
        strop.compile(PROGRAM, strop.LabeledFewShot(), [{"text": "a", "note": "b"}])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((strop.GEPA, rows(9), strop.detect_match()), {}, r"strop.GEPA\(\), not GEPA"),
        ((Trying(), rows(9)), {}, "needs a metric"),
        ((Trying(), rows(1), strop.detect_match()), {}, "too few distinct rows"),
        ((Trying(), rows(9), strop.detect_match()), {"val_set": []}, "Did you mean 'valset'"),
        ((Trying(), rows(9), strop.detect_match()), {"budget": 5}, "takes a Budget"),
        ((Trying(), rows(9), strop.detect_match()), {"testset": [{"text": "x"}]}, "no column"),
        (
            (Trying(), rows(9), strop.detect_match()),
            {"budget": strop.Budget(max_cost=1)},
            "needs a price",
        ),
    ],
)
def test_a_mistake_is_an_error_before_any_call(arguments, options, message):
    llm = skilled()
    with pytest.raises(strop.StropError, match=message):
        strop.compile(PROGRAM, *arguments, llm=llm, **options)
    assert not llm.requests


def test_the_gain_is_measured_on_rows_that_the_search_never_saw():
    llm = skilled()
    tuned, result = search(llm=llm)
    assert (tuned.instructions, result.verdict, result.status) == ("0.9", "better", "complete")
    calls = asked(llm)
    assert len(set(calls)) == len(calls) == result.usage.calls
    confirming = result.spend["confirmation"].used.calls
    searched, held = ({text for _, text in part} for part in (calls[:-120], calls[-120:]))
    assert (confirming, len(held), searched & held) == (120, 60, set())
    before, after = ([by_skill(skill, text) == "yes" for text in held] for skill in ("0.3", "0.9"))
    assert result.held_out.difference == pytest.approx((sum(after) - sum(before)) / 60)


def test_a_race_of_twelve_finds_the_best_on_a_third_of_the_calls():
    texts = tuple(str(0.3 + n / 20) for n in range(1, 12))
    tuned, result = search(Trying(texts), rows(5), valset=rows(200, 5), testset=rows(20, 900))
    assert tuned.instructions == texts[-1]
    assert result.spend["solver"].used.calls <= 12 * 200 / 3


def test_few_rows_leave_the_gain_unconfirmed():
    _, result = search(data=rows(40))
    assert (result.verdict, result.held_out) == ("unconfirmed", None)
    assert "No rows were held out" in str(result)


def test_a_winner_shown_to_be_worse_gives_back_the_original():
    test = [row | {"target": "no"} for row in rows(60, 500)]
    tuned, result = search(testset=test)
    assert (tuned, result.verdict, result.lineage) == (PROGRAM, "worse", [0])
    assert result.program(result.record.best).instructions == "0.9"


def test_rows_that_the_sets_share_are_left_out_of_the_later_one():
    test = [row | {"text": row["text"].upper()} for row in rows(30, 20)]
    with pytest.warns(UserWarning, match="were left out") as warned:
        _, result = search(data=rows(30), valset=rows(15, 25), testset=test)
    assert result.record.rows == {"train": 30, "val": 10, "test": 10}
    assert len(warned) == 2


def test_a_testset_that_is_the_trainset_confirms_nothing():
    with pytest.warns(UserWarning, match="80 of the 80 rows of testset"):
        assert search(data=rows(80), testset=rows(80))[1].verdict == "unconfirmed"


def test_where_lower_is_better_a_failure_does_not_win():
    def answer(system, text):
        return RuntimeError("no") if system.startswith("broken") else system.split()[0]

    error = strop.metric_custom(lambda p, e: float(p.answer), higher_is_better=False)
    tuned, result = search(Trying(("broken", "0.1", "0.5")), metric=error, llm=skilled(answer))
    assert (tuned.instructions, result.verdict) == ("0.1", "better")


@pytest.mark.parametrize("cap", [{"max_calls": 150}, {"max_tokens": 2_500}, {"max_calls": 7}])
def test_the_budget_covers_the_confirmation_too(cap):
    llm = skilled()
    _, result = search(llm=llm, budget=strop.Budget(**cap))
    assert len(llm.requests) == result.usage.calls <= cap.get("max_calls", 10**9)
    assert result.usage.total_tokens <= cap.get("max_tokens", 10**9)
    if cap != {"max_calls": 7}:
        assert result.held_out.rows >= 10
    else:
        assert (result.status, result.stop_reason) == (
            "partial",
            "the budget is spent (max_calls=7)",
        )


def test_a_time_limit_ends_a_search_whose_model_hangs():
    async def hang(request):
        await asyncio.Event().wait()

    _, result = search(llm=strop.scripted(hang), budget=strop.Budget(max_seconds=0.2))
    assert (result.status, result.stop_reason) == (
        "partial",
        "the budget is spent (max_seconds=0.2)",
    )


def test_an_outage_during_the_originals_rows_is_no_gain():
    def answer(system, text):
        if system.startswith("0.3") and int(text.split()[-1]) >= 500:
            return strop.ProviderError("down")
        return by_skill(system, text)

    _, result = search(llm=skilled(answer), testset=rows(15, 500))
    assert result.verdict == "unconfirmed"
    assert "The provider failed 15 runs" in str(result)


def test_a_row_that_the_provider_failed_once_is_tried_again():
    seen = set()

    def answer(system, text):
        if system.startswith("0.9") and text not in seen:
            seen.add(text)
            return strop.ProviderError("blip")
        return by_skill(system, text)

    assert search(llm=skilled(answer))[0].instructions == "0.9"


def test_a_provider_that_stays_down_ends_the_search():
    llm = skilled(lambda system, text: strop.ProviderError("down"))
    tuned, result = search(llm=llm)
    assert (tuned, result.status) == (PROGRAM, "partial")
    assert "keeps failing" in result.stop_reason
    assert len(llm.requests) < 50


def test_a_predictor_outside_the_tree_is_reported():
    hidden = strop.module("text -> answer", instructions="1")

    class Hiding(strop.Module):
        instructions: str = "0.3"

        async def forward(self, text: str):
            return await hidden.acall(text=text)

    with pytest.warns(UserWarning, match="A predictor ran at '\\?'"):
        _, result = search(program=Hiding(), data=rows(10))
    assert "was not optimized" in result.notes[0]


def test_the_plan_is_stated_before_the_first_call(capsys):
    said = []

    def answer(system, text):
        said.append(capsys.readouterr().err)
        return "yes"

    search(llm=skilled(answer), data=rows(10), progress=None)
    assert said[0].startswith(
        "Trying will race. Rows: 5 to learn from, 5 to choose by. None is held"
    )


def test_a_search_that_crashes_before_it_scores_is_not_recorded_as_unchanged(tmp_path):
    class Crashing(strop.Optimizer):
        async def optimize(self, search, start):
            raise RuntimeError("a bug")

    with pytest.raises(RuntimeError):
        strop.compile(
            PROGRAM, Crashing(), rows(9), strop.detect_match(), llm=skilled(), dir=tmp_path / "logs"
        )
    [record] = map(read_search, tmp_path.glob("logs/*.search.json"))
    assert (record.status, record.verdict) == ("failed", "unconfirmed")


def test_the_result_belongs_to_the_returned_program_alone():
    tuned, result = search(Trying(("0.1",)))
    assert (tuned, result.verdict) == (PROGRAM, "unchanged")
    changed = tuned.update({"instructions": "x"})
    for other in (PROGRAM, changed, copy.copy(tuned), pickle.loads(pickle.dumps(tuned))):
        with pytest.raises(strop.ConfigError, match="not a program that compile"):
            strop.optimization_result(other)


def test_the_result_is_a_table_json_html_and_a_private_record():
    tuned, result = search(Trying(("0.9 <b>\x1b[2J",)))
    assert list(result.trials.status) == ["dropped", "chosen"]
    assert "+0.9 <b>\\x1b[2J" in result.diff
    assert "\x1b" not in str(result)
    assert "<b>" not in result._repr_html_()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["lineage"] == [0, 1]
    record = read_search(result.log_path)
    assert (record, record.state(1)) == (result.record, tuned.state())
    assert sys.platform == "win32" or result.log_path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not a search"),
        ('{"format": "strop.program", "version": 1}', "is not a search"),
        ('{"format": "strop.search", "version": 99}', "newer strop"),
    ],
)
def test_a_file_that_is_no_record_is_refused(tmp_path, text, message):
    (tmp_path / "x.search.json").write_text(text)
    with pytest.raises(strop.StorageError, match=message):
        read_search(tmp_path / "x.search.json")


async def test_cancelling_acompile_raises_and_leaves_a_record(tmp_path):
    async def reply(request):
        task.cancel()
        await asyncio.Event().wait()

    work = strop.acompile(
        PROGRAM, Trying(), rows(10), strop.detect_match(), llm=strop.scripted(reply)
    )
    task = asyncio.create_task(work)
    with pytest.raises(asyncio.CancelledError):
        await task
    assert read_search(next((tmp_path / "logs").iterdir())).status == "interrupted"


def test_candidates_that_share_a_step_pay_for_it_once():
    @dataclass(frozen=True)
    class SecondStep(Trying):
        async def optimize(self, search, start):
            other = search.add(start.program.update({"respond.instructions": "x"}), note="x")
            await search.score([start, other], search.val)
            return start

    async def answer(call):
        await asyncio.sleep(0.01)
        return {"query": str(call.number), "answer": "yes"}

    with serve(answer) as server:
        search(SecondStep(), rows(10), program=TwoSteps(), llm=server.llm())
    assert len(server.calls) == 5 * 3


SCRIPT = """
import json, sys, strop
rows = [{"text": f"row {n}", "target": "yes"} for n in range(200)]
tuned = strop.compile(
    strop.module("text -> answer", instructions="0.3"), strop.GEPA(), rows, strop.detect_match(),
    llm=strop.chat("compatible/test", base_url=sys.argv[1]), budget=strop.Budget(max_tokens=6000),
    concurrency=4,
)
print(json.dumps(strop.optimization_result(tuned).to_dict()))
"""


def improving(call):
    """Reflections nudge the skill, and replies vary in size and come back in any order."""
    chance = random.Random(call.text)
    if "revised_instructions" in str(call.body["response_format"]):
        skill = float(call.text.split()[1]) + chance.uniform(-0.05, 0.15)
        return completion({"diagnosis": "", "revised_instructions": f"{skill:.3f}"}, tokens=(90, 9))
    said = by_skill(call.body["messages"][0]["content"], call.text)
    return completion({"answer": said}, tokens=(chance.randrange(5, 20), 2))


def run_script(server):
    command = [sys.executable, "-c", SCRIPT, server.url]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def essence(output):
    result = json.loads(output)
    return [result[key] for key in ("trials", "chosen", "held_out", "usage", "stopped")]


@pytest.mark.skipif(sys.platform == "win32", reason="uses signals")
def test_a_killed_search_goes_on_to_the_same_result_at_any_timing(tmp_path, monkeypatch):
    stop_at, reached = None, threading.Event()

    async def answer(call):
        if stop_at and call.number >= stop_at:
            reached.set()
            await asyncio.Event().wait()
        await asyncio.sleep(random.random() / 500)
        return improving(call)

    with serve(answer) as server:
        whole = essence(run_script(server).communicate()[0])
        calls = len(server.calls)

        monkeypatch.setenv("STROP_CACHE_DIR", str(tmp_path / "another"))
        stop_at, process = calls + calls // 2, run_script(server)
        assert reached.wait(60)
        process.kill()
        process.communicate()
        stop_at = None
        assert essence(run_script(server).communicate()[0]) == whole
    assert 2 * calls < len(server.calls) <= 2 * calls + 2 * 4


@pytest.mark.skipif(sys.platform == "win32", reason="uses signals")
def test_ctrl_c_returns_the_best_so_far():
    async def answer(call):
        if call.number >= 280:
            if call.number == 280:
                process.send_signal(signal.SIGINT)
            await asyncio.Event().wait()
        return improving(call)

    with serve(answer) as server:
        process = run_script(server)
        result = json.loads(process.communicate()[0])
    assert (result["status"], result["verdict"]) == ("interrupted", "unconfirmed")
    assert float(result["changes"][0]["after"]) > 0.3
