"""Start, talk to and restart the worker process."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tuner.dataset import Dataset
from tuner.errors import TunerError
from tuner.measure import machine, spinning
from tuner.measure.device import Device
from tuner.measure.kernel import Kernel, RunFailed
from tuner.measure.outputs import TOLERANCES, Tolerances
from tuner.outcome import Outcome
from tuner.search.deadline import POLL_SECONDS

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

#: A worker never unloads a library, so it is replaced before it holds more than these.
_MOST_LIBRARIES = 128


class WorkerDied(Exception):
    """A request failed. After a CUDA error that is not sticky, the worker does live on."""

    def __init__(self, outcome: Outcome, sampling: str) -> None:
        super().__init__(outcome.reason)
        self.outcome = outcome
        #: The key of the kernel that was last being timed.
        self.sampling = sampling


class Runner:
    """Calls the methods of `Worker` in a process that starts on demand."""

    def __init__(
        self,
        scratch: Path,
        device: Device | None = None,
        tolerances: Tolerances = TOLERANCES,
        environ: Mapping[str, str] = os.environ,
        share: frozenset[int] | None = None,
    ) -> None:
        """With a `share`, the worker keeps to those cores."""
        self._scratch, self._device, self._tolerances = scratch, device, tolerances
        self._environ, self._share = environ, share
        self._interrupted = False
        self._process: _Process | None = None
        self._spares: list[_Process] = []
        self._dataset: Dataset | None = None
        self._reference: Kernel | None = None
        self._libraries: set[str] = set()

    def looser(self, least: Tolerances) -> "Runner":
        """Another runner for the same device, whose tolerances are at least these."""
        tolerances = {size: max(own, least.get(size, 0)) for size, own in self._tolerances.items()}
        return Runner(self._scratch, self._device, tolerances, self._environ, self._share)

    def make_room(self, kernels: Iterable[Kernel]) -> None:
        libraries = {kernel.library for kernel in kernels}
        if len(self._libraries | libraries) > _MOST_LIBRARIES:
            self.stop()
        self._libraries |= libraries

    def flushed_bytes(self, dataset: Dataset) -> int:
        """The size of the last cache, if the real program would not find the data in it."""
        size = self._device.limits.l2_bytes if self._device else machine.last_cache_bytes()
        return size if dataset.footprint > size else 0

    def use(self, dataset: Dataset) -> None:
        if dataset is not self._dataset:
            self._reference = None
            try:
                flushed = self.flushed_bytes(dataset)
                self.call("load", dataset, flushed, self._tolerances, self._device is not None)
            except WorkerDied as death:
                raise TunerError(f"The worker could not load the data: {death}") from None
            self._dataset = dataset

    def compare_with(self, baseline: Kernel, dataset: Dataset) -> None:
        """Make the baseline's results the expected ones, unless the dataset has its own."""
        if self._reference not in (None, baseline):
            self._dataset = None
        self.use(dataset)
        if self._reference is None and not dataset.has_results:
            self.call("reference", baseline, 0)
            self._reference = baseline

    def call(self, request: str, *arguments: Any) -> Any:
        if self._interrupted:
            raise TunerError("The run was stopped.")
        if self._process is None:
            self.prepare(1)
            self._process = self._spares.pop(0)
        try:
            with spinning.own_threads_asleep():
                self._process.signal(signal.SIGCONT)
                self._process.connection.send((request, arguments))
                while not self._process.connection.poll(POLL_SECONDS):
                    pass
            answer = self._process.connection.recv()
        except (EOFError, OSError):
            death = self._process.cause_of_death()
            self.stop()
            raise death from None
        except BaseException:
            self.stop()
            raise
        if isinstance(answer, RunFailed):
            raise WorkerDied(Outcome("crashed", str(answer)), self._process.sampling())
        return answer

    def prepare(self, count: int) -> None:
        """Start workers ahead of need, so that they load while a compiler runs."""
        while len(self._spares) < count:
            self._spares.append(_Process(self._scratch, self._device, self._environ, self._share))

    def pause(self) -> None:
        """Suspend the worker until its next request, as its idle threads may spin."""
        if process := self._process:
            process.signal(signal.SIGSTOP)

    def interrupt(self) -> None:
        """From another thread: end the current request, and refuse all later ones."""
        self._interrupted = True
        if process := self._process:
            process.signal(signal.SIGKILL)

    def stop(self) -> None:
        """End the current worker. The next request goes to a fresh one."""
        if self._process is not None:
            self._process.end()
        self._process = self._dataset = self._reference = None
        self._libraries.clear()

    def close(self) -> None:
        self.stop()
        while self._spares:
            self._spares.pop().end()


class _Process:
    def __init__(
        self,
        scratch: Path,
        device: Device | None,
        environ: Mapping[str, str],
        share: frozenset[int] | None,
    ) -> None:
        # DaCe's programs always run on the first visible device.
        chosen = {"CUDA_VISIBLE_DEVICES": device.selector} if device else {}
        if share:
            environ = {n: v for n, v in environ.items() if n not in machine.CORE_VARIABLES}
            chosen["OMP_NUM_THREADS"] = str(min(machine.threads(), len(share)))
        self._folder = Path(tempfile.mkdtemp(prefix="worker-", dir=scratch))
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        theirs.setblocking(True)
        with (
            theirs,
            machine.unbound(share),
            (self._folder / "log").open("wb") as log,
            (self._folder / "progress").open("wb") as progress,
        ):
            handles = [theirs.fileno(), progress.fileno()]
            paths = [str(Path(__file__).parents[1]), *map(os.path.abspath, sys.path)]
            self._child = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, handles), *paths],
                cwd=self._folder,
                env={**environ, **chosen},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=handles,
                start_new_session=True,
            )
        self.connection = Connection(ours.detach())

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def end(self) -> None:
        self._child.kill()
        self._child.communicate()
        self.connection.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def cause_of_death(self) -> WorkerDied:
        code = self._child.wait()
        log = (self._folder / "log").read_bytes()[-500:].decode(errors="replace").strip()
        if code == -signal.SIGALRM:
            outcome = Outcome("timeout", "one run took longer than the time limit")
        else:
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            outcome = Outcome("crashed", f"{cause}: {log}" if log else cause)
        return WorkerDied(outcome, self.sampling())

    def sampling(self) -> str:
        return (self._folder / "progress").read_text()
