"""Log probabilities in each wire format, and what they say of a choice."""

import json
import math
import random

import pytest
from canned import FORMATS, Events, ask, saying, serve

import strop
from strop.log.records import TracedSample
from strop.models.logprobs import choice_probabilities
from strop.runtime.messages import Prompt

TOKENS = (('{"spam":', {'{"spam":': 0.0}), ("true}", {"true}": -0.25, "false": -1.5}))
TEXT = '{"spam":true}'
ASKING = Prompt(settings={"top_logprobs": 20})


def listed(tokens):
    def entry(token, logprob):
        return {"token": token, "logprob": logprob, "bytes": list(token.encode())}

    return [
        entry(token, top[token]) | {"top_logprobs": [entry(*pair) for pair in top.items()]}
        for token, top in tokens
    ]


def for_gemini(tokens):
    def entry(token, logprob):
        return {"token": token} | ({"logProbability": logprob} if logprob else {})

    return {
        "chosenCandidates": [entry(token, top[token]) for token, top in tokens],
        "topCandidates": [{"candidates": [entry(*p) for p in top.items()]} for _, top in tokens],
    }


def with_tokens(provider):
    body, events = FORMATS[provider](TEXT)
    if provider == "openai":
        body["output"][1]["content"][0]["logprobs"] = listed(TOKENS)  # its events share the part
        return body, events
    for target, tokens in (body, TOKENS), (events[0], TOKENS[:1]), (events[1], TOKENS[1:]):
        if provider == "gemini":
            target["candidates"][0]["logprobsResult"] = for_gemini(tokens)
        elif provider == "ollama":
            target["logprobs"] = listed(tokens)
        else:
            target["choices"][0]["logprobs"] = {"content": listed(tokens)}
    return body, events


@pytest.mark.parametrize(
    ("provider", "fields"),
    [
        ("openai", {"top_logprobs": 20, "include": ["message.output_text.logprobs"]}),
        ("compatible", {"top_logprobs": 20, "logprobs": True}),
        ("ollama", {"top_logprobs": 20, "logprobs": True}),
        ("gemini", {"generationConfig": {"responseLogprobs": True, "logprobs": 20}}),
    ],
)
async def test_they_are_asked_for_and_read_whole_or_streamed(provider, fields):
    body, events = with_tokens(provider)
    assert isinstance(events, Events)
    async with serve(body, events) as server:
        llm = server.llm(provider)
        replies = [await llm.complete(ask(ASKING), on_text) for on_text in (None, len)]
    assert [reply.message.logprobs for reply in replies] == [TOKENS, TOKENS]
    assert fields.items() <= server.seen[0].body.items()


def test_the_test_replies_have_the_official_shapes():
    openai = pytest.importorskip("openai")
    types = pytest.importorskip("google.genai.types")
    chat = openai.types.chat.ChatCompletion.model_validate(with_tokens("compatible")[0])
    assert chat.choices[0].logprobs.content[1].top_logprobs[1].logprob == -1.5
    part = with_tokens("openai")[0]["output"][1]["content"][0]
    assert openai.types.responses.ResponseOutputText.model_validate(part).logprobs[1].logprob < 0
    result = types.LogprobsResult.model_validate(for_gemini(TOKENS))
    assert result.top_candidates[1].candidates[1].log_probability == -1.5


async def test_anthropic_is_not_asked_for_them():
    async with serve(saying("anthropic")) as server:
        await server.llm("anthropic").complete(ask(ASKING))
    assert "top_logprobs" not in server.seen[0].body


@pytest.mark.parametrize("status", [400, 403])
async def test_a_model_that_refuses_them_is_not_asked_again(status):
    refusal = status, {"error": {"message": "logprobs are not supported with this model."}}
    async with serve(refusal, saying("openai")) as server:
        llm = server.llm("openai")
        for _ in range(2):
            assert (await llm.complete(ask(ASKING))).message.content == "Hello"
    assert ["logprobs" in json.dumps(seen.body) for seen in server.seen] == [True, False, False]


