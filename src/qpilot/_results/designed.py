"""From an identified plant and weights to a law and its verdict."""

from typing import Any

from qpilot._control_law.law import Design, design
from qpilot._findings import Refusal
from qpilot._identify.identified import Identified
from qpilot._linear.cost import Cost
from qpilot._verdict.assessment import Assessment, assess
from qpilot._wording import explained


def designed(plant: Identified, cost: Cost, max_excess: float) -> tuple[Design, Assessment, dict[str, Any]]:
    """Design for these weights and judge the law. The last item holds the fields of a `ControlResult`."""
    try:
        best = design(plant.nominal, cost)
    except Refusal:
        if plant.flaw:
            raise Refusal(plant.flaw) from None
        raise
    verdict = assess(best.gain, plant, cost, best.rounds[-1].K if best.is_continuous else None)
    objection = verdict.objection(max_excess)
    causes = (plant.flaw,) if plant.flaw else (objection, plant.weakness) if objection else ()
    fields = {"identified": plant, "cost": cost, "max_excess": max_excess, "K_sampled": best.gain.K}
    return best, verdict, fields | {"excess_cost": verdict.bound} | explained(*causes)
