"""What every result can do. These methods are the only calls that reach up to files and reports."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from qpilot._errors import NotLearned
from qpilot._findings import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SomeResult = TypeVar("SomeResult", bound="Result")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """An answer. Where it should not be trusted, `cause` says why.

    On its own, this class stands for a run that gave no answer at all.
    """

    kind: ClassVar[str] = "refusal"  # names the module of `_report` that draws it

    cause: str | None = field(default=None, kw_only=True)
    causes: tuple[Finding, ...] = field(default=(), kw_only=True)  # the same, as codes with data

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What was found in the data, and then the `causes`."""
        return self.causes

    @property
    def status(self) -> str:
        """Either "ok" or "doubtful"."""
        return "ok" if self.cause is None else "doubtful"

    def summary(self) -> dict[str, Any]:
        """The figures that `--json` prints beside `status`."""
        return {"findings": [asdict(finding) for finding in self.findings]} if self.findings else {}

    def __str__(self) -> str:
        return "No answer was learned."

    def __repr__(self) -> str:
        return str(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file that `qpilot.load` opens."""
        from qpilot._io.saved import save

        save(self, path)

    def plot(self) -> Figure:
        """Draw the main picture on a new Matplotlib figure."""
        from qpilot._report import plot

        return plot(self)

    def report(self, path: str | PathLike[str]) -> None:
        """Write an HTML page that opens offline."""
        from qpilot._report import write_report

        write_report(self, path)


def trusted(result: SomeResult) -> SomeResult:
    """The result itself, unless it is doubtful."""
    if result.cause:
        raise NotLearned(result.cause, result, result.causes)
    return result
