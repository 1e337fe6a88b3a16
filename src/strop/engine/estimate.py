"""What a run is likely to use, worked out without running it."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from strop.data.dataset import Dataset
from strop.display.report import Report, Reported
from strop.engine.plan import Plan
from strop.models.prices import BATCH_SHARE
from strop.models.protocol import Model
from strop.programs.predictor import Predictor
from strop.runtime.encoding import to_text
from strop.runtime.usage import JUDGE, SOLVER, Usage, total
from strop.signatures.field import REASONING, Field

_CHARACTERS_PER_TOKEN = 4
_JUDGE_PROMPT, _JUDGE_REPLY = 250, 80  # tokens


@dataclass(frozen=True, repr=False)
class Estimate(Reported):
    """A rough figure: one call for each predictor and judge, and nothing from the cache."""

    name: str
    samples: int
    by_role: dict[str, Usage]

    @property
    def usage(self) -> Usage:
        return total(self.by_role.values())

    def to_dict(self) -> dict[str, Any]:
        parts = {
            name: part.to_dict() for name, part in {"usage": self.usage, **self.by_role}.items()
        }
        return {"name": self.name, "samples": self.samples, **parts}

    def report(self) -> Report:
        parts = {role: part for role, part in self.by_role.items() if part.calls or role == SOLVER}
        parts |= {"all": self.usage} if len(parts) > 1 else {}
        unknown = "unknown: any calls are made by your own code"
        facts = [(role, f"about {part}" if part.calls else unknown) for role, part in parts.items()]
        facts.append(("leaves out", "cached replies, repairs, loops, images and hidden reasoning"))
        return Report(f"{self.name}: an estimate for {self.samples:,} samples", facts)


def estimate(plan: Plan, name: str, dataset: Dataset, epochs: int, batch: bool = False) -> Estimate:
    samples = len(dataset) * epochs
    characters = sum(len(to_text(example.inputs)) for example in dataset)
    row = characters // len(dataset) // _CHARACTERS_PER_TOKEN

    def calls(model: Model | None, read: int, written: int) -> Usage:
        cost = model.cost(Usage(1, read, written)) if model else None
        if batch and model and cost:
            from strop.models.batches.client import check_batched

            check_batched(model)
            cost *= BATCH_SHARE
        usage = Usage(samples, read * samples, written * samples)
        return replace(usage, cost=None if cost is None else cost * samples)

    predictors = plan.program.predictors().values()
    solver = total(
        calls(each.llm or plan.ambient, _prompt_tokens(each) + row, _reply_tokens(each))
        for each in predictors
    )
    answer = max(map(_reply_tokens, predictors), default=50)
    judge = total(calls(each, _JUDGE_PROMPT + row + answer, _JUDGE_REPLY) for each in plan.judges)
    return Estimate(name, samples, {SOLVER: solver, JUDGE: judge})


def _prompt_tokens(predictor: Predictor[Any]) -> int:
    messages = predictor.prompt.messages
    return sum(4 + len(message.content) // _CHARACTERS_PER_TOKEN for message in messages)


def _reply_tokens(predictor: Predictor[Any]) -> int:
    def size(field: Field) -> int:
        if field.name == REASONING:
            return 200
        return 8 if field.choices or field.core in (int, float) else 60

    return sum(map(size, predictor.signature.outputs.values()))
