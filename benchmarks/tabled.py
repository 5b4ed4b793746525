"""Loops whose course comes from tables: masks, depths, lists, directions and compressed rows."""

import dace
import numpy as np
from harness import with_random_inputs

N, M, K, NNZ = (dace.symbol(name, dace.int64) for name in ("N", "M", "K", "NNZ"))
f64, i32 = dace.float64, dace.int32


@dace.program
def sea_mixing(height: f64[N], source: f64[K, N], heat: f64[K, N]):
    for c in range(N):
        if height[c] < 0.7:
            for k in range(1, K):
                heat[k, c] = 0.5 * heat[k - 1, c] + np.sqrt(source[k, c])


@dace.program
def sea_light(depth: i32[N], murk: f64[K, N], light: f64[K, N]):
    for c in range(N):
        left = 1.0
        for k in range(depth[c]):
            left *= np.exp(-murk[k, c])
            light[k, c] = left


@dace.program
def fall_substeps(speed: f64[K, N], rain: f64[K, N]):
    for c in range(N):
        fastest = 0.0
        for k in range(K):
            fastest = max(fastest, 3 * speed[k, c])
        steps = int(fastest) + 1
        for _ in range(steps):
            inflow = 0.0
            for k in range(K):
                outflow = rain[k, c] * speed[k, c] / steps
                rain[k, c] += inflow - outflow
                inflow = outflow * 1.0


@dace.program
def listed_columns(wet: i32[M], salt: f64[N, K], heat: f64[N, K]):
    for m in range(M):
        c = wet[m]
        for k in range(1, K):
            heat[c, k] += 0.1 * (heat[c, k - 1] - heat[c, k]) * np.exp(-salt[c, k])


@dace.program
def lattice(down: i32[9], across: i32[9], old: f64[9, N, N], moved: f64[9, N, N]):
    for i in range(1, N - 1):
        for j in range(1, N - 1):
            density = 0.0
            flow = 0.0
            for d in range(9):
                density += old[d, i, j]
                flow += across[d] * old[d, i, j]
            for d in range(9):
                settled = (density + 3 * across[d] * flow) / 9
                moved[d, i + down[d], j + across[d]] = 0.4 * old[d, i, j] + 0.6 * settled


@dace.program
def sampled_product(rows: i32[N + 1], cols: i32[NNZ], values: f64[NNZ], u: f64[N, K], v: f64[N, K]):
    for i in range(N):
        for q in range(rows[i], rows[i + 1]):
            values[q] *= np.dot(u[i], v[cols[q]])


@dace.program
def edge_fluxes(ends: i32[M, 2], weight: f64[M], field: f64[N, K], change: f64[N, K]):
    change[:] = 0
    for e in range(M):
        for k in range(K):
            flux = weight[e] * (field[ends[e, 1], k] - field[ends[e, 0], k])
            change[ends[e, 0], k] += flux
            change[ends[e, 1], k] -= flux


def with_tables(program, tables, **sizes):
    """`tables` makes the arrays of whole numbers from a generator."""
    _, make = with_random_inputs(program, **sizes)
    return program, lambda rng: make(rng) | {n: np.int32(t).copy() for n, t in tables(rng).items()}


def _near(rng, count, limit, *rest):
    """Subscripts below the limit that rise along the first dimension, as on a sorted mesh."""
    centre = np.linspace(0, limit - 1, count).reshape(count, *[1] * len(rest))
    return np.clip(centre + rng.integers(-100, 100, (count, *rest)), 0, limit - 1)


def _compressed(rng):
    cuts = np.sort(rng.integers(0, 800_000, 49_999))
    return {"rows": [0, *cuts, 800_000], "cols": _near(rng, 800_000, 50_000)}


WORKLOADS = {
    "sea_mixing": with_random_inputs(sea_mixing, N=40_000, K=40),
    "sea_light": with_tables(
        sea_light, lambda rng: {"depth": rng.integers(5, 40, 40_000)}, N=40_000, K=40
    ),
    "fall_substeps": with_random_inputs(fall_substeps, N=20_000, K=50),
    "listed_columns": with_tables(
        listed_columns,
        lambda rng: {"wet": np.sort(rng.choice(40_000, 24_000, replace=False))},
        N=40_000,
        M=24_000,
        K=50,
    ),
    "lattice": with_tables(
        lattice, lambda _: {"down": np.arange(9) // 3 - 1, "across": np.arange(9) % 3 - 1}, N=400
    ),
    "sampled_product": with_tables(sampled_product, _compressed, N=50_000, NNZ=800_000, K=32),
    "edge_fluxes": with_tables(
        edge_fluxes, lambda rng: {"ends": _near(rng, 60_000, 20_000, 2)}, N=20_000, M=60_000, K=40
    ),
}
