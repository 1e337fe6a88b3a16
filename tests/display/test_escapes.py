import pytest

import strop

CLEAR = "\x1b[2J"


def failure():
    def crash(q):
        raise ValueError(q)

    run = strop.evaluate(strop.module_fn("q -> a", crash), [{"q": CLEAR}], lambda p, e: 1)
    return run.trace(1).error


def error():
    with pytest.raises(strop.DataError) as raised:
        strop.evaluate(strop.module_fn("q -> a", lambda q: q), [{CLEAR: 1}], strop.detect_match())
    return raised.value


def prompt():
    return strop.module("q -> a").render(q=CLEAR)


def table():
    return strop.read_data([{CLEAR: 1}])


@pytest.mark.parametrize("make", [failure, error, prompt, table])
def test_printing_spells_out_terminal_escapes(make):
    text = str(make())
    assert "\x1b" not in text and "\\x1b[2J" in text


def test_the_model_still_gets_the_text_as_it_is():
    assert CLEAR in prompt().messages[-1].content
