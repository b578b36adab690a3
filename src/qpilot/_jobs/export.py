"""`qpilot export`: a saved result as C99, .mat and JSON."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Literal

from qpilot._errors import InputError, NotLearned
from qpilot._jobs.options import Done, Range, argument, option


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
    from qpilot._io.atomic import atomic_write
    from qpilot._io.saved import load
    from qpilot._jobs import export_controller

    result = load(options.result)
    if cause := getattr(result, "cause", None):
        raise NotLearned(f"{options.result} is doubtful, so nothing was exported. {cause}")
    if not hasattr(result, "controller"):
        raise InputError(
            f"{options.result} holds no controller. Give a result of `qpilot lqr` or `qpilot online`."
        )
    files, done = export_controller.export(options, result)

    if options.result.resolve() in {(options.c / name).resolve() for name in files}:
        raise InputError(f"{options.result} would be overwritten. Give another folder, or another --name.")
    for name, content in files.items():
        with atomic_write(options.c / name) as file:
            file.write(content)
    return done
