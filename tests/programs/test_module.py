import asyncio
import dataclasses
import json
import multiprocessing
import pickle
import threading
from collections.abc import Callable

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stand_in import serve

import strop
from strop.programs.rendering import fenced

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


class Answer(strop.Module):
    search: Callable[[str], list[str]] = str.split
    rewrite: strop.Module = strop.module("question -> query")
    respond: strop.Module = strop.chain_of_thought("question, context: list[str] -> answer")
    password: str = "hunter2-hunter2"
    k: int = 3

    def forward(self, question: str):
        query = self.rewrite(question=question).query
        return self.respond(question=question, context=self.search(query)[: self.k])


def obliging():
    return strop.scripted(lambda request: dict.fromkeys(request.schema["properties"], "a b"))


def test_instructions_and_demos_come_first_and_the_row_last():
    demos = [{"q": "1+1", "target": "2"}, {"q": "2+2", "a": 4, "note": "unused"}]
    program = strop.module(strop.signature("q -> a: int", instructions="Add."), demos=demos)
    first, second = program.render(q="3+3"), program.render(q="4+4")
    assert [(turn.role, turn.content) for turn in first.messages[1:]] == [
        ("user", "q: 1+1"),
        ("assistant", '{"a": 2}'),
        ("user", "q: 2+2"),
        ("assistant", '{"a": 4}'),
        ("user", "q: 3+3"),
    ]
    assert first.messages[0].content.startswith("Add.")
    assert first.messages[:-1] == second.messages[:-1]


def test_render_is_what_the_server_gets():
    program = strop.module("q -> answer", demos=[{"q": "a", "answer": "b"}])
    with serve() as server, strop.using(server.llm()):
        assert program(q="hello").answer == "hello"
    rendered, body = program.render(q="hello"), server.calls[0].body
    assert body["messages"] == [{"role": m.role, "content": m.content} for m in rendered.messages]
    assert (
        body["response_format"]["json_schema"]["schema"]["properties"]
        == rendered.schema["properties"]
    )
    assert set(body) == {"model", "messages", "response_format"}


def test_a_template_words_the_turn_and_drops_no_input():
    program = strop.module("text, lang -> a", template="Review {{1}}: {text}")
    assert (
        program.render(text="{lang}", lang="fr").messages[-1].content
        == "Review {1}: {lang}\nlang: fr"
    )
    with pytest.raises(strop.ConfigError, match="Did you mean 'text'"):
        strop.module("text -> a", template="{txt}")


@given(st.lists(st.sampled_from(["</a>", "</a-1>", "</A-2>", "< /a>", "x", "\n"])).map("".join))
def test_text_cannot_close_its_own_fence(text):
    whole = fenced("a", text)
    closer = whole.rpartition("\n")[2]
    assert text in whole
    assert closer.lower() not in text.lower().replace(" ", "")


@pytest.mark.parametrize(
    "reply",
    [
        '{"a": "x}"}',
        ' \n{"a": "x}"}\n',
        '```json\n{"a": "x}"}\n```',
        'Use {braces}:\n```\n{"a": "x}"}\n```\nDone {now}.',
        '<think>{"a": "wrong"}</think>\n{"a": "x}"}',
        'so {"a": "wrong"}?</think>```json\n{"a": "x}"}\n```',
    ],
)
def test_a_wrapped_reply_is_read_without_a_repair(reply):
    with strop.using(strop.scripted([reply])):
        assert strop.module("q -> a")(q="?").a == "x}"


def test_unfinished_thinking_is_not_an_answer():
    with strop.using(strop.scripted('<think>{"a": "x"}')), pytest.raises(strop.InvalidOutputError):
        strop.module("q -> a")(q="?")


def test_an_invalid_reply_gets_one_repair_that_is_traced_and_charged():
    program, rows = strop.module("q -> a: int[1, 5]"), [{"q": "?", "target": 5}]
    llm = strop.scripted([9, 5])
    result = strop.evaluate(program, rows, strop.detect_match(), llm=llm)
    assert (result.mean_score, result.usage.calls) == (1, 2)
    assert "less than or equal to 5" in llm.requests[1].text
    assert [event.kind for event in result.trace(1).events] == ["module", "model", "model"]

    llm = strop.scripted(9)
    result = strop.evaluate(program, rows, strop.detect_match(), llm=llm)
    assert (result.trace(1).error.cause, len(llm.requests)) == ("invalid output", 2)


def test_bad_inputs_are_named_before_any_call():
    program = strop.module("question, n: int -> a")
    with strop.using(strop.scripted([])):
        with pytest.raises(strop.InputError, match="Did you mean 'question'"):
            program(questoin="?", n=1)
        with pytest.raises(strop.InputError, match="n: Field required"):
            program(question="?")
        with pytest.raises(strop.ConfigError, match="as keywords"):
            program("?")


