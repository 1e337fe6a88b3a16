import asyncio
import json
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing

import pytest
from aiohttp import web
from batch_server import CANCELLED, EXPIRED, PROVIDERS, Failed, echo, serve, word_in
from canned import KEY

import strop
from strop.models.batches import api, batch, client

QA = strop.module("word -> answer")
CALL = 15.0  # dollars: 30 tokens at a dollar each, halved
every_provider = pytest.mark.parametrize("provider", PROVIDERS)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(batch, "FIRST_POLL", 0.01)
    monkeypatch.setattr(client, "_TICK", 0.01)
    monkeypatch.setattr("strop.models.retry.FIRST_WAIT", 0.001)


@pytest.fixture
def server():
    with serve() as server:
        yield server


def rows(count):
    return [{"word": f"w{n}", "target": f"w{n}"} for n in range(count)]


def evaluate(llm, count=5, program=QA, judged=False, **options):
    metric = strop.model_graded_qa() if judged else strop.detect_match()
    return strop.evaluate(program, rows(count), metric, llm=llm, batch=True, **options)


def records(tmp_path):
    return list((tmp_path / "cache" / "batches").rglob("*.json"))


@every_provider
def test_answers_and_grades_take_a_batch_each_at_half_price(server, provider, tmp_path):
    llm = server.llm(provider, price=(1e6, 1e6, 1e6, 1e6))
    result = evaluate(llm, 40, judged=True, concurrency=2)
    assert (result.status, result.mean_score, server.sizes) == ("complete", 1, [40, 40])
    assert result.get_samples()["result"].tolist() == [row["word"] for row in rows(40)]
    assert result.usage.cost == pytest.approx(80 * CALL)
    assert not records(tmp_path)

    again = strop.evaluate(QA, rows(40), strop.model_graded_qa(), llm=llm)
    assert (again.usage.cost, len(server.billed)) == (pytest.approx(160 * CALL), 80)
    for run in (result, again):
        assert run.get_samples()["latency_ms"].isna().all()


def test_the_list_price_and_the_estimate_are_halved(server):
    llm = server.llm(name="gpt-6-luna", price=None)
    usage = evaluate(llm, 1).usage
    assert usage.cost == pytest.approx(llm.cost(usage) / 2)
    task = strop.Task(QA, rows(3), llm=llm)
    assert task.estimate(batch=True).usage.cost == pytest.approx(task.estimate().usage.cost / 2)


@every_provider
def test_an_agent_takes_a_round_for_each_turn_and_repair(server, provider):
    turns, working = Counter(), Counter()

    def answer(body):
        turns[word := word_in(body)] += 1
        if turns[word] == 1:
            return [("1", "look", {"word": word})]
        return {"wrong": 1} if (word, turns[word]) == ("w0", 2) else echo(body)

    def look(word: str) -> str:
        working["now"] += 1
        working["most"] = max(working["most"], working["now"])
        time.sleep(0.005)
        working["now"] -= 1
        return word

    server.answer = answer
    agent = strop.react("word -> answer", tools=[look])
    result = evaluate(server.llm(provider), 12, agent, concurrency=2)
    assert (result.mean_score, server.sizes) == (1, [12, 12, 1])
    assert working["most"] <= 2


@pytest.mark.parametrize("most", [None, 1])
def test_a_sync_module_waits_past_its_row_timeout(server, most):
    class Twice(strop.Module):
        step: strop.Module = QA

        def forward(self, word):
            return self.step(word=self.step(word=word).answer)

    server.ending = 0
    threading.Timer(0.8, setattr, [server, "ending", 9]).start()
    limits = strop.Concurrency(max_active=most, row_timeout=0.5)
    result = evaluate(server.llm(timeout=0.1), 40, Twice(), concurrency=limits)
    assert (result.mean_score, server.sizes) == (1, [40, 40])


def test_branches_and_epochs_share_a_round(server):
    result = evaluate(server.llm(), 4, strop.ensemble([QA] * 3), epochs=2, concurrency=1)
    assert (result.mean_score, server.sizes) == (1, [24])


def test_a_lock_held_over_a_call_does_not_hang_the_run(server, monkeypatch):
    monkeypatch.setattr(client, "PATIENCE", 0.05)
    pool = threading.Semaphore(3)

    class Pooled(strop.Module):
        step: strop.Module = QA

        def forward(self, word):
            with pool:
                return self.step(word=word)

    assert evaluate(server.llm(), 6, Pooled(), concurrency=2).mean_score == 1


