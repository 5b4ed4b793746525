"""The arguments of one call, kept in files that a worker process can load."""

import hashlib
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tuner.errors import TunerError

#: Fills margins and pure outputs. As a number of any type it is finite and unlikely.
MARKER = 0xC7
_FILES = ("file", "expected", "precise")


@dataclass(frozen=True)
class Buffer:
    """An array argument, as flat memory."""

    dtype: str
    size: int
    #: None where the program never reads the array. It is then filled with a marker value, so
    #: that an element which a candidate fails to write cannot be right by accident.
    file: str | None
    on_gpu: bool = False
    #: The content that a run must leave, where the dataset `has_results`. None for no change.
    expected: str | None = None
    #: The same when computed in a higher precision, if that is known.
    precise: str | None = None
    #: How far runs of the original differ from each other in it.
    noise: float = 0.0
    #: How far into a page the caller's array starts, in bytes, if it is the caller's.
    page_offset: int | None = None

    def memory(self, file: str | None = None) -> np.ndarray:
        """The content of one of its files; by default that before a run."""
        if file := file or self.file:
            return np.fromfile(file, self.dtype)
        return np.full(self.size * np.dtype(self.dtype).itemsize, MARKER, np.uint8).view(self.dtype)


@dataclass(frozen=True)
class Dataset:
    """Arrays and by-value arguments (scalars and symbols), by name."""

    buffers: dict[str, Buffer]
    scalars: dict[str, np.generic]
    #: The bytes that the real program goes through between two such calls: those on its device,
    #: if it has one. 0 where the data is taken to stay in the caches.
    footprint: int = 0
    #: Whether the right results are known. If not, they are those of each batch's baseline.
    has_results: bool = False

    @property
    def bytes_on_host(self) -> int:
        on_host = (each for each in self.buffers.values() if not each.on_gpu)
        return sum(each.size * np.dtype(each.dtype).itemsize for each in on_host)

    @property
    def files(self) -> frozenset[str]:
        named = (getattr(buffer, role) for buffer in self.buffers.values() for role in _FILES)
        return frozenset(filter(None, named))

    def moved_to(self, folder: Path) -> "Dataset":
        """The same arguments, for where their files lie in another folder."""
        moved = self
        for role in _FILES:
            files = {name: getattr(buffer, role) for name, buffer in self.buffers.items()}
            paths = {name: str(folder / Path(file).name) for name, file in files.items() if file}
            moved = moved.with_each(role, paths)
        return moved

    def with_each(self, field: str, values: Mapping[str, Any]) -> "Dataset":
        """A copy in which a field of the named buffers has new values."""
        new = {name: replace(self.buffers[name], **{field: v}) for name, v in values.items()}
        return replace(self, buffers=self.buffers | new)

    def expecting(self, results: Mapping[str, str]) -> "Dataset":
        """`results` has a file for each array that a run changes."""
        return replace(self.with_each("expected", results), has_results=True)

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
