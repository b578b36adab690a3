"""Finite states: tabular Q-learning with a variable discount."""

# Class name in a saved file -> the module of this package that defines it.
SAVED_TYPES: dict[str, str] = {}
