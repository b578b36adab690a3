"""A robot that learns its way to a goal.

`grid` and `world` know the map. The learners `sweep`, `slippery` and `paper` know only the start, the goal's
position and what each move did. `judge` scores what they learn, and `run` joins all three.
"""
