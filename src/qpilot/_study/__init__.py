"""Run a learning command over a grid of options and seeds."""
