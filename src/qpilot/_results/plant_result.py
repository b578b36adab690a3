"""What every result that rests on an identified plant can say of it."""

from dataclasses import dataclass
from typing import Any

from qpilot._data.arrays import prepare
from qpilot._findings import Finding
from qpilot._identify import forecast
from qpilot._identify.identified import Identified
from qpilot._linear.state_space import StateSpace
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
    def findings(self) -> tuple[Finding, ...]:
        return self.identified.findings + self.causes

    @property
    def notes(self) -> tuple[str, ...]:
        """What was found in the data, in words."""
        return tuple(map(sentence, self.identified.findings))

    def validate(self, t: Any, y: Any, u: Any) -> dict[str, float]:
        """The share of each measurement's variation in another run that the model predicts."""
        symbol = "x" if self.model.L is None else "y"
        with refusals_in_words():
            data = prepare(t, y, u, self.identified.output_names, self.identified.input_names, symbol)
        if self.model.L is None:
            return forecast.validate(self.model, data, None)
        from qpilot._identify.outputs.refine import predicted_states  # it loads the compiler

        return forecast.validate(self.model, data, predicted_states)

    def _with_notes(self, *paragraphs: str) -> str:
        """These paragraphs, and then what is known of the data."""
        parts = list(paragraphs)
        if self.validation:
            scores = ", ".join(f"{share:.1%} of {name}" for name, share in self.validation.items())
            parts.append(f"Of the variation in the other run, the model predicts {scores}.")
        return "\n\n".join([*parts, "\n".join(f"- {note}" for note in self.notes)]).strip()
