"""Tuned loops, as records."""

from qpilot._control_law.law import ObserverFeedback
from qpilot._control_law.tuning.goal import Score
from qpilot._control_law.tuning.pid import Gains
from qpilot._control_law.tuning.process import Process, Resonance
from qpilot._io.saved import control
from qpilot._io.saved.schema import Record
from qpilot._results.tuned import TuneResult

RECORDS = (
    *control.RECORDS,
    Record("observer-feedback", ObserverFeedback, "model M K"),
    Record("pid", Gains, "kp ki kd tf b input output"),
    Record("tuning-score", Score, "load_error ms ms_bound command_noise"),
    Record("process", Process, "gain time_constant dead_time integrating"),
    Record("resonance", Resonance, "frequency damping"),
    Record(
        "tuned-loop",
        TuneResult,
        "cause causes identified validation ms command_noise pi feedback pids present scores process resonances",
    ),
)
