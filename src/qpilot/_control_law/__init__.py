"""Control laws: the optimal gain, and the observer, steady-state target and integral action that go around it."""