async def test_they_replay_from_the_cache_a_recording_and_a_log(tmp_path):
    program, rows = strop.with_decisions(strop.module("text -> spam: bool")), [{"text": "Win!"}]

    def run(llm):
        return strop.aevaluate(program, rows, lambda prediction, expected: 1, llm=llm)

    async with serve(with_tokens("compatible")[0]) as server:
        llm = server.llm("compatible")
        recording = [strop.recorded(llm, tmp_path / "r.jsonl", record=True)]
        runs = [await run(each) for each in [llm, llm, *recording]]
        replay = strop.recorded(llm, tmp_path / "r.jsonl")
        runs.append(await run(replay))
    assert len(server.seen) == 2
    for result in runs:
        ((_, sample),) = strop.read_log(result.log_path).log.read_samples(TracedSample)
        assert sample.outputs["spam_probabilities"]["true"] == pytest.approx(0.7773, abs=1e-4)
        assert sample.events[-1].outputs.logprobs == TOKENS


def steps(*given):
    """Each step is a token that was certain, or probabilities with the taken token first."""
    tops = [{step: 1.0} if isinstance(step, str) else step for step in given]
    return tuple((next(iter(top)), {t: math.log(p) for t, p in top.items()}) for top in tops)


@pytest.mark.parametrize(
    ("tokens", "answer", "expected"),
    [
        (  # labels that share a first token, and tokens that the schema forbids
            steps(
                '{"y": "', {"card": 0.4, "one": 0.5, "top": 0.1}, {"_lost": 0.3, "_f": 0.1}, '"}'
            ),
            "card_lost",
            {"card_lost": 0.6, "card_fee": 0.2, "top_up": 0.2},
        ),
        (
            steps('{"y": "', {"top": 0.6, "card": 0.4}, '_up"}'),
            "top_up",
            {"card_lost": 0.2, "card_fee": 0.2, "top_up": 0.6},
        ),
        (steps('{"y":"', "no", {'"}': 0.7, "ne": 0.3}), "no", {"no": 0.7, "none": 0.3}),
        (steps('{"y":', " 1", {"0": 0.75, "}": 0.2, "\n": 0.05}, "}"), 10, {1: 0.25, 10: 0.75}),
        (  # other spacing is the same answer, or none yet
            steps('{"y":', {" true": 0.4, "true": 0.2, " ": 0.2, " false": 0.2}, "}"),
            True,
            {True: 0.75, False: 0.25},
        ),
        (  # the reasoning quotes the field
            steps('{"reasoning":"\\"y\\": ', "false", '","y', {'":false': 0.9, '":true': 0.1}, "}"),
            False,
            {True: 0.1, False: 0.9},
        ),
        (steps('{"y":"', "\\xc3", '"}'), "é", {"é": None, "e": None}),
    ],
)
def test_tokens_give_each_label_its_probability(tokens, answer, expected):
    found = choice_probabilities(tokens, "y", list(expected), answer)
    assert found == pytest.approx([p for p in expected.values() if p is not None])


def test_the_answer_gets_its_true_probability_however_labels_overlap():
    rng = random.Random(0)
    for _ in range(200):
        labels = sorted({"".join(rng.choices("ab ", k=rng.randint(1, 4))) for _ in range(6)})
        truth = {f'{label}"': rng.random() + 0.01 for label in labels}
        answer, tops = rng.choice(labels), []
        for at, taken in enumerate(f'{answer}"'):
            top = {taken: 0.0}
            for text in (text for text in truth if text[:at] == answer[:at]):
                top[text[at]] = top.get(text[at], 0) + truth[text]
            tops.append(top)
        found = choice_probabilities(steps('{"y":"', *tops, "}"), "y", labels, answer)
        assert sum(found) == pytest.approx(1)
        wanted = truth[f'{answer}"'] / sum(truth.values())
        assert found[labels.index(answer)] == pytest.approx(wanted)
