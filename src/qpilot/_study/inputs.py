"""The files that a study reads. They are known by their content, and can travel to other machines."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qpilot._errors import InputError


@dataclass(frozen=True)
class InputFile:
    """An option's value that names a file. Its repr leaves out where the file is."""

    name: str
    digest: str
    spelled: str = field(repr=False)  # as the study file has it
    parts: tuple[Path, ...] = field(repr=False)  # the file, then any that it refers to
    kind: type = field(repr=False)  # str or Path, as the option takes it

    def path(self, store: Path | None) -> Path:
        """The file itself, or its copy in a worker's `store`."""
        return self.parts[0] if store is None else store / self.digest / self.name


def find_input(spelled: str, folder: Path, kind: type) -> InputFile | None:
    """The file of this name beside the study file, or else in the working folder."""
    try:
        path = next((path for path in (folder / spelled, Path(spelled)) if path.is_file()), None)
        if path is None:
            return None
        parts, digest = _parts(path.absolute()), hashlib.sha256()
        for part in parts:
            with part.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        raise InputError(f"cannot read {spelled}: {error.strerror}") from error
    return InputFile(path.name, digest.hexdigest(), spelled, parts, kind)


def _parts(path: Path) -> tuple[Path, ...]:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return (path,)
    from qpilot._io.maps.ros import find_picture, read_yaml

    return path, find_picture(read_yaml(path)["image"], path.parent)


def located(value: Any, store: Path | None) -> Any:
    """An option's value, with a path in place of each `InputFile`."""
    if isinstance(value, InputFile):
        return value.kind(value.path(store))
    if type(value) in (list, tuple):
        return type(value)(located(item, store) for item in value)
    return value


def packed(files: list[InputFile]) -> dict[str, bytes]:
    """The files' contents, by their paths within a store."""
    return {f"{file.digest}/{part.name}": part.read_bytes() for file in files for part in file.parts}
