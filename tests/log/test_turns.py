"""A log holds each turn once, and gives every call its whole conversation back."""

import openai
import pytest
from stand_in import completion, serve

import strop


def page(number: int) -> str:
    return "word " * 40


def agent(turns):
    def play(request):
        done = len(request.messages) >= 2 * turns
        return "x" if done else strop.ToolCall(str(len(request.messages)), "page", '{"number": 1}')

    return strop.react("brief -> answer", tools=[page], max_iterations=99), strop.scripted(play)


def talk(turns):
    bot = strop.module("history: history, message -> reply")
    user = strop.scripted("word " * 40)
    return strop.conversation(bot, user=user, max_turns=turns), strop.scripted("word " * 40)


@pytest.mark.parametrize("make", [agent, talk])
def test_a_log_grows_with_the_turns(make):
    sizes = []
    for turns in (5, 50):
        program, llm = make(turns)
        run = strop.evaluate(program, [{"brief": "Go."}], lambda p, e: 1, llm=llm)
        sizes.append(run.log_path.stat().st_size)
    assert sizes[1] < 11 * sizes[0]
    calls = [e for e in strop.read_log(run.log_path).trace(1).events if e.kind == "model"]
    assert [call.messages[:-1] for call in calls] == [list(r.messages) for r in llm.requests]


def test_so_does_that_of_an_app_that_calls_its_sdk():
    def size(turns):
        user = strop.scripted("word " * 40)
        chat = strop.conversation(bot, user=user, max_turns=turns)
        run = strop.evaluate(chat, [{"brief": "Go."}], lambda p, e: 1)
        assert run.get_cost().calls.to_dict() == {"solver": turns, "judge": 0, "user": turns}
        return run.log_path.stat().st_size

    def bot(messages):
        return client.chat.completions.create(model="test", messages=messages).choices[0].message

    with serve(lambda call: completion("word " * 40)) as server:
        client = openai.OpenAI(base_url=server.url, api_key="placeholder")
        assert size(30) < 11 * size(3)
