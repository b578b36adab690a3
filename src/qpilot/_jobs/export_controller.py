"""What `qpilot export` writes for a controller: C99, .mat and JSON."""

from typing import TYPE_CHECKING, Any

from qpilot._errors import InputError
from qpilot._export.c import sources
from qpilot._export.gains import gain_files
from qpilot._jobs.options import Done

if TYPE_CHECKING:
    from qpilot._jobs.export import Options
    from qpilot._runtime.controller import Controller


def export(options: "Options", result: Any) -> tuple[dict[str, bytes], Done]:
    """The content of each file by its name, and what to tell the user once they are written."""
    controller = result.controller(options.setpoint, _limits(options, result))
    files = {
        name: text.encode() for name, text in sources(controller, options.name, options.precision).items()
    }
    files |= gain_files(result, controller, options.name)
    figures = {
        "files": [options.c / name for name in files],
        "dt": controller.dt,
        "limits": list(zip(*controller.u_limits, strict=True)),
        "limits_from_log": options.limits is None,
        "setpoint": controller.setpoint,
        "precision": options.precision,
    }
    return files, Done(_describe(options, controller, list(files)), figures)


def _limits(options: "Options", result: Any) -> Any:
    names = result.identified.input_names
    if options.limits is None:
        return result.identified.u_range
    if len(options.limits) not in (1, len(names)):
        raise InputError(
            f"--limits has {len(options.limits)} entries, but the inputs are {', '.join(names)}."
        )
    return [span.low for span in options.limits], [span.high for span in options.limits]


def _describe(options: "Options", controller: "Controller", files: list[str]) -> str:
    from qpilot._wording import named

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
