"""Learning where only outputs are measured."""

# Class name in a saved file -> the module of this package that defines it.
SAVED_TYPES: dict[str, str] = {"OutputFit": "model", "OutputModel": "model", "OutputResult": "result"}
