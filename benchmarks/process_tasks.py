"""Tasks of the package `pcgym`, and its oracle: nonlinear predictive control that knows the model and the state.

The settings are from the package's repository: its README, its tests, and the scripts of its paper.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

import qpilot
from benchmarks.limited_rigs import logged, measured

NOISE = 0.001  # of each reading
LOG_ROWS = 1000
EFFORT = 1e-3  # an input's weight beside an output's, each in spreads. The oracle's inputs are free


@dataclass(frozen=True)
class Process:
    model: str
    duration: float
    steps: int
    low: tuple
    high: tuple
    x0: tuple
    setpoints: dict  # for each controlled state, what it is held at in each equal part of the run
    horizon: int  # the oracle's
    bounds: dict = field(default_factory=dict)  # on states that have no setpoint
    probe: tuple = ()  # its low and high, if the whole range is not safe

    @property
    def dt(self):
        return self.duration / self.steps

    @property
    def schedule(self):
        parts = np.transpose(list(self.setpoints.values()))
        return np.repeat(parts, self.steps // len(parts), axis=0)

    @property
    def limits(self):
        """The rate limit is the whole range in a sample. It never binds, but makes the controller plan."""
        y_limits = np.transpose([(-np.inf, np.inf)] * len(self.setpoints) + list(self.bounds.values()))
        rates = np.subtract(self.high, self.low) / self.dt
        return {"u_limits": (self.low, self.high), "rate_limits": rates, "y_limits": y_limits}

    @cached_property
    def settings(self):
        x0 = np.append(self.x0, self.schedule[0])
        return {
            "model": self.model,
            "N": self.steps,
            "tsim": self.duration,
            "x0": x0,
            "SP": dict(zip(self.setpoints, self.schedule.T, strict=True)),
            "a_space": {"low": np.array(self.low, float), "high": np.array(self.high, float)},
            "o_space": {"low": 0 * x0, "high": 0 * x0 + 1000},
            "normalise_a": False,
            "normalise_o": False,
        }

    def learn(self, seed):
        y, u = logged(
            Rig(self, np.random.default_rng(seed)), *(self.probe or (self.low, self.high)), LOG_ROWS
        )
        Q = y.std(axis=0) ** -2 * (np.arange(len(y.T)) < len(self.setpoints))
        return qpilot.learn_output_lqr(self.dt, y, u, Q, EFFORT * u.std(axis=0) ** -2)

    def cost(self, command, seed=0):
        """The summed squares of the errors and the most that a bound is passed. `command` gives each input."""
        rig, y = Rig(self, np.random.default_rng(1000 + seed)), []
        for setpoint in self.schedule:
            rig.step(command(rig, setpoint))
            y.append(rig.y)
        errors = np.array(y)[:, : len(self.setpoints)] - self.schedule
        return float(np.sum(errors**2)), float(np.abs(y - np.clip(y, *self.limits["y_limits"])).max())

    def cost_of(self, controller, seed=0):
        def command(rig, setpoint):
            return controller.step(measured(rig), reference=[[*setpoint, *[np.nan] * len(self.bounds)]])

        return self.cost(command, seed)

    def cost_of_the_oracle(self):
        """It is told each setpoint when we are. Left to itself, it hears of them a sample late."""
        from pcgym import make_env
        from pcgym.oracle import oracle

        settings = self.settings | {"SP": dict(self.settings["SP"])}
        if self.bounds:
            sides = dict.fromkeys(self.bounds, (">=", "<="))
            settings |= {
                "constraints": self.bounds,
                "cons_type": sides,
                "done_on_cons_vio": False,
                "r_penalty": False,
            }
        planner, _ = oracle(make_env, settings, {"N": self.horizon}).setup_mpc()
        planner.x0, planner.u0 = np.array(self.x0), np.mean([self.low, self.high], axis=0)
        planner.set_initial_guess()
        planner.p_fun = lambda _, now=planner.p_fun: now(0)  # its clock is an array, which NumPy 2.4 refuses

        def command(rig, setpoint):
            settings["SP"].update(zip(self.setpoints, setpoint[:, None], strict=True))
            return planner.make_step(rig.x).ravel()

        return self.cost(command)


class Rig:
    """The package's own model and integrator, with no end to the episode. Only held or bounded states are measured."""

    def __init__(self, process, rng):
        from pcgym import make_env

        self.env, self.dt, self.rng, self.x = (
            make_env(process.settings),
            process.dt,
            rng,
            np.array(process.x0),
        )
        self.env.reset()
        self.picked = [
            self.env.model.info()["states"].index(name) for name in process.setpoints | process.bounds
        ]

    @property
    def y(self):
        return self.x[self.picked]

    @property
    def noise(self):
        return NOISE * self.y

    def step(self, u):
        self.env.t = 0
        self.x = self.env.step(np.array(u))[0][: len(self.x)].copy()


COLUMN = (0.55, 0.3, 0.45, 0.25, 0.4, 0.2, 0.35, 0.15, 0.25, 0.1)
PROCESSES = {
    "reactor": Process("cstr", 25, 100, (295,), (302,), (0.8, 330), {"Ca": (0.85, 0.9)}, 17),
    "reactor, with limits on its temperature": Process(
        "cstr", 26, 120, (290,), (310,), (0.8, 325), {"Ca": (0.85, 0.9)}, 20, {"T": (321, 327)}, ((295,), (302,))
    ),
    "bang-bang": Process("nonsmooth_control", 3, 150, (-1,), (1,), (1.0, -1.0), {"X1": (0.0,)}, 10),
    "tanks": Process(
        "four_tank", 1000, 60, (0.1, 0.1), (10, 10), (0.141, 0.112, 0.072, 0.42),
        {"h3": (0.5, 0.1), "h4": (0.2, 0.3)}, 19,
    ),
    "extraction column": Process(
        "multistage_extraction", 60, 60, (5, 10), (500, 1000), COLUMN, {"X5": (0.3, 0.4, 0.3)}, 20
    ),
}  # fmt: skip
