"""Format 1, which stored each object as the name of its class and a dictionary of its fields.

Those names are only labels here. Each family's `FORMAT_1` maps one to a function of the fields, inner objects first.
"""

from collections.abc import Callable, Mapping
from typing import Any

Readers = Mapping[str, Callable[..., Any]]

_FAMILIES = {
    "control": ("Result", "LQRResult", "OutputResult"),
    "online": ("OnlineResult", "FailedRun", "OnlineLQR"),
    "tables": ("TrainResult", "Solution", "QAgent"),
    "navigation": ("NavigationResult", "ScenarioResult"),
}


def family(content: Any) -> str:
    """The family of the result or agent that a file holds."""
    return {label: name for name, labels in _FAMILIES.items() for label in labels}[content["type"]]


def decode(content: Any, readers: Readers, arrays: Mapping[str, Any]) -> Any:
    def value(node: Any) -> Any:
        match node:
            case list():
                return [value(item) for item in node]
            case {"array": member}:
                return arrays[member]
            case {"tuple": items}:
                return tuple(value(items))
            case {"dict": pairs}:
                return dict(value(pairs))
            case {"type": label, "fields": fields}:
                return readers[label](**{key: value(item) for key, item in fields.items()})
        return node

    return value(content)
