"""`qpilot online`: learn a gain while a simulated plant runs."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, fields
from typing import Any, Literal

from qpilot._errors import NotLearned
from qpilot._jobs.options import Range, argument, option
from qpilot._jobs.weights import Numbers, WeightOptions
from qpilot._result import Result


@dataclass(frozen=True, kw_only=True)
class Options(WeightOptions):
    plant: str = argument("engine, a JSON or .mat file with A and B, or a Gymnasium id", "PLANT")
    method: Literal["least-squares", "actor-critic", "gradient"] = option(
        "gradient is the paper's laws, and actor-critic their repair", "least-squares"
    )
    discrete: bool | None = option(
        "sum the cost over the samples, as dlqr does; by default for a sampled plant"
    )
    dt: float | None = option("sample period; by default it suits the plant", metavar="S")
    duration: float | None = option(
        "plant time; by default 2,000 samples, or until an episode has no fall", metavar="S"
    )
    probe: Numbers | None = option(
        "largest amplitude added to each input; by default a tenth of its range, or 1", metavar="SIZE"
    )
    probe_kind: Literal["steps", "white", "sines"] = option("shape of the probe", "steps")
    probe_duration: float | None = option("end the probe after this long", metavar="S")
    u_limits: tuple[Range, ...] | None = option("limits of the inputs", metavar="LOW:HIGH,...")
    x_limits: tuple[Range, ...] | None = option(
        "fall back before the state leaves these", metavar="LOW:HIGH,..."
    )
    k0: Numbers | None = option("gain to start from, row by row", metavar="V,...")
    fallback: Numbers | None = option("gain to fall back on, row by row", metavar="V,...")
    setpoint: Numbers | None = option("state to hold; by default zero", metavar="V,...")
    u0: Numbers | None = option("first guess at the input that holds it", metavar="V,...")
    x0: Numbers | None = option("state at the start; by default the plant's own, or zero", metavar="V,...")
    noise: Numbers | None = option("standard deviation of each sensor's noise", metavar="V,...")
    disturbance: Numbers | None = option("standard deviation of white noise on each input", metavar="V,...")
    max_excess: float = option("refuse a gain whose excess cost may be above this", 1.0, metavar="V")
    reading: Literal["probed", "greedy"] = option("gradient: the input at the end of an interval", "probed")
    critic_rate: float | None = option(
        "the critic's gain; by default 50 for gradient, and 5/T for actor-critic", metavar="A"
    )
    actor_rate: float | None = option(
        "the actor's gain; by default 0.1 for gradient, and 0.5/T for actor-critic", metavar="A"
    )
    interval: float | None = option(
        "the interval T; by default about 0.05 for gradient, and dt for actor-critic", metavar="S"
    )


def check(options: Options) -> None:
    """Raise the errors that need no learning, by running for one sample."""
    with suppress(NotLearned):
        _run(options, duration=1e-300 if (options.duration or 1) > 0 else options.duration)


def run(options: Options) -> Result:
    from qpilot._adapters.user_code import describe

    try:
        return _run(options)
    except (KeyboardInterrupt, Exception) as stop:
        unfinished: Result | None = getattr(stop, "unfinished", None)
        if unfinished is None:
            raise
        if isinstance(stop, KeyboardInterrupt):
            return unfinished
        raise NotLearned(f"{describe(stop)} {unfinished.cause}", unfinished) from stop


def _run(options: Options, **changes: Any) -> Result:
    from qpilot._api.online import open_plant, run_online

    translated = {"plant", "k0", "u_limits", "x_limits", *(field.name for field in fields(WeightOptions))}
    settings = {name: value for name, value in vars(options).items() if name not in translated} | changes
    for name in ("u_limits", "x_limits"):
        if ranges := getattr(options, name):
            settings[name] = [each.low for each in ranges], [each.high for each in ranges]
    with ExitStack() as stack:
        plant = open_plant(options.plant, stack)
        own = () if hasattr(plant, "action_space") else (plant.Q, plant.R, plant.N)
        return run_online(plant, *options.weights(*own), K0=options.k0, rng=options.seed, **settings)
