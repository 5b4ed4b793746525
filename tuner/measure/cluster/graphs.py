"""Have workers generate code, which is most of what a candidate would cost the coordinator."""

from dace import nodes

from tuner import dace_quirks
from tuner.measure.builder import Builder, Code, Job
from tuner.measure.cluster.messages import Order, pack, unpack
from tuner.measure.harness import Source


def packed(job: Job) -> bytes | None:
    """None if it cannot be pickled."""
    try:
        return pack(job)
    except Exception:
        return None


def is_portable(job: Job) -> bool:
    """How a library node expands depends on what the user's script has registered or set."""
    return not any(isinstance(n, nodes.LibraryNode) for n, _ in job.sdfg.all_nodes_recursive())


def generate(builder: Builder, order: Order) -> dict[str, Code] | None:
    """On a worker, the code of all entries. None on any doubt, so that no fault of this process
    is stored as one of a candidate."""

    def code_of(job: bytes) -> Code:
        with dace_quirks.quiet():
            code = builder.generate(unpack(job))
        if _key(code) is None:
            raise ValueError(code.source)
        return code

    try:
        if order.sample and _key(code_of(order.sample)) != _key(order.baseline):
            return None
        return {n: code_of(e) if isinstance(e, bytes) else e for n, e in order.entries.items()}
    except Exception:
        return None


def _key(code: Code) -> str | None:
    return code.source.key if isinstance(code.source, Source) else None
