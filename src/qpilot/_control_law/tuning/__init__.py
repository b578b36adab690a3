"""Tuning with no weights: the controller that rejects a load soonest, within limits on sensitivity and noise."""
