"""Loops that iterate to convergence, keep a minimum or a maximum, or factorise a matrix."""

import dace
import numpy as np
from harness import with_random_inputs

N, M = (dace.symbol(name, dace.int64) for name in "NM")
f64 = dace.float64


@dace.program
def kepler(mean: f64[N], eccentricity: f64[N], anomaly: f64[N]):
    for i in dace.map[0:N]:
        e = 0.5 * eccentricity[i]
        x = mean[i] + e
        step = 1.0
        while abs(step) > 1e-10:
            step = (x - e * np.sin(x) - mean[i]) / (1 - e * np.cos(x))
            x -= step
        anomaly[i] = x


@dace.program
def condensation(warmth: f64[M, N], vapour: f64[M, N]):
    for k, i in dace.map[0:M, 0:N]:
        if vapour[k, i] > 0.2:
            t = 250 + 50 * warmth[k, i]
            for _ in range(10):
                saturated = 0.004 * np.exp(17.27 * (t - 273.15) / (t - 35.86))
                excess = t - 250 - 50 * warmth[k, i] - 2500 * (0.01 * vapour[k, i] - saturated)
                step = excess / (1 + 2500 * saturated * 4098 / (t - 35.86) ** 2)
                t -= step
                if abs(step) < 1e-6:
                    break
            warmth[k, i] = (t - 250) / 50


@dace.program
def time_step_limit(wind: f64[N, M], depth: f64[N, M], dt: f64[1]):
    for i in range(N):
        for j in range(M):
            dt[0] = min(dt[0], 0.1 / (abs(wind[i, j]) + np.sqrt(9.81 * depth[i, j])))


@dace.program
def relaxation(u: f64[N, M], smooth: f64[N, M], change: f64[1]):
    largest = 0.0
    for i in range(1, N - 1):
        for j in range(1, M - 1):
            smooth[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
            largest = max(largest, abs(smooth[i, j] - u[i, j]))
    change[0] = largest


@dace.program
def cholesky(a: f64[N, N]):
    for k in range(N):
        a[k, k] = np.sqrt(a[k, k] + N)
        for i in range(k + 1, N):
            a[i, k] /= a[k, k]
        for i in range(k + 1, N):
            for j in range(k + 1, i + 1):
                a[i, j] -= a[i, k] * a[j, k]


@dace.program
def back_substitution(upper: f64[N, N], b: f64[N, M]):
    for i in range(N - 1, -1, -1):
        for j in range(i + 1, N):
            for m in range(M):
                b[i, m] -= upper[i, j] * b[j, m]
        b[i] /= upper[i, i] + N


WORKLOADS = {
    "kepler": with_random_inputs(kepler, N=300_000),
    "condensation": with_random_inputs(condensation, N=5000, M=60),
    "time_step_limit": with_random_inputs(time_step_limit, N=1500, M=1500),
    "relaxation": with_random_inputs(relaxation, N=1500, M=1500),
    "cholesky": with_random_inputs(cholesky, N=600),
    "back_substitution": with_random_inputs(back_substitution, N=600, M=300),
}
