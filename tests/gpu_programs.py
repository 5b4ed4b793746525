"""Small GPU graphs for the tests of the engine, and tuners that need no transform."""

import dace
from dace import Memlet, ScheduleType, StorageType
from programs import M, N, f64, regions, scale, set_code, smooth

from tuner import CutoutTuner, Illegal, dace_quirks

STRIDE = dace.symbol("STRIDE", dace.int64)


@dace.program
def sweeps(a: f64[N, M], b: f64[N, M]):
    for k in range(1, N):
        for j in dace.map[0:M]:
            b[k, j] = b[k - 1, j] + a[k, j]


def on_gpu(program=smooth):
    """With arguments on the host, which the program copies."""
    sdfg = program.to_sdfg()
    with dace_quirks.quiet():
        sdfg.apply_gpu_transformations()
    return sdfg


def resident(program=smooth):
    """With arguments on the device."""
    sdfg = program.to_sdfg()
    for desc in sdfg.arrays.values():
        if isinstance(desc, dace.data.Array):
            desc.storage = StorageType.GPU_Global
    with dace_quirks.quiet():
        sdfg.apply_gpu_transformations()
    return sdfg


def coded(code):
    """`scale` on the device, with C++ code that computes `y` from `x`."""
    sdfg = resident(scale)
    set_code(regions(sdfg, "map")[0], code)
    return sdfg


def padded():
    """`b = factor * a`, with any stride between the rows of `a` and the factor on the device."""
    sdfg = dace.SDFG("padded")
    sdfg.add_array("a", [N, M], f64, StorageType.GPU_Global, strides=[STRIDE, 1])
    sdfg.add_array("b", [N, M], f64, StorageType.GPU_Global)
    sdfg.add_scalar("factor", f64, StorageType.GPU_Global)
    sdfg.add_state().add_mapped_tasklet(
        "scale",
        {"i": "0:N", "j": "0:M"},
        {"x": Memlet("a[i, j]"), "f": Memlet("factor[0]")},
        "y = f * x",
        {"y": Memlet("b[i, j]")},
        schedule=ScheduleType.GPU_Device,
        external_edges=True,
    )
    return sdfg


def nested_kernels(*blocks):
    """Two kernels inside one. The second reverses the rows that the first wrote.

    Each has a thread-block map of the given size, or none.
    """
    sdfg = dace.SDFG("nested")
    for name in "atb":
        sdfg.add_array(name, [4, 32], f64, StorageType.GPU_Global, transient=name == "t")
    state = sdfg.add_state()
    a, t, b = (state.add_access(name) for name in "atb")
    enter, leave = state.add_map("outer", {"i": "0:4"}, ScheduleType.GPU_Device)
    steps = [([a, enter], "a[i, {}]", [t], "t"), ([t], "t[i, 31 - ({})]", [leave, b], "b")]
    for block, (before, read, after, written) in zip(blocks, steps, strict=True):
        maps = [state.add_map(written, {"j": f"0:{32 // (block or 1)}"}, ScheduleType.GPU_Device)]
        if block:
            maps += [state.add_map("block", {"k": f"0:{block}"}, ScheduleType.GPU_ThreadBlock)]
        column = f"{block} * j + k" if block else "j"
        tasklet = state.add_tasklet("step", {"x"}, {"y"}, "y = 2 * x + 1")
        entries, exits = zip(*maps, strict=True)
        state.add_memlet_path(
            *before, *entries, tasklet, dst_conn="x", memlet=Memlet(read.format(column))
        )
        state.add_memlet_path(
            tasklet, *exits[::-1], *after, src_conn="y", memlet=Memlet(f"{written}[i, {column}]")
        )
    return sdfg


class BlockTuner(CutoutTuner):
    def space(self, cutout):
        return [64, 128, 0]

    def rewrite(self, region, config):
        if not config:
            raise Illegal("a block needs threads")
        region.map_entry.map.gpu_block_size = [config, 1, 1]
