import csv
import io
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import strop
from strop.cli import app
from strop.viewer.spreadsheet import export_csv

COPY = strop.module_fn("q -> a", lambda q: q)


def exported(result, delimiter=","):
    text = export_csv(result, "out.csv").read_bytes().decode("utf-8-sig")
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))


def by_column(result):
    header, *lines = exported(result)
    return dict(zip(header, map(list, zip(*lines, strict=True)), strict=True))


def run(texts, metric=lambda prediction, expected: -0.5, **options):
    return strop.evaluate(COPY, [{"q": text} for text in texts], metric, **options)


def test_text_that_would_run_gets_an_apostrophe():
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "  =1", "\n=1", "＝1"]
    assert all(cell.startswith("'") for cell in by_column(run(texts))["result"])


def test_numbers_and_ordinary_text_are_left_alone():
    texts = ["-5", "-1.5e-3", "+44", "a = b", 'é, "q"', "steps:\n- one\n- two", "x; y"]
    columns = by_column(run(texts))
    assert columns["result"] == texts
    assert set(columns["score"]) == {"-0.5"}


def test_headers_and_ids_cannot_run_either():
    rows = [{"id": "=A1", "q": "x", "=HYPERLINK(1)": -3}]
    columns = by_column(strop.evaluate(COPY, rows, lambda prediction, expected: 1))
    assert (columns["id"], columns["'=HYPERLINK(1)"]) == (["'=A1"], ["-3"])


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('=+-@(|;,"\r\n\t a1', max_size=8), min_size=1, max_size=20))
def test_no_cell_calls_anything_with_either_list_separator(starts):
    result = run([f"{start}f(1)" for start in starts], log=False)
    for delimiter in ",;":
        cells = [cell for line in exported(result, delimiter) for cell in line]
        assert [cell for cell in cells if re.match(r"\s*([=@]|[+-][^\r\n;]*[(|])", cell)] == []


def test_unknown_cost_is_empty_and_a_partial_run_says_so():
    rows, program = [{"q": f"{n}", "a": "x"} for n in range(5)], strop.module("q -> a")
    options = {"llm": strop.scripted("x"), "budget": strop.Budget(max_calls=2)}
    columns = by_column(strop.evaluate(program, rows, strop.detect_match(), **options))
    assert (columns["cost"], columns["run_status"]) == (["", ""], ["partial", "partial"])
    assert "run_status" not in by_column(run(["x"]))


def test_the_command_writes_each_form_and_prints_its_path(tmp_path):
    log = str(run(["x"]).log_path)
    done = CliRunner().invoke(app, ["export", log, "--csv", "a.csv", "--html", "a.html"])
    assert done.stdout.split() == ["a.csv", "a.html"]
    assert (tmp_path / "a.csv").read_text("utf-8-sig").startswith('"id","epoch","q","result"')
    assert (tmp_path / "a.html").read_text("utf-8").startswith("<!doctype html>")


def test_the_command_names_the_files_that_it_could_not_read(command, logs):
    run(["x"])
    (logs / "broken.jsonl").write_text("{")
    code, _, said = command("export", logs, "--html", "a.html")
    assert not code and "Left out broken.jsonl" in said


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("LOG", "Say what to write"),
        ("LOG LOG --csv a.csv", "takes one log"),
        ("LOG --html LOG", "is named like a log"),
        ("missing --html a.html", "There is no log or folder"),
        ("notes.txt --html a.html", "does not begin like a strop log"),
        ("empty --html a.html", "There are no logs in empty"),
    ],
)
def test_the_command_refuses_what_makes_no_sense(arguments, problem, tmp_path):
    log = str(run(["x"]).log_path)
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "empty").mkdir()
    words = [log if word == "LOG" else word for word in arguments.split()]
    with pytest.raises(strop.StropError, match=problem):
        CliRunner().invoke(app, ["export", *words], catch_exceptions=False)
