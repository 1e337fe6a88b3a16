"""Credentials stay out of what strop writes, and never change what is scored or loaded."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stand_in import serve

import strop
from strop.runtime import secrets

ECHO = strop.module("q -> answer")
MATCH = strop.detect_exact()
KEY = "sk-live-7Hq2x9LmA4vB"


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_known", {})
    monkeypatch.setattr(secrets, "_keys", {})


def written(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).decode(
        "latin-1"
    )


@pytest.mark.parametrize(
    "key", ["not-needed", "lm-studio", "12345678", "token-abc123", "sk-no-key-required"]
)
def test_a_placeholder_key_changes_no_answer_log_or_saved_program(key):
    with serve() as server:
        program = strop.module(
            "q -> answer", instructions=f"Say {key}.", llm=server.llm(api_key=key)
        )
        run = strop.evaluate(program, [{"q": key, "target": key}], MATCH)
    assert (run.scores, strop.read_log(run.log_path).get_samples().result[0]) == ([1], key)
    program.save("p.json")
    assert ECHO.load("p.json").instructions == program.instructions


def test_an_answer_with_a_real_key_is_scored_as_it_came_and_stored_nowhere(tmp_path):
    with serve(lambda call: {"answer": KEY}) as server:
        run = {"llm": server.llm(api_key=KEY), "resume": True}
        task = strop.Task(ECHO, [{"q": "?"}], lambda p, e: p.answer == KEY, **run)
        assert task.eval().scores == task.eval().scores == task.score().scores == [1]
    with pytest.raises(strop.StorageError, match="hold an API key"):
        ECHO.update({"instructions": f"Use {KEY}."}).save("p.json")
    assert KEY not in written(tmp_path)


@pytest.mark.parametrize(
    ("settings", "secret"),
    [
        ({"aws_secret_access_key": "correcthorse"}, "correcthorse"),
        ({"user": KEY}, KEY),
        ({"gateway": {"upstream": [{"accessToken": "open-sesame"}]}}, "open-sesame"),
        ({"route": {"X-Pass": "Bearer open-sesame"}}, "open-sesame"),
        ({"store": "postgres://me:hunter22@db/x"}, "hunter22"),
    ],
)
def test_a_credential_in_any_setting_is_sent_but_not_written(settings, secret, tmp_path):
    rows = [{"q": "a", "target": "a"}]
    with serve(lambda call: {"answer": "a", "reasoning": "", "verdict": "correct"}) as server:
        llm = server.llm(**settings)
        own = strop.module("q -> answer", llm=server.llm(), settings=settings)
        for program in (ECHO.update({"llm": llm}), own):
            run = strop.evaluate(program, rows, strop.model_graded_qa(scorer_chat=llm))
            assert strop.evaluate(program, rows, MATCH, resume=run).scores == [1]
            assert secret in json.dumps(server.calls[-1].body)
            program.save("p.json")
            assert program.load("p.json") == program
            assert secret not in written(tmp_path) + repr(llm) + str(run)


def test_ordinary_settings_are_saved_as_they_are():
    settings = {"prompt_cache_key": "triage-2027-v1", "eos_token": "<|endoftext|>", "stop": ["END"]}
    strop.module("q -> answer", settings=settings).save("p.json")
    assert ECHO.load("p.json").settings == settings


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("CRM_API_KEY", KEY, KEY),
        ("DB_PASSWORD", "correcthorse", "correcthorse"),
        ("DATABASE_URL", "postgres://me:hunter22@db/x", "hunter22"),
    ],
)
def test_a_credential_quoted_from_the_environment_is_not_written(
    name, value, secret, monkeypatch, tmp_path
):
    def app(q):
        monkeypatch.setenv(name, value)
        raise RuntimeError(f"Cannot connect with {value}")

    run = strop.evaluate(strop.module_fn("q -> a", app), [{"q": "a", "target": "a"}], MATCH)
    assert "Cannot connect" in str(run) and secret not in str(run) + written(tmp_path)


@given(st.text("abcXYZ019+/=_-", max_size=20), st.text(max_size=20))
def test_a_key_is_found_however_it_is_escaped(tail, around):
    secrets.remember(key := KEY + tail)
    for spelled in (key, quote(key, safe=""), key.replace("/", "\\/")):
        line = secrets.redact_keys(json.dumps([f"{around} {spelled}", 1]).encode())
        assert json.loads(line) == [f"{around} [redacted]", 1]
