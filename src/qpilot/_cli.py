"""The `qpilot` command: flags in; text or JSON, files and an exit status out."""

import argparse
import atexit
import dataclasses
import gc
import io
import json
import math
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin, get_type_hints

from qpilot import __version__
from qpilot._errors import InputError, NotLearned
from qpilot._jobs.options import LearningOptions, parse, required_type
from qpilot._result import Result

COMMANDS = {
    "demo": ("_jobs.demo", "run both papers and write one page that shows them"),
    "lqr": ("_jobs.lqr", "learn an optimal controller from logs"),
    "probe": ("_jobs.probe", "write an input signal for the next experiment"),
    "online": ("_jobs.online", "learn an optimal gain while a simulated plant runs"),
    "export": ("_jobs.export", "write a learned controller as C99, .mat and JSON"),
    "navigate": ("_jobs.navigate", "teach a robot a shortest path on a map"),
    "train": ("_jobs.train", "learn a Q-table for a Gymnasium task"),
    "study": ("_study.job", "compare settings over many seeds"),
}
DONE, BAD_INPUT, NOT_LEARNED, INTERRUPTED = 0, 2, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if argv is None:  # our own process: the collector need not keep scanning all that the imports made
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    words = _attach_negative_values(sys.argv[1:] if argv is None else argv)
    as_json = "--json" in words
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # users' names, on a terminal that lacks their letters
    try:
        return _run(words, as_json)
    except InputError as error:
        print(f"qpilot: {error}", file=sys.stderr)
        if as_json:
            _print_json({"status": "error", "cause": str(error)})
        return BAD_INPUT
    except BrokenPipeError:  # the reader has gone, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
    except KeyboardInterrupt:
        print("qpilot: interrupted", file=sys.stderr)
        return INTERRUPTED


def _run(words: list[str], as_json: bool) -> int:
    values = vars(_parser(words[0] if words else "").parse_args(words))
    job = values.pop("job")
    del values["json"]
    options = job.Options(**values)
    _check_destinations(options)

    try:
        outcome = job.run(options)
        cause = getattr(outcome, "cause", None)
    except NotLearned as refusal:
        cause = str(refusal)
        outcome = dataclasses.replace(refusal.result or Result(), cause=cause)

    if isinstance(options, LearningOptions):
        if options.out:
            outcome.save(options.out)
        if options.report:
            outcome.report(options.report)
    if as_json:
        verdict = {"status": "doubtful", "cause": cause} if cause else {"status": "ok"}
        _print_json(verdict | outcome.summary())
    else:
        print(outcome, flush=True)
    if cause:
        print(f"qpilot: {cause}", file=sys.stderr)
    return INTERRUPTED if getattr(outcome, "interrupted", False) else NOT_LEARNED if cause else DONE


def _check_destinations(options: Any) -> None:
    """Before any work is done, refuse a file that cannot be written, or that would destroy an input."""
    written = {field.name for field in dataclasses.fields(options) if field.metadata.get("writes")}
    read = [value for name, value in vars(options).items() if name not in written | {"resume"}]
    names = [item for value in read for item in (value if isinstance(value, list) else [value])]
    taken = {
        os.path.realpath(name) for name in names if isinstance(name, str | Path) and os.path.lexists(name)
    }
    for path in filter(None, (getattr(options, name) for name in written)):
        target = Path(os.path.realpath(path))
        folder = next(parent for parent in (*target.parents, target) if os.path.lexists(parent))
        if os.path.lexists(target) and target.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give a file name.")
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"Cannot write {path}: {folder} is not a writable folder.")
        if str(target) in taken:
            raise InputError(f"{path} is named twice, and would be overwritten. Give another file name.")
        taken.add(str(target))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def _parser(chosen: str) -> argparse.ArgumentParser:
    """The parser, with flags for the chosen command alone, so that no other is imported."""
    parser = _Parser(prog="qpilot", description="Learn optimal controllers by Q-learning.")
    parser.add_argument("--version", action="version", version=f"qpilot {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (module, purpose) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if name == chosen:
            job = import_module(f"qpilot.{module}")
            command.set_defaults(job=job)
            types = get_type_hints(job.Options)
            shared = LearningOptions.__annotations__
            for field in sorted(dataclasses.fields(job.Options), key=lambda field: field.name in shared):
                _add_flag(command, field, required_type(types[field.name]))
            command.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _add_flag(parser: argparse.ArgumentParser, field: dataclasses.Field[Any], kind: Any) -> None:
    def convert(text: str) -> Any:
        try:
            return parse(kind, text)
        except InputError as error:
            raise argparse.ArgumentTypeError(error) from None

    required = field.default is dataclasses.MISSING
    help_text = field.metadata["help"]
    if not required and field.default is not None and kind is not bool:
        help_text += f" (default: {field.default})"
    settings: dict[str, Any] = {
        "help": help_text.replace("%", "%%"),
        "default": None if required else field.default,
    }
    if kind is bool:
        settings["action"] = argparse.BooleanOptionalAction
    else:
        choices = "|".join(map(str, get_args(kind))) if get_origin(kind) is Literal else None
        settings |= {"type": convert, "metavar": field.metadata["metavar"] or choices}

    if field.metadata.get("positional"):
        repeats = "+" if get_origin(kind) is list else None if required else "?"
        parser.add_argument(field.name, nargs=repeats, **settings)
    else:
        flag = "--" + field.name.rstrip("_").replace("_", "-")
        parser.add_argument(flag, dest=field.name, required=required, **settings)


def _attach_negative_values(words: Sequence[str]) -> list[str]:
    """Turn `--start -1,2` into `--start=-1,2`, since argparse takes `-1,2` for a flag."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-(\.?\d|inf)", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _print_json(figures: dict[str, Any]) -> None:
    print(json.dumps(_plain(figures), allow_nan=False), flush=True)


def _plain(value: Any) -> Any:
    """Strict JSON: arrays become lists, complex numbers [real, imaginary], and NaN and infinity null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    match value:
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case complex():
            return _plain([value.real, value.imag])
        case float() if not math.isfinite(value):
            return None
        case Path():
            return str(value)
    return value
