"""Tuning the prompts of an app that is not written in strop."""

import json
from pathlib import Path

import jinja2
import pytest
import requests
from apps import serve

import strop

PROMPT = "Route the ticket.\nTicket: {{ ticket }}\n"
ROWS = [{"ticket": f"t{n}", "target": "sales"} for n in range(60)]
QUIET = {"progress": False}


@pytest.fixture
def server():
    with serve(lambda body: "sales" if "Say sales." in json.dumps(body) else "support") as server:
        yield server


def send(server, text):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    reply = requests.post(f"{server.url}/v1/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"]


def start_app(server):
    """It reads its prompt once, as at import."""
    template = jinja2.Template(Path("route.jinja").read_text())
    return lambda ticket: send(server, template.render(ticket=ticket))


@pytest.fixture
def app(server):
    Path("route.jinja").write_text(PROMPT)
    prompts = {"route": Path("route.jinja")}
    return strop.module_fn("ticket -> desk", start_app(server), prompts=prompts)


def writer(text):
    return strop.scripted(lambda request: dict.fromkeys(request.schema["properties"], text))


OPTIMIZERS = {
    "GEPA": strop.GEPA,
    "Omni": strop.Omni,
    "COPRO": lambda llm: strop.COPRO(prompt_model=llm, breadth=2, depth=1),
    "MIPROv2": lambda llm: strop.MIPROv2(prompt_model=llm, num_candidates=2),
    "SIMBA": lambda llm: strop.SIMBA(prompt_model=llm, max_steps=1, bsize=4, num_candidates=2),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_tuned_text_makes_the_app_alone_send_what_was_scored(name, app, server):
    optimizer = OPTIMIZERS[name](writer("Say sales."))  # which loses the placeholder
    tuned = strop.compile(
        app, optimizer, ROWS[:8], strop.detect_match(), valset=ROWS[8:16], **QUIET
    )
    assert (
        "Say sales." in tuned.prompts["route"] and "Ticket: {{ ticket }}" in tuned.prompts["route"]
    )
    assert app.prompts == {"route": PROMPT}

    scored = list(server.bodies)
    Path("route.jinja").write_text(tuned.prompts["route"])
    alone, start = start_app(server), len(scored)
    assert {alone(row["ticket"]) for row in ROWS[:16]} == {"sales"}
    with_the_text = [body for body in scored if "Say sales." in str(body)]
    assert with_the_text and all(body in server.bodies[start:] for body in with_the_text)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_proposal_that_invents_a_placeholder_is_dropped(name, app, server):
    optimizer = OPTIMIZERS[name](writer("Say sales. {{ ticket }} {{ customer }}"))
    tuned = strop.compile(
        app, optimizer, ROWS[:8], strop.detect_match(), valset=ROWS[8:12], **QUIET
    )
    assert tuned.prompts["route"] == PROMPT and "customer" not in json.dumps(server.bodies)


def test_a_parameter_gets_the_text(server):
    def route(ticket, guide):
        return send(server, guide.upper().replace("SAY SALES", "Say sales") + ticket)

    app = strop.module_fn("ticket -> desk", route, prompts={"guide": "Route it."})
    optimizer = strop.GEPA(writer("Say sales."))
    tuned = strop.compile(
        app, optimizer, ROWS[:8], strop.detect_match(), valset=ROWS[8:12], **QUIET
    )
    assert "Say sales." in tuned.prompts["guide"] and tuned(ticket="t").desk == "sales"


def test_update_save_and_load_reach_a_prompt_also_inside_a_program(app):
    text = "Say sales. {{ ticket }}\n"
    changed = app.update({"prompts.route": text})
    assert (app(ticket="t").desk, changed(ticket="t").desk) == ("support", "sales")
    changed.save("app.json")
    assert app.load("app.json").prompts == {"route": text}
    nested = strop.frozen(app).update({"module.prompts.route.instructions": text})
    assert strop.evaluate(nested, ROWS[:2], strop.detect_match(), **QUIET).scores == [1, 1]
    with pytest.raises(strop.ConfigError, match=r"only the placeholders .*\{\{ ticket \}\}"):
        app.update({"prompts.route": "For {{ customer }}."})


def test_a_prompt_that_is_never_sent_is_an_error_before_any_proposal(app, server):
    wrong = strop.module_fn("ticket -> desk", app.function, prompts={"route": "Sort the ticket."})
    llm = writer("Say sales.")
    with pytest.raises(strop.ConfigError, match="Sort the ticket.*no request.*Route the ticket"):
        strop.compile(wrong, strop.GEPA(llm), ROWS, strop.detect_match(), **QUIET)
    assert not llm.requests
    with pytest.warns(UserWarning, match="never sent"):
        changed = wrong.update({"prompts.route": "Say sales."})
        strop.evaluate(changed, ROWS[:1], strop.detect_match(), **QUIET)


def test_an_optimizer_of_demos_says_that_prompts_take_none(app):
    with pytest.raises(strop.ConfigError, match="writes instructions"):
        strop.compile(app, strop.BootstrapFewShot(), ROWS, strop.detect_match(), **QUIET)


@pytest.mark.parametrize(
    ("prompts", "problem"),
    [
        ({"p": Path("missing.txt")}, "Cannot read"),
        ({"p": 3}, "text or a Path"),
        ({"ticket": "Route it."}, "no input's"),
        ({"p": "{ticket}"}, "no words"),
        ("Route it.", "a dict"),
    ],
)
def test_prompts_that_cannot_work_are_refused(prompts, problem):
    with pytest.raises(strop.ConfigError, match=problem):
        strop.module_fn("ticket -> desk", lambda ticket: "", prompts=prompts)


def test_a_predictors_template_fills_jinjas_plain_placeholders_and_refuses_the_rest():
    ask = strop.module("question -> answer", template='{{ question }} {{"a": 1}} {{{question}}}')
    assert ask.render(question="Why?").messages[-1].content == 'Why? {"a": 1} {Why?}'
    for template in ("{{question}}", "{{ question | upper }}", "{% if x %}y{% endif %}", "{{ q }}"):
        with pytest.raises(strop.ConfigError, match="The template"):
            strop.module("question -> answer", template=template)
