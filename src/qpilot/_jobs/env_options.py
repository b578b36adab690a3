"""The flags that say how an environment is made, for `train` and `play`."""

from dataclasses import dataclass
from typing import Any

from qpilot._errors import InputError
from qpilot._jobs.options import json_object, option


@dataclass(frozen=True, kw_only=True)
class EnvOptions:
    env_options: str | None = option(
        "arguments of the environment, such as '{\"is_slippery\": false}'", metavar="JSON"
    )
    wrappers: tuple[str, ...] | None = option(
        "wrap it in these, such as minigrid.wrappers:FullyObsWrapper", metavar="MODULE:CLASS,..."
    )
    time_limit: int | None = option("truncate episodes after this many steps", metavar="N")

    def environment(self) -> dict[str, Any]:
        """The settings that the flags name, as `learn` and `play` take them."""
        try:
            options = None if self.env_options is None else json_object(self.env_options)
        except InputError as error:
            example = "'{\"is_slippery\": false}'"
            raise InputError(
                f"--env-options must be a JSON object, such as {example}, but {error}."
            ) from None
        return {"env_options": options, "wrappers": self.wrappers, "time_limit": self.time_limit}
