"""Whether an answer is mathematically the target."""

from dataclasses import dataclass
from importlib.metadata import version

from strop.runtime.calls.trace import Trace
from strop.runtime.concurrency.bridge import call_user
from strop.runtime.score import Score
from strop.runtime.system.extras import needs_extra
from strop.scoring.metric import Metric
from strop.scoring.rules.math_process import SECONDS, Checker
from strop.scoring.rules.rule import CORRECT, Rule, any_of, wrong
from strop.scoring.values import simple, spellings
from strop.signatures.record import Prediction, Row

_CHECKER = Checker()


def detect_math(*, output: str | None = None, target: str | None = None) -> Metric:
    r"""Whether the final answer equals the target as mathematics, in LaTeX or plain text.

    It needs the extra `math`.

    >>> detect_math()({"answer": r"So it is \boxed{\frac12} cup."}, {"target": "0.5"}).value
    1.0
    """
    with needs_extra("math", "detect_math"):
        version("math-verify")  # raises if it is missing, without loading SymPy here
    return _Math("detect_math", output, target, True)


@dataclass(frozen=True, repr=False)
class _Math(Rule):
    async def score(self, prediction: Prediction | None, row: Row, trace: Trace | None) -> Score:
        return Score.of(await call_user(self._score, prediction, row))

    def compare(self, prediction: Prediction, name: str, target: object) -> Score:
        if type(answer := simple(prediction[name])) in (int, float):  # 0.5 may be \frac{1}{2}
            prediction = Prediction({name: spellings(answer)[0]})
        return super().compare(prediction, name, target)

    def grade_text(self, answer: str, targets: list[str]) -> Score:
        if answer in targets or (equal := _CHECKER.equal(answer, targets)):
            return CORRECT
        within = f" that can be checked in {SECONDS} s," if equal is None else ""
        return wrong(f"a final answer{within} equal to {any_of(targets)}", answer)
