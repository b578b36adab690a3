"""`qpilot lqr`: a controller from logs, or new weights for a saved result."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qpilot._errors import InputError, NotLearned
from qpilot._findings import Finding
from qpilot._jobs.options import argument, option
from qpilot._jobs.weights import WeightOptions
from qpilot._result import Result, trusted

if TYPE_CHECKING:
    from qpilot._io.logs import Log

Columns = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Options(WeightOptions):
    logs: list[Path] = argument("runs of one plant, or one saved result to give new weights", "LOG")
    states: Columns | None = option("columns of the full state, by name or number from 1", metavar="COLS")
    outputs: Columns | None = option("columns of the outputs, if the state is not measured", metavar="COLS")
    inputs: Columns | None = option("columns of the inputs", metavar="COLS")
    time: str | None = option("the time column, or one for each column", metavar="COL")
    time_unit: str | None = option("ns, us, ms, s, min, h or d, if the header does not say", metavar="U")
    dt: float | None = option("the sample period in seconds, if there is no time column", metavar="S")
    max_excess: float | None = option(
        "refuse a gain whose excess cost may pass this (default: 1)", metavar="E"
    )
    validate: Path | None = option("another run, on which to score the model's predictions", metavar="LOG")


def check(options: Options) -> None:
    """Raise what can be known to be wrong without learning."""
    if _saved_result(options) is None:
        _read(options, options.logs)


def run(options: Options) -> Any:
    saved = _saved_result(options)
    if saved is not None:
        options = _columns_as_before(options, saved)
    held_out = _read(options, [options.validate]) if options.validate else []
    logs = [] if saved is not None else _read(options, options.logs)
    try:
        result = _learn(options, logs) if saved is None else _retune(options, saved)
    except NotLearned as refusal:
        if refusal.result is None:
            return trusted(Result(cause=str(refusal), causes=refusal.causes))
        result = refusal.result

    notes = dict.fromkeys(note for log in logs for note in log.notes)
    findings = (*result.identified.findings, *(Finding("remark", text=note) for note in notes))
    validation = result.validate(*_arrays(options, held_out)) if held_out else None
    return trusted(
        replace(result, identified=replace(result.identified, findings=findings), validation=validation)
    )


def _saved_result(options: Options) -> Any:
    from qpilot._io.saved import is_saved, load

    if len(options.logs) > 1 or not is_saved(options.logs[0]):
        return None
    saved = load(options.logs[0])
    if not hasattr(saved, "retune"):
        raise InputError(f"{options.logs[0]} holds no fitted plant, so it cannot be given new weights.")
    return saved


def _columns_as_before(options: Options, saved: Any) -> Options:
    """A run to validate on has the saved result's columns, unless others are named."""
    names = saved.summary()
    measured = options.states or options.outputs or names.get("states") or names["outputs"]
    dt = options.dt or (None if options.time else saved.dt)
    return replace(options, states=measured, outputs=None, inputs=options.inputs or names["inputs"], dt=dt)


def _retune(options: Options, saved: Any) -> Any:
    weights = options.weights(saved.cost.Q, saved.cost.R, saved.cost.N)
    return saved.retune(*weights, max_excess=options.max_excess)


def _read(options: Options, paths: list[Path]) -> list["Log"]:
    from qpilot._io.logs import read_log

    measured = options.states or options.outputs
    if measured is None or (options.states and options.outputs):
        raise InputError("Give one of --states (the full state is measured) and --outputs (it is not).")
    if options.inputs is None:
        raise InputError("Give --inputs, the columns that drive the plant.")
    if (options.time is None) == (options.dt is None):
        raise InputError("Give one of --time (the time column) and --dt (the sample period in seconds).")
    if options.time_unit and options.time is None:
        raise InputError("--time-unit is the unit of the --time column. --dt is always in seconds.")
    columns = measured + options.inputs
    return [read_log(path, columns, options.time, options.time_unit, options.inputs) for path in paths]


def _arrays(options: Options, logs: list["Log"]) -> tuple[Any, Any, Any]:
    """t, x and u: of the one run, or lists of them."""
    m = len(options.inputs or ())
    runs = [
        (log.times if options.time else options.dt, log.values[:, :-m], log.values[:, -m:]) for log in logs
    ]
    t, x, u = runs[0] if len(runs) == 1 else zip(*runs, strict=True)
    return t, x, u


def _learn(options: Options, logs: list["Log"]) -> Any:
    from qpilot._api.logs import learn_lqr, learn_output_lqr

    m, names = len(options.inputs or ()), logs[0].names
    limit = 1.0 if options.max_excess is None else options.max_excess
    arguments = (*_arrays(options, logs), *options.weights(), limit)
    if options.states:
        return learn_lqr(*arguments, state_names=names[:-m], input_names=names[-m:], rng=options.seed)
    return learn_output_lqr(*arguments, output_names=names[:-m], input_names=names[-m:], rng=options.seed)
