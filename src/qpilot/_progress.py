"""Progress on standard error, for work that turns out to be long."""

import sys
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_bar(total: int | None, unit: str, show: bool = True) -> "tqdm[NoReturn]":
    """A bar that appears after two seconds. Into a file or pipe it writes rarely."""
    from tqdm import tqdm

    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    return tqdm(
        total=total,
        unit=f" {unit}",
        unit_scale=True,
        delay=2,
        mininterval=0.2 if on_terminal else 5,
        leave=False,
        disable=not show or sys.stderr is None,
    )
