"""Online agents and their runs, as records."""

from qpilot._control_law.description import ControlLaw, Mode, Preview, Reach
from qpilot._control_law.law import Compensator
from qpilot._io.saved import control
from qpilot._io.saved.online_format1 import FORMAT_1 as FORMAT_1
from qpilot._io.saved.schema import Record, restorer
from qpilot._online.agent import OnlineLQR
from qpilot._online.journal import Event, Journal, Weights
from qpilot._online.pilot import Offer
from qpilot._online.result import FailedRun, OnlineOutputResult, OnlineResult, Run, Truth
from qpilot._online.settings import ActorCriticSettings, GradientSettings, OnlineSettings

RECORDS = (
    *control.RECORDS,
    Record("event", Event, "time kind"),
    Record("journal-entry", Weights, "time W K bound"),
    Record("journal", Journal, "weights events counts spacing"),
    Record("truth", Truth, "W K excess K_published"),
    Record("run", Run, "method duration t x u history bounds events counts figures truth observes"),
    Record("online-feedback", OnlineResult, f"{control.GAIN_KEYS} run"),
    Record("online-output-feedback", OnlineOutputResult, f"{control.RESULT_KEYS} run"),
    Record("law-mode", Mode, "M K integral_time"),
    Record("law-preview", Preview, "gains Z"),
    Record("law-reach", Reach, "states effort miss doubt y_slack u_slack familiar"),
    Record(
        "control-law",
        ControlLaw,
        "plant F G C E H N regulating tracking preview reach free gate turn start takeover response_time fade "
        "weight curves motor",
    ),
    Record("compensator", Compensator, "A B C D"),
    Record("offer", Offer, "law plain K W bound holding"),
    Record("failed-run", FailedRun, "cause causes run"),
    Record("gradient-settings", GradientSettings, "reading critic_rate actor_rate interval"),
    Record("actor-critic-settings", ActorCriticSettings, "reading critic_rate actor_rate interval"),
    Record(
        "online-settings",
        OnlineSettings,
        "cost dt probe probe_kind probe_duration u_limits x_limits K0 fallback setpoint u0 gradient seed "
        "observes background",
    ),
    Record(
        "online-agent",
        OnlineLQR,
        "settings journal frozen labels arrays progress handover",
        OnlineLQR.__getstate__,
        restorer(OnlineLQR),
    ),
)
