import enum

import pydantic
import pytest
from weighing import weighing

import strop

SPAM = strop.module("text -> spam: bool")
TOPIC = strop.module("text -> topic: enum('news', 'sport', 'tech')")
SHARES = {"news": 0.5, "sport": 0.3, "tech": 0.2}


@pytest.mark.parametrize(("threshold", "spam"), [(None, False), (0.31, False), (0.29, True)])
def test_a_bool_is_true_from_its_threshold_up(threshold, spam):
    with strop.using(llm := weighing("spam", lambda _: {True: 0.3, False: 0.7})):
        result = strop.with_decisions(SPAM, threshold=threshold)(text="Win!")
    assert result.spam is spam
    assert result.spam_probabilities == pytest.approx({"true": 0.3, "false": 0.7})
    assert [r.messages for r in llm.requests] == [SPAM.render(text="Win!").messages]


@pytest.mark.parametrize(
    ("settings", "topic"),
    [
        ({}, "news"),
        ({"weights": {"tech": 3}}, "tech"),
        ({"abstain_below": 0.6}, None),
        ({"abstain_below": 0.6, "weights": {"tech": 8}}, "tech"),
    ],
)
def test_weights_and_abstaining_decide_and_are_saved(settings, topic, tmp_path):
    strop.with_decisions(TOPIC, **settings).save(tmp_path / "p.json")
    loaded = strop.with_decisions(TOPIC, weights={"sport": 9}).load(tmp_path / "p.json")
    with strop.using(weighing("topic", lambda _: SHARES)):
        assert loaded(text="Hi").topic == topic


def test_metrics_read_the_decision_and_count_abstaining_as_wrong():
    llm = weighing("topic", lambda text: SHARES if text == "a" else {"news": 1})
    rows = [{"text": text, "target": "news"} for text in "ab"]
    program = strop.with_decisions(TOPIC, abstain_below=0.6)
    for metric in strop.detect_match(), strop.metric_recall("news"):
        assert strop.evaluate(program, rows, metric, llm=llm).mean_score == 0.5


@pytest.mark.parametrize(
    ("said", "shares"),
    [
        ({"runner_up": "tech", "probability": 0.8}, [0.02, 0.8, 0.18]),
        ({"runner_up": "sport", "probability": 0.8}, [0.1, 0.8, 0.1]),
        ({"runner_up": "tech", "probability": 0}, [0.332, 0.336, 0.332]),
    ],
)
def test_without_log_probabilities_the_model_states_them(said, shares):
    with strop.using(llm := strop.scripted(["sport", said])), strop.tracing() as traces:
        result = strop.with_decisions(TOPIC)(text="Hi")
    assert result.topic == "sport"
    assert list(result.topic_probabilities.values()) == pytest.approx(shares, abs=1e-3)
    assert llm.requests[1].messages[:2] == llm.requests[0].messages
    assert (traces[0].usage.calls, traces[0].events[0].notes) == (2, {"probabilities": "stated"})


def test_an_agent_states_its_probability_without_tools():
    def look() -> str:
        return "spam"

    script = [strop.ToolCall("1", "look", "{}"), True, {"runner_up": False, "probability": 0.9}]
    with strop.using(llm := strop.scripted(script)):
        result = strop.with_decisions(strop.react("text -> spam: bool", [look]))(text="Hi")
    assert result.spam_probabilities == pytest.approx({"true": 0.9, "false": 0.1})
    assert llm.requests[-1].prompt.settings["tool_choice"] == "none"


def test_an_enum_class_gives_its_member():
    Topic = enum.Enum("Topic", {name.upper(): name for name in SHARES})
    inputs, outputs = pydantic.create_model("I", text=str), pydantic.create_model("O", topic=Topic)
    typed = strop.module(strop.signature(inputs=inputs, outputs=outputs))
    with strop.using(weighing("topic", lambda _: SHARES)):
        assert strop.with_decisions(typed, weights={Topic.TECH: 3})(text="Hi").topic is Topic.TECH


@pytest.mark.parametrize(
    ("module", "settings", "message"),
    [
        (strop.module("a -> b"), {}, "bool or enum"),
        (strop.module("a -> b: bool, c: bool"), {}, r"one bool or enum output \(found: \['b', 'c'"),
        (strop.frozen(SPAM), {}, "the predictor that decides"),
        (TOPIC, {"threshold": 0.3}, "for a bool"),
        (SPAM, {"threshold": 30}, "between 0 and 1"),
        (TOPIC, {"weights": {"sprot": 2}}, "Did you mean 'sport'"),
        (TOPIC, {"weights": {"sport": -1}}, "above 0"),
        (TOPIC, {"abstain_below": 60}, "from 0 to 1"),
    ],
)
def test_a_bad_argument_is_named(module, settings, message):
    with pytest.raises(strop.ConfigError, match=message):
        strop.with_decisions(module, **settings)
