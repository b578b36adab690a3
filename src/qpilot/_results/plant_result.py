"""What every result that rests on an identified plant can say of it."""

from dataclasses import dataclass
from typing import Any

from qpilot._data.arrays import prepare
from qpilot._errors import InputError
from qpilot._findings import Finding
from qpilot._identify import forecast
from qpilot._identify.feedforward.estimator import as_fitted
from qpilot._identify.identified import Identified
from qpilot._linear.state_space import StateSpace
from qpilot._linear.statics import Motor
from qpilot._result import Result
from qpilot._types import Floats
from qpilot._wording import refusals_in_words, sentence


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlantResult(Result):
    identified: Identified
    validation: dict[str, float] | None = None  # the scores on another run

    @property
    def model(self) -> StateSpace:
        """The plant that the data imply."""
        return self.identified.nominal

    @property
    def dt(self) -> float:
        return self.model.dt

    @property
    def y_op(self) -> Floats:
        return self.model.y_op

    @property
    def u_op(self) -> Floats:
        return self.model.u_op

    @property
    def delay(self) -> tuple[int, ...]:
        """Each input's delay, in samples. The gain has a further column for each sample of delay."""
        return self.model.delay

    @property
    def feedforward(self) -> Motor | None:
        """ks, kv, ka and kg, where the plant is a motor."""
        return self.identified.motor

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.identified.findings + self.causes

    @property
    def notes(self) -> tuple[str, ...]:
        """What was found in the data, in words."""
        return tuple(map(sentence, self.identified.findings))

    def validate(self, t: Any, y: Any, u: Any, d: Any = None) -> dict[str, float]:
        """The share of each measurement's variation in another run that the model predicts."""
        symbol = "x" if self.model.L is None else "y"
        plant = self.identified
        d_names = plant.disturbances.names if plant.disturbances else ()
        if (d is None) == bool(d_names):
            raise InputError(
                f"The other run needs the measured disturbances too: {', '.join(d_names)}."
                if d_names
                else "The result was learned with no measured disturbances, so it cannot use any."
            )
        with refusals_in_words():
            model, data = as_fitted(
                plant, prepare(t, y, u, plant.output_names, plant.input_names, symbol, d, d_names)
            )
        if model.L is None:
            return forecast.validate(model, data, None)
        from qpilot._identify.outputs.refine import predicted_states  # it loads the compiler

        return forecast.validate(model, data, predicted_states)

    def _with_notes(self, *paragraphs: str) -> str:
        """These paragraphs, and then what is known of the data."""
        parts = list(paragraphs)
        if self.validation:
            scores = ", ".join(f"{share:.1%} of {name}" for name, share in self.validation.items())
            parts.append(f"Of the variation in the other run, the model predicts {scores}.")
        return "\n\n".join([*parts, "\n".join(f"- {note}" for note in self.notes)]).strip()
