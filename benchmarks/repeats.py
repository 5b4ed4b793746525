"""Programs that repeat the same eight motifs. They are built directly, since parsing is slow."""

import dace
from dace import Memlet

N = dace.symbol("N", dace.int64)

#: Each line is a map: its output, its inputs with their row offsets, and its formula. `q` is
#: updated in place, `u` is only read, and the others are temporaries. Those in `_WIDE` have a row
#: more on each side.
MOTIFS = [
    [
        ("a", [("q", 0), ("u", 0)], "x0 * x1"),
        ("b", [("a", 0)], "0.01 * x0"),
        ("q", [("q", 0), ("b", 0)], "x0 - x1"),
    ],
    [
        ("a", [("q", 0)], "x0 * x0"),
        ("b", [("a", 0)], "1.0 + x0"),
        ("c", [("b", 0), ("u", 0)], "0.001 * x0 * x1"),
        ("q", [("q", 0), ("c", 0)], "x0 + x1"),
    ],
    [
        ("a", [("u", -1), ("u", 1)], "x0 + x1"),
        ("b", [("a", 0), ("q", 0)], "x0 - 2.0 * x1"),
        ("c", [("b", 0)], "0.02 * x0"),
        ("d", [("c", 0), ("u", 0)], "x0 * x1"),
        ("q", [("q", 0), ("d", 0)], "x0 + x1"),
    ],
    [
        ("v", [("u", 0)], "x0 * x0"),
        ("w", [("v", 0), ("u", 0)], "0.5 * x0 + x1"),
        ("a", [("w", -1), ("w", 1)], "x1 - x0"),
        ("b", [("a", 0)], "0.001 * x0"),
        ("q", [("q", 0), ("b", 0)], "x0 - x1"),
    ],
    [
        ("w", [("u", 0)], "1.0 / (1.0 + x0 * x0)"),
        ("a", [("w", -1), ("w", 0), ("w", 1)], "x0 - 2.0 * x1 + x2"),
        ("b", [("a", 0), ("q", 0)], "0.01 * x0 * x1"),
        ("q", [("q", 0), ("b", 0)], "x0 + x1"),
    ],
    [
        ("v", [("u", 0)], "max(x0, 1.0)"),
        ("w", [("u", 0)], "min(x0, 1.0)"),
        ("a", [("v", -1), ("v", 0)], "x1 - x0"),
        ("b", [("w", 0), ("w", 1)], "x1 - x0"),
        ("c", [("a", 0), ("b", 0)], "0.002 * (x0 + x1)"),
        ("q", [("q", 0), ("c", 0)], "x0 - x1"),
    ],
    [
        ("a", [("q", 0), ("u", 0)], "x0 / x1"),
        ("b", [("a", 0)], "x0 * x0"),
        ("c", [("a", 0), ("b", 0)], "x0 / (1.0 + x1)"),
        ("d", [("c", 0)], "0.003 * x0"),
        ("q", [("q", 0), ("d", 0)], "x0 - x1"),
    ],
    [
        ("a", [("q", 0)], "max(x0, 0.1)"),
        ("b", [("a", 0)], "min(x0, 10.0)"),
        ("c", [("b", 0), ("u", -1)], "0.01 * (x1 - x0)"),
        ("q", [("b", 0), ("c", 0)], "x0 + x1"),
    ],
]
_WIDE = ("u", "v", "w")
MAPS = sum(map(len, MOTIFS))


def program(repeats, *, one_state=False, tracers=False, motifs=MOTIFS):
    """A state for each motif, or one for all. With `tracers`, repeat t works on q[t]."""
    sdfg = dace.SDFG(f"repeats_{repeats}")
    sdfg.add_array("q", [repeats, N, N] if tracers else [N, N], dace.float64)
    sdfg.add_array("u", [N + 2, N], dace.float64)
    state, latest = sdfg.add_state("first", is_start_block=True), {}
    for repeat in range(repeats):
        for number, motif in enumerate(motifs):
            if latest and not one_state:
                state, latest = sdfg.add_state_after(state, f"state_{repeat}_{number}"), {}
            for line, (output, inputs, formula) in enumerate(motif):
                source = dace.dtypes.DebugInfo(10 * number + line, filename=__file__)
                _add_map(state, latest, repeat, number, output, inputs, formula, source)
    return sdfg


def _add_map(state, latest, repeat, number, output, inputs, formula, source):
    def array(name):
        return name if name in ("q", "u") else f"{name}_{repeat}_{number}"

    def memlet(name, rest):
        is_slice = len(state.sdfg.arrays[name].shape) == 3
        return Memlet(f"{name}[{repeat}, {rest}]" if is_slice else f"{name}[{rest}]")

    rows = N + 2 if output in _WIDE else N
    if array(output) not in state.sdfg.arrays:
        state.sdfg.add_transient(array(output), [rows, N], dace.float64)
    entry, end = state.add_map(f"make_{output}", {"i": f"0:{rows}", "j": "0:N"}, debuginfo=source)
    connectors = {f"x{index}": None for index in range(len(inputs))}
    tasklet = state.add_tasklet(output, connectors, {"y": None}, f"y = {formula}", debuginfo=source)
    for name in dict.fromkeys(array(name) for name, _ in inputs):
        if name not in latest:
            latest[name] = state.add_access(name)
        entry.add_scope_connectors(name)
        whole = memlet(name, f"0:{state.sdfg.arrays[name].shape[-2]}, 0:N")
        state.add_edge(latest[name], None, entry, f"IN_{name}", whole)
    for connector, (name, offset) in zip(connectors, inputs, strict=True):
        element = memlet(array(name), f"i + {offset + (name in _WIDE) - (output in _WIDE)}, j")
        state.add_edge(entry, f"OUT_{array(name)}", tasklet, connector, element)
    name = array(output)
    latest[name] = state.add_access(name)
    end.add_scope_connectors(name)
    state.add_edge(tasklet, "y", end, f"IN_{name}", memlet(name, "i, j"))
    state.add_edge(end, f"OUT_{name}", latest[name], None, memlet(name, f"0:{rows}, 0:N"))
