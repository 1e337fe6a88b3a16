import random
import threading
import time

import strop
from strop.runtime.concurrency import threads

ECHO = strop.scripted(lambda request: request.turns[-1].content.removeprefix("text: "))
ROWS = [{"text": f"row {n}", "target": f"row {n}"} for n in range(200)]


def run(forward, concurrency=40):
    class Program(strop.Module):
        step: strop.Module = strop.module("text -> answer")

        def forward(self, text):
            return {"answer": forward(self.step, text)}

    def metric(prediction, expected):
        return prediction.answer == expected.target

    options = {"llm": ECHO, "concurrency": concurrency, "progress": False}
    return strop.evaluate(Program(), ROWS, metric, **options)


def test_a_thread_that_blocks_holds_up_no_other():
    before, after = (threading.Barrier(40, timeout=20) for _ in range(2))

    def forward(step, text):
        before.wait()
        answer = step(text=text)
        after.wait()
        return answer.answer

    assert run(forward).mean_score == 1


def test_each_row_gets_its_own_reply_however_its_code_waits():
    def forward(step, text):
        rng = random.Random(text)
        for _ in range(rng.randint(1, 4)):
            time.sleep(rng.choice([0, 0, 0.002]))
            text = step(text=text).answer
        return text

    assert run(forward).scores == [1] * len(ROWS)


def test_rows_wait_their_turn_where_the_system_allows_few_threads(monkeypatch):
    threads.threads.loop()
    start, allowed = threads._start, [1, 2]

    def limited(*arguments):
        if not allowed:
            raise RuntimeError("can't start new thread")
        allowed.pop()
        start(*arguments)

    def forward(step, text):
        time.sleep(0.005)
        return text

    monkeypatch.setattr(threads, "_start", limited)
    assert run(forward, concurrency=200).mean_score == 1
