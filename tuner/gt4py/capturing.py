"""The SDFG that GT4Py would compile for a call, with that call's arguments."""

import dataclasses
from collections.abc import Callable
from typing import Any

from dace import SDFG, nodes
from dace.dtypes import DebugInfo
from gt4py import next as gtx
from gt4py.next.ffront.decorator import FieldOperator, Program
from gt4py.next.program_processors.runners.dace import run_dace_cpu, sdfg_callable
from gt4py.next.utils import flatten_nested_tuple

from tuner.errors import TunerError
from tuner.gt4py.toolchain import bare, graph_of, translation_step


def capture(program: Any, /, *args: Any, **kwargs: Any) -> tuple[SDFG, dict[str, Any]]:
    """The SDFG that GT4Py would compile for `program(*args, **kwargs)`, and its inputs.

    Nothing is compiled or run. The translation is that of the program's own DaCe backend, or of
    `run_dace_cpu` if it has no backend.

    :param program: A program or a field operator.
    """
    if not isinstance(program, Program | FieldOperator):
        raise TunerError(
            f"Expected a program or field operator of gt4py.next, not a {type(program).__name__}."
        )
    recorder = CapturingBackend.of(
        program.backend or run_dace_cpu, program.definition_stage.definition
    )
    program.with_backend(recorder)(*args, **kwargs)
    return recorder.calls[0]


@dataclasses.dataclass(frozen=True)
class CapturingBackend(gtx.backend.Backend):
    """A backend that stops after the translation, and keeps the calls instead of running them."""

    #: The file and the line that the program's nodes are said to come from.
    source: tuple[str, int] = ("", 0)
    calls: list[tuple[SDFG, dict[str, Any]]] = dataclasses.field(default_factory=list)

    @staticmethod
    def of(backend: Any, definition: Any) -> "CapturingBackend":
        return CapturingBackend(
            name=f"{backend.name}_captured",
            executor=bare(translation_step(backend)),
            allocator=backend.allocator,
            transforms=backend.transforms,
            source=(definition.__code__.co_filename, definition.__code__.co_firstlineno),
        )

    def load_artifact(self, artifact: Any) -> Callable[..., None]:
        sdfg, (file, line) = graph_of(artifact), self.source
        # GT4Py leaves the lines of its own lowering on them.
        for node, _ in sdfg.all_nodes_recursive():
            if isinstance(node, nodes.Node):
                owner = node.map if isinstance(node, nodes.MapEntry | nodes.MapExit) else node
                owner.debuginfo = DebugInfo(line, filename=file)

        def record(*args: Any, offset_provider: Any, out: Any = None) -> None:
            flat = flatten_nested_tuple(args if out is None else (*args, out))
            values = sdfg_callable.get_sdfg_args(sdfg, offset_provider, *flat)
            known = sdfg.symbols.keys() | {n for n, d in sdfg.arrays.items() if not d.transient}
            self.calls.append((sdfg, {n: value for n, value in values.items() if n in known}))

        return record
