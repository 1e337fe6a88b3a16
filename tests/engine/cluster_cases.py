"""Run by test_cluster.py. Starting a run's workers takes seconds, so each run shows a lot."""

import asyncio
import enum
import os
import signal
import socket
import sys
import threading
import time
from collections import Counter

import pydantic
import pytest
import ray
import stand_in
from ray.cluster_utils import Cluster

import strop
from strop.log.records import TracedSample
from strop.models.embeddings.embedder import Embedder
from strop.runtime.calls.scope import defaults

RAY = strop.Concurrency(backend="ray")
ONE_WORKER = strop.Concurrency(backend="ray", max_active=1)
ECHO = strop.module("word -> answer")
MATCH = strop.detect_exact()
DRIVER = os.getpid()


@pytest.fixture(scope="module", autouse=True)
def two_nodes():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run test_cluster.py instead."
    # As for a script, whose classes and functions no worker can import.
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=1, object_store_memory=80 * 2**20, include_dashboard=False)
    os.environ["RAY_ADDRESS"] = cluster.address
    yield
    ray.shutdown()
    cluster.shutdown()


def words(*each):
    return [{"word": str(word), "target": str(word)} for word in each]


def echo(request):
    return request.text.partition(": ")[2]


def logged(evaluation):
    """Every sample in the log, with its whole trace."""
    samples = [sample for _, sample in evaluation.log.read_samples(TracedSample)]
    for sample in samples:
        for event in (*sample.events, *sample.judge_events):
            event.prompt = event.prompt and event.prompt.digest
            event.duration_ms = None if sample.error else event.duration_ms
        if sample.error:  # a call that fails is timed by the wall
            sample.latency_ms = None
    return samples


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_an_address_where_nothing_listens_is_an_error(monkeypatch):  # before any run connects
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(strop.ConfigError, match="Cannot reach Ray at RAY_ADDRESS=127"):
            strop.evaluate(ECHO, words(1), MATCH, llm=strop.scripted(echo), concurrency=RAY)


def test_a_ray_that_would_be_open_to_the_network_is_not_started(monkeypatch):  # also before
    monkeypatch.delenv("RAY_ADDRESS")
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "192.0.2.1")
    with pytest.raises(strop.ConfigError, match="open to the network.*call ray.init"):
        strop.evaluate(ECHO, words(1), MATCH, llm=strop.scripted(echo), concurrency=RAY)
    assert not ray.is_initialized()


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


class Word(pydantic.BaseModel):
    word: str


class Measure(pydantic.BaseModel):
    size: Size

    def doubled(self):
        return 2 * self.size.value


class Measured(strop.Module):
    clean: strop.Module = ECHO
    measure: strop.Module = strop.module(strop.signature(inputs=Word, outputs=Measure))

    def forward(self, word: str):
        if word == "bug":
            raise KeyError(word)
        return self.measure(word=self.clean(word=word).answer)


class OddError(Exception):
    def __init__(self, *, code):
        super().__init__(f"odd {code}")


def test_scores_order_traces_and_log_equal_a_local_runs(tmp_path):
    def answer(request):
        if "verdict" in request.schema["properties"]:
            said = f'{{"reasoning": "{"secret" in request.text}", "verdict": "correct"}}'
        elif "size" in request.schema["properties"]:
            said = "junk" if "junk" in request.turns[0].content else '{"size": 2}'
        elif failure := {"down": strop.ProviderError("down"), "odd": OddError(code=7)}.get(
            echo(request)
        ):
            return failure
        else:
            said = f'{{"answer": "{echo(request)}"}}'
        usage = strop.Usage(1, len(request.text), 3, cost=0.1)
        return strop.Reply(strop.Message("assistant", said), usage, latency_ms=5.0)

    path = tmp_path / "rows.csv"
    lines = [f"w{n % 7},{n % 2 + 1},secret" for n in range(60)]
    lines += [f"{word},2,secret" for word in ("bug", "down", "odd", "junk")]
    path.write_text("\n".join(["word,target,note", *lines]))
    metrics = {
        "typed": lambda p, e: p.size is e.target,
        "judge": strop.model_graded_qa(),
        "tokens": strop.metric_with_trace(lambda p, e, trace: trace.metadata.total_tokens),
    }
    heard = Counter()

    class Listener:
        def opened(self, event, recorder):
            heard[event.kind] += 1

        def closed(self, event, recorder):
            heard["closed"] += 1

    llm = strop.scripted(answer)
    task = strop.Task(Measured(), path, metrics, llm=llm, epochs=2)
    local, method = task.eval(), Measure.doubled
    defaults.listeners = (Listener(),)
    spread = task.eval(concurrency=RAY)
    defaults.listeners = ()
    assert logged(spread) == logged(local)
    assert (spread.mean_score, spread.n_run_errors) == (30 / 64, 8)
    assert spread.spent == local.spent
    assert Measure.doubled is method  # a class that came back by value would be overwritten
    assert heard["closed"] == heard["module"] + heard["model"] > heard["model"] > spread.usage.calls

    calls = len(llm.requests)
    assert task.score(metrics["typed"], concurrency=ONE_WORKER).scores == local.scores
    assert len(llm.requests) == calls


