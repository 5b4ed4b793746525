"""The arguments of one call, kept in files that a worker process can load."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tuner.errors import TunerError


@dataclass(frozen=True)
class Buffer:
    """An array argument, as flat memory."""

    dtype: str
    size: int
    #: None where the program never reads the array. It is then filled with a marker value, so
    #: that an element which a candidate fails to write cannot be right by accident.
    file: str | None
    on_gpu: bool = False


@dataclass(frozen=True)
class Dataset:
    """Arrays and by-value arguments (scalars and symbols), by name."""

    buffers: dict[str, Buffer]
    scalars: dict[str, np.generic]
    #: The bytes of device memory that the real program goes through between two such calls.
    footprint: int = 0

    def content(self, name: str) -> str | None:
        """A text that is equal for two arguments exactly when their values are."""
        if name in self.scalars:
            return repr(self.scalars[name].item())
        file = self.buffers[name].file
        return file and Path(file).name


def keep(memory: np.ndarray, folder: Path) -> str:
    """Write flat memory to a file named after its content, unless that file exists."""
    path = folder / hashlib.sha256(memory.view(np.uint8).data).hexdigest()
    if not path.exists():
        try:
            with path.open("wb") as file:
                file.write(memory.view(np.uint8).data)
        except OSError as error:
            raise TunerError(
                f"Cannot write the recorded data to {folder}: {error.strerror}. "
                "Free some space, or set TMPDIR to another folder."
            ) from None
    return str(path)
