"""`strop optimize`: from a task, or a data file and a signature, to a saved program."""

import contextlib
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import strop
from strop.cli import exits, flags
from strop.cli.gating import ClusterFlag
from strop.cli.tasks import is_python, on_top_of, tasks_of

OPTIMIZERS = {
    "omni": "Omni",
    "gepa": "GEPA",
    "labeled": "LabeledFewShot",
    "bootstrap": "BootstrapFewShot",
    "random-search": "BootstrapFewShotWithRandomSearch",
    "knn": "KNNFewShot",
    "mipro": "MIPROv2",
    "copro": "COPRO",
    "simba": "SIMBA",
    "reanchor": "ReAnchor",
    "better-together": "BetterTogether",
    "cheaper": "Cheaper",
}
_MODEL_SETTINGS = ("reflection_llm", "prompt_model", "teacher")


@flags.with_flag_groups
def optimize(
    source: Annotated[str, Argument(help="The training data, or FILE.py, or FILE.py:TASK.")],
    out: Annotated[Path, Option("--out", "-o", help="Where to save the program.")],
    signature: Annotated[str | None, flags.SIGNATURE] = None,
    optimizer: Annotated[str, Option(help=f"One of: {', '.join(OPTIMIZERS)}.")] = "omni",
    option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A setting of the optimizer, as k=8.")
    ] = None,
    *,
    prompt: flags.ProgramFlags,
    solver: flags.ModelFlags,
    reflection_llm: Annotated[
        str | None, Option(help="The model that writes instructions or teaches. Default: --llm.")
    ] = None,
    cheaper: Annotated[
        list[str] | None, Option(metavar="MODEL", help="For --optimizer cheaper: models to try.")
    ] = None,
    scoring: flags.ScorerFlags,
    val: Annotated[Path | None, Option(help="Rows that choose between candidates.")] = None,
    test: Annotated[Path | None, Option(help="Rows that confirm the gain.")] = None,
    cluster: ClusterFlag = None,
    reading: flags.DataFlags,
    running: flags.RunFlags,
    require_better: Annotated[
        bool, Option("--require-better", help="Exit with 1 unless the gain is confirmed.")
    ] = False,
    as_json: flags.JsonFlag = False,
) -> None:
    """Improve a program on data, and save it."""
    from strop.search.compiling.compilation import CompileOptions

    model, llm = solver.model(), solver.llm
    reflector = solver.beside(reflection_llm)
    settings = flags.keywords(option)
    if cheaper:
        if optimizer.lower() != "cheaper":
            raise strop.ConfigError("--cheaper goes with --optimizer cheaper.")
        together = replace(solver, llm=[*(llm or ()), *cheaper]).models()
        settings["llms"] = [each for each in together if each.name in cheaper]
    chosen = _optimizer(optimizer, settings, reflector)
    if reflector and reflector not in chosen.models():
        raise strop.ConfigError(f"{type(chosen).__name__} has no use for --reflection-llm.")
    options, metrics = running.options(llm=model, cluster=cluster), None
    if is_python(source):
        task, *others = tasks_of(source, signature, prompt, solver, scoring, reading)
        if others:
            raise strop.ConfigError(f"{source} has several tasks. Choose one, as in {source}:TASK.")
        program, data, metrics = task.program, task.data, task.scorer
        own = {k: v for k, v in task.options.items() if k in CompileOptions.__annotations__}
        options = own | on_top_of(task, options)
    elif not signature:
        raise strop.ConfigError('A data file needs --signature "inputs -> outputs".')
    elif chosen.needs.metric or llm or scoring.scorer or test:
        if not llm:
            raise strop.ConfigError("Scoring needs a model. Pass --llm provider/model.")
        metrics = scoring.metrics(solver)
    elif scoring.target:
        options["columns"] = options.get("columns", {}) | {scoring.target: "target"}
    if signature:
        program, data = prompt.program(signature, solver), reading.read(Path(source))
    if isinstance(chosen, strop.ReAnchor) and isinstance(program, strop.Predictor):
        program = strop.with_decisions(program)
    _check_destination(out)

    options |= {"valset": val and reading.read(val), "testset": test and reading.read(test)}
    with contextlib.redirect_stdout(sys.stderr):
        tuned = strop.compile(program, chosen, data, metrics, **options)
    result = strop.optimization_result(tuned)
    code = _exit_code(result, require_better)
    saved, said = _save(tuned, out, replace_old=code == exits.Exit.OK)
    diff = result.diff
    if result.verdict == "cheaper":
        used = dict.fromkeys(each.llm.name for each in tuned.predictors().values() if each.llm)
        line = [word for name in used for word in ("--llm", name)]
        line += [word for setting in solver.settings or () for word in ("--set", setting)]
        diff, said = "", said + f" Load it with {shlex.join(line)}." * bool(used)
    if as_json:
        flags.print_json(result.to_dict() | {"saved": saved and str(saved)})
    else:
        print(*filter(None, [result, diff, said]), sep="\n\n")
    raise Exit(code)


def _optimizer(name: str, given: dict[str, Any], model: "strop.Model | None") -> "strop.Optimizer":
    """The optimizer of this name, with `model` wherever it takes one."""
    import inspect

    from strop.runtime.checks import check_names

    known = OPTIMIZERS | {full.lower(): full for full in OPTIMIZERS.values()}
    if name.lower() not in known:
        check_names([name], OPTIMIZERS, "optimizer")
    make = getattr(strop, known[name.lower()])
    taken = inspect.signature(make).parameters
    check_names(given, taken, owner=make.__name__)
    if "optimizers" in taken:  # a chain, as in optimizers=gepa,bootstrap
        default = ",".join(type(stage).__name__ for stage in taken["optimizers"].default)
        names = str(given.get("optimizers", default)).split(",")
        given = given | {"optimizers": [_optimizer(each.strip(), {}, model) for each in names]}
    role = next((setting for setting in _MODEL_SETTINGS if setting in taken), None)
    made: strop.Optimizer = make(**({role: model} if role and model else {}) | given)
    return made


def _save(tuned: "strop.Module", out: Path, replace_old: bool) -> tuple[Path | None, str]:
    """Where the program went, and what to say. An earlier one gives way only to a good result."""
    from strop.log.writer import new_path

    changed = strop.optimization_result(tuned).record.chosen != 0
    if (replace_old and changed) or not out.expanduser().exists():
        tuned.save(out)
        return out, f"Saved to {out}."
    if not changed:
        return None, f"{out} is left as it was."
    tuned.save(beside := new_path(out.expanduser().parent, out.stem, ".json"))
    return beside, f"{out} is left as it was. The best so far is in {beside}."


def _check_destination(out: Path) -> None:
    """Find out now, rather than after the search is paid for."""
    import os

    from strop.programs.saving import FORMAT

    out = out.expanduser().absolute()
    folder = next(parent for parent in out.parents if parent.exists())
    if out.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise strop.ConfigError(f"Cannot write {out}. Give --out a file in a writable folder.")
    FORMAT.kind.check(out)


def _exit_code(result: "strop.OptimizationResult", require_better: bool) -> exits.Exit:
    if result.status == "interrupted":
        return exits.Exit.INTERRUPTED
    if result.verdict in ("better", "cheaper"):
        return exits.Exit.OK
    if result.status == "partial":
        return exits.Exit.INCOMPLETE
    return exits.Exit.REGRESSION if require_better else exits.Exit.OK
