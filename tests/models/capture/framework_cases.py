"""Apps on LangChain, LiteLLM and pydantic-ai. `test_frameworks.py` runs this as a script."""

import sys

import strop

MODEL, ROWS = "gpt-4o-mini", [{"question": "q", "target": "Hello"}]
SYSTEM = "Be kind."


def run(function, text=SYSTEM):
    app = strop.module_fn("question -> answer", function, prompts={"system": SYSTEM})
    app = app.update({"prompts.system": text})
    return strop.evaluate(app, ROWS, strop.detect_match(), progress=False)


assert run(lambda question: "Hello").scores == [1]
loaded = {"httpx", "httpx2", "requests", "aiohttp", "strop.models.capture.call"} & set(sys.modules)
assert not loaded, f"A program that uses no SDK has loaded {loaded}."

from apps import KEY, serve  # noqa: E402


def find(order: int) -> str:
    """Where an order is."""
    return "Leeds"


def model(body):
    used = any(turn["role"] == "tool" for turn in body["messages"])
    return [("c1", "find", {"order": 7})] if body.get("tools") and not used else "Hello"


def turns(question):
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]


def chat_openai():
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODEL, base_url=server.url, api_key=KEY, stream_usage=True)


def graph():
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    llm = chat_openai().bind_tools([find])
    steps = StateGraph(MessagesState)
    steps.add_node("ask", lambda state: {"messages": [llm.invoke(state["messages"])]})
    steps.add_node("tools", ToolNode([find]))
    steps.add_edge(START, "ask").add_edge("tools", "ask")
    return steps.add_conditional_edges("ask", tools_condition).compile()


def langchain_stream(question):
    return "".join(chunk.content for chunk in chat_openai().stream(turns(question)))


def langgraph_agent(question):
    return graph().invoke({"messages": turns(question)})["messages"][-1].content


async def langgraph_async_agent(question):
    return (await graph().ainvoke({"messages": turns(question)}))["messages"][-1].content


def litellm_sync(question):
    import litellm

    reply = litellm.completion(MODEL, turns(question), api_base=server.url, api_key=KEY)
    return reply.choices[0].message.content


async def litellm_async_stream(question):
    import litellm

    name = "anthropic/claude-haiku-4-5"
    chunks = await litellm.acompletion(
        name, turns(question), api_base=server.url, api_key=KEY, stream=True
    )
    return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])


def pydantic_agent(**options):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    llm = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=server.url, api_key=KEY))
    return Agent(llm, instructions=SYSTEM, **options)


def pydantic_ai_agent(question):
    return pydantic_agent(tools=[find]).run_sync(question).output


async def pydantic_ai_stream(question):
    async with pydantic_agent().run_stream(question) as result:
        return await result.get_output()


APPS = [langchain_stream, langgraph_agent, langgraph_async_agent, litellm_sync]
APPS += [litellm_async_stream, pydantic_ai_agent, pydantic_ai_stream]

with serve(model) as server:
    for app in APPS:
        server.bodies.clear()
        text, tools = f"Be brief, {app.__name__}.", app.__name__.endswith("agent")
        first, again = run(app, text), run(app, text)
        assert first.scores == again.scores == [1], (app, first, again)
        assert len(server.bodies) == first.spent.calls == again.usage.calls == 1 + tools, app
        assert first.spent.cost > 0 and again.trace(1).metadata.tool_calls == tools, app
        assert all(text in str(body) and SYSTEM not in str(body) for body in server.bodies), app
