"""With outputs alone there is no recursive fit. Only the reviews learn."""

from dataclasses import dataclass
from typing import Any

from qpilot._online.journal import Journal
from qpilot._online.loop import Loop
from qpilot._online.settings import OnlineSettings


@dataclass(eq=False)
class Unaided:
    """A learner with nothing to do in a tick."""

    settings: OnlineSettings
    loop: Loop
    journal: Journal
    plan = None

    def update(self) -> int:
        return 0

    def attend(self, news: int, time: float) -> None:
        """There is never any news."""

    def pause(self, time: float) -> None:
        """A review takes too long for a pause."""

    def arrays(self) -> dict[str, Any]:
        return {}