def test_a_model_is_chosen_by_predictor_then_run_then_using_then_configure():
    def chosen(own=None, run=None):
        program = strop.module("q -> a", llm=own)
        outer = strop.module_fn("q -> a", lambda q: program(q=q))
        return strop.run_dataset(outer, [{"q": "?"}], llm=run).result[0]

    with pytest.raises(strop.ConfigError, match="No model is set"):
        chosen()
    strop.configure(llm=strop.scripted("configured"))
    assert chosen() == "configured"
    with strop.using(strop.scripted("using")):
        assert chosen() == "using"
        assert chosen(run=strop.scripted("run")) == "run"
        assert chosen(own=strop.scripted("own"), run=strop.scripted("run")) == "own"


async def shout(text):
    return text.upper()


@pytest.mark.parametrize(
    ("text", "function", "expected"),
    [
        ("text -> a", lambda text: text.upper(), {"a": "HI"}),
        ("text -> a", shout, {"a": "HI"}),
        ("text -> a: int", lambda text: {"a": "4"}, {"a": 4}),
        ("text -> a: dict[str, int]", lambda text: {"n": 1}, {"a": {"n": 1}}),
        (
            "text, more: str | None -> a, b: bool",
            lambda text, more: (text, not more),
            {"a": "hi", "b": True},
        ),
    ],
)
def test_a_function_is_a_program(text, function, expected):
    assert strop.module_fn(text, function)(text="hi") == expected


def test_a_function_is_held_to_its_signature():
    with pytest.raises(strop.ConfigError, match="must take the inputs"):
        strop.module_fn("text -> a", lambda other: other)
    with pytest.raises(strop.InvalidOutputError):
        strop.module_fn("text -> a: int", lambda text: text)(text="hi")


def test_programs_are_values():
    program = Answer()
    changed = program.update({"respond.instructions": "Be brief.", "k": 1})
    assert list(program.predictors()) == ["rewrite", "respond"]
    assert (program.respond.instructions, changed.respond.instructions) == ("", "Be brief.")
    assert changed != program == Answer() == pickle.loads(pickle.dumps(program))
    with pytest.raises(dataclasses.FrozenInstanceError, match="update"):
        program.k = 2
    with pytest.raises(strop.ConfigError, match="Did you mean 'respond.instructions'"):
        program.update({"respond.instruction": "x"})


def test_a_subclass_may_also_be_marked_as_a_dataclass():
    @dataclasses.dataclass(frozen=True)
    class Double(strop.Module):
        by: int = 2

        def forward(self, n: int):
            return n * self.by

    assert Double(by=3)(n="2") == 6


def test_a_part_without_an_annotation_is_an_error():
    with pytest.raises(strop.ConfigError, match="needs an annotation"):

        class Loose(strop.Module):
            step = strop.module("q -> a")


def test_each_call_is_traced_to_its_own_path():
    step, stray = strop.module("q -> a"), strop.module("q -> a")

    class Twice(strop.Module):
        steps: tuple = (step, step)
        named: dict = dataclasses.field(default_factory=lambda: {"x": step})

        async def forward(self, q):
            for part in (self.steps[1], self.named["x"], self.steps[0], stray):
                answer = await part.acall(q=q)
            return answer

    trace = strop.evaluate(Twice(), [{"q": "?"}], lambda p, e: 1, llm=obliging()).trace(1)
    paths = [event.path for event in trace.events if event.kind == "model"]
    assert paths == ["steps.1", "named.x", "steps.0", "?"]


def test_a_loaded_program_sends_the_same_requests(tmp_path):
    demo = {"question": "Où?", "context": ["a\nb"], "answer": "Là"}
    tuned = Answer().update({"respond.demos": [demo], "rewrite.instructions": "Short.", "k": 1})
    tuned.save("answer.json")
    sent = []
    for program in (tuned, Answer().load("answer.json")):
        with strop.using(llm := obliging()):
            program(question="?")
        sent.append([(request.messages, request.schema) for request in llm.requests])
    assert sent[0] == sent[1]
    assert "hunter2" not in (tmp_path / "answer.json").read_text()


def test_images_in_demos_are_saved():
    program = strop.module("photo: image -> a")
    program.update({"demos": [{"photo": PNG, "a": "x"}]}).save("p.json")
    assert program.load("p.json").render(photo=PNG).messages[1].attachments[0].data == PNG


def test_a_path_is_opened_only_for_an_image_field_and_only_if_it_is_an_image(tmp_path):
    (tmp_path / "secret.txt").write_text("private")
    assert strop.module("q -> a").render(q="secret.txt").messages[-1].content == "q: secret.txt"
    with pytest.raises(strop.InputError, match="not a PNG"):
        strop.module("q: image -> a").render(q="secret.txt")


def test_reordered_fields_load_by_name():
    strop.module("a, b -> c, d", demos=[dict(zip("abcd", "1234", strict=True))]).save("p.json")
    assert strop.module("b, a -> d, c").load("p.json").demos[0] == {
        "a": "1",
        "b": "2",
        "c": "3",
        "d": "4",
    }


