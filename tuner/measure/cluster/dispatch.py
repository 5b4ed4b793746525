"""The coordinator's side: give each idle worker a batch, with the recordings that it lacks."""

import collections
import concurrent.futures
import contextlib
import itertools
import logging
import math
import os
import queue
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner import dataset as datasets
from tuner.dataset import Dataset
from tuner.errors import TunerError, describe
from tuner.measure import machine
from tuner.measure.cluster import node
from tuner.measure.cluster.engines import Engine, Grain, Spread, engine_for
from tuner.measure.cluster.messages import (
    BatchResult,
    Failure,
    Missing,
    NeedsCode,
    Order,
    Reply,
    pack,
)
from tuner.measure.cluster.roster import Roster
from tuner.measure.cluster.terms import Terms
from tuner.measure.outputs import Tolerances
from tuner.measure.turns import Turn

#: How often a batch is submitted before the engine counts as broken.
_ATTEMPTS = 3
#: A pool cannot be told to pass a refused worker over, and so may hand it the same batch again.
#: After this many failures in a row for each such worker, no other is taken to be left.
_BOUNCES = 20
#: How long an engine may be without any worker, as while Dask restarts or starts one.
_PATIENCE_SECONDS = 300
_POLL_SECONDS = 5
_RESUME = "All that was measured is in the store, and the next run goes on from there."

_log = logging.getLogger("tuner.cluster")
_BATCH_LINE = (
    "round %(round)d (%(stage)s): %(worker)s took %(seconds).2f s for %(candidates)d candidates, "
    "and was sent %(code_bytes)d bytes of programs and %(recording_bytes)d bytes of recordings"
)


@dataclass(eq=False)
class Parcel:
    """A batch that is packed when its turn is near."""

    dataset: Dataset
    #: Takes whether the worker may be left to generate code.
    make_order: Callable[[bool], Order]
    needs_code: bool = False
    order: Order | None = None
    losses: int = 0
    #: How often it reached a worker without the recordings.
    bounces: int = 0


@dataclass(frozen=True)
class _Flight:
    parcel: Parcel
    #: The worker that is expected to take it.
    worker: str | None
    files: frozenset[str]
    code_bytes: int


