import json

import pytest
from sorting_world import outputs_of

import strop

ROWS = [{"brief": "You want order 7 refunded."}]


def customer(turns=2, **options):
    def play(request):
        said = sum(turn.role == "assistant" for turn in request.messages)
        return {"message": f"Ask {said + 1}" if said < turns else None}

    return strop.scripted(play, **options)


def refund(order: int) -> str:
    """Refund an order."""
    return "refunded"


def agent_model(request):
    if request.messages[-1].role == "user":
        return strop.ToolCall("1", "refund", '{"order": 7}')
    return "Done."


AGENT = strop.react("history: history, message -> reply", tools=[refund])


def finished(prediction, expected):
    return prediction.messages[-1].content == "Done."


def test_a_program_remembers_its_tools_and_the_user_never_sees_them():
    user, llm = customer(), strop.scripted(agent_model)
    with strop.using(llm):
        messages = strop.conversation(AGENT, user=user)(**ROWS[0]).messages
    assert [turn.role for turn in messages] == ["user", "assistant", "tool", "assistant"] * 2
    assert json.loads(messages[2].call.arguments) == {"order": 7}
    assert "refunded" in [turn.content for turn in llm.requests[2].messages]
    system, _, *seen = user.requests[1].messages
    assert "order 7" in system.content and not any("order 7" in r.text for r in llm.requests)
    assert [(turn.role, turn.content) for turn in seen] == [
        ("assistant", "Ask 1"),
        ("user", "Done."),
    ]


@pytest.mark.parametrize(
    "shape",
    [
        lambda messages, text: text,
        lambda messages, text: {"role": "assistant", "content": text},
        lambda messages, text: [*messages, {"role": "assistant", "content": text}],
    ],
)
def test_a_function_gets_openai_messages_and_its_columns(shape):
    def bot(messages, plan):
        return shape(messages, f"{plan} {messages[-1]['content']} of {len(json.dumps(messages))}")

    chat = strop.conversation(bot, user=customer(9), max_turns=2)
    said = [turn.content.partition(" of")[0] for turn in chat(**ROWS[0], plan="Pro").messages]
    assert said == ["Ask 1", "Pro Ask 1", "Ask 2", "Pro Ask 2"]


def test_the_user_is_a_role_of_its_own():
    def replying(said, ms, cost):
        return strop.Reply(
            strop.Message("assistant", said), strop.Usage(1, 1, 1, cost=cost), latency_ms=ms
        )

    user = strop.scripted(lambda request: replying('{"message": "More"}', 1000, 8))
    llm = strop.scripted(lambda request: replying('{"reply": "Done."}', 10, 1))
    chat = strop.conversation(strop.module("history: history -> reply"), user=user, max_turns=2)
    cost = strop.metric_with_trace(lambda p, e, program_trace: program_trace.metadata.cost)
    run = strop.read_log(strop.evaluate(chat, ROWS, cost, llm=llm).log_path)
    assert (run.mean_score, run.trace(1).latency_ms) == (2, 20)
    assert run.get_cost().cost.to_dict() == {"solver": 2, "judge": 0, "user": 16}
    assert sum(event.kind == "model" for event in run.trace(1).user_events) == 2
    capped = strop.evaluate(chat, ROWS, cost, llm=llm, budget=strop.Budget(max_calls=3))
    assert (capped.status, capped.spent.calls) == ("partial", 3)


@pytest.mark.parametrize("fault", [{"mood": "bad"}, {"message": None}, ValueError("oops")])
def test_a_fault_of_the_user_is_not_the_bots_and_is_run_again(fault):
    good, broken = customer(), True
    user = strop.scripted(
        lambda r: fault if broken and "8" in r.messages[0].content else good._function(r)
    )
    rows, chat = [*ROWS, {"brief": "Order 8."}], strop.conversation(AGENT, user=user)
    run = strop.evaluate(chat, rows, finished, llm=strop.scripted(agent_model))
    assert run.totals.lost == 1 and "simulated user" in run.get_samples().error[1]
    assert dict(run.totals.causes) == {"simulated user error": 1}
    broken, llm = False, strop.scripted(agent_model)
    run = strop.evaluate(chat, rows, finished, llm=llm, resume=run)
    assert (run.scores, len(llm.requests)) == ([1, 1], 4)


def test_an_optimizer_tunes_the_bot_alone():
    llm = strop.scripted(lambda r: "Done." if "Say done" in r.messages[0].content else "Hm.")
    advisor = strop.scripted(lambda request: dict.fromkeys(outputs_of(request), "Say done."))
    chat = strop.conversation(strop.module("history: history -> reply"), user=customer(1))
    rows = [{"brief": f"Order {n}."} for n in range(30)]
    tuned = strop.compile(chat, strop.GEPA(advisor), rows, finished, llm=llm, log=False)
    assert tuned.user is chat.user and tuned.bot.instructions == "Say done."
    assert not any("You play" in request.text for request in advisor.requests)
    assert strop.optimization_result(tuned).spend["user"].used.calls > 30


def test_a_bot_that_cannot_take_the_history_is_refused():
    with pytest.raises(strop.ConfigError, match="earlier turns"):
        strop.conversation(strop.module("question -> answer"), user=customer())


@pytest.mark.parametrize(("target", "expected"), [("Lima", 1), ("Ask", 0)])
def test_a_rule_reads_the_last_reply_of_a_simulated_or_stored_conversation(target, expected):
    chat = strop.conversation(lambda messages: "Lima", user=customer())
    stored = [{"role": "user", "content": "Ask"}, {"role": "assistant", "content": "Lima"}]
    rows = [{"brief": "Peru", "target": target}]
    for rule in (strop.detect_match(), strop.detect_includes(), strop.metric_contains(target)):
        run = strop.evaluate(chat, rows, rule)
        assert run.scores == strop.evaluate(chat, rows, rule, resume=run, replay=False).scores
        graded = strop.score([rows[0] | {"messages": stored}], rule, output="messages")
        assert run.scores == graded.scores == [expected]
