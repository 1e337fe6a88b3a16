import os

import pytest

import strop

pytest.importorskip("pydantic_monty")

BOOK = "".join(f"Line {n} is {'red' if n % 1000 == 7 else 'grey'}.\n" for n in range(3000))
COUNT = strop.rlm_module("book -> red: int")
STEPS = [
    "pieces = [book[at : at + 15000] for at in range(0, len(book), 15000)]\nprint(book)",
    "found = ask('How many are red?', pieces)\nfound",
    "{'red': sum(int(each) for each in found)}",
]


def explorer(steps):
    def reply(request):
        if (fields := list(request.schema["properties"])) == ["finding"]:
            return str(request.text.count("is red"))
        if fields == ["code"]:
            return {"code": steps[min(request.text.count("</result>"), len(steps) - 1)]}
        return dict.fromkeys(fields, "Count with care.")

    return strop.scripted(reply)


def told(program, *steps):
    """What the model has seen by the time that it gives up."""
    with strop.using(llm := explorer([*steps, "{'red': 0}"])):
        program(book=BOOK)
    return llm.requests[-1].text


def longest(llm):
    return max(len(message.content) for request in llm.requests for message in request.messages)


def test_it_answers_from_pieces_and_never_shows_the_whole():
    with strop.using(llm := explorer(STEPS)), strop.tracing() as traces:
        assert COUNT(book=BOOK).red == 3
    assert longest(llm) < 16_000 < len(BOOK) / 3
    calls = [event.path for event in traces[0].events if event.kind == "model"]
    assert calls == ["write", "write", *["read"] * 4, "write"]
    assert traces[0].metadata.iterations == 3
    assert COUNT.render(book=BOOK).messages == llm.requests[0].messages


def test_tools_give_values_and_their_errors_can_be_caught():
    def price(item: str, count: int = 1) -> dict:
        "What it costs."
        return {"total": {"tea": 2}[item] * count}

    program = strop.rlm_module("book -> red: int", tools={"get-price": price})
    assert "get_price: What it costs." in str(program.render(book=""))
    code = "try:\n  get_price('x')\nexcept Exception:\n  print(get_price('tea', count=21)['total'])"
    assert "<result>\n42" in told(program, code)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("ask('Red?', [book])", "may have 20,000 characters"),
        ("ask('Red?', ['a'] * 101)", "Only 100 more pieces"),
        ("ask('Red?', 'a')", "valid list"),
        ("print('so far')\n1 / 0", "so far\nThe step failed"),
        ("{'red': 'many'}", "valid integer"),
        ("open('notes.txt').read()", "The step failed"),
    ],
)
def test_a_mistake_goes_back_to_the_model(code, message):
    assert message in told(COUNT, code)


@pytest.mark.parametrize("signature", ["ask -> red", "page: image -> red"])
def test_an_input_that_cannot_be_a_variable_is_refused(signature):
    with pytest.raises(strop.ConfigError, match=r"Rename 'ask'|'page'.* plain data"):
        strop.rlm_module(signature)


def test_it_stops_at_max_iterations():
    with strop.using(explorer(["1"])), pytest.raises(strop.InvalidOutputError, match="=2"):
        COUNT.update({"max_iterations": 2})(book="")


def test_code_cannot_catch_the_end_of_the_budget():
    code = "for n in range(9):\n  try:\n    ask('Red?', ['a'])\n  except Exception:\n    pass\n"
    llm, budget = explorer([code + "{'red': 1}"]), strop.Budget(max_calls=3)
    rows = [{"book": "a", "red": 1}]
    result = strop.evaluate(COUNT, rows, strop.detect_match(), llm=llm, budget=budget)
    assert (len(llm.requests), result.status) == (3, "partial")


def test_a_tool_may_use_the_sandbox_while_every_core_waits_for_it():
    inner = strop.program_of_thought("n: int -> double: int", llm=strop.scripted("2 * n"))
    program = strop.rlm_module("book -> red: int", tools={"twice": inner})
    rows = [{"book": str(n), "red": 2 * n} for n in range(min(os.cpu_count(), 8) + 1)]
    llm = explorer(["{'red': twice(int(book))['double']}"])
    assert strop.evaluate(program, rows, strop.detect_match(), llm=llm).mean_score == 1


def test_a_rerun_replays_every_call(tmp_path):
    llm = explorer(STEPS)
    for record in True, False:
        with strop.using(strop.recorded(llm, tmp_path / "r.jsonl", record=record)):
            assert COUNT(book=BOOK).red == 3
    assert len(llm.requests) == 7


def test_demos_are_steps_and_hold_no_piece():
    rows, options = [{"book": BOOK, "red": 3}], {"llm": explorer(STEPS), "progress": False}
    tuned = strop.compile(COUNT, strop.BootstrapFewShot(), rows, strop.detect_match(), **options)
    assert tuned.write.demos and not tuned.read.demos
    assert len(str(tuned.state())) < 6_000


@pytest.mark.parametrize("optimizer", [strop.GEPA, strop.MIPROv2])
@pytest.mark.parametrize("book", [BOOK, dict.fromkeys(BOOK.splitlines(), "")], ids=["text", "dict"])
def test_a_reflection_never_holds_the_whole(optimizer, book):
    program = (
        strop.rlm_module("book: dict[str, str] -> red: int") if isinstance(book, dict) else COUNT
    )
    books = [{**book, "n": str(n)} if isinstance(book, dict) else f"{n}{book}" for n in range(4)]
    rows, llm = [{"book": each, "red": 3} for each in books], explorer(["{'red': 0}"])
    options = {"llm": llm, "budget": strop.Budget(max_calls=16), "progress": False}
    strop.compile(program, optimizer(), rows, strop.detect_match(), **options)
    assert any("code" not in request.schema["properties"] for request in llm.requests)
    assert longest(llm) < len(BOOK) / 2
