"""Finite states: tabular Q-learning with a variable discount."""

# Class name in a saved file -> the module of this package that defines it.
SAVED_TYPES: dict[str, str] = {
    "VariableDiscount": "schedules",
    "Schedule": "schedules",
    "ErrorDriven": "schedules",
    "FunctionSchedule": "schedules",
    "Settings": "settings",
    "Task": "task",
    "Integers": "coding",
    "Bins": "coding",
    "Product": "coding",
    "Learner": "learner",
    "QAgent": "agent",
    "Bookmark": "result",
    "TrainResult": "result",
    "Solution": "exact",
}
