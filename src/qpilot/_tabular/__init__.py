"""Finite states: tabular Q-learning with a variable discount."""
