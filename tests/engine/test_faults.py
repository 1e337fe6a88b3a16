"""Unreliable servers, budgets, interruptions and damaged files."""

import asyncio
import collections
import random
import signal
import socket
import sqlite3
import subprocess
import sys
import time

import pytest
from aiohttp import web
from stand_in import echo, fault, serve

import strop
from strop.models import retry

ECHO = strop.module("q -> answer")
MATCH = strop.detect_match()


def rows(count):
    return [{"q": f"w{n}", "target": f"w{n}"} for n in range(count)]


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(retry, "LONGEST_WAIT", 0.01)


def after(seconds, answer=echo):
    async def slow(call):
        await asyncio.sleep(seconds)
        return answer(call)

    return slow


def test_5000_rows_all_finish_once_though_a_fifth_of_requests_fail(quick_retries, capsys):
    dice, faults = random.Random(0), collections.Counter()

    async def flaky(call):
        if dice.random() > 0.2:
            return echo(call)
        faults[kind := dice.choice([429, 500, 529, "reset", "cut", "stall"])] += 1
        if isinstance(kind, int):
            return fault(kind)
        response = web.StreamResponse(headers={"Content-Length": "999"})
        if kind == "stall":
            await asyncio.sleep(60)
        if kind == "cut":
            await response.prepare(call.request)
            await response.write(b'{"choices": [')
        call.request.transport.abort()
        return response

    with serve(flaky) as server:
        result = strop.evaluate(ECHO, rows(5000), MATCH, llm=server.llm(timeout=1), progress=True)
    assert len(faults) == 6 and min(faults.values()) > 100
    assert (result.scores, result.usage.calls) == ([1] * 5000, 5000)
    assert result.log_path.read_text().count('"type":"sample"') == 5000
    assert "retries" in capsys.readouterr().err


def test_the_servers_hint_sets_the_wait(monkeypatch):
    waits, wait_after = [], retry.Retries.wait_after
    monkeypatch.setattr(retry.Retries, "wait_after", lambda *a: waits.append(wait_after(*a)) or 0)

    def busy(call):
        return fault(429, headers={"Retry-After": "30"}) if call.number == 1 else echo(call)

    with serve(busy) as server:
        assert strop.evaluate(ECHO, rows(1), MATCH, llm=server.llm()).mean_score == 1
    assert 30 <= waits[0] <= 33


def test_retries_are_bounded_and_the_fault_is_not_cached(quick_retries):
    with serve(lambda call: fault(500)) as server:
        result = strop.evaluate(ECHO, rows(1), MATCH, llm=server.llm())
        assert "gave up after 9 attempts" in result.trace(1).error.message
        server.answer = lambda call: fault(503, headers={"Retry-After": "86400"})
        assert strop.evaluate(ECHO, rows(1), MATCH, llm=server.llm()).n_run_errors == 1
        server.answer = echo
        assert strop.evaluate(ECHO, rows(1), MATCH, llm=server.llm()).mean_score == 1
    assert len(server.calls) == 11


def test_a_bad_key_stops_the_run_even_if_users_code_swallows_it():
    def careless(q):
        try:
            return ECHO(q=q)
        except Exception:
            return "fallback"

    key = "sk-0123456789abcdef"
    program = strop.module_fn("q -> answer", careless)
    with (
        serve(lambda call: echo(call) if call.number <= 3 else fault(401, f"Bad {key}")) as server,
        pytest.raises(strop.AccessError) as caught,
    ):
        strop.evaluate(program, rows(99), MATCH, llm=server.llm(api_key=key), concurrency=1)
    stopped = caught.value.evaluation
    assert (len(server.calls), stopped.status, stopped.scores[:4]) == (
        4,
        "partial",
        [1, 1, 1, None],
    )
    assert key not in str(caught.value) + stopped.log_path.read_text()