def test_a_mismatch_lists_every_difference(tmp_path):
    Answer().save("answer.json")
    other = Answer(rewrite=strop.module("question -> terms"), respond=Answer())
    with pytest.raises(strop.StorageError) as caught:
        other.load("answer.json")
    for difference in ("'terms' is in the program", "'query' is saved", "'respond.rewrite' is in"):
        assert difference in str(caught.value)

    newer = json.loads((tmp_path / "answer.json").read_text()) | {"version": 99}
    (tmp_path / "answer.json").write_text(json.dumps(newer))
    with pytest.raises(strop.StorageError, match="newer strop"):
        Answer().load("answer.json")


async def test_a_sync_call_works_inside_a_running_loop():
    with strop.using(obliging()):
        assert Answer()(question="?").answer == (await Answer().acall(question="?")).answer == "a b"


def test_a_sync_call_inside_an_async_forward_is_an_error_not_a_deadlock():
    async def forgetful(q):
        return strop.module("q -> a")(q=q)

    with strop.using(obliging()), pytest.raises(strop.ConfigError, match="acall"):
        strop.module_fn("q -> a", forgetful)(q="?")


def test_sync_modules_nest_deeply_in_many_rows_at_once():
    program = strop.module("q -> a")
    for _ in range(5):
        program = strop.module_fn("q -> a", lambda q, inner=program: inner(q=q))
    rows = [{"q": str(n), "target": "a b"} for n in range(200)]
    result = strop.evaluate(program, rows, strop.detect_match(), llm=obliging(), concurrency=100)
    assert result.mean_score == 1


@pytest.mark.parametrize("asynchronous", [False, True])
def test_with_a_concurrency_of_one_users_code_runs_on_the_calling_thread(asynchronous):
    threads = set()

    def forward(q):
        threads.add(threading.current_thread())
        return strop.module("q -> a")(q=q)

    def metric(prediction, expected):
        threads.add(threading.current_thread())
        return prediction.a == "x"

    arguments = strop.module_fn("q -> a", forward), [{"q": "1"}, {"q": "2"}], metric
    options = {"llm": strop.scripted("x"), "concurrency": 1}
    if asynchronous:
        result = asyncio.run(strop.aevaluate(*arguments, **options))
    else:
        result = strop.evaluate(*arguments, **options)
    assert (result.mean_score, threads) == (1, {threading.current_thread()})


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_call_models():
    context, program = multiprocessing.get_context("fork"), strop.module("q -> answer")
    with serve() as server, strop.using(server.llm(), cache=True):
        program(q="parent")
        answers = context.SimpleQueue()
        child = context.Process(target=lambda: answers.put(program(q="child").answer))
        child.start()
        child.join(60)
        assert (child.exitcode, program(q="again").answer) == (0, "again")
        assert answers.get() == "child"


def test_recorded_replies_replay_with_no_server():
    program, rows = strop.module("q -> answer"), [{"q": "a"}, {"q": "a"}]
    with serve(lambda call: {"answer": str(call.number)}) as server:
        llm = server.llm()
        live = strop.run_dataset(program, rows, llm=strop.recorded(llm, "r.jsonl", record=True))
    replay = strop.recorded(llm, "r.jsonl")
    assert sorted(live.result) == ["1", "2"]
    assert list(strop.run_dataset(program, rows, llm=replay).result) == list(live.result)
    with pytest.raises(strop.StorageError, match="STROP_RECORD=1"):
        strop.run_dataset(program, [{"q": "new"}], llm=replay)


def test_a_module_must_name_its_inputs_and_leave_its_own_names_alone():
    class Vague(strop.Module):
        def forward(self, **inputs):
            return inputs

    with pytest.raises(strop.ConfigError, match="must name its inputs"):
        Vague()(q="?")
    with pytest.raises(strop.ConfigError, match="cannot have a field 'update'"):

        class Shadows(strop.Module):
            update: strop.Module = strop.module("q -> a")


def test_values_that_json_lacks_are_saved_too():
    class Tuned(strop.Module):
        __saved__ = ("labels",)
        k: int | None = 3
        limit: float = 1.0
        labels: tuple = ()

    tuned = Tuned(k=None, limit=float("inf"), labels=("a",))
    tuned.save("p.json")
    assert Tuned().load("p.json") == tuned


def test_a_reply_with_none_of_the_fields_is_not_a_null_answer():
    with strop.using(strop.scripted([{"error": "cannot"}, {"a": "Paris"}])):
        assert strop.module("q -> a: str | None")(q="?").a == "Paris"


def test_a_returned_dataclass_gives_its_fields():
    @dataclasses.dataclass
    class Found:
        answer: str

    class Finds(strop.Module):
        def forward(self, q):
            return Found(q)

    assert strop.evaluate(Finds(), [{"q": "a", "target": "a"}], strop.detect_exact()).scores == [1]
