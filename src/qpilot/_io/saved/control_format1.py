"""Gains and controllers as format 1 stored them. Its sentences become findings with the code "remark"."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from qpilot._findings import Finding
from qpilot._identify.identified import Excerpt, Identified
from qpilot._io.saved.format1 import Readers
from qpilot._linear.cost import Cost
from qpilot._linear.state_space import StateSpace
from qpilot._linear.timing import Timing
from qpilot._result import Result
from qpilot._results.outputs import OutputResult
from qpilot._results.states import History, LQRResult

_LAG_MARGIN = 1.8  # its bounds allowed for this many times the fitted lag


def result_fields(cause: str | None, fit: Identified | None = None, **fields: Any) -> dict[str, Any]:
    causes = (Finding("remark", text=cause),) if cause else ()
    return fields | {"cause": cause, "causes": causes} | ({"identified": fit} if fit else {})


def _identified(fit: SimpleNamespace, **particular: Any) -> Identified:
    return Identified(
        findings=tuple(Finding("remark", text=note) for note in fit.notes),
        weakness=Finding("remark", text=fit.weakness),
        flaw=Finding("remark", text=fit.flaw) if fit.flaw else None,
        input_names=fit.input_names,
        spread=fit.spread,
        u_range=fit.u_range,
        excerpt=fit.excerpt,
        **particular,
    )


def _state_fit(**fields: Any) -> Identified:
    """Its model was about zero, and its posterior was a stack of errors of [F G]."""
    fit = SimpleNamespace(**fields)
    model = replace(fit.model.about(fit.x_op, fit.u_op), timing=fit.timing)
    if fit.sensor_noise is not None:
        model = replace(model, noise=fit.disturbance, sensor_noise=np.diag(fit.sensor_noise**2))
    F, G = model.F + fit.errors[..., : model.n], model.G + fit.errors[..., model.n :]
    samples = replace(model, F=F, G=G, timing=fit.timing.lag_times(_LAG_MARGIN))
    return _identified(fit, nominal=model, samples=samples, output_names=fit.state_names)


def _output_fit(**fields: Any) -> Identified:
    fit = SimpleNamespace(**fields)
    model, samples = (replace(each, y_op=fit.y_op, u_op=fit.u_op) for each in (fit.model, fit.plausible))
    kept = {name: fields[name] for name in ("history", "usual_state", "output_names")}
    return _identified(fit, nominal=model, samples=samples, **kept)


FORMAT_1: Readers = {
    "Result": lambda cause: Result(**result_fields(cause)),
    "Cost": Cost,
    "Timing": Timing,
    "History": History,
    "Excerpt": lambda t, x, u, forecast: Excerpt(t, x, u, forecast),
    "Model": lambda F, G, offset, dt: StateSpace.of(F, G, dt, drift=offset),
    "OutputModel": lambda delay, **matrices: StateSpace.of(timing=Timing.delayed(delay), **matrices),
    "Fit": _state_fit,
    "OutputFit": _output_fit,
    "LQRResult": lambda **fields: LQRResult(**result_fields(**fields)),
    "OutputResult": lambda K, **fields: OutputResult(K_sampled=K, **result_fields(**fields)),
}
