"""What the default learner remembers of its data: triangular factors, of a size that never grows.

A row is [u, 1, x, e, Δx], about u0 and the setpoint. The plant's law gives Δx from [u, 1, x]. Sensor noise
enters both x and Δx, which would bias that law, so the last miss e is fitted along with it.

Weighted sums of rows obey the same linear law, so the rows are kept in several views, and each state's law
is fitted on the view that explains it best:

- Single rows, divided by x'Qx. This suits a nonlinear plant, whose rows far from the setpoint mislead.
- Sums over windows of 1 to 128 samples, in which sensor noise cancels. The best length depends on the plant.

There are three accounts of the plant. One is trusted. When it starts to predict badly, a trial opens against
two rivals: one has forgotten what the inputs do, and the other everything.
"""

from typing import Any, NamedTuple

import numpy as np

from qpilot._lqr.online.settings import OnlineSettings
from qpilot._types import Floats, Ints

TRUSTED, NEW_INPUTS, NEW_PLANT = range(3)
NEAR, SINGLE = 0, 1  # the first two views
KEEP = (0.0, 0.0, 4 / 5, 24 / 25, 127 / 128)  # the share of its sum that a view keeps at each row
VIEWS = len(KEEP)
RECENT = 8  # rows over which misses are averaged
PRECISION = 1e-9  # a miss below this share of the state is rounding

_ACCOUNT = np.dtype(
    [
        ("rows", int),
        ("ready", int),  # whether its rows have full rank, so that it can predict
        ("scored", int),  # rows that it has predicted
        ("settled", int),  # rows over which its noise has been averaged
        ("unit", float),  # the logarithm of the noise at which a row has weight 1
        ("weight", float),  # of a row with the usual noise
        ("tilt", float),  # the sum of log(weight in the view NEAR / weight in the others)
        ("strain", float),  # the mean of miss² / noise over about 64 rows
        ("fatigue", float),  # the same over about 512 rows
        ("novelty", float),  # the leverage of about the last 16 rows: above 1, they outweigh all before them
        ("lead", float),  # its log-odds against the trusted account
    ]
)
_STATUS = np.dtype(
    [
        ("seen", int),  # samples so far
        ("bridged", int),  # rows in a row that have rested on a forecast
        ("guessed", int),  # whether the last sample does
        ("missed", int),  # whether the trusted account missed the last row by more than rounding
        ("since", int),  # the sample at which the plant last changed
        ("opened", int),  # the sample at which the last trial opened
        ("trial", int),  # rows left in the trial
        ("due", int),  # the trusted account's rows at which a new gain is due ...
        ("eager", int),  # ... and whether novel rows bring that forward
        ("hurried", int),  # whether the plan under way is urgent
        ("gambling", int),  # whether a doubtful gain is in use, since the state ran away under the user's own
        ("polished", int),  # whether the gain in use is from a polished fit
        ("upset", int),  # whether a rival has won since the last plan
        ("usual", float),  # the recent mean of a row's level, which is the logarithm of its length
        ("excursion", float),  # the latest level, less the usual one
        ("growth", float),  # the level's recent rise in a sample
        ("alarm", float),  # the level that must be passed for the next alarm
    ]
)


class Memory(NamedTuple):
    origin: Floats  # [u0, setpoint]
    metric: Floats  # a row's size is Σ metric · row²
    row: Floats  # the latest
    before: Floats  # the last sample
    motion: Floats  # the size of the terms that made up each state's latest Δx
    sums: Floats  # (view, column)
    work: Floats
    factors: Floats  # (account, view, row, column)
    laws: Floats  # (account, state, regressor): Δx from [u, 1, x, e]
    planned: Floats  # the law, from [u, 1, x], that the last plan was made for
    chosen: Ints  # (account, state): the view that each law was fitted on
    noise: Floats  # (account, state): the usual miss²
    misses: Floats  # (account, RECENT + 1, state): recent miss² / (1 + leverage), and then the last miss²
    accounts: Any
    status: Any

    @property
    def by_account(self) -> tuple[Any, ...]:
        return self.factors, self.laws, self.chosen, self.noise, self.misses, self.accounts

    @property
    def terms(self) -> int:
        """The length of [u, 1, x]."""
        return len(self.origin) + 1

    @property
    def rows(self) -> int:
        return int(self.accounts["rows"][TRUSTED])

    @property
    def age(self) -> int:
        """Rows since the plant last changed."""
        return int(min(self.rows, self.status["seen"][0] - self.status["since"][0]))

    @property
    def young(self) -> bool:
        return self.rows <= 2 * self.terms

    @property
    def curved(self) -> bool:
        """Whether the misses grow with the state, as those of a nonlinear plant do."""
        return bool((self.chosen[TRUSTED] == NEAR).sum() > len(self.before) / 2)

    @classmethod
    def of(cls, settings: OnlineSettings) -> "Memory":
        n, width = settings.n, settings.m + 1 + 3 * settings.n
        accounts, status = np.zeros(3, _ACCOUNT), np.zeros(1, _STATUS)
        accounts["weight"], accounts["strain"], status["eager"] = 1, 1, True
        q, r = settings.cost.Q.diagonal(), settings.cost.R.diagonal()
        q = np.where(q > 0, q, q[q > 0].min(initial=r.min()))
        return cls(
            origin=np.concatenate([settings.u0, settings.setpoint]),
            metric=np.concatenate([r / 100, [0], q, 0 * q, q / 10_000]),
            row=np.eye(width)[settings.m].copy(),
            before=np.zeros(n),
            motion=np.zeros(n),
            sums=np.zeros((VIEWS, width)),
            work=np.zeros((VIEWS, width)),
            factors=np.zeros((3, VIEWS, width, width)),
            laws=np.zeros((3, n, width - n)),
            planned=np.zeros((n, width - 2 * n)),
            chosen=np.zeros((3, n), np.int64),
            noise=np.ones((3, n)),
            misses=np.ones((3, RECENT + 1, n)),
            accounts=accounts,
            status=status,
        )
