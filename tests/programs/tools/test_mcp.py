import asyncio
import json
import os
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import cloudpickle
import pytest
import uvicorn
from mcp.server import MCPServer

import strop

COMMAND = [sys.executable, Path(__file__).with_name("mcp_server.py")]


@pytest.fixture(scope="module")
def tools():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OUR_KEY", "secret")
        with strop.mcp_tools(COMMAND, env={"GIVEN": "yes"}) as served:
            yield served


def relay(tools, tool, /, **arguments):
    """An agent that makes one call, and answers with what it is told."""

    def script(request):
        told = request.turns[-1].role == "tool"
        return (
            {"answer": request.text} if told else strop.ToolCall("1", tool, json.dumps(arguments))
        )

    return strop.react("question -> answer", tools=tools, llm=strop.scripted(script))


def told(tools, tool, /, **arguments):
    return relay(tools, tool, **arguments)(question="q").answer


async def test_a_servers_tools_work_from_sync_code_async_code_and_a_run(tools):
    agent = relay(tools, "math_add", a=2, b=3)
    spec = next(spec for spec in agent.prompt.tools if spec.name == "math_add")
    assert (spec.description, spec.parameters["required"]) == ("Add two numbers.", ["a", "b"])
    assert agent(question="q").answer == (await agent.acall(question="q")).answer == "5"
    rows = [{"question": str(n), "target": "5"} for n in range(10)]
    assert strop.evaluate(agent, rows, strop.detect_exact()).mean_score == 1


def test_errors_and_bad_arguments_go_back_to_the_model(tools):
    assert "not today" in told(tools, "refuse")
    assert "$.b: 'x' is not of type 'integer'" in told(tools, "math_add", a=1, b="x")


def test_the_server_gets_the_given_variables_and_not_ours(tools):
    assert told(tools, "variable", name="GIVEN") == "yes"
    assert told(tools, "variable", name="OUR_KEY") == "unset"


def test_a_server_that_dies_fails_the_call_and_is_started_again(tools):
    before = told(tools, "pid")
    with pytest.raises(strop.ProviderError, match="MCP server failed"):
        told(tools, "crash")
    assert told(tools, "pid") != before


def test_a_pickled_agent_starts_its_own_server(tools):
    agent = relay(tools, "pid")
    copy = cloudpickle.loads(cloudpickle.dumps(agent.update({"llm": None})))
    with strop.using(agent.llm):
        assert copy(question="q").answer != agent(question="q").answer


async def test_the_server_ends_with_the_block():
    async with strop.mcp_tools(COMMAND, only=["pid"]) as served:
        agent = relay(served, "pid")
        pid = int((await agent.acall(question="q")).answer)
    assert [spec.name for spec in agent.prompt.tools] == ["pid"]
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    with pytest.raises(strop.ConfigError, match="closed"):
        await agent.acall(question="q")


def in_process():
    server = MCPServer("here", log_level="CRITICAL")

    @server.tool()
    async def hang() -> str:
        await asyncio.sleep(60)
        return "late"

    @server.tool()
    def double(n: int) -> int:
        return 2 * n

    return server


@contextmanager
def over_http(listener):
    app = in_process().streamable_http_app()
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


def test_a_server_is_reached_over_http_and_a_wrong_address_is_not_repeated():
    with socket.create_server(("127.0.0.1", 0)) as listener, over_http(listener) as address:
        with strop.mcp_tools(f"{address}/mcp") as served:
            rows = [{"question": str(n), "target": "42"} for n in range(5)]
            agent = relay(served, "double", n=21)
            assert strop.evaluate(agent, rows, strop.detect_exact()).mean_score == 1
            assert "not of type 'integer'" in told(served, "double", n="x")
        with pytest.raises(strop.AccessError, match="Cannot connect") as refusal:
            list(strop.mcp_tools(f"{address}/elsewhere?key=hush"))
    assert "hush" not in str(refusal.value)


def test_a_tool_that_hangs_times_out():
    with strop.mcp_tools(in_process(), timeout=0.3) as served, pytest.raises(strop.TimedOutError):
        told(served, "hang")


def test_mistakes_show_before_any_model_call(tmp_path):
    with pytest.raises(strop.ConfigError, match="as a list"):
        strop.mcp_tools("python server.py")
    with pytest.raises(strop.ConfigError, match="Did you mean 'hang'"):
        relay(strop.mcp_tools(in_process(), only=["hung"]), "hang")
    with pytest.raises(strop.AccessError, match="Cannot connect"):
        relay(strop.mcp_tools([tmp_path / "missing"]), "hang")
