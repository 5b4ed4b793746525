"""Files that a command writes: checked before the work starts, and written whole or not at all."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable
from pathlib import Path

from tuner.errors import TunerError


def check(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Each output must be writable, and neither an input nor another output."""
    taken = {_identity(path): "an input" for path in inputs if path is not None}
    for path in filter(None, outputs):
        if use := taken.get(_identity(path)):
            raise TunerError(f"{path} is also {use} of this command. Give another name.")
        taken[_identity(path)] = "another output"
        target = Path(os.path.realpath(path))
        try:
            if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
                raise TunerError(f"Cannot write {path}: it is read-only, or not a plain file.")
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=target.parent, buffering=0) as probe:
                probe.write(b"\n")
        except OSError as error:
            raise _unwritable(path, error) from None


def write(path: Path, content: bytes) -> None:
    """If this fails, what was at `path` is still there."""
    target = Path(os.path.realpath(path))
    staging = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with staging.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            shutil.copymode(target, staging)
        staging.replace(target)
    except OSError as error:
        raise _unwritable(path, error) from None
    finally:
        staging.unlink(missing_ok=True)


def _identity(path: Path) -> object:
    """Equal for two names of one file, also through links."""
    target = os.path.realpath(path)
    try:
        status = os.stat(target)
    except OSError:
        return target
    return status.st_dev, status.st_ino


def _unwritable(path: Path, error: OSError) -> TunerError:
    why = "a part of its path is a file" if isinstance(error, FileExistsError) else error.strerror
    return TunerError(f"Cannot write {path}: {why}.")
