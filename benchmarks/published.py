"""Nine kernels of PolyBench (Pouchet and Yuki), written in NumPy style."""

import dace
import numpy as np
from harness import with_random_inputs

f64 = dace.float64
N, M, K, STEPS = (dace.symbol(name, dace.int64) for name in ("N", "M", "K", "STEPS"))


@dace.program
def gemm(left: f64[N, K], right: f64[K, M], result: f64[N, M]):
    result[:] = 1.5 * (left @ right) + 1.2 * result


@dace.program
def syrk(factor: f64[N, M], lower: f64[N, N]):
    for row in range(N):
        lower[row, : row + 1] *= 1.2
        for term in range(M):
            lower[row, : row + 1] += 1.5 * factor[row, term] * factor[: row + 1, term]


@dace.program
def atax(matrix: f64[M, N], vector: f64[N], result: f64[N]):
    image = matrix @ vector
    result[:] = image @ matrix


@dace.program
def gramschmidt(columns: f64[M, N], basis: f64[M, N], upper: f64[N, N]):
    for done in range(N):
        upper[done, done] = np.sqrt(np.dot(columns[:, done], columns[:, done]))
        basis[:, done] = columns[:, done] / upper[done, done]
        for later in range(done + 1, N):
            upper[done, later] = np.dot(basis[:, done], columns[:, later])
            columns[:, later] -= upper[done, later] * basis[:, done]


@dace.program
def floyd_warshall(distance: f64[N, N]):
    for via in range(N):
        distance[:] = np.minimum(distance, np.add.outer(distance[:, via], distance[via, :]))


@dace.program
def jacobi_2d(even: f64[N, N], odd: f64[N, N]):
    for _ in range(STEPS):
        odd[1:-1, 1:-1] = 0.2 * (
            even[1:-1, 1:-1] + even[:-2, 1:-1] + even[2:, 1:-1] + even[1:-1, :-2] + even[1:-1, 2:]
        )
        even[1:-1, 1:-1] = 0.2 * (
            odd[1:-1, 1:-1] + odd[:-2, 1:-1] + odd[2:, 1:-1] + odd[1:-1, :-2] + odd[1:-1, 2:]
        )


@dace.program
def fdtd_2d(e_x: f64[N, M], e_y: f64[N, M], h_z: f64[N, M]):
    for time in range(STEPS):
        e_y[0] = np.float64(time)
        e_y[1:] -= 0.5 * (h_z[1:] - h_z[:-1])
        e_x[:, 1:] -= 0.5 * (h_z[:, 1:] - h_z[:, :-1])
        curl = e_x[:-1, 1:] - e_x[:-1, :-1] + e_y[1:, :-1] - e_y[:-1, :-1]
        h_z[:-1, :-1] -= 0.7 * curl


@dace.program
def _heat_step(old: f64[N, N, N], new: f64[N, N, N]):
    centre = old[1:-1, 1:-1, 1:-1]
    along_x = old[2:, 1:-1, 1:-1] - 2.0 * centre + old[:-2, 1:-1, 1:-1]
    along_y = old[1:-1, 2:, 1:-1] - 2.0 * centre + old[1:-1, :-2, 1:-1]
    along_z = old[1:-1, 1:-1, 2:] - 2.0 * centre + old[1:-1, 1:-1, :-2]
    new[1:-1, 1:-1, 1:-1] = centre + 0.125 * along_x + 0.125 * along_y + 0.125 * along_z


@dace.program
def heat_3d(even: f64[N, N, N], odd: f64[N, N, N]):
    for _ in range(STEPS):
        _heat_step(even, odd)
        _heat_step(odd, even)


@dace.program
def seidel_2d(grid: f64[N, N]):
    for _ in range(STEPS):
        for row in range(1, N - 1):
            above = grid[row - 1, :-2] + grid[row - 1, 1:-1] + grid[row - 1, 2:]
            below = grid[row + 1, :-2] + grid[row + 1, 1:-1] + grid[row + 1, 2:]
            grid[row, 1:-1] += above + below + grid[row, 2:]
            for column in range(1, N - 1):
                grid[row, column] = (grid[row, column] + grid[row, column - 1]) / 9.0


WORKLOADS = {
    "gemm": with_random_inputs(gemm, N=200, M=220, K=240),
    "syrk": with_random_inputs(syrk, N=240, M=200),
    "atax": with_random_inputs(atax, M=1900, N=2100),
    "gramschmidt": with_random_inputs(gramschmidt, M=240, N=200),
    "floyd_warshall": with_random_inputs(floyd_warshall, N=500),
    "jacobi_2d": with_random_inputs(jacobi_2d, N=250, STEPS=40),
    "fdtd_2d": with_random_inputs(fdtd_2d, N=200, M=240, STEPS=40),
    "heat_3d": with_random_inputs(heat_3d, N=40, STEPS=20),
    "seidel_2d": with_random_inputs(seidel_2d, N=400, STEPS=4),
}
