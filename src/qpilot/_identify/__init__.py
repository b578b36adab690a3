"""System identification: the estimators that turn data into a model and its uncertainty.

`states` and `outputs` each offer `identify(data, rng) -> Identified`. `recursive` learns a sample at a time.
"""