def test_tasks_stored_answers_and_the_command(server, command, tmp_path, monkeypatch):
    task = strop.Task(QA, rows(3), llm=server.llm(), batch=True)
    task.solve()
    assert task.score().mean_score == 1
    stored = [row | {"output": row["word"]} for row in rows(4)]
    judged = strop.score(stored, strop.model_graded_qa(), llm=server.llm("gemini"), batch=True)
    assert (judged.mean_score, server.sizes) == (1, [3, 3, 4])

    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    (tmp_path / "rows.json").write_text(json.dumps(stored))
    common = "rows.json", "--llm", "anthropic/m", "--batch"
    for words in (["eval", "--signature", "word -> answer"], ["score", "--scorer", "qa"]):
        code, _, said = command(*words, *common)
        assert code == 0, said
    assert server.sizes[3:] == [4, 4]


def test_against_a_baseline_every_row_goes_in_one_batch(server):
    baseline = strop.evaluate(QA, rows(150), strop.detect_match(), llm=strop.scripted("no"))
    result = evaluate(server.llm(), 150, against=baseline)
    assert (result.status, server.sizes) == ("complete", [150])
    assert strop.compare(baseline, result).verdict == "better"


@every_provider
def test_only_what_expired_or_may_yet_work_is_sent_again(server, provider):
    first = {"w0": EXPIRED, "w1": Failed(500)}
    always = {"w2": Failed(400, "bad row"), "w3": Failed(500)}
    server.answer = lambda b: first.pop(word_in(b), None) or always.get(word_in(b)) or echo(b)
    result = evaluate(server.llm(provider), 6)
    assert (server.sizes, len(server.billed)) == ([6, 3, 1], 4)
    errors = result.get_samples()["error"]
    assert errors.notna().tolist() == [False, False, True, True, False, False]
    assert "bad row" in errors[2]

    always.clear()
    assert evaluate(server.llm(provider), 6, resume=result).mean_score == 1
    assert server.sizes[3:] == [2]


@every_provider
def test_a_batch_that_someone_cancelled_is_not_sent_again(server, provider):
    server.answer = lambda body: echo(body) if word_in(body) == "w0" else CANCELLED
    errors = evaluate(server.llm(provider), 3).get_samples()["error"]
    assert (server.sizes, "cancelled" in errors[1]) == ([3], True)


def test_a_reply_with_no_answer_is_billed_and_asked_for_again(server):
    def withhold(request, handle):
        if request.path == "/v1beta/files/b0:download":
            server.files["b0"] = server.files["b0"].replace(b"STOP", b"MALFORMED_FUNCTION_CALL", 1)
        return handle()

    server.intercept = withhold
    result = evaluate(server.llm("gemini"))
    assert (result.mean_score, server.sizes) == (1, [5, 1])
    assert result.usage.cost == pytest.approx(6 * CALL)


def test_a_spent_quota_stops_the_run_and_not_the_next(server):
    server.answer = lambda b: echo(b) if word_in(b) == "w4" else Failed(400, "insufficient_quota")
    with pytest.raises(strop.AccessError, match="quota"):
        evaluate(server.llm(), cache=False)
    server.answer = echo
    assert evaluate(server.llm(), cache=False).mean_score == 1
    assert server.sizes == [5, 4]


def test_a_rejected_schema_is_asked_for_in_the_prompt(server):
    server.answer = lambda b: Failed(400, "Invalid schema") if "text" in b else echo(b)
    assert (evaluate(server.llm()).mean_score, server.sizes) == (1, [5, 5])


