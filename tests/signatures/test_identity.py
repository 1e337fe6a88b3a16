import datetime

import pytest

from strop.signatures.identity import row_identity


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"q": "Why  so?\n"}, {"q": "why so?"}),
        ({"q": "a", "n": 4}, {"n": "4", "q": "a"}),
        ({"n": 4.0, "flag": True}, {"n": 4, "flag": "TRUE"}),
        ({"day": datetime.date(2024, 1, 31)}, {"day": "2024-01-31"}),
        ({"q": "a", "hint": None, "note": " "}, {"q": "a"}),
        ({"chat": [{"role": "user", "text": "Hi"}]}, {"chat": [{"text": "hi ", "role": "user"}]}),
    ],
)
def test_rows_that_differ_only_in_how_they_are_written_are_the_same(one, other):
    assert row_identity(one) == row_identity(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"q": "a b"}, {"q": "ab"}),
        ({"q": "a"}, {"r": "a"}),
        ({"n": 0}, {}),
        ({"n": 4.5}, {"n": 4}),
        ({"items": ["a", "b"]}, {"items": ["b", "a"]}),
    ],
)
def test_rows_that_say_something_else_differ(one, other):
    assert row_identity(one) != row_identity(other)


def test_only_the_named_fields_count():
    assert row_identity({"q": "a", "answer": "b"}, ["q", "hint"]) == row_identity({"q": "a"})
