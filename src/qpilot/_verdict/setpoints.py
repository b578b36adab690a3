"""The verdict for a quiet log, whose own disturbances cost next to nothing under any law."""

from dataclasses import replace

import numpy as np

from qpilot._control_law.law import Law
from qpilot._identify.identified import Identified
from qpilot._linear.cost import Cost
from qpilot._slices import finish
from qpilot._types import TINY
from qpilot._verdict.assessment import Assessment, ClosedLoop, judged

_ROWS_PER_CHANGE = 1000  # a log is quiet if its disturbances cost less in so many rows than one change does


def through_setpoint_changes(law: Law, plant: Identified, cost: Cost, plain: Assessment) -> Assessment | None:
    """The bound on the cost of changes as large as the log's own movements. None if the log is not quiet.

    A change starts from the steady state under u = v − K s, and ends at the operating point. There is one for each
    entry of v. What the law may lose on the log's disturbances between two changes, by `plain`, counts too.
    """
    model, weights = plant.nominal, cost.over_period(plant.nominal)
    nominal = ClosedLoop.of(law, model, weights)
    joint, K = law.around(model)
    states = joint.steady_states(K, joint.G)
    moved = np.vstack([joint.C @ states, np.eye(model.m) - K @ states]) / plant.spread[:, None]
    sizes = 1 / (np.linalg.norm(moved, axis=0) + TINY)
    change = float(ClosedLoop.of(law, model, weights, first=states * sizes).cost())
    disturbances = _ROWS_PER_CHANGE * model.dt * cost.avoidable(model, float(nominal.cost()))
    if not disturbances < change:
        return None
    joint, K = law.around(plant.samples)
    loops = ClosedLoop.of(law, plant.samples, weights, first=joint.steady_states(K, joint.G) * sizes)
    found = finish(judged(loops))
    bound = found.bound + plain.bound * disturbances / (change + disturbances)
    return replace(plain, bound=bound, is_of_setpoints=True)
