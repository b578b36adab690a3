"""Estimators for a log of the full state: least squares if it is exact, and maximum likelihood if it is noisy."""
