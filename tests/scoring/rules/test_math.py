import pytest

import strop
from strop.scoring.rules import math_process

RIGHT = [
    (r"So $\boxed{\frac{\sqrt{5}}{3}}$.", r"\frac{\sqrt{5}}{3}"),
    (r"The fence is \(\boxed{14}\) feet.", "14"),
    (r"\boxed{2 \frac{1}{3}}", r"\frac{7}{3}"),
    (r"\boxed{4100}", r"4,\!100"),
    (r"\boxed{35}", r"35^\circ"),
    (r"\boxed{9}", r"\$9"),
    (r"\sqrt{12}", r"$2\sqrt{3}$"),
    ("x^2 + 2x + 1", "(x+1)^2"),
    ("She has 3 bags, so the answer is 1,200.", 1200),
    ("It costs $4 and then $18", 18),
    (0.5, r"\frac12"),
    ("1.2e3", "1200"),
    ("2e-1", "-1 + 2e"),
    ("1 1/2", "1.5"),
    ("It is 5, not 4.", "5"),
    ("3", ["2", r"\frac{6}{2}"]),
    (r"\boxed{6}", r"Twice 3 is $\boxed{6}$."),
]
WRONG = [
    (r"2\sqrt{3}", "2"),
    (r"\boxed{-4}", "4"),
    (r"\boxed{3} or \boxed{4}", "4"),
    (r"\boxed{(2, 1)}", "(1, 2)"),
    (r"\boxed{0.33}", r"\frac13"),
    (r"\boxed{0.0000001}", "0.0000004"),
    ("I do not know.", "4"),
    ("", "0"),
    ("It is not 4.", "4"),
]


def grade(answer, target):
    return strop.detect_math()({"answer": answer}, {"target": target})


@pytest.mark.parametrize(("answer", "target"), RIGHT + WRONG)
def test_answers_are_compared_as_mathematics(answer, target):
    assert grade(answer, target) == ((answer, target) in RIGHT)


def test_an_answer_that_cannot_be_worked_out_is_wrong_and_the_run_goes_on(monkeypatch):
    monkeypatch.setattr(math_process, "SECONDS", 2)
    answers = [r"\boxed{9^{9^{9^{9}}} + (10^{9})!}", r"\boxed{2+2}"]
    rows = [{"q": n, "output": answer, "target": "4"} for n, answer in enumerate(answers)]
    result = strop.score(rows, strop.detect_math())
    assert result.scores == [0, 1]
    assert "can be checked in" in result.get_samples().explanation[0]
