"""A model that a user writes."""

import json
from contextlib import closing

import pytest
from canned import saying, serve

import strop
from strop.models.cache import Cache, cache_key
from strop.models.client import Client
from strop.runtime.calls.trace import Recorder
from strop.runtime.messages import Prompt

ROWS = [{"text": f"row {n}"} for n in range(30)]
PROGRAM = strop.module("text -> answer")


def model(without=None, usage=None, **members):
    """It answers with its name and settings, and keeps what it was asked in `asked`."""

    async def profile(self):
        return strop.ModelProfile(revision="constant")

    async def complete(self, request, on_text=None):
        self.asked.append(request)
        text = json.dumps({"answer": f"{self.name} {self.settings}"})
        return strop.Reply(strop.Message("assistant", text), usage or strop.Usage(1))

    usual = {"name": "a", "settings": {}, "asked": [], "profile": profile, "complete": complete}
    usual.pop(without, None)
    return type("Custom", (strop.Model,), usual | members)()


def run(llm, rows=ROWS, **options):
    return strop.evaluate(PROGRAM, rows, lambda prediction, expected: True, llm=llm, **options)


def test_the_cache_tells_names_and_settings_apart_under_one_revision():
    models = [model(), model(name="b"), model(settings={"temperature": 1}), model()]
    for llm in models:
        run(llm, ROWS[:1])
    assert [len(llm.asked) for llm in models] == [1, 1, 1, 0]


async def test_an_identity_is_the_whole_key_as_stored_caches_have_it():
    async def profile(self):
        return strop.ModelProfile(identity="mine", queue="custom")

    request = strop.Request(Prompt(), (strop.Message("user", "hi"),), "draw")
    stored = strop.Reply(strop.Message("assistant", "stored"), strop.Usage(1))
    with closing(Cache()) as cache:
        await cache.put(cache_key("mine", "draw"), "a", stored)
        llm = model(profile=profile, settings={"temperature": 1})
        assert await Client(cache=cache).fetch(llm, request, Recorder()) == (stored, True)


def test_a_subclass_may_set_its_name_and_settings_when_it_is_made():
    class Named(type(model(without="name"))):
        def __init__(self, name):
            self.name, self.settings = name, {"seed": 1}

    assert run(Named("mine"), ROWS[:1]).log.start.model == "mine"


async def test_a_providers_key_is_its_identity_and_the_draw_as_stored_caches_have_it():
    request = strop.Request(Prompt(), (strop.Message("user", "hi"),), "draw")
    async with serve(saying("compatible", "hello")) as server:
        llm = server.llm("compatible", "m", temperature=0)
        with closing(Cache()) as cache:
            await Client(cache=cache).fetch(llm, request, Recorder())
            assert cache.get(cache_key((await llm.profile()).identity, "draw"))


@pytest.mark.parametrize("budget", [strop.Budget(max_calls=5), strop.Budget(max_cost=1.25)])
@pytest.mark.parametrize("cost", [0.25, None])
def test_a_reply_is_a_priced_call_whatever_its_usage_leaves_out(budget, cost):
    usage = strop.Usage(input_tokens=10, output_tokens=1, cost=cost)
    llm = model(usage=usage, cost=lambda self, usage: 0.25)
    result = run(llm, budget=budget)
    assert (len(llm.asked), result.usage.calls, result.usage.cost) == (5, 5, 1.25)


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        ({"without": "name"}, "name, a str"),
        ({"without": "settings"}, "settings, a dict"),
        ({"without": "profile"}, "async def profile"),
        ({"without": "complete"}, "async def complete"),
        ({"complete": lambda self, request, on_text=None: "hi"}, "async def complete"),
    ],
)
def test_a_missing_or_sync_member_is_named_before_any_call(slip, words):
    llm = model(**slip)
    with pytest.raises(strop.ConfigError, match=f"Custom needs: {words}"):
        run(llm)
    assert not llm.asked


@pytest.mark.parametrize(
    ("method", "returned"),
    [("profile", None), ("complete", "hi"), ("complete", strop.Reply("hi", strop.Usage(1)))],
)
def test_a_result_of_the_wrong_type_stops_the_run(method, returned):
    async def wrong(self, *arguments):
        return returned

    with pytest.raises(strop.ConfigError, match=rf"{method}\(\) must return"):
        run(model(**{method: wrong}))
