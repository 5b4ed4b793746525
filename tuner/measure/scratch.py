"""A run's folder for recordings and other temporary files."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from tuner.measure import machine


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder that is removed afterwards, or by the next run if this one is killed."""
    parent = machine.private_folder()
    with filelock.FileLock(parent / "scratch.lock"):
        for other in parent.glob("run-*"):
            abandoned = filelock.FileLock(other / "in-use", timeout=0)
            with contextlib.suppress(filelock.Timeout, OSError), abandoned:
                shutil.rmtree(other, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
        in_use = filelock.FileLock(folder / "in-use", thread_local=False)
        in_use.acquire()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        in_use.release()
