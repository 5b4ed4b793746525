"""The programs of the reports in `fixtures/released/`. An edit makes those reports unusable."""

import dace
import numpy as np

N, M = dace.symbol("N", dace.int64), dace.symbol("M", dace.int64)
f64 = dace.float64


@dace.program
def time_steps(a: f64[N, M], b: f64[N, M]):
    for _ in range(7):
        b[1:-1] = a[1:-1] + 0.1 * (a[2:] - a[:-2])
        a[1:-1] = b[1:-1] + 0.1 * (b[2:] - b[:-2])


@dace.program
def stencils(a: f64[N, M], b: f64[N, M], c: f64[N, M], d: f64[M, N]):
    t = np.exp(-a)
    b[1:-1] = t[2:] + t[:-2]
    for i, j in dace.map[0:N, 0:M]:
        d[j, i] = c[i, j] + 1.0


@dace.program
def columns(a: f64[N, M], x: f64[N, M], total: f64[N], r: f64[N, M]):
    for k in range(2, M):
        through = np.exp(-a[:, k] * a[:, k - 2])
        x[:, k] = x[:, k - 1] * through + np.sqrt(x[:, k - 2]) * (1.0 - through)
    for j, i in dace.map[0:M, 0:N]:
        total[i] += a[i, j] * a[i, j]
    r -= np.multiply.outer(r[:, 1], r[0, :])


@dace.program
def rows(a: f64[N, M], b: f64[M, M], c: f64[N, M], d: f64[N, M]):
    for i in dace.map[0:N]:
        for j in dace.map[1:M]:
            total = 0.0
            for k in range(M):
                total = total + a[i, k] * b[k, j]
            c[i, j] = 0.5 * total
    t = np.exp(-a)
    for i, j in dace.map[0:N, 0:M]:
        d[i, j] = t[i, j] - t[i, M - 1 - j]


@dace.program
def sums(a: f64[N, M], b: f64[M, N], c: f64[N, M], least: f64[N]):
    least[:] = np.min(a, axis=1)
    for j, i in dace.map[0:M, 0:N]:
        c[i, j] = a[i, j] + b[j, i]


@dace.program
def product(a: f64[N, M], x: f64[M], y: f64[N], z: f64[N]):
    y[:] = 2.0 * (a @ x) + y
    for i in dace.map[0:N]:
        for j in dace.map[0:M]:
            z[i] += a[i, j]


@dace.program
def crosswise(a: f64[N, M], b: f64[M, N], c: f64[M, N]):
    t = np.ndarray((N, M), f64)
    for j, i in dace.map[0:M, 0:N]:
        t[i, j] = 2.0 * a[i, j]
    for j, i in dace.map[0:M, 0:N]:
        b[j, i] = t[i, j] + 1.0
        c[j, i] = t[i, j] - 1.0


@dace.program
def _blur(q: f64[N, M]):
    q[1:-1] = ((((q[2:] + q[:-2]) * 0.25 + q[1:-1] * 0.5) * 0.9 + 0.1) * 1.5 - 0.2) * 0.7


@dace.program
def repeats(q: f64[3, N, M]):
    for t in dace.unroll(range(3)):
        _blur(q[t])


@dace.program
def kernels(a: f64[N, M], b: f64[N, M], c: f64[N, M], s: f64[N], total: f64[1], e: f64[8]):
    t = np.exp(-a)
    b[1:-1] = t[2:] + t[:-2]
    c[:, 1:] = a[:, 1:] - a[:, :-1]
    s[:] = np.sum(c, axis=1)
    total[0] = np.sum(b)
    e[:4] = 1.0
    e[4:] = 2.0
