"""Several chains of thought, and one more call that weighs them (Yoran et al., 2023)."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Unpack

from strop.programs.module import Module, Out
from strop.programs.modules.attempts import attempt, discard, usable
from strop.programs.modules.ensemble import dissenters
from strop.programs.predictor import (
    PredictorOptions,
    chain_of_thought,
    lists_predictor_options,
)
from strop.runtime.calls.tracing import gather
from strop.runtime.checks import check_count
from strop.runtime.errors import SignatureError
from strop.signatures.field import Field
from strop.signatures.signature import Outputs, Signature, as_signature

# Not required, so that a labelled row can serve as a demo.
_ATTEMPTS = Field(
    "attempts",
    list[dict[str, Any]],
    "Independent attempts at this task. Any of them may be wrong, and so may the majority. "
    "Check their reasoning against each other before you answer.",
    required=False,
)


class MultiChain(Module[Out]):
    chain: Module[Out]
    compare: Module[Out]
    m: int = 3

    def __post_init__(self) -> None:
        check_count("m", self.m)

    @cached_property
    def interface(self) -> Signature[Any]:
        return self.chain.interface

    __label__ = "multi_chain_comparison"

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        chains = await gather([partial(attempt, self.chain, inputs)] * self.m)
        attempts = [vars(chain.prediction) for chain in usable(chains)]
        result = await self.compare.acall(**inputs, attempts=attempts)
        discard(dissenters(chains, result))
        return result


@lists_predictor_options
def multi_chain_comparison(
    signature: str | Signature[Outputs], /, m: int = 3, **options: Unpack[PredictorOptions]
) -> Module[Outputs]:
    """Draw `m` chains of thought side by side, then answer in the light of them all.

    Its predictors are `chain` and `compare`. Both get `options`, which are those of `module`.

    >>> multi_chain_comparison("problem -> answer: int", m=5)
    """
    declared = as_signature(signature)
    if _ATTEMPTS.name in {**declared.inputs, **declared.outputs}:
        raise SignatureError("multi_chain_comparison adds a field called 'attempts'. Rename yours.")
    chain = chain_of_thought(declared, **options)
    inputs = {**declared.inputs, _ATTEMPTS.name: _ATTEMPTS}
    comparing = replace(chain.signature, inputs=inputs, input_model=None)
    return MultiChain(chain, replace(chain, signature=comparing), m)