def test_slow_rows_spread_evenly_over_both_nodes(tmp_path):
    def busy(prediction, expected):
        (tmp_path / f"pid{os.getpid()}").touch()
        until = time.thread_time() + (0.15 if int(expected.word) % 2 else 0)
        # It spins, rather than sleeps, until the other worker has started too.
        while time.thread_time() < until or len(list(tmp_path.glob("pid*"))) < 2:
            pass
        return strop.Score(1, ray.get_runtime_context().get_node_id())

    program = strop.module_fn("word -> answer", lambda word: word)
    result = strop.evaluate(program, words(*range(24)), busy, concurrency=RAY)
    slow_rows = Counter(sample.marks["busy"].feedback for sample in list(result.samples())[1::2])
    assert slow_rows.keys() == {node["NodeID"] for node in ray.nodes()}
    assert min(slow_rows.values()) >= 3  # dealt out in turn, one node would have had all 12


class WhereItRuns(Embedder):
    async def embed_with_usage(self, texts):
        return [[os.getpid()]], strop.Usage()


class Embedding(strop.Module):
    ask: strop.Module
    embedder: object

    async def forward(self, word: str):
        answer = (await self.ask.acall(word=word)).answer
        held = repr([vars(self.ask.llm), vars(self.embedder)])
        assert "sk-secret" not in held
        assert await self.embedder.embed([word]) == [[DRIVER]]
        return {"answer": answer}


def test_the_budget_the_cache_and_the_keys_stay_with_the_driver():
    with stand_in.serve() as server:
        llm = server.llm(api_key="sk-secret-1234")
        embedder = WhereItRuns("compatible/e", {}, None, None, None, access="sk-secret-1234")
        program, rows = Embedding(ECHO.update({"llm": llm}), embedder), words(*range(40))
        budget = strop.Budget(max_calls=25)
        first = strop.evaluate(program, rows, MATCH, concurrency=RAY, budget=budget)
        assert (first.status, first.spent.calls, len(server.calls)) == ("partial", 25, 25)
        assert first.scores.count(1) == 25
        # Here the program can see the key, so its own check fails every row, after the call.
        rest = strop.evaluate(program, rows, MATCH, concurrency=strop.Concurrency(max_errors=40))
        assert (rest.totals.replayed, len(server.calls)) == (25, 40)


def test_the_limit_on_requests_holds_and_waiting_for_it_is_no_timeout():
    async def answer(call):
        await asyncio.sleep(30 if "stuck" in call.text else 0.1)
        return stand_in.echo(call)

    async def fan_out(word):
        if word == "stuck":
            return (await ECHO.acall(word=word)).answer
        return (await asyncio.gather(*(ECHO.acall(word=word) for _ in range(15))))[0].answer

    limits = strop.Concurrency(backend="ray", max_active=2, row_timeout=1.2)
    program = strop.module_fn("word -> answer", fan_out)
    with stand_in.serve(answer) as server:
        rows = words(1, 2, "stuck")
        result = strop.evaluate(program, rows, MATCH, llm=server.llm(), concurrency=limits)
    assert (result.scores, server.peak) == ([1, 1, None], 2)
    assert result.totals.causes == {"timeout": 1}


