"""What travels between the driver and a worker. No Ray is started."""

import pytest

import strop
from strop.engine.ray.channel import Channel
from strop.engine.ray.messages import Answer
from strop.engine.ray.stand_ins import stand_in_for


@pytest.fixture
def ends():
    def instead(message, error):
        return Answer(message.call, "instead")

    return Channel(instead, stand_in_for), Channel(instead)


def send(sender, receiver, value):
    sender.post(Answer(0, value))
    batch = sender.pack()
    return receiver.unpack(batch)[0].value, batch


def test_a_program_travels_once_and_a_variant_brings_only_what_changed(ends):
    first, second = (strop.module("a -> b", instructions=word * 999) for word in ("one ", "two "))

    class Both(strop.Module):
        steps: tuple = (first, second)

    program = Both()
    arrived, _ = send(*ends, program)
    again, batch = send(*ends, program)
    assert again is arrived
    assert len(batch) < 200
    variant, batch = send(*ends, program.update({"steps.1.instructions": "New."}))
    assert type(variant) is type(arrived)
    assert variant.steps[1].instructions == "New."
    assert b"one one" not in batch


def test_a_model_stays_behind_and_its_stand_in_comes_back_as_the_model(ends):
    driver, worker = ends
    llm = strop.chat("openai/gpt-6-luna", api_key="sk-secret-1234", temperature=0)
    arrived, batch = send(driver, worker, strop.module("a -> b", llm=llm))
    assert b"sk-secret" not in batch
    assert (arrived.llm.name, arrived.llm.settings) == (llm.name, {"temperature": 0})
    assert send(worker, driver, arrived.llm)[0] is llm


def test_a_message_that_cannot_travel_does_not_spoil_its_batch(ends):
    driver, worker = ends
    program = strop.module("a -> b")
    driver.post(Answer(1, [program, (n for n in [])]))
    driver.post(Answer(2, program))
    lost, kept = worker.unpack(driver.pack())
    assert (lost.value, kept.value) == ("instead", program)
    assert send(worker, driver, kept.value)[0] is program
