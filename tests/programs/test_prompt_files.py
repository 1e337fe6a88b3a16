"""An app whose prompt file is tuned and then written back."""

from pathlib import Path

import pytest
import requests
from apps import serve

import strop

OLD = "Route the ticket. Be kind."


def app_on(server, read):
    def route(ticket):
        turns = [{"role": "system", "content": read()}, {"role": "user", "content": ticket}]
        body = {"model": "m", "messages": turns}
        reply = requests.post(f"{server.url}/v1/chat/completions", json=body)
        return reply.json()["choices"][0]["message"]["content"]

    Path("route.txt").write_text(OLD)
    return strop.module_fn("ticket -> desk", route, prompts={"route": Path("route.txt")})


@pytest.mark.parametrize("read", [Path("route.txt").read_text, lambda: OLD], ids=["often", "once"])
@pytest.mark.parametrize("new", [f"{OLD} Say sales.", "Route the ticket.", "Say sales."])
def test_each_program_sends_its_own_text_after_the_file_is_rewritten(read, new):
    with serve(lambda body: body["messages"][0]["content"]) as server:
        app = app_on(server, read)
        tuned = app.update({"prompts.route": new})
        Path("route.txt").write_text(new)
        assert (app(ticket="t").desk, tuned(ticket="t").desk) == (OLD, new)


def test_the_default_chain_tunes_an_app():
    def answer(body):
        return "sales" if "Say sales." in str(body) else "support"

    rows = [{"ticket": f"t{n}", "target": "sales"} for n in range(12)]
    llm = strop.scripted(lambda request: dict.fromkeys(request.schema["properties"], "Say sales."))
    with serve(answer) as server:
        app, chain = app_on(server, lambda: OLD), strop.BetterTogether()
        tuned = strop.compile(app, chain, rows[:8], strop.detect_match(), valset=rows[8:], llm=llm)
    assert tuned.prompts["route"] == "Say sales."


def test_a_new_text_that_the_app_has_not_read_gives_no_verdict():
    rows = [{"ticket": f"t{n}", "target": "sales"} for n in range(20)]
    with serve(lambda body: "sales") as server:
        app = app_on(server, lambda: OLD)
        before = strop.evaluate(app, rows, strop.detect_match())
        Path("route.txt").write_text("Say support.")
        stale = strop.module_fn(
            "ticket -> desk", app.function, prompts={"route": Path("route.txt")}
        )
        after = strop.read_log(strop.evaluate(stale, rows, strop.detect_match()).log_path)
    assert "prompts.route was in no request" in str(after)
    assert strop.compare(before, after).verdict == "incomparable"
    assert strop.compare(after, after).verdict == "inconclusive"


def test_a_run_is_named_for_the_model_that_the_app_called():
    rows, unused = [{"ticket": "t", "target": "sales"}], strop.scripted("support")
    with serve(lambda body: "sales") as server:
        app = app_on(server, lambda: OLD)
        a, b = (strop.evaluate(app, rows, strop.detect_match(), llm=m) for m in (None, unused))
    assert b.to_dict()["model"].endswith("/m") and "scripted was not used" in str(b)
    assert strop.compare(a, b).changes == []
