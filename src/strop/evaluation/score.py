"""Grading answers that exist already."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

from msgspec.structs import replace

from strop.data.dataset import Dataset
from strop.data.table import read_data
from strop.engine.job import Job
from strop.engine.options import lists_options
from strop.engine.plan import Metrics, named_metrics
from strop.evaluation.result import Evaluation
from strop.evaluation.run import EvaluateOptions, Run
from strop.evaluation.stored import StoredAnswers
from strop.log.reader import Log
from strop.log.records import TracedSample
from strop.programs.module import WithSignature
from strop.runtime.concurrency.bridge import call_user, run_sync
from strop.runtime.encoding import digest
from strop.runtime.errors import ConfigError, MetricError, ProviderError

Columns = str | Sequence[str]


@lists_options
def score(
    data: Any,
    metric: Metrics,
    *,
    output: Columns | Mapping[str, str] = "output",
    inputs: Columns | None = None,
    **options: Unpack[EvaluateOptions],
) -> Evaluation:
    """Grade the answers or conversations in the column `output`, with no program.

    `output` may also be several columns, or `{output's name: column}`. `inputs` are the columns
    that were answered, by default all the others but the target. Columns called `id`, `epoch`,
    `input_tokens`, `output_tokens`, `cost`, `latency_ms` and `error` are read as such.

    >>> score("traffic.jsonl", detect_match(), output="reply", columns={"usd": "cost"})
    """
    return run_sync(ascore(data, metric, output=output, inputs=inputs, **options))


@lists_options
async def ascore(
    data: Any,
    metric: Metrics,
    *,
    output: Columns | Mapping[str, str] = "output",
    inputs: Columns | None = None,
    **options: Unpack[EvaluateOptions],
) -> Evaluation:
    """`score`, on the caller's event loop."""
    if not (metrics := named_metrics(metric)):
        raise MetricError("score needs a metric.")
    if options.get("epochs", 1) != 1:
        raise ConfigError("score takes its epochs from the data: columns={'trial': 'epoch'}.")
    outputs = output if isinstance(output, Mapping) else {name: name for name in _listed(output)}
    given = None if inputs is None else _listed(inputs)
    labels = [each.field for each in metrics.values() if each.field]

    def read() -> StoredAnswers:
        table = read_data(data, columns=options.get("columns"))
        table = table.with_nested([*outputs.values(), *(given or ())])
        return StoredAnswers.of(table, outputs, given, labels)

    stored: StoredAnswers = await call_user(read)
    if given is None and stored.inputs[1:] and any(each.judges() for each in metrics.values()):
        raise ConfigError(
            f"A judge is shown the inputs, and any of {', '.join(stored.inputs)} might give the "
            f"grade away. Say which were answered, as in inputs={stored.inputs[:1]}."
        )
    return await _StoredRun(stored, data, metrics, options).solve()


def _listed(columns: Columns) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


class Stored(WithSignature[Any]):
    """Stands for the program that gave the answers."""

    __label__ = "stored"

    async def __run__(self, inputs: dict[str, Any]) -> Any:
        # Resuming asks again for what a provider lost, but there is no one to ask.
        raise ProviderError("The line has no answer.")


class _StoredRun(Run):
    """A run whose every job comes with its answer, and so is only scored."""

    def __init__(
        self, stored: StoredAnswers, data: Any, metrics: Metrics, options: EvaluateOptions
    ) -> None:
        options = options | {"epochs": len(stored.epochs), "replay": False}
        super().__init__(Stored(stored.signature), data, metrics, options)
        self.stored = stored
        self._epochs: list[tuple[Dataset, Dataset]] = []
        """The rows and the answers of each."""

    async def _load(self) -> Dataset:
        for lines in self.stored.epochs:
            rows, answers = await call_user(self.stored.split, lines)
            self._epochs.append((await call_user(self.plan.load, rows), answers))
        first = self._epochs[0][0]
        first.fingerprint = digest([each.fingerprint for pair in self._epochs for each in pair])
        return first

    def _jobs(self, dataset: Dataset, epochs: int, log: Log | None = None) -> Iterator[Job]:
        names = [(example.id, example.key) for example in dataset] if epochs > 1 else None
        for epoch, (rows, answers) in enumerate(self._epochs, 1):
            places = self.stored.epochs[epoch - 1].values()
            for row, example, answer in zip(places, rows, answers, strict=True):
                id, key = names[row] if names else (example.id, example.key)
                if not self.stored.inputs:  # which does not make the rows copies of each other
                    key = f"{digest(id)}#1"
                example = replace(example, index=row, id=id, key=key)
                job = Job(self.plan.program, rows, example, epoch)
                sample = self.stored.fill(job.blank(), answer.inputs)
                position = [row * epochs + epoch - 1]
                for _, logged in log.read_samples(TracedSample, position) if log else ():
                    sample = replace(logged, outputs=sample.outputs)
                yield replace(job, earlier=sample)