def test_a_round_is_split_by_count_and_by_size(server, monkeypatch):
    monkeypatch.setattr(api.BatchApi, "most_requests", 4)
    assert (evaluate(server.llm(), 10).mean_score, server.sizes) == (1, [4, 4, 2])
    monkeypatch.setattr(api.BatchApi, "most_bytes", len(server.files["f0"]) * 3 // 4)
    assert evaluate(server.llm(), 10, cache=False).mean_score == 1
    assert server.sizes[3:] == [3, 3, 3, 1]


def test_a_round_too_large_for_the_accounts_queue_goes_in_parts(server):
    server.most_queued = 6
    assert evaluate(server.llm(max_retries=0), 20).mean_score == 1
    assert len(server.billed) == 20


def test_results_may_be_larger_than_any_reply(server, monkeypatch):
    monkeypatch.setattr("strop.models.providers.transport.MAX_REPLY_BYTES", 400_000)
    server.answer = lambda body: {"answer": "x " * 150_000 + word_in(body)}
    assert evaluate(server.llm(), 4).mean_score == 1


def test_an_unreadable_result_fails_its_row_alone(server):
    def garble(request, handle):
        if request.path.endswith("content"):
            server.files["b0"] = server.files["b0"][:-9]
        return handle()

    server.intercept = garble
    assert (evaluate(server.llm()).get_samples()["error"].count(), server.sizes) == (1, [5])


@every_provider
def test_an_outage_costs_nothing_even_if_it_swallows_the_id(server, provider):
    evaluate(server.llm(provider), cache=False)  # an older batch of the same requests
    failures = Counter()

    async def flaky(request, handle):
        response = handle()
        failures[key := (request.method, request.path_qs)] += 1
        if failures[key] > (12 if request.path.endswith("/b1") else 1):
            return response
        if request.method == "POST" or isinstance(response, dict) or not response.body:
            return web.Response(status=502)
        torn = web.StreamResponse(headers={"content-length": str(len(response.body))})
        await torn.prepare(request)
        await torn.write(response.body[: len(response.body) // 2])
        request.transport.close()
        return torn

    server.intercept = flaky
    assert evaluate(server.llm(provider), cache=False).mean_score == 1
    assert (server.sizes, len(server.billed)) == ([5, 5], 10)


SCRIPT = """
import sys, strop
provider, url = sys.argv[1:]
llm = strop.chat(f"{provider}/m", base_url=url, api_key="key", price=(1e6, 1e6))
rows = [{"word": f"w{n}", "target": f"w{n}"} for n in range(5)]
program, judge = strop.module("word -> answer"), strop.model_graded_qa()
strop.evaluate(program, rows, judge, llm=llm, batch=True, cache=False)
"""


def start(server, provider):
    url = server.url + "/v1" * (provider == "openai")
    command = [sys.executable, "-c", SCRIPT, provider, url]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


@every_provider
def test_a_run_killed_before_it_has_the_id_pays_nothing_twice(server, provider, tmp_path):
    async def withhold_the_second_id(request, handle):
        response = handle()
        await asyncio.sleep(60 * (len(server.batches) == 2))
        return response

    server.intercept = withhold_the_second_id
    with start(server, provider) as process:
        server.wait_for(2)
        process.kill()
    server.intercept = lambda request, handle: handle()
    assert evaluate(server.llm(provider), judged=True, cache=False).mean_score == 1
    assert (server.sizes, records(tmp_path)) == ([5, 5], [])
    evaluate(server.llm(provider), cache=False)  # that run is over, so this one draws afresh
    assert server.sizes == [5, 5, 5]


def test_ctrl_c_says_how_to_attach(server):
    server.ending = 0
    with start(server, "openai") as process:
        while not any(path.endswith("/b0") for _, path, *_ in server.seen):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert "b0. Run the same again to attach" in process.communicate()[1]
    server.ending = 9
    assert evaluate(server.llm(), 2, cache=False).mean_score == 1
    assert evaluate(server.llm(), 7, cache=False).mean_score == 1
    assert server.sizes == [5, 4]  # two new rows, and two that a finished run had used


def test_max_seconds_leaves_the_batch_for_the_next_run(server, capsys):
    server.ending, llm = 0, server.llm()
    evaluate(server.llm(price=(1, 1)), 1, budget=strop.Budget(max_calls=0))  # load all beforehand
    assert evaluate(llm, budget=strop.Budget(max_seconds=1)).status == "partial"
    assert "attach" in capsys.readouterr().err
    server.ending = 1
    assert (evaluate(llm).mean_score, server.sizes) == (1, [5])


def test_progress_names_the_batch(server, capsys, monkeypatch):
    monkeypatch.setattr("strop.display.progress._LONG_WAIT", 0.1)
    server.ending = 0
    threading.Timer(1, setattr, [server, "ending", 1]).start()
    evaluate(server.llm())
    assert "0/5 answered in batch b0" in capsys.readouterr().err


def test_a_batch_that_is_gone_is_not_paid_for_again_unasked(server, tmp_path):
    gone = web.Response(status=404)
    server.intercept = lambda request, handle: gone if "/b0" in request.path else handle()
    with pytest.raises(strop.AccessError, match=r"batch b0.*delete .*\.json"):
        evaluate(server.llm())
    (record,) = records(tmp_path)
    assert (server.sizes, record.stat().st_mode & 0o777) == ([5], 0o600)
    assert KEY not in record.read_text()


def test_a_budget_of_calls_is_spent_on_whole_rows(server):
    result = evaluate(server.llm(), 30, judged=True, budget=strop.Budget(max_calls=20))
    assert (result.status, result.mean_score, server.sizes) == ("partial", 1, [10, 10])


@pytest.mark.parametrize("cap", [{"max_cost": 100 * CALL}, {"max_tokens": 100 * 30}])
def test_a_budget_is_kept_at_submission(server, cap):
    result = evaluate(server.llm(), 300, budget=strop.Budget(**cap))
    assert result.status == "partial"
    assert 95 <= len(server.billed) <= 100
    assert len(server.batches) <= 6


def test_an_ample_budget_takes_no_more_rounds(server):
    assert evaluate(server.llm(price=(1, 1)), 50, budget=strop.Budget(max_cost=1)).mean_score == 1
    assert server.sizes == [50]


@every_provider
def test_the_key_goes_only_to_the_configured_address(server, provider):
    with serve() as other:
        server.results_at, other.files = other.url, server.files

        def elsewhere(request, handle):
            if request.path.endswith(("content", "results", "download")):
                return web.Response(status=307, headers={"location": f"{other.url}/b0/content"})
            if "x-goog-upload-url" in getattr(response := handle(), "headers", ()):
                response.headers["x-goog-upload-url"] = f"{other.url}/upload?upload_id=7"
            return response

        server.intercept = elsewhere
        assert evaluate(server.llm(provider)).mean_score == 1
    assert len(other.seen) == 1
    assert KEY not in str(other.seen)


def test_nothing_is_billed_in_full_unasked(server):
    paid = server.llm("openrouter")
    with pytest.raises(strop.ConfigError, match="cannot halve the price of openrouter/m"):
        strop.evaluate(
            QA, rows(2), strop.model_graded_qa(scorer_chat=paid), llm=server.llm(), batch=True
        )

    class Hidden(strop.Module):
        def forward(self, word):
            return QA.update({"llm": paid})(word=word)

    with pytest.raises(strop.ConfigError, match="cannot halve"):
        evaluate(server.llm(), program=Hidden())
    with pytest.raises(strop.ConfigError, match="A search"):
        strop.compile(QA, strop.LabeledFewShot(), rows(9), strop.detect_match(), batch=True)
    assert not [seen for seen in server.seen if seen[0] == "POST"]


def test_a_free_judge_is_called_as_usual(server):
    judge = strop.model_graded_qa(
        scorer_chat=strop.scripted({"reasoning": "", "verdict": "correct"})
    )
    result = strop.evaluate(QA, rows(20), judge, llm=server.llm(), batch=True)
    assert (result.mean_score, server.sizes) == (1, [20])


def test_resuming_goes_on_in_batches_and_leaves_no_reply_to_reuse(server, tmp_path):
    server.answer = lambda b: echo(b) if word_in(b) != "w4" else Failed(400, "insufficient_quota")
    with pytest.raises(strop.AccessError):
        evaluate(server.llm(), cache=False)
    server.answer = echo
    options = {"llm": server.llm(), "cache": False, "resume": True}
    assert strop.evaluate(QA, rows(5), strop.detect_match(), **options).mean_score == 1
    assert (server.sizes, records(tmp_path)) == ([5, 1], [])


def test_a_batch_that_a_locked_cache_could_not_store_is_not_paid_for_again(
    server, tmp_path, monkeypatch
):
    monkeypatch.setattr("strop.models.cache._PATIENCE", 0.01)
    evaluate(server.llm(), 1)
    with closing(sqlite3.connect(tmp_path / "cache" / "replies.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.warns(UserWarning, match="locked"):
            evaluate(server.llm())
    assert (evaluate(server.llm()).mean_score, server.sizes) == (1, [1, 4])


def test_the_discount_is_not_credited_to_the_program(server):
    batched = evaluate(server.llm())
    usual = strop.evaluate(QA, rows(5), strop.detect_match(), llm=server.llm(), name="usual")
    assert usual.usage.cost == pytest.approx(2 * batched.usage.cost)
    for other, cost in ((usual, 2 * CALL), (evaluate(server.llm()), CALL)):
        sides = strop.compare(batched, other).sides
        assert [side.per_answer()["cost"] for side in sides] == pytest.approx([cost, cost])


def test_a_failed_response_in_a_batch_is_billed(server):
    def fail(request, handle):
        if request.path.endswith("/content") and len(server.batches) == 1:
            for name, data in server.files.items():
                server.files[name] = data.replace(b'"completed"', b'"failed"')
        return handle()

    server.intercept = fail
    assert evaluate(server.llm(), 1).usage.cost == pytest.approx(2 * CALL)
