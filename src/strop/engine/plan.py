"""Everything about a run that can be checked before it spends."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from strop.data.dataset import Dataset
from strop.engine.doomed import DoomedError
from strop.log.records import DataInfo, MetricInfo, ModelInfo, OutputInfo, Start
from strop.log.writer import now
from strop.models.defaults import NO_MODEL, ambient_model, as_model
from strop.models.protocol import Model, checked_profile, describe_model
from strop.programs.arguments import check_module
from strop.programs.module import Module
from strop.runtime.budget import Meter
from strop.runtime.encoding import plain
from strop.runtime.errors import ConfigError, MetricError
from strop.runtime.usage import Usage
from strop.scoring.custom import to_metric
from strop.scoring.metric import Metric
from strop.scoring.rules.labels import unmatchable
from strop.signatures.identity import inputs_identity

Metrics = Metric | Callable[..., Any] | Mapping[str, Metric | Callable[..., Any]]
"""A metric, or several by name. The first is the one that summaries and searches go by."""


@dataclass(frozen=True)
class Plan:
    """A program with its metrics and models."""

    program: Module
    metrics: dict[str, Metric]
    llm: Model | None
    """The run's own model."""
    ambient: Model | None
    """The model of a predictor that has none: the run's, else the one in scope."""
    solvers: list[Model]

    @classmethod
    def of(
        cls,
        program: Module,
        metrics: Metrics | None,
        llm: Model | str | None,
        *,
        llm_needed: bool = True,
    ) -> "Plan":
        check_module(program, "The program")
        given = None if llm is None else as_model(llm)
        ambient = given or ambient_model()
        own = [predictor.llm for predictor in program.predictors().values()]
        opaque = program.__runs_user_code__
        used = [model or ambient for model in own] or [ambient] * opaque
        solvers = list({id(model): model for model in used if model}.values())

        if None in own and not (ambient or opaque):
            raise ConfigError(NO_MODEL)

        named = named_metrics(metrics)
        judge_wanted = any(None in metric.judges() for metric in named.values())
        opaque = opaque or any(metric.runs_user_code for metric in named.values())
        if given and llm_needed and None not in own and not (opaque or judge_wanted):
            raise ConfigError(
                f"llm={given.name} would go unused, as every predictor and judge has a model "
                "of its own. Leave it out, or use program.update({'llm': llm})."
            )
        if judge := given or (solvers[-1] if solvers else ambient):
            named = {name: metric.with_judge(judge) for name, metric in named.items()}
        elif judge_wanted:
            raise ConfigError("The scorer needs a judge. Give it scorer_chat=, or pass llm=.")
        return cls(program, named, given, ambient, solvers)

    @property
    def judges(self) -> list[Model]:
        return [model for metric in self.metrics.values() for model in metric.judges() if model]

    def identity(self, inputs: Mapping[str, Any]) -> str:
        return inputs_identity(self.program.interface, inputs)

    @property
    def shown(self) -> set[str]:
        """The identities of the rows that the program has as demos, answers and all."""
        predictors = self.program.predictors().values()
        return {self.identity(demo) for predictor in predictors for demo in predictor.demos}

    def targets(self, columns: Collection[str]) -> dict[str, str | None]:
        interface = self.program.interface
        found = (metric.targets(interface, columns) for metric in self.metrics.values())
        return {column: output for targets in found for column, output in targets.items()}

    def load(self, data: Any, columns: Mapping[str, str] | None = None) -> Dataset:
        """Read the data, and check it against the program and the metrics."""
        names = [metric.field for metric in self.metrics.values() if metric.field]
        interface = self.program.interface
        dataset = Dataset(data, interface, columns=columns, names=names, targets=self.targets)
        for metric in self.metrics.values():
            rows = (example.row for example in dataset)
            if problem := unmatchable(metric, interface, dataset.columns, rows):
                raise DoomedError(f"No answer can match a label in {dataset.name}: {problem}")
        return dataset

    async def describe(self, name: str, dataset: Dataset, epochs: int) -> Start:
        program, columns, shown = self.program, dataset.columns, self.shown
        fields = program.interface.outputs or {
            name: field
            for predictor in program.predictors().values()
            for name, field in predictor.signature.outputs.items()
        }
        return Start(
            name=name,
            created=now(),
            models=await describe_models(self.solvers),
            judges=await describe_models(self.judges),
            inputs=list(program.interface.inputs),
            outputs={
                name: OutputInfo(field.type_text, plain(field.choices))
                for name, field in fields.items()
            },
            program=program.state(),
            data=DataInfo(
                dataset.name, len(dataset), list(columns), dataset.has_ids, dataset.fingerprint
            ),
            epochs=epochs,
            metrics=self.describe_metrics(columns),
            demo_rows=sum(self.identity(row.inputs) in shown for row in dataset) if shown else 0,
        )

    def describe_metrics(self, columns: Collection[str]) -> list[MetricInfo]:
        return [
            MetricInfo(
                name,
                metric.higher_is_better,
                plain(metric.identity()),
                list(metric.targets(self.program.interface, columns)),
                metric.sees_trace,
                metric.__formula__,
            )
            for name, metric in self.metrics.items()
        ]


async def describe_models(models: Iterable[Model]) -> list[ModelInfo]:
    async def describe(model: Model) -> ModelInfo:
        profile = checked_profile(model, await model.profile())
        loaded = await profile.loaded("") if profile.loaded else None
        return ModelInfo(model.name, describe_model(model)["settings"], profile.identity, loaded)

    return [await describe(model) for model in models]


async def prepare(models: Iterable[Model], meter: Meter | None) -> None:
    """Load the models, so that a missing key or price shows before any of them is paid."""
    for model in models:
        checked_profile(model, await model.profile())
        if meter:
            meter.check_priced(model.name, model.cost(Usage(1, 1, 1)) is not None)


def named_metrics(metrics: Metrics | None) -> dict[str, Metric]:
    if metrics is None:
        return {}
    if isinstance(metrics, Mapping):
        return {str(name): to_metric(metric) for name, metric in metrics.items()}
    if isinstance(metrics, list | tuple):
        raise MetricError("Give several metrics as a dict, such as {'match': ..., 'f1': ...}.")
    metric = to_metric(metrics)
    return {metric.name: metric}
