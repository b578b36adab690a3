"""Logs with noise: maximum likelihood, and a belief about the plant."""
