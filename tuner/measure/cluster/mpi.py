"""Let the first rank of an MPI job do something, with the other ranks as its workers."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, TypeVar, cast

from tuner.errors import TunerError, describe

T = TypeVar("T")

_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
)
_SIZE_VARIABLES = (
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "SLURM_STEP_NUM_TASKS",
)

#: An idle rank sleeps this long between looks for a message. A blocking call of MPI would spin,
#: on cores where another rank may be timing.
_SLEEP_SECONDS = 0.005


def launcher_rank() -> str | None:
    """Read from the environment, since asking MPI would start it."""
    return next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), None)


def on_first_rank(task: Callable[[Executor | None], T]) -> tuple[T, bool]:
    """The task's result, and whether it ran in this process. Every rank must call this.

    If the task fails, every rank raises. A process on its own runs it without an executor.
    """
    world = _world()
    if world is None:
        return task(None), True
    from mpi4py import futures

    # Under `python -m mpi4py.futures` the other ranks are workers already and never get here.
    if sys.modules["mpi4py.futures._core"].SharedPool is not None:
        with futures.MPIPoolExecutor(use_pkl5=True) as executor:
            return task(executor), True

    own = world.Dup()
    news: tuple[Any, str | None] = None, None
    try:
        with futures.MPICommExecutor(own, backoff=_SLEEP_SECONDS, use_pkl5=True) as executor:
            if executor is not None:
                news = task(cast(Executor, executor)), None
    except BaseException as error:
        news = None, describe(error)
        raise
    finally:
        result, failure = own.bcast(news)
        own.Free()
    if failure is not None:
        raise TunerError(f"Rank 0 failed: {failure}")
    return result, world.rank == 0


def _world() -> Any:
    """MPI's world, if this process is one of several ranks."""
    if launcher_rank() is None and "mpi4py.MPI" not in sys.modules:
        return None
    launched = int(next((os.environ[name] for name in _SIZE_VARIABLES if name in os.environ), 1))
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        if launched == 1:
            return None
        raise TunerError(
            f"This is one of {launched} ranks, but mpi4py cannot be loaded ({describe(error)}). "
            "It comes with this package's [mpi] extra, and needs an MPI library."
        ) from None
    is_running = MPI.Is_initialized() and not MPI.Is_finalized()
    if is_running and MPI.COMM_WORLD.size > 1:
        return MPI.COMM_WORLD
    if launched == 1:
        return None
    if not is_running:
        raise TunerError(f"This is one of {launched} ranks, but MPI is not initialised.")
    raise TunerError(
        f"{launched} ranks were started, but MPI sees each of them alone. Use the mpirun of the "
        "MPI library that mpi4py loads, or tell srun its interface, as in --mpi=pmix."
    )
