"""Learn optimal controllers by Q-learning, with no model supplied.

Continuous states: `learn_lqr`, `learn_output_lqr` and `OnlineLQR`.
Finite states: `learn`, `QAgent`, `navigate` and `solve`.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, so that `import qpilot` loads nothing heavy.
_HOMES = {
    "InputError": "_errors",
    "NotLearned": "_errors",
    "load": "_io.saved",
    "learn_lqr": "_lqr.batch",
    "learn_output_lqr": "_lqr.outputs.learn",
    "bryson": "_lqr.cost",
    "design_probe": "_lqr.probe",
    "read_log": "_io.logs",
    "OnlineLQR": "_lqr.online.agent",
    "run_online": "_api.online",
    "learn": "_api.learn",
    "solve": "_api.learn",
    "navigate": "_api.navigate",
    "navigate_scenario": "_api.navigate",
    "QAgent": "_tabular.agent",
    "MDP": "_tabular.mdp",
    "Schedule": "_tabular.schedules",
    "ErrorDriven": "_tabular.schedules",
    "FunctionSchedule": "_tabular.schedules",
    "VariableDiscount": "_tabular.schedules",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'qpilot' has no attribute {name!r}")
    return getattr(import_module(f"qpilot.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
