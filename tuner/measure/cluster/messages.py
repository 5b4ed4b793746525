"""What travels between the coordinator and a worker."""

import pickle
import zlib
from dataclasses import dataclass
from typing import Any

from tuner.dataset import Dataset
from tuner.measure.batch import Effort
from tuner.measure.builder import Code
from tuner.measure.kernel import Kernel
from tuner.outcome import Outcome


@dataclass(frozen=True)
class Order:
    """A batch to build and time. Its dataset names the coordinator's files."""

    dataset: Dataset
    baseline: Code
    #: Bytes are a packed `Job`, whose code the worker generates.
    entries: dict[str, Code | bytes]
    #: The baseline's packed `Job`, on which the worker shows that it generates the same code.
    sample: bytes | None
    effort: Effort
    #: The processor that cutouts are built for, if it is not the worker's own.
    host_arch: str | None


@dataclass(frozen=True)
class BatchResult:
    outcomes: dict[str, Outcome]
    #: Whether the baseline ran.
    ran: bool
    #: The entries that compiled, without their libraries.
    kernels: dict[str, Kernel]
    built: int
    #: Spent building and timing, without the wait for a turn.
    seconds: float


@dataclass(frozen=True)
class Missing:
    """The recorded files that the worker needs and does not have."""

    files: frozenset[str]


@dataclass(frozen=True)
class NeedsCode:
    """The worker could not turn the graphs into code as the coordinator would."""


@dataclass(frozen=True)
class Failure:
    """Continues a sentence that starts with the worker's name."""

    text: str


@dataclass(frozen=True)
class Member:
    """A worker, by its own account."""

    name: str
    host: str
    process: int
    cores: frozenset[int]
    #: Its `private_folder`. With the coordinator's, it reads recordings where they are.
    folder: str


@dataclass(frozen=True)
class Reply:
    sender: Member
    content: BatchResult | Missing | NeedsCode | Failure | None


def pack(content: object) -> bytes:
    """As bytes, a message is safe from Dask, which searches a task's arguments for more tasks."""
    return zlib.compress(pickle.dumps(content))


def unpack(message: bytes) -> Any:
    return pickle.loads(zlib.decompress(message))