def test_a_killed_workers_rows_run_again_and_one_that_always_kills_fails_alone(tmp_path):
    def fragile(word):
        answer = ECHO(word=word).answer
        if word == "always" or (word == "once" and not (tmp_path / "died").exists()):
            if word == "once":
                ECHO(word="asked only by the lost attempt")
                (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return answer

    llm, rows = strop.scripted(echo), words(*range(30), "once", "always", *range(30, 40))
    program = strop.module_fn("word -> answer", fragile)
    result = strop.evaluate(program, rows, MATCH, llm=llm, concurrency=RAY)
    assert result.scores == [1] * 31 + [None] + [1] * 10
    assert "died, in each of 4 attempts" in result.trace(32).error.message
    assert result.log_path.read_text().count('"type":"sample"') == 42
    assert len(llm.requests) == result.spent.calls == 43
    assert result.usage.calls == 41


def test_an_error_that_stops_the_run_is_raised_with_the_finished_rows():
    def answer(request):
        return strop.AccessError("bad key") if echo(request) == "2" else echo(request)

    class Unsendable(strop.Module):
        def forward(self, word: str):
            return {"answer": ECHO(word=word).answer, "lock": threading.Lock()}

    limits, metric = ONE_WORKER, lambda p, e: p.answer == e.word
    with pytest.raises(strop.AccessError, match="bad key") as stopped:
        strop.evaluate(
            Unsendable(), words(*range(4)), metric, llm=strop.scripted(answer), concurrency=limits
        )
    assert stopped.value.evaluation.scores == [1, 1, None, None]


def test_a_label_that_does_not_fit_the_answers_type_stops_the_run():
    class Count(strop.Module):
        count: strop.Module = strop.module("word -> n: int")

        def forward(self, word: str):
            return self.count(word=word)

    with pytest.raises(strop.DataError, match="row 2.*is an integer"):
        strop.evaluate(
            Count(), words(1, 1.5), MATCH, llm=strop.scripted("1"), concurrency=ONE_WORKER
        )


def test_ctrl_c_keeps_the_answers_that_are_paid_for(tmp_path):
    def stuck(prediction, expected):
        (tmp_path / f"scoring{expected.word}").touch()
        time.sleep(60)

    def interrupt():
        wait_for(lambda: len(list(tmp_path.glob("scoring*"))) == 6)  # more than one to a worker
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    task = strop.Task(ECHO, words(*range(6)), stuck, llm=strop.scripted(echo), concurrency=RAY)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        task.eval()
    wait_for(lambda: task.evaluation)
    assert (task.evaluation.status, task.evaluation.spent.calls) == ("partial", 6)
    assert task.score(MATCH, concurrency=None).scores == [1] * 6
    wait_for(lambda: ray.available_resources().get("CPU") == 2)


def test_an_optimizer_finds_what_it_finds_locally():
    def answer(request):  # right for the words whose last digit a demo has shown
        shown = {message.content[-1] for message in request.prompt.messages}
        return echo(request) if request.text[-1] in shown | {"0", "1"} else "?"

    def search(**options):
        llm, optimizer = strop.scripted(answer), strop.BootstrapFewShotWithRandomSearch()
        rows = words(*range(100, 160))
        tuned = strop.compile(ECHO, optimizer, trainset=rows, metric=MATCH, llm=llm, **options)
        return tuned.state(), len(llm.requests), len({r.prompt.digest for r in llm.requests})

    state, _, programs = local = search()
    assert search(concurrency=RAY) == local
    assert state != ECHO.state() and programs > 3


def test_what_cannot_be_pickled_is_refused_before_any_call():
    lock, llm = threading.Lock(), strop.scripted(echo)
    with pytest.raises(strop.ConfigError, match="A metric cannot be sent.*_thread.lock"):
        strop.evaluate(ECHO, words(1), lambda p, e: bool(lock), llm=llm, concurrency=RAY)
    program = strop.module_fn("word -> answer", lambda word: lock and ECHO(word=word))
    with pytest.raises(strop.ConfigError, match="The program.* cannot be sent.*_thread.lock"):
        strop.evaluate(program, words(1, 2, 3), MATCH, llm=llm, concurrency=ONE_WORKER)
    assert llm.requests == []


def test_an_apps_own_calls_are_traced_and_swapped_on_a_worker_but_take_no_budget():
    def app(word):
        import requests

        body = {"model": "m", "messages": [{"role": "user", "content": f"Say: {word}"}]}
        return requests.post(url, json=body).json()["choices"][0]["message"]["content"]

    with stand_in.serve(lambda call: call.text) as server:
        url = f"{server.url}/chat/completions"
        program = strop.module_fn("word -> answer", app, prompts={"ask": "Say: {word}"})
        program = program.update({"prompts.ask": "{word}"})
        result = strop.evaluate(program, words(1, 2), MATCH, concurrency=ONE_WORKER)
        assert (result.scores, result.spent.total_tokens) == ([1, 1], 30)
        with pytest.raises(strop.ConfigError, match="budget cannot be kept.*Ray"):
            budget = strop.Budget(max_calls=9)
            strop.evaluate(program, words(1, 2, 3), MATCH, concurrency=ONE_WORKER, budget=budget)
        assert len(server.calls) == 3
