"""What an executor offers beyond `submit`: the number of its workers, and perhaps a choice."""

import sys
import uuid
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, Literal

from tuner.errors import TunerError
from tuner.measure import machine

#: `cutouts` keeps a cutout's candidates in full batches. `candidates` deals each cutout's out to
#: all workers. `auto` makes batches smaller only as far as workers would otherwise be idle.
Grain = Literal["auto", "cutouts", "candidates"]


class Spread(Executor):
    """An executor, with a wish for how work is cut up."""

    def __init__(self, executor: Executor, grain: Grain) -> None:
        self.executor, self.grain = executor, grain


class Engine:
    """A pool whose next task goes to the worker that has been idle longest, as in mpi4py."""

    #: Whether a task can be given to a worker by name.
    takes_names = False
    #: Whether the user keeps tasks to some of the workers. Which those are shows by their replies,
    #: and a task for one of them is not passed on if it is lost.
    is_restricted = False

    def __init__(self, executor: Executor) -> None:
        self._executor: Any = executor

    def size(self) -> int:
        # There is no public name for it, but the pools of Python, mpi4py and loky share this one.
        return int(getattr(self._executor, "_max_workers", None) or machine.cores())

    def names(self) -> list[str] | None:
        """The workers that are there now, if the engine can tell."""
        return None

    def is_stranded(self) -> bool:
        """Whether the tasks that are out have no worker that may take them."""
        return False

    def submit(self, worker: str | None, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = self._executor.submit(task, *arguments)
        return future


class _Dask(Engine):
    """Dask's executor has no public way back to its client, or to its own options."""

    takes_names = True

    def __init__(self, executor: Executor) -> None:
        super().__init__(executor)
        self._client, self._options = self._executor._client, self._executor._kwargs
        self.is_restricted = bool(self._options.get("workers") or self._options.get("resources"))
        self._mark = uuid.uuid4().hex

    def size(self) -> int:
        chosen = self._options.get("workers")
        return 1 if isinstance(chosen, str) else max(1, len(chosen or self._client.nthreads()))

    def names(self) -> list[str] | None:
        return list(self._client.nthreads())

    def is_stranded(self) -> bool:
        if not self.is_restricted:
            return not self.names()
        assigned = self._client.processing().values()
        return not any(self._mark in str(key) for keys in assigned for key in keys)

    def submit(self, worker: str | None, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """If the worker is lost, Dask gives the task to any other, unless that is ruled out."""
        wish = {"workers": [worker], "allow_other_workers": not self.is_restricted}
        options, key = wish if worker else {}, f"{task.__name__}-{self._mark}-{uuid.uuid4().hex}"
        future: Future[Any] = self._executor.submit(task, *arguments, key=key, **options)
        return future


def engine_for(executor: object) -> Engine:
    if not isinstance(executor, Executor):
        hint = ""
        if hasattr(executor, "get_executor"):
            hint = " Pass its get_executor()."
        elif type(executor).__name__ == "MPICommExecutor":
            hint = " Pass what its `with` statement gives, on the rank where that is not None."
        raise TunerError(f"executor must be a concurrent.futures.Executor, not {executor!r}.{hint}")
    dask = sys.modules.get("distributed.cfexecutor")
    is_dask = dask is not None and isinstance(executor, dask.ClientExecutor)
    return _Dask(executor) if is_dask else Engine(executor)
