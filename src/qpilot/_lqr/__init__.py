"""Continuous states: Q-learning for the linear-quadratic regulator."""

# Class name in a saved file -> the module of this package that defines it.
SAVED_TYPES: dict[str, str] = {
    "Cost": "cost",
    "Excerpt": "fit",
    "Fit": "fit",
    "History": "result",
    "LQRResult": "result",
    "Model": "model",
    "Timing": "timing",
}
