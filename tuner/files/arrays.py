"""A program's arguments in a `.npz` file."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tuner.errors import TunerError, describe
from tuner.files import limits

_HOW = "Save the arguments by name: np.savez('inputs.npz', a=a, b=b)."


def read(path: Path) -> dict[str, Any]:
    """Each entry by name. Those without dimensions become numbers."""
    try:
        with path.open("rb") as file:
            if not file.peek(2).startswith(b"PK"):
                raise TunerError(f"{path} is not a .npz file. {_HOW}")
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
                limits.check_arguments(sum(m.file_size for m in members), f"The arrays in {path}")
                return dict(_entry(path, archive, member.filename) for member in members)
    except TunerError:
        raise
    except OSError as error:
        raise TunerError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:  # Each decompressor has errors of its own.
        raise TunerError(f"{path} is cut off or damaged ({describe(error):.200}).") from None


def _entry(path: Path, archive: zipfile.ZipFile, member: str) -> tuple[str, Any]:
    name = member.removesuffix(".npy")
    if name == "arr_0":
        raise TunerError(f"The arrays in {path} have no names. {_HOW}")
    if name == member:
        raise TunerError(f"'{name}' in {path} is not an array. {_HOW}")
    try:
        with archive.open(member) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise TunerError(
            f"'{name}' in {path} holds Python objects, which are never unpickled. Save only "
            "numbers and arrays of numbers."
        ) from None
    if array.dtype.kind not in "biufc":
        raise TunerError(f"'{name}' in {path} has type {array.dtype}, and must hold numbers.")
    return name, array if array.ndim else array[()]
