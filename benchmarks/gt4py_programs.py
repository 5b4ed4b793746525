"""Two more programs of `gt4py.next`: a scan, and neighbour sums on an unstructured mesh."""

import gt4py.next as gtx
import numpy as np
from gt4py.next import neighbor_sum

Cell, Edge = gtx.Dimension("Cell"), gtx.Dimension("Edge")
K = gtx.Dimension("K", gtx.DimensionKind.VERTICAL)
Sides, Ends = (gtx.Dimension(name, gtx.DimensionKind.LOCAL) for name in ("C2E", "E2C"))
C2E = gtx.FieldOffset("C2E", source=Edge, target=(Cell, Sides))
E2C = gtx.FieldOffset("E2C", source=Cell, target=(Edge, Ends))
CellField = gtx.Field[gtx.Dims[Cell, K], gtx.float64]
EdgeField = gtx.Field[gtx.Dims[Edge, K], gtx.float64]
SideField = gtx.Field[gtx.Dims[Cell, Sides], gtx.float64]


@gtx.field_operator
def advect(tracer: CellField, wind: EdgeField, normal: SideField, dt: float) -> CellField:
    flux = 0.5 * wind * (tracer(E2C[0]) + tracer(E2C[1]))
    return tracer - dt * neighbor_sum(flux(C2E) * normal, axis=Sides)


def advect_call(cells, levels):
    """The arguments and keywords, on a periodic strip of triangles."""
    rng, edges = np.random.default_rng(0), 3 * cells // 2
    sides = (3 * np.arange(cells)[:, None] // 2 + [0, 1, 40]) % edges
    ends = (2 * np.arange(edges)[:, None] // 3 + [0, 27]) % cells
    tables = {
        "C2E": gtx.as_connectivity([Cell, Sides], Edge, sides.astype(np.int32)),
        "E2C": gtx.as_connectivity([Edge, Ends], Cell, ends.astype(np.int32)),
    }
    arguments = (
        gtx.as_field([Cell, K], rng.random((cells, levels))),
        gtx.as_field([Edge, K], rng.random((edges, levels))),
        gtx.as_field([Cell, Sides], rng.uniform(-1, 1, (cells, 3))),
        0.1,
    )
    return arguments, {"out": gtx.zeros({Cell: cells, K: levels}), "offset_provider": tables}


@gtx.scan_operator(axis=K, forward=True, init=(0.0, 0.0))
def eliminate(above: tuple[float, float], heat: float, weight: float) -> tuple[float, float]:
    pivot = 1.0 + 2.0 * weight + weight * above[0]
    return -weight / pivot, (heat + weight * above[1]) / pivot


@gtx.scan_operator(axis=K, forward=False, init=0.0)
def substitute(below: float, upper: float, right: float) -> float:
    return right - upper * below


@gtx.field_operator
def mix(heat: CellField, weight: CellField) -> CellField:
    upper, right = eliminate(heat, weight)
    return substitute(upper, right)


def mix_call(cells, levels):
    rng = np.random.default_rng(0)
    arguments = tuple(gtx.as_field([Cell, K], rng.random((cells, levels))) for _ in range(2))
    return arguments, {"out": gtx.zeros({Cell: cells, K: levels})}
