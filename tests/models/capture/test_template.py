"""A swapped request is the one that the app would send with the new text."""

import jinja2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strop.models.capture.template import Swap, Template
from strop.runtime.errors import InputError


def jinja(**options):
    return lambda text, values: jinja2.Template(text, **options).render(values)


def formatted(text, values):
    return text.format(**values)


def replaced(text, values):
    return text.replace("{a}", values["a"]).replace("{b}", values["b"])


LOOP = "Use these.\n{% for c in b %}\n- {{ c }}\n{% endfor %}\nAsked: {{ a }}\n"
APPS = [
    ("Use <{{ a }}> and <{{b}}>.\n", jinja()),
    ("\nUse <{{ a | upper }}> {# why #}\nand {{- b }}\n", jinja(keep_trailing_newline=True)),
    (LOOP, jinja()),
    (LOOP, jinja(trim_blocks=True, lstrip_blocks=True)),
    ("Use <{a}>, then <{b}>, then <{a}>.", formatted),
    ('Use {a!r} as {{"x": 1}}. Asked: {b}\n', formatted),
    ('Use <{a}> as {"x": {"y": 1}}. Asked: {b}', replaced),
    ("Be kind.", formatted),
]
PIECES = [
    "Do",
    " it.",
    "\n",
    " ",
    '{"k": {"j": 1}}',
    "{a}",
    "{{ b }}",
    "{c}",
    "{{",
    "}",
    "{% if",
    "\\1",
]
values = st.text("xy é{}\\", min_size=1, max_size=5)


def swapped(old, new, sent, inputs):
    body = {"messages": [{"role": "user", "content": sent}]}
    template = Template(old)
    found = list(Swap("p", "p", template, Template(new, template.syntax), inputs).apply(body))
    return len(found), body["messages"][0]["content"]


@pytest.mark.parametrize(("old", "render"), APPS)
@settings(max_examples=40)
@given(data=st.data(), a=values, b=values, known=st.booleans())
def test_any_accepted_proposal_is_sent_as_the_app_would_send_it(old, render, data, a, b, known):
    pieces = data.draw(st.lists(st.sampled_from([*PIECES, *Template(old).tags]), max_size=6))
    if (new := Template(old).conform("Now " + "".join(pieces), proposed=True)) is not None:
        filled = {"a": a, "b": b}
        sent = swapped(old, new, render(old, filled), {"a": a} if known else {})
        assert sent == (1, render(new, filled))
        assert set(Template(new, Template(old).syntax).names) == set(Template(old).names)


@pytest.mark.parametrize(
    ("old", "proposed", "kept"),
    [
        ("Hi {{ name }}.\n", "Hello {name}!", "Hello {{ name }}!\n"),
        ("Hi {name}.", "Hello {{ name }}!", "Hello {name}!"),
        ("Be kind.\nQ: {q}", "Be brief.", "Be brief.\nQ: {q}"),
        ('Say {{"a": 1}} to {q}.', 'Say {"b": {"c": 2}}: {q}', 'Say {{"b": {{"c": 2}}}}: {q}'),
        (LOOP, "Cite.", LOOP.replace("Use these.", "Cite.")),
        ("Hi {name}.", "Hi {name} of {city}.", None),
        ("Be kind.", "Digits are in {0,…,8}.", "Digits are in (0,…,8)."),
        ("Hi {name}.", "Hi_{name}: x^{n}.", "Hi_{name}: x^(n)."),
        ("Be kind.", "Be kind to {{ name }}.", None),
    ],
)
def test_a_proposal_is_repaired_or_dropped(old, proposed, kept):
    assert Template(old).conform(proposed, proposed=True) == kept


def test_a_placeholder_that_a_model_respelled_gets_its_own_spelling_back():
    old = Template('Pick one of {{ teams | join(", ") }}.')
    proposed = old.conform("Name one of {{ teams|join(', ')}} alone.", proposed=True)
    assert proposed == 'Name one of {{ teams | join(", ") }} alone.'
    assert old.conform("Name one of {{ teams | join('; ') }}.", proposed=True) is None


def test_a_prompt_within_a_longer_message_is_swapped_alone():
    sent = "Today is Monday. You help Ann, kindly.\nNotes."
    assert swapped("You help {name}, kindly.", "Help {name}!", sent, {}) == (
        1,
        "Today is Monday. Help Ann!\nNotes.",
    )


def test_a_rows_own_text_is_left_alone():
    assert swapped("Be kind.", "Be brief.", "Be kind.", {"q": "Be kind."}) == (0, "Be kind.")


def test_placeholders_that_cannot_be_told_apart_are_never_guessed():
    old, sent = "Use:\n{a}\n{b}", "Use:\n1\n2\n3"
    assert swapped(old, "Try:\n{a}\n{b}", sent, {}) == (1, "Try:\n1\n2\n3")
    assert swapped(old, "{b}, given {a}", sent, {"b": "2\n3"}) == (1, "2\n3, given 1")
    with pytest.raises(InputError, match="Cannot tell"):
        swapped(old, "{b}, given {a}", sent, {})


def test_a_block_that_ended_the_file_keeps_its_last_line_break_when_it_moves():
    old, filled = "Use:\n{% for c in b %}{{ c }}\n{% endfor %}\n", {"b": "xy"}
    new = Template(old).conform(old + "Be brief.")
    assert swapped(old, new, jinja()(old, filled), {}) == (1, jinja()(new, filled))
