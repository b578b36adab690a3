"""`qpilot export`: a saved result as C99, .mat and JSON."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from qpilot._errors import InputError, NotLearned
from qpilot._jobs.options import Done, Range, argument, option

if TYPE_CHECKING:
    from qpilot._lqr.control.controller import Controller


@dataclass(frozen=True, kw_only=True)
class Options:
    result: Path = argument("a result that `qpilot lqr` or `qpilot online` saved with --out", "RESULT")
    c: Path = option("write the files into this folder", MISSING, metavar="DIR")
    limits: tuple[Range, ...] | None = option(
        "each input's limits, or one pair for all (default: its range in the log)", metavar="LOW:HIGH,..."
    )
    setpoint: tuple[float, ...] | None = option(
        "what to hold at start-up (default: the operating point)", metavar="V,..."
    )
    precision: Literal["double", "float"] = option("the C type of every number", "double")
    name: str = option("of the files, and the prefix of their C names", "controller", metavar="NAME")


def run(options: Options) -> Done:
    from qpilot._export.c import sources
    from qpilot._export.gains import gain_files
    from qpilot._io.atomic import atomic_write
    from qpilot._io.saved import load

    result = load(options.result)
    if cause := getattr(result, "cause", None):
        raise NotLearned(f"{options.result} is doubtful, so nothing was exported. {cause}")
    if not hasattr(result, "controller"):
        raise InputError(
            f"{options.result} holds no controller. Give a result of `qpilot lqr` or `qpilot online`."
        )
    controller = result.controller(options.setpoint, _limits(options, result))

    files = {
        name: text.encode() for name, text in sources(controller, options.name, options.precision).items()
    }
    files |= gain_files(result, controller, options.name)
    if options.result.resolve() in {(options.c / name).resolve() for name in files}:
        raise InputError(f"{options.result} would be overwritten. Give another folder, or another --name.")
    for name, content in files.items():
        with atomic_write(options.c / name) as file:
            file.write(content)

    figures = {
        "files": [options.c / name for name in files],
        "dt": controller.dt,
        "limits": list(zip(*controller.u_limits, strict=True)),
        "limits_from_log": options.limits is None,
        "setpoint": controller.setpoint,
        "precision": options.precision,
    }
    return Done(_describe(options, controller, list(files)), figures)


def _limits(options: Options, result: Any) -> Any:
    names = result.fit.input_names
    if options.limits is None:
        return result.fit.u_range
    if len(options.limits) not in (1, len(names)):
        raise InputError(
            f"--limits has {len(options.limits)} entries, but the inputs are {', '.join(names)}."
        )
    return [span.low for span in options.limits], [span.high for span in options.limits]


def _describe(options: Options, controller: "Controller", files: list[str]) -> str:
    from qpilot._lqr.text import named

    name, spans = options.name, zip(controller.input_names, *controller.u_limits, strict=True)
    limits = ", ".join(f"{signal} from {low:.6g} to {high:.6g}" for signal, low, high in spans)
    lines = [
        f"Wrote {', '.join(files)} to {options.c}.",
        f"Call {name}_step every {controller.dt:.6g} s.",
        f"Limits: {limits}."
        + " They default to the log's input range; --limits sets others." * (not options.limits),
        f"Setpoint: {named(controller.output_names, controller.setpoint)}.",
    ]
    if not controller.tracks:
        lines[-1] += (
            " That is the operating point, where it regulates at the least cost. A steady load is cancelled "
            f"quickly only once --setpoint or {name}_set_setpoint gives a setpoint."
        )
    lines.append(f"To test it there: cc -std=c99 {name}.c {name}_test.c -o {name}_test && ./{name}_test")
    return "\n".join(lines)
