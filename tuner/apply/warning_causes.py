"""Removing what DaCe warns of when it loads or compiles a result. The generated code stays."""

from dace import SDFG, Memlet, StorageType, data, nodes
from dace.codegen.targets.cpu import register_array_on_stack
from dace.sdfg.scope import is_devicelevel_gpu
from dace.sdfg.utils import get_view_edge

from tuner import dace_quirks


def remove_warning_causes(sdfg: SDFG) -> None:
    _drop_unused_symbols(sdfg)
    _drop_ranges_of_reshapes(sdfg)
    _name_the_heap(sdfg)


def _drop_unused_symbols(sdfg: SDFG) -> None:
    """DaCe's passes leave symbols mapped into nested SDFGs."""
    for inner in reversed(list(sdfg.all_sdfgs_recursive())[1:]):
        shapes = {str(symbol) for desc in inner.arrays.values() for symbol in desc.free_symbols}
        mapping = inner.parent_nsdfg_node.symbol_mapping
        for name in mapping.keys() - shapes - inner.used_symbols(all_symbols=False):
            del mapping[name]


def _drop_ranges_of_reshapes(sdfg: SDFG) -> None:
    """DaCe warns where it cannot prove that a view has as many elements as the range that it views.

    It needs only that range to make the view.
    """
    for view, state in sdfg.all_nodes_recursive():
        if not isinstance(view, nodes.AccessNode):
            continue
        edge = get_view_edge(state, view) if isinstance(view.desc(state), data.View) else None
        if edge is None or edge.data.other_subset is None or edge.data.wcr:
            continue
        memlet, viewed = edge.data, edge.src if edge.dst is view else edge.dst
        if isinstance(viewed, nodes.AccessNode) and (
            memlet.subset.num_elements() != memlet.other_subset.num_elements()
        ):
            if memlet.data == view.data:
                edge.data = Memlet(data=viewed.data, subset=memlet.other_subset)
            else:
                edge.data = Memlet(data=memlet.data, subset=memlet.subset)
            edge.data.try_initialize(state.sdfg, state, edge)


def _name_the_heap(sdfg: SDFG) -> None:
    """DaCe wants a map's temporaries on the stack, and warns of those that may not fit there."""
    resolved = dace_quirks.with_schedules(sdfg)
    for own, twin in zip(sdfg.all_sdfgs_recursive(), resolved.all_sdfgs_recursive(), strict=True):
        on_host = {
            node.data
            for state in twin.states()
            for node in state.data_nodes()
            if not is_devicelevel_gpu(twin, state, node)
        }
        for name, desc in own.arrays.items():
            is_open = desc.storage == StorageType.Default and name in on_host
            if is_open and _overflows(twin, twin.arrays[name]):
                desc.storage = StorageType.CPU_Heap


def _overflows(sdfg: SDFG, desc: data.Data) -> bool:
    return (
        type(desc) is data.Array
        and desc.transient
        and desc.storage == StorageType.Register
        and not register_array_on_stack(sdfg, desc, desc.total_size, desc.lifetime, False)
    )
