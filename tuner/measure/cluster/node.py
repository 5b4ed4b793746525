"""A worker's side: the functions that the coordinator submits. None of them opens the store."""

import atexit
import contextlib
import importlib
import os
import socket
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import dace
import numpy as np

from tuner import dataset as datasets
from tuner.dataset import Dataset
from tuner.errors import TunerError, describe
from tuner.files import limits
from tuner.measure import device, machine
from tuner.measure.batch import run_batch
from tuner.measure.builder import Builder, Code
from tuner.measure.cluster import graphs, mpi
from tuner.measure.cluster.messages import (
    BatchResult,
    Failure,
    Member,
    Missing,
    NeedsCode,
    Order,
    Reply,
    unpack,
)
from tuner.measure.cluster.terms import Terms
from tuner.measure.harness import Source
from tuner.measure.kernel import Kernel
from tuner.measure.runner import Runner
from tuner.measure.scratch import scratch_folder
from tuner.measure.toolchain import Toolchain
from tuner.measure.turns import Turn
from tuner.store import cache_folder

#: A run that was silent for so long is taken for killed, and loses its recordings.
_ABANDONED_SECONDS = 3600


@dataclass
class _Shelf:
    """The recordings that one run has sent."""

    folder: Path
    cleanup: contextlib.ExitStack
    used: float = 0.0


_shelves: dict[str, _Shelf] = {}


def greet(message: bytes) -> Reply:
    """Say who this is, and whether it can meet the terms."""
    for run, shelf in list(_shelves.items()):
        if time.monotonic() - shelf.used > _ABANDONED_SECONDS:
            forget(run)
    return _answer(message, lambda terms, order: None)


def work(message: bytes, files: Mapping[str, np.ndarray]) -> Reply:
    """Keep the recordings, then build and time a batch."""

    def act(terms: Terms, order: Order) -> BatchResult | Missing | NeedsCode:
        limits.check_arguments(order.dataset.bytes_on_host, "the arguments")
        dataset = _fetch(terms, order.dataset, files)
        return dataset if isinstance(dataset, Missing) else _run(terms, order, dataset)

    return _answer(message, act)


def forget(run: str) -> None:
    if shelf := _shelves.pop(run, None):
        shelf.cleanup.close()


def _answer(
    message: bytes, act: Callable[[Terms, Order], BatchResult | Missing | NeedsCode | None]
) -> Reply:
    """A failure is a reply too, so that an exception always means trouble with the engine."""
    host, folder = socket.gethostname(), ""
    content: BatchResult | Missing | NeedsCode | Failure | None
    try:
        folder = str(machine.private_folder())
        terms, order = unpack(message)
        with terms.adopted():
            objection = terms.objection()
            content = Failure(f"is refused: {objection}.") if objection else act(terms, order)
    except Exception as error:
        content = Failure(f"cannot work: {describe(error)}")
    return Reply(Member(_name(host), host, os.getpid(), machine.own_cores(), folder), content)


def _name(host: str) -> str:
    if "distributed" in sys.modules:
        with contextlib.suppress(ValueError):
            return str(sys.modules["distributed"].get_worker().contact_address)
    # DaCe's parser starts MPI, whose variables then pass to the processes of a plain pool.
    rank = mpi.launcher_rank() if "mpi4py.futures" in sys.modules else None
    process = f"process {os.getpid()} on {host}"
    return process if rank is None else f"rank {rank} ({process})"


def _fetch(terms: Terms, dataset: Dataset, files: Mapping[str, np.ndarray]) -> Dataset | Missing:
    """The dataset with this worker's own files."""
    if str(machine.private_folder()) == terms.folder and all(map(os.path.exists, dataset.files)):
        return dataset
    if terms.run not in _shelves:
        cleanup = contextlib.ExitStack()
        _shelves[terms.run] = _Shelf(cleanup.enter_context(scratch_folder()), cleanup)
        atexit.register(forget, terms.run)
    shelf = _shelves[terms.run]
    shelf.used = time.monotonic()
    for file, memory in files.items():
        datasets.write(memory, shelf.folder / Path(file).name)
    missing = frozenset(f for f in dataset.files if not (shelf.folder / Path(f).name).exists())
    return Missing(missing) if missing else dataset.moved_to(shelf.folder)


def _run(terms: Terms, order: Order, dataset: Dataset) -> BatchResult | NeedsCode:
    own_devices = device.devices()[:1] if terms.gpu else []
    locks = Path(terms.lock_folders.get(socket.gethostname(), machine.private_folder()))
    locks = locks if os.access(locks, os.W_OK) else machine.private_folder()
    with scratch_folder() as scratch, Turn.on_cores(locks, machine.own_cores()):
        start = time.monotonic()
        builder = Builder(Toolchain.detect(), cache_folder() / "builds", scratch)
        builder.shared_toolchain = Toolchain.detect(None, order.host_arch)
        codes = graphs.generate(builder, order)
        if codes is None:
            return NeedsCode()
        _import_environments([order.baseline, *codes.values()])
        runner = Runner(scratch, next(iter(own_devices), None), terms.tolerances, terms.environ())
        with contextlib.closing(runner):
            runner.prepare(1)
            baseline, *built = builder.compile([order.baseline, *codes.values()])
            entries = dict(zip(order.entries, built, strict=True))
            with Turn.on_devices(locks, [each.bus for each in own_devices]):
                outcomes, ran = run_batch(runner, dataset, baseline, entries, order.effort)
                runner.stop()
        kernels = {n: replace(k, library="") for n, k in entries.items() if isinstance(k, Kernel)}
        return BatchResult(outcomes, ran, kernels, builder.built, time.monotonic() - start)


def _import_environments(codes: list[Code]) -> None:
    """DaCe knows how to link a library only once the module that describes it is imported."""
    sources = [code.source for code in codes]
    names = {n for s in sources if isinstance(s, Source) for n in s.objects[0].environments}
    for name in names:
        with contextlib.suppress(ImportError):
            importlib.import_module(name.rpartition(".")[0])
        try:
            dace.library.get_environment(name)
        except KeyError:
            raise TunerError(
                f"the program needs the DaCe environment {name}. Define it in a module that the "
                "workers can import."
            ) from None
