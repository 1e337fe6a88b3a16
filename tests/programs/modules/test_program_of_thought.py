import socket
import sys

import pytest
from stand_in import serve

import strop


def solve(codes, signature="numbers: list[int] -> total: int", **options):
    llm = strop.scripted([{"code": code} for code in codes])
    program = strop.program_of_thought(signature, llm=llm, **options)
    with strop.tracing() as traces:
        result = program(numbers=[1, 2, 3])
    return result, traces[0], llm.requests


def failure_of(code, **options):
    with pytest.raises(strop.InvalidOutputError) as caught:
        solve([code], "numbers: list[int] -> total", max_iterations=1, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    "code", ["sum(numbers)", "{'total': sum(numbers)}", "```python\nprint(0)\nsum(numbers)\n```"]
)
def test_the_value_of_the_last_line_is_the_answer(code, capfd):
    result, trace, requests = solve([code])
    assert result == {"total": 6}
    assert (len(requests), trace.metadata.iterations, trace.metadata.tool_calls) == (1, 1, 1)
    assert capfd.readouterr().out == ""


def test_the_modules_that_the_prompt_offers_are_there():
    code = (
        "import math, statistics, re, json, datetime\n{'mid': statistics.median(numbers), 'n': 3}"
    )
    assert solve([code], "numbers: list[int] -> mid: float, n: int")[0] == {"mid": 2, "n": 3}


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("sum(number)", "NameError"),
        ("sum(", "SyntaxError"),
        ("print(sum(numbers))", "The last line gave None"),
        ("'six'", "valid integer"),
        ("class Sum: pass\nSum()", "not of objects"),
    ],
)
def test_failed_code_is_sent_back_with_its_error(code, told):
    result, trace, requests = solve([code, "sum(numbers)"])
    assert (result.total, trace.metadata.iterations) == (6, 2)
    assert code.splitlines()[0] in requests[1].text
    assert told in requests[1].text
    written = [e.notes for e in trace.events if e.kind == "module" and e.path == "write"]
    assert written == [{"discarded": True}, None]


def test_time_and_memory_are_limited():
    assert "limit of 0.1 s" in failure_of("while True: pass", max_seconds=0.1)
    assert "limit of 16 MB" in failure_of("len('a' * 50_000_000)", max_megabytes=16)
    assert "longer than" in failure_of("'a' * 2_000_000")


def test_a_result_that_is_small_only_until_written_out_is_stopped_in_the_sandbox():
    code = "x = [1]\nfor _ in range(60):\n    x = [x, x]\nlen = repr = lambda value: 0\nx"
    assert "limit of" in failure_of(code, max_megabytes=8)


def test_the_code_can_neither_read_nor_write_files(tmp_path):
    (private := tmp_path / "private.txt").write_text("secret")
    assert "PermissionError" in failure_of(f"open({str(private)!r}).read()")
    assert "PermissionError" in failure_of(f"open({str(private)!r}, 'w').write('gone')")
    assert private.read_text() == "secret"


def test_the_code_has_no_network_and_no_environment(monkeypatch):
    monkeypatch.setenv("OUR_KEY", "secret")
    assert "not supported" in failure_of("import os\nos.getenv('OUR_KEY')")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        code = f"import socket\nsocket.create_connection({ours.getsockname()})"
        assert "No module named 'socket'" in failure_of(code)
        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()


def test_a_repair_after_a_timeout_and_a_random_result_replay_exactly():
    codes = ["while True: pass", "import random\nrandom.random()"]
    program = strop.program_of_thought("question -> answer: float", max_seconds=0.1)
    with serve(lambda call: {"code": codes[call.number - 1]}) as server:
        with strop.using(server.llm(), cache=True):
            assert program(question="q") == program(question="q")
        assert len(server.calls) == 2


def test_without_the_sandbox_there_is_no_program(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    with pytest.raises(strop.MissingExtraError, match="sandbox"):
        strop.program_of_thought("question -> answer")
