import asyncio
import gc

import pytest

import strop

qa = strop.module("question -> answer")


def test_each_call_in_the_block_leaves_a_trace_also_if_it_fails():
    with strop.using(strop.scripted(["a", strop.RefusedError("no"), "b"])):
        with strop.tracing() as traces:
            qa(question="one")
            with pytest.raises(strop.RefusedError):
                qa(question="two")
        qa(question="three")
    assert [trace.status for trace in traces] == ["ok", "error"]
    assert traces[0].messages[-1].content == '{"answer":"a"}'
    assert traces[0].metadata.latency_ms == traces[0].events[1].duration_ms
    assert traces[1].error.cause == "refused"


async def test_concurrent_requests_see_only_their_own_traces():
    async def handle(question):
        with strop.tracing() as traces:
            await qa.acall(question=question)
        return [trace.events[0].inputs["question"] for trace in traces]

    with strop.using(strop.scripted(lambda request: "a")):
        assert await asyncio.gather(handle("x"), handle("y")) == [["x"], ["y"]]


def test_inside_a_forward_a_trace_holds_that_call_alone():
    class Twice(strop.Module):
        inner: strop.Module = qa

        def forward(self, question: str):
            self.inner(question=question)
            with strop.tracing() as traces:
                self.inner(question=question)
            return traces

    with strop.using(strop.scripted("a")), strop.tracing() as outer:
        (inner,) = Twice()(question="q")
    assert [(event.parent, event.start_ms) for event in inner.events] == [(None, 0), (0, 0)]
    assert [event.parent for event in outer[0].events] == [None, 0, 1, 0, 3]


def test_an_evaluations_rows_are_left_to_its_log():
    with strop.tracing() as traces:
        strop.run_dataset(qa, [{"question": "q"}], llm=strop.scripted("a"))
    assert traces == []


def test_a_service_keeps_no_history():
    def events_alive():
        gc.collect()
        return sum(type(each) is strop.Event for each in gc.get_objects())

    with strop.using(strop.scripted("a")):
        before = events_alive()
        for _ in range(50):
            qa(question="q")
            list(qa.stream(question="q"))
        assert events_alive() - before < 10
