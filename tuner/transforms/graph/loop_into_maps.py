"""Moving a loop inside its maps."""

import dace
from dace import SDFGState

from tuner.cutouts.liveness import Liveness
from tuner.cutouts.regions import Region
from tuner.cutouts.terms import IDENTIFIER
from tuner.errors import Illegal
from tuner.transforms.gpu.adapt import also_on_kernels
from tuner.transforms.graph.fuse_rows import fuse
from tuner.transforms.graph.nests import affine, dependence, functions, reshape
from tuner.transforms.graph.nests.affine import Bounds
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import Form, Item, LiftedState, Nest, Op
from tuner.transforms.graph.to_maps import as_maps
from tuner.transforms.transform import Parameter, Transform


def loop_into_maps(region: Region, depth: int) -> None:
    """Turn `for k: (map i, j; map i, j)` into `map i, j: for k: ...`.

    Up to `depth` dimensions move out. The loop must count, and hold one state whose maps fuse by
    rows. A dimension can move if, in every array that is written, all iterations of the loop use
    it for the same index.
    """
    loop = region.block
    if type(depth) is not int or depth < 1:
        raise Illegal(f"{depth} is not a number of dimensions")
    result = _inside_out(region, depth)
    graph, is_first = loop.parent_graph, loop.parent_graph.start_block is loop
    start, target = graph.start_block, graph.add_state(f"{loop.label}_inside")
    for edge in graph.all_edges(loop):
        ends = [target if block is loop else block for block in (edge.src, edge.dst)]
        graph.add_edge(*ends, edge.data)
    graph.remove_node(loop)
    graph.start_block = graph.node_id(target if is_first else start)
    lower(LiftedState(target, [result], {}, {}))


def can_move(region: Region) -> bool:
    try:
        return bool(_inside_out(region, 1))
    except Illegal:
        return False


def loop_body(region: Region) -> tuple[LiftedState, Bounds, Form]:
    """A counting loop's one state, fit to stand inside a map; its range and direction."""
    loop = region.block
    bounds, form = functions.loop_range(loop)
    if len(loop.nodes()) != 1 or not isinstance(state := loop.start_block, SDFGState):
        raise Illegal("the loop's body is not one state")
    if _outlives(region, loop.loop_variable):
        raise Illegal(f"'{loop.loop_variable}' is used outside the loop")
    plan = lift(state, loops=True)
    plan.items = as_maps(plan)
    through = {access.data for item in plan.items for access in item.accesses}
    plan.views = {name: memlet for name, memlet in plan.views.items() if name in through}
    plan.items = functions.scoped_items(plan)
    return plan, bounds, form


def _inside_out(region: Region, depth: int) -> Nest:
    plan, bounds, form = loop_body(region)
    variable = region.block.loop_variable
    private = Liveness(region.sdfg).private(Region(plan.state))
    fuse(plan, private, 8, related_only=False)
    nest = _one_nest(plan, private)
    dependence.require_reorderable(nest)
    moved = _movable(nest, variable, bounds)[:depth]
    if not moved:
        raise Illegal("iterations of the loop exchange data across the map's dimensions")
    nest = reshape.split(nest, moved)
    body = [reshape.in_sequence(item) for item in nest.body]
    inside = Nest.sequential({variable: bounds}, body, nest.locals, form)
    return nest.with_body([inside], locals=frozenset())


def _outlives(region: Region, variable: str) -> bool:
    """Whether the loop variable has a meaning anywhere but in loops that set it themselves."""
    sdfg = region.sdfg
    if any(variable in map(str, desc.free_symbols) for desc in sdfg.arrays.values()):
        return True

    def mentions(block: object) -> bool:
        if isinstance(block, SDFGState):
            return variable in block.used_symbols(all_symbols=True)
        assert isinstance(block, dace.sdfg.state.ControlFlowBlock)
        if getattr(block, "loop_variable", None) == variable:
            start = (
                block.init_statement.as_string.partition("=")[2]
                if block.init_statement
                else variable
            )
            encloses = block is not region.block and region.block in block.all_control_flow_blocks()
            return encloses or variable in IDENTIFIER.findall(start)
        texts = [code.as_string for code in getattr(block, "get_meta_codeblocks", list)()]
        for edge in block.edges():
            texts += [edge.data.condition.as_string, *edge.data.assignments.values()]
        return variable in IDENTIFIER.findall(" ".join(texts)) or any(map(mentions, block.nodes()))

    return mentions(sdfg)


def _one_nest(plan: LiftedState, private: set[str]) -> Nest:
    """The body's one map, with the scalars that are computed before it moved inside."""
    before, nest = plan.items[:-1], next(reversed(plan.items), None)
    if not isinstance(nest, Nest) or nest.limits:
        raise Illegal("the loop's body does not end in a regular map")
    written = {access.root for access in nest.accesses if access.write}
    moved: list[Item] = []
    for item in before:
        if not isinstance(item, Op) or not item.is_pure:
            raise Illegal("the loop's maps do not fuse into one")
        for access in item.accesses:
            is_own = access.data in private and access.is_plain and access.ranges == access.whole
            if access.root in written or (access.write and not is_own):
                raise Illegal(f"'{access.root}' is shared between the map's iterations")
        moved.append(item)
    own = {access.data for item in moved for access in item.accesses if access.write}
    if any(name in op.symbols for op in moved if isinstance(op, Op) for name in nest.params):
        raise Illegal("a parameter of the map hides a symbol")
    return nest.with_body([*moved, *nest.body], locals=nest.locals | own)


def _movable(nest: Nest, variable: str, bounds: Bounds) -> list[str]:
    written = {access.root for access in nest.iteration if access.write}
    return [
        param
        for param in dependence.owning_params(written, nest, {variable: bounds})
        if variable not in affine.names_in([nest.dimensions[param]])
    ]


LOOP_INTO_MAPS = Transform(
    "loop_into_maps",
    loop_into_maps,
    summary="Moves a loop inside its maps.",
    kind="loop",
    version=3,
    options=[1, 8],
    devices=also_on_kernels,
    parameters={"loop_depth": Parameter("loop_into_maps", (), range(1, 65))},
)
