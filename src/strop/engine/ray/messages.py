"""What the driver and a worker say to each other. `row` and `call` are serial numbers."""

from typing import Any, Literal

import msgspec

from strop.data.dataset import Example
from strop.log.records import TracedSample
from strop.models.protocol import Model
from strop.programs.module import Module
from strop.scoring.metric import Metric


class Setup(msgspec.Struct):
    """The driver's first message: what every row of the run shares."""

    metrics: dict[str, Metric]
    llm: Model | None
    ambient: Model | None
    row_timeout: float | None


class Perform(msgspec.Struct):
    """A job, less its dataset, which may be backed by a file."""

    row: int
    program: Module
    example: Example
    epoch: int
    earlier: TracedSample | None
    redo: bool


class Stop(msgspec.Struct):
    row: int


class Call(msgspec.Struct):
    """Something that only the driver can do for a row."""

    row: int
    call: int
    what: Literal["fetch", "embed", "expected"]
    arguments: tuple[Any, ...]


class Withdraw(msgspec.Struct):
    """The row no longer waits for this call."""

    row: int
    call: int


class Queued(msgspec.Struct):
    """A call has begun (1) or ceased (-1) to wait for a slot, which stops its row's clock."""

    call: int
    change: int


class Answer(msgspec.Struct):
    call: int
    value: Any = None
    error: BaseException | None = None


class Done(msgspec.Struct):
    """The sample as far as it got, and the calls whose answers are in it."""

    row: int
    sample: TracedSample
    heard: list[int]
    error: Exception | None


Message = Setup | Perform | Stop | Call | Withdraw | Queued | Answer | Done