class Cluster:
    """No more tasks are out than there are workers, so it is known who takes the next one."""

    def __init__(self, engine: Engine, grain: Grain, terms: Terms) -> None:
        self._engine, self._grain, self._terms = engine, grain, terms
        self._roster = Roster(terms.folder)
        self._size = self._rounds = 0
        self._flights: dict[Future[Reply], _Flight] = {}
        self._landed: queue.SimpleQueue[Future[Reply]] = queue.SimpleQueue()
        self._has_sent_files = self._has_only_refused = False
        self._refused: set[str] = set()
        #: How many replies in a row were failures.
        self._failures = 0
        self._cores = machine.own_cores()
        self._turn = Turn.on_cores(Path(terms.folder), self._cores)

    @property
    def width(self) -> int:
        return max(self._size, self._roster.width)

    def call_roll(self) -> None:
        """Meet the workers that are new, and leave out those that do not fit."""
        names = self._look_around()
        new: list[str | None] = []
        if names:
            new += [name for name in names if name not in self._roster.members]
        elif not self._roster.members:
            new += [None] * self._size
        message = pack((self._terms, None))
        waiting = {self._submit(name, node.greet, message) for name in new}
        while waiting:
            future = self._next_landed()
            if future in waiting:
                waiting.remove(future)
                with _engine_errors():
                    self._hear(future.result())
            else:
                self._land(future)

    def split(
        self, requests: Sequence[list[str]], most: int, *, together: bool
    ) -> list[list[list[str]]]:
        """Each request's names, as even batches of at most `most`."""
        self.call_roll()
        total, batches = sum(map(len, requests)), []
        grain = "cutouts" if together else self._grain
        for names in requests:
            share = {"cutouts": 0, "candidates": 1, "auto": len(names) / total}[grain]
            count = max(math.ceil(len(names) / most), min(len(names), round(share * self._size)))
            batches.append([names[start::count] for start in range(count)])
        return batches

    def run(self, parcels: Sequence[Parcel], stage: str) -> Iterator[tuple[Parcel, BatchResult]]:
        """Results as they come. Batches are sent in order."""
        waiting, open_parcels = collections.deque(parcels), set(parcels)
        self._rounds += 1
        while open_parcels:
            if self._landed.empty() and self._advance(waiting):
                continue
            flight, reply = self._land(self._next_landed())
            parcel = flight.parcel
            if parcel not in open_parcels:  # Left behind by a caller that stopped listening.
                continue
            if reply is None or not isinstance(reply.content, BatchResult):
                waiting.appendleft(parcel)
                continue
            open_parcels.remove(parcel)
            parcel.order = None
            facts = {
                "round": self._rounds,
                "stage": stage,
                "worker": reply.sender.name,
                "seconds": reply.content.seconds,
                "candidates": len(reply.content.outcomes),
                "code_bytes": flight.code_bytes,
                "recording_bytes": sum(map(os.path.getsize, flight.files)),
            }
            _log.info(_BATCH_LINE, facts)
            yield parcel, reply.content

    def close(self) -> None:
        """Have the workers drop their recordings. Those that miss this do so later on their own."""
        for future in self._flights:
            future.cancel()
        if self._has_sent_files:
            with contextlib.suppress(TunerError):
                self._look_around()
                names = list(self._roster.members)
                futures = [self._submit(name, node.forget, self._terms.run) for name in names]
                concurrent.futures.wait(futures, 0 if self._flights else _POLL_SECONDS)

    def _advance(self, waiting: collections.deque[Parcel]) -> bool:
        """Send a batch, or pack those of the next round. False if there is only waiting."""
        if waiting and waiting[0].order is not None and len(self._flights) < self._size:
            self._send(waiting.popleft())
            return True
        coming = [p for p in itertools.islice(waiting, self._size) if p.order is None]
        if coming:
            # DaCe's code generator is not made for threads.
            as_graphs = not self._roster.has_own_threads
            with self._turn:
                # Once a worker on these cores has a batch, the next turn comes only after it.
                for parcel in coming if self._roster.is_on(self._cores) else coming[:1]:
                    parcel.order = parcel.make_order(as_graphs and not parcel.needs_code)
        return bool(coming)

    def _send(self, parcel: Parcel) -> None:
        busy = {flight.worker for flight in self._flights.values()}
        idle = [name for name in self._roster.members if name not in busy]
        worker, files = None, parcel.dataset.files
        if idle:
            worker = self._roster.nearest(idle, files) if self._engine.takes_names else idle[0]
        # An engine that does not deal tasks out as expected gets everything in the end.
        if parcel.bounces < 2:
            files = self._roster.lacking(worker, files) if worker else frozenset()
        self._has_sent_files |= bool(files)
        terms = replace(self._terms, lock_folders=self._roster.lock_folders)
        message = pack((terms, parcel.order))
        future = self._submit(worker, node.work, message, {f: datasets.mapped(f) for f in files})
        self._flights[future] = _Flight(parcel, worker, files, len(message))

    def _submit(self, worker: str | None, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with _engine_errors():
            future = self._engine.submit(worker, task, *arguments)
        future.add_done_callback(self._landed.put)
        return future

    def _next_landed(self) -> Future[Reply]:
        last_seen = time.monotonic()
        while True:
            with contextlib.suppress(queue.Empty):
                return self._landed.get(timeout=_POLL_SECONDS)
            self._look_around()
            with _engine_errors():
                is_stranded = self._engine.is_stranded()
            if not is_stranded:
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > _PATIENCE_SECONDS:
                raise TunerError(
                    f"The cluster has had no worker that the executor may use for "
                    f"{_PATIENCE_SECONDS} s. Start some, and wait for them with "
                    f"client.wait_for_workers(). {_RESUME}"
                )

    def _land(self, future: Future[Reply]) -> tuple[_Flight, Reply | None]:
        """Take note of a batch's reply, or of its loss."""
        flight = self._flights.pop(future)
        with _engine_errors():
            try:
                reply = future.result()
            except Exception as error:
                flight.parcel.losses += 1
                if isinstance(error, BrokenExecutor) or flight.parcel.losses == _ATTEMPTS:
                    raise
                _log.warning("A batch was lost, and runs again: %s", describe(error))
                self._look_around()
                return flight, None
        self._hear(reply)
        held = self._roster.files(reply.sender.name)
        held |= flight.files
        if isinstance(reply.content, Missing):
            held -= reply.content.files
            flight.parcel.bounces += 1
        if isinstance(reply.content, NeedsCode):
            flight.parcel.order, flight.parcel.needs_code = None, True
        if reply.sender.name != flight.worker:
            self._look_around()
        return flight, reply

    def _hear(self, reply: Reply) -> None:
        """A worker that fails is left out. It is an error only once no other takes the work."""
        if not isinstance(reply.content, Failure):
            self._roster.heard_from(reply.sender)
            self._refused.discard(reply.sender.name)
            self._failures = 0
            return
        name, message = reply.sender.name, f"The worker {reply.sender.name} {reply.content.text}"
        is_new, self._failures = name not in self._refused, self._failures + 1
        self._refused.add(name)
        self._look_around()
        if self._has_only_refused or self._failures > _BOUNCES * max(1, len(self._refused)):
            raise TunerError(message)
        if is_new:
            _log.warning("%s The run goes on without it.", message)

    def _look_around(self) -> list[str] | None:
        """The workers that may be used now, if the engine can tell. Lost ones are forgotten."""
        with _engine_errors():
            present = self._engine.names()
            names = None if self._engine.is_restricted else present
            size = self._engine.size() if names is None else len(names)
        if present is not None:
            self._refused &= set(present)
        self._has_only_refused = bool(self._refused) and len(self._refused) >= size
        self._size = max(1, size - len(self._refused))
        self._roster.keep_only(
            set(self._roster.members if present is None else present) - self._refused
        )
        if self._engine.is_restricted:
            for future, flight in self._flights.items():
                if flight.worker is not None and flight.worker not in self._roster.members:
                    future.cancel()  # It would wait for ever. Now it lands as lost.
        return None if names is None else [name for name in names if name not in self._refused]


@contextlib.contextmanager
def _engine_errors() -> Iterator[None]:
    try:
        yield
    except TunerError:
        raise
    except Exception as error:
        cause = describe(error).rstrip(".")
        raise TunerError(f"The executor failed: {cause}. {_RESUME}") from error


@contextlib.contextmanager
def open_cluster(
    executor: Executor | None, gpu: bool, tolerances: Tolerances
) -> Iterator[Cluster | None]:
    """The executor stays the caller's, and is not shut down."""
    if executor is None:
        yield None
        return
    spread = executor if isinstance(executor, Spread) else Spread(executor, "auto")
    engine = engine_for(spread.executor)
    cluster = Cluster(engine, spread.grain, Terms.of_this_process(gpu, tolerances))
    if not gpu:
        _warn_of_one_thread()
    with contextlib.closing(cluster):
        cluster.call_roll()
        yield cluster


def _warn_of_one_thread() -> None:
    """Launchers take threads away unasked, and the best code for one thread is other code."""
    if machine.threads() > 1 or (os.cpu_count() or 1) == 1:
        return
    if "OMP_NUM_THREADS" not in os.environ:
        cause = "this process is bound to one core. Give mpirun --bind-to none, or srun a larger -c"
    elif os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536":
        cause = (
            "starting Dask's workers set OMP_NUM_THREADS=1 in this process. To prevent that, first "
            'call dask.config.set({"distributed.nanny.pre-spawn-environ": {}})'
        )
    else:
        return
    warnings.warn(f"Tuning for a single thread, since {cause}.", stacklevel=2)
