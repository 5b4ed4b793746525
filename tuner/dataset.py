"""The arguments of one call, kept in files that a worker process can load."""

import hashlib
import os
import uuid
from dataclasses import dataclass, replace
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

    @property
    def files(self) -> frozenset[str]:
        return frozenset(buffer.file for buffer in self.buffers.values() if buffer.file)

    def moved_to(self, folder: Path) -> "Dataset":
        """The same arguments, for where their files lie in another folder."""
        buffers = {
            name: replace(buffer, file=buffer.file and str(folder / Path(buffer.file).name))
            for name, buffer in self.buffers.items()
        }
        return replace(self, buffers=buffers)

    def content(self, name: str) -> str | None:
        """A text that is equal for two arguments exactly when their values are."""
        if name in self.scalars:
            return repr(self.scalars[name].item())
        file = self.buffers[name].file
        return file and Path(file).name


def keep(memory: np.ndarray, folder: Path) -> str:
    """Write flat memory to a file named after its content, unless that file exists."""
    path = folder / hashlib.sha256(memory.view(np.uint8).data).hexdigest()
    write(memory, path)
    return str(path)


def write(memory: np.ndarray, path: Path) -> None:
    """A file that exists is whole, and by its name has this content already."""
    if path.exists():
        return
    staging = path.with_name(uuid.uuid4().hex)
    try:
        with staging.open("wb") as file:
            file.write(memory.view(np.uint8).data)
        staging.replace(path)
    except OSError as error:
        raise TunerError(
            f"Cannot write the recorded data to {path.parent}: {error.strerror}. "
            "Free some space, or set TMPDIR to another folder."
        ) from None


def mapped(file: str) -> np.ndarray:
    """A file's bytes, without a copy in memory."""
    if os.path.getsize(file) == 0:
        return np.empty(0, np.uint8)
    return np.asarray(np.memmap(file, np.uint8, "r"))
