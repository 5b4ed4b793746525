"""A program's arguments in a `.npz` file."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tuner.errors import TunerError
from tuner.files import limits

_HOW = "Save the arguments by name: np.savez('inputs.npz', a=a, b=b)."


def read(path: Path) -> dict[str, Any]:
    """Each entry by name. Those without dimensions become numbers."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            size = sum(member.file_size for member in archive.zip.infolist())
            limits.check_arguments(size, f"The arrays in {path}")
            return {name: _numbers(path, name, archive) for name in archive}
    except OSError as error:
        raise TunerError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        why = f"is not a .npz file, or is cut off or damaged ({error!s:.200})"
        raise TunerError(f"{path} {why}. {_HOW}") from None


def _numbers(path: Path, name: str, archive: Mapping[str, Any]) -> Any:
    if name == "arr_0":
        raise TunerError(f"The arrays in {path} have no names. {_HOW}")
    try:
        array = archive[name]
    except ValueError as error:
        raise TunerError(
            f"'{name}' in {path} is damaged, or holds Python objects, which are never unpickled "
            f"({error!s:.200})."
        ) from None
    if not isinstance(array, np.ndarray):
        raise TunerError(f"'{name}' in {path} is not an array. {_HOW}")
    if array.dtype.kind not in "biufc":
        raise TunerError(f"'{name}' in {path} has type {array.dtype}, and must hold numbers.")
    return array if array.ndim else array[()]
