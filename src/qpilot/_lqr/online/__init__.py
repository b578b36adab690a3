"""Learning inside the control loop."""

# Class name in a saved file -> the module of this package that defines it.
SAVED_TYPES: dict[str, str] = {
    "Event": "journal",
    "FailedRun": "result",
    "Journal": "journal",
    "Laws": "settings",
    "OnlineLQR": "agent",
    "OnlineResult": "result",
    "Run": "result",
    "OnlineSettings": "settings",
    "Truth": "result",
    "Weights": "journal",
}
