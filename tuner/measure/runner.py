"""Start, talk to and restart the worker process."""

import os
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tuner.dataset import Dataset
from tuner.errors import TunerError
from tuner.measure.kernel import Kernel
from tuner.outcome import Outcome

# `multiprocessing` would import the user's script again. The stand-in for our package keeps its
# `__init__`, and with it DaCe, out of the worker.
_START = """
import sys, types
channel, progress, package, *sys.path[:] = sys.argv[1:]
sys.modules["tuner"] = types.ModuleType("tuner")
sys.modules["tuner"].__path__ = [package]
from tuner.measure.worker import serve
serve(int(channel), int(progress))
"""


class WorkerDied(Exception):
    def __init__(self, outcome: Outcome, sampling: str) -> None:
        super().__init__(outcome.reason)
        self.outcome = outcome
        #: The key of the kernel that was last being timed.
        self.sampling = sampling


class Runner:
    """Calls the methods of `Worker` in a process that starts on demand."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._process: subprocess.Popen[bytes] | None = None
        self._dataset: Dataset | None = None
        self._reference: tuple[Kernel, float] | None = None

    def use(self, dataset: Dataset) -> None:
        if dataset is not self._dataset:
            self._reference = None
            try:
                self.call("load", dataset)
            except WorkerDied as death:
                raise TunerError(f"The worker could not load the data: {death}") from None
            self._dataset = dataset

    def compare_with(self, baseline: Kernel, dataset: Dataset) -> float:
        """Make the baseline's results the expected ones. Returns the time of its first run."""
        if self._reference is not None and self._reference[0] != baseline:
            self._dataset = None
        self.use(dataset)
        if self._reference is None:
            self._reference = baseline, self.call("reference", baseline, 0)
        return self._reference[1]

    def call(self, request: str, *arguments: Any) -> Any:
        if self._process is None:
            self._start()
        try:
            self._connection.send((request, arguments))
            return self._connection.recv()
        except (EOFError, OSError):
            raise self._cause_of_death() from None
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._connection.close()
        self._process = self._dataset = self._reference = None

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with (
            theirs,
            (self._scratch / "worker.log").open("wb") as log,
            (self._scratch / "progress").open("wb") as progress,
        ):
            handles = [theirs.fileno(), progress.fileno()]
            paths = [str(Path(__file__).parents[1]), *map(os.path.abspath, sys.path)]
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, handles), *paths],
                cwd=self._scratch,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=handles,
                start_new_session=True,
            )
        ours.setblocking(True)
        self._connection = Connection(ours.detach())

    def _cause_of_death(self) -> WorkerDied:
        assert self._process is not None
        code = self._process.wait()
        self.stop()
        log = (self._scratch / "worker.log").read_bytes()[-500:].decode(errors="replace").strip()
        if code == -signal.SIGALRM:
            outcome = Outcome("timeout", "one run took longer than the time limit")
        else:
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            outcome = Outcome("crashed", f"{cause}: {log}" if log else cause)
        return WorkerDied(outcome, (self._scratch / "progress").read_text())
