"""Files that a command writes: checked before the work starts, and written whole or not at all."""

import contextlib
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterable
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


def check_kind(path: Path, is_ours: Callable[[Path], bool], kind: str) -> None:
    """Refuse to replace a file that holds anything but `kind`, such as "a report"."""
    try:
        status = path.stat()
        if stat.S_ISREG(status.st_mode) and (not status.st_size or is_ours(path)):
            return
    except FileNotFoundError:
        return
    except OSError as error:
        raise _unwritable(path, error) from None
    raise TunerError(
        f"{path} exists and is not {kind}, so it is not replaced. Give another name, or delete it."
    )


def write(path: Path, content: bytes) -> None:
    """If this fails, what was at `path` is still there. A replaced file keeps its permissions."""
    target = Path(os.path.realpath(path))
    staging = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        replaces = target.exists()
        # Whoever opens a file while it is readable can still read it after a chmod.
        mode = 0o600 if replaces else 0o666
        with open(os.open(staging, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            if replaces:
                _copy_permissions(target, staging)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        staging.replace(target)
    except OSError as error:
        raise _unwritable(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            staging.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    """Owner, group, access list and mode, as far as the user and the file system allow."""
    status = old.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(new, owner, group)
    with contextlib.suppress(OSError):
        os.removexattr(new, "system.posix_acl_access")  # The folder's default.
    with contextlib.suppress(OSError):
        if new.stat().st_gid == status.st_gid:
            shutil.copystat(old, new)
        else:
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)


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