def test_a_server_that_is_not_running_stops_the_run(quick_retries):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        llm = strop.chat("compatible/x", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(strop.AccessError, match="127.0.0.1"):
            strop.evaluate(ECHO, rows(99), MATCH, llm=llm)


def test_the_number_in_flight_settles_near_what_the_server_admits():
    admitted = []

    async def limited(call):
        if server.active > 50:
            return fault(429)
        admitted.append(server.active)
        return await after(0.2)(call)

    with serve(limited) as server:
        result = strop.evaluate(ECHO, rows(1000), MATCH, llm=server.llm())
    assert result.mean_score == 1
    assert max(admitted) == 50
    assert len(server.calls) < 1200


def test_a_queue_at_the_server_is_kept_short():
    turn, queue = asyncio.Lock(), []

    async def one_at_a_time(call):
        queue.append(server.active)
        async with turn:
            return await after(0.02)(call)

    with serve(one_at_a_time) as server:
        assert strop.evaluate(ECHO, rows(250), MATCH, llm=server.llm()).mean_score == 1
    assert max(queue) <= 64


@pytest.mark.parametrize(
    ("cap", "calls"),
    [
        ({"max_calls": 40}, 40),
        ({"max_tokens": 590}, 40),
        ({"max_cost": 0.79}, 40),
        ({"max_calls": 0}, 0),
    ],
)
def test_a_budget_stays_concurrent_and_overshoots_by_at_most_one_request(cap, calls):
    with serve(after(0.1)) as server:
        llm = server.llm(price=(1000, 2000))  # $0.02 and 15 tokens a call
        result = strop.evaluate(
            ECHO, rows(99), MATCH, llm=llm, concurrency=16, budget=strop.Budget(**cap)
        )
    assert (len(server.calls), result.spent.calls, result.scores.count(1)) == (calls,) * 3
    assert server.peak > 8 or not calls
    assert (result.status, result.n_run_errors) == ("partial", 0)
    assert f"PARTIAL {calls} of 99" in " ".join(str(result).split())
    assert next(iter(cap)) in strop.read_log(result.log_path).stop_reason


def test_replayed_calls_cost_the_budget_nothing():
    with serve() as server:
        for status in ("partial", "complete"):
            result = strop.evaluate(
                ECHO, rows(8), MATCH, llm=server.llm(), budget=strop.Budget(max_calls=5)
            )
            assert result.status == status
    assert len(server.calls) == 8


def test_a_time_budget_does_not_wait_for_a_stalled_request():
    with serve(lambda call: echo(call) if "w0" in call.text else after(600)(call)) as server:
        result = strop.evaluate(
            ECHO, rows(2), MATCH, llm=server.llm(), budget=strop.Budget(max_seconds=2)
        )
    assert (result.scores, result.stop_reason) == ([1, None], "the budget is spent (max_seconds=2)")


def script(server, count, before="", options="", after="print(result.scores.count(1))"):
    code = f"""
import strop
{before}
llm = strop.chat("compatible/test", base_url={server.url!r})
rows = [dict(q=f"w{{n}}", target=f"w{{n}}") for n in range({count})]
program = strop.module("q -> answer")
try:
    result = strop.evaluate(program, rows, strop.detect_match(), llm=llm, {options})
except strop.StorageError as error:
    result = error.evaluation
{after}
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], **pipes)


def wait_for(condition):
    while not condition():
        time.sleep(0.002)


@pytest.mark.parametrize("options", ["", "cache=False, resume=True"])
def test_after_a_kill_only_what_was_in_flight_is_paid_again(options):
    with serve(after(0.002)) as server:
        for moment in (100, 317):
            process = script(server, 600, options=f"concurrency=8, {options}")
            wait_for(lambda moment=moment: len(server.calls) >= moment)
            process.kill()
            process.communicate()
        assert script(server, 600, options=f"concurrency=8, {options}").communicate()[0] == "600\n"
    assert len(server.calls) <= 600 + 2 * 8


def test_ctrl_c_does_not_wait_for_requests_and_leaves_a_readable_log(tmp_path):
    with serve(lambda call: echo(call) if call.number <= 10 else after(600)(call)) as server:
        before = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
        process = script(server, 99, before, "concurrency=4")
        wait_for(lambda: len(server.calls) == 14)
        (path,) = (tmp_path / "logs").iterdir()
        assert strop.read_log(path).status == "running"
        with pytest.raises(strop.StorageError, match="still writing"):
            strop.evaluate(ECHO, rows(99), MATCH, llm=server.llm(), resume=path)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    read = strop.read_log(path)
    assert (read.scores.count(1), read.stop_reason) == (10, "it was interrupted")
    assert "resume=" in said and "KeyboardInterrupt" in said


def test_a_full_disk_stops_the_run_and_loses_no_finished_row(tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    with serve() as server:
        report = "print(result.status, result.get_samples().score.sum().astype(int))"
        said, warned = script(server, 99, full, "concurrency=1", report).communicate()
        assert said == f"partial {len(server.calls)}\n"
        assert "Cannot use the cache" in warned
        (path,) = (tmp_path / "logs").iterdir()
        assert strop.evaluate(ECHO, rows(99), MATCH, llm=server.llm(), resume=path).mean_score == 1


def test_several_processes_share_one_cache():
    with serve() as server:
        for process in [script(server, 300) for _ in range(3)]:
            assert process.communicate() == ("300\n", "")
        assert strop.evaluate(ECHO, rows(300), MATCH, llm=server.llm()).spent.calls == 0


@pytest.mark.filterwarnings("ignore:The cache was damaged")
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:5000] + random.Random(0).randbytes(len(data) - 5000),
        lambda data: data.replace(b'\\"w1', b'\\"w2'),
    ],
    ids=["replaced", "cut", "scrambled", "edited"],
)
def test_a_damaged_cache_never_gives_a_wrong_answer_and_heals(damage, tmp_path):
    with serve() as server:
        strop.evaluate(ECHO, rows(99), MATCH, llm=server.llm())
        path = tmp_path / "cache" / "replies.sqlite"
        path.write_bytes(damage(path.read_bytes()))
        runs = [strop.evaluate(ECHO, rows(99), MATCH, llm=server.llm()) for _ in range(3)]
    assert [run.mean_score for run in runs] == [1, 1, 1]
    assert runs[0].spent.calls > 0 == runs[2].spent.calls


def test_a_cache_from_a_newer_version_is_left_alone(tmp_path):
    (tmp_path / "cache").mkdir()
    sqlite3.connect(tmp_path / "cache" / "replies.sqlite").execute(
        "PRAGMA user_version = 99"
    ).connection.close()
    with serve() as server, pytest.raises(strop.StorageError, match="newer strop"):
        strop.evaluate(ECHO, rows(1), MATCH, llm=server.llm())


def test_a_budget_is_spent_on_whole_rows():
    four_calls = strop.module_fn("q -> answer", lambda q: [ECHO(q=q) for _ in range(4)][-1])
    with serve(after(0.01)) as server:
        options = {"llm": server.llm(), "concurrency": 64, "budget": strop.Budget(max_calls=60)}
        assert strop.evaluate(four_calls, rows(99), MATCH, **options).scores.count(1) == 15
    assert server.peak > 8


def test_requests_that_time_out_count_against_the_budget():
    with serve(after(600)) as server:
        limits, budget = strop.Concurrency(row_timeout=0.2), strop.Budget(max_calls=3)
        result = strop.evaluate(
            ECHO, rows(40), MATCH, llm=server.llm(), concurrency=limits, budget=budget
        )
    assert (result.status, result.n_run_errors) == ("partial", 3)
