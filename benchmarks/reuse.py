"""Loops that use their data many times: pairs, small systems, windows and statistics."""

import dace
import numpy as np
from harness import with_random_inputs

N, M, K = (dace.symbol(name, dace.int64) for name in "NMK")
f64 = dace.float64


@dace.program
def pair_forces(x: f64[N, 3], force: f64[N, 3]):
    for i in range(N):
        for j in range(i + 1, N):
            dx, dy, dz = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1], x[i, 2] - x[j, 2]
            squared = dx * dx + dy * dy + dz * dz + 0.01
            pull = 1 / (squared * np.sqrt(squared))
            force[i, 0] += pull * dx
            force[i, 1] += pull * dy
            force[i, 2] += pull * dz
            force[j, 0] -= pull * dx
            force[j, 1] -= pull * dy
            force[j, 2] -= pull * dz


@dace.program
def box_chemistry(amount: f64[N, 12], rate: f64[12, 12]):
    for cell in dace.map[0:N]:
        for _ in range(10):
            for i in range(12):
                made = 0.0
                for j in range(12):
                    made += rate[i, j] * amount[cell, j] * amount[cell, 11 - j]
                amount[cell, i] = (amount[cell, i] + 0.001 * made) / (1 + 0.01 * rate[i, i])


@dace.program
def clamped_filter(image: f64[N, M], weight: f64[5, 5], out: f64[N, M]):
    for i, j in dace.map[0:N, 0:M]:
        total = 0.0
        for p in range(5):
            for q in range(5):
                row, column = min(max(i + p - 2, 0), N - 1), min(max(j + q - 2, 0), M - 1)
                total += weight[p, q] * image[row, column]
        out[i, j] = total


@dace.program
def rotated_wind(u: f64[K, N, M], v: f64[K, N, M], angle: f64[N, M], east: f64[K, N, M]):
    for k, j, i in dace.map[0:K, 0:N, 0:M]:
        east[k, j, i] = u[k, j, i] * np.cos(angle[j, i]) - v[k, j, i] * np.sin(angle[j, i])


@dace.program
def standard_anomaly(x: f64[K, N, M], out: f64[K, N, M]):
    anomaly = x - np.sum(x, axis=0) / K
    out[:] = anomaly / np.sqrt(np.sum(anomaly * anomaly, axis=0) / K)


@dace.program
def degree_days(warmth: f64[K, N, M], total: f64[N, M]):
    for j, i in dace.map[0:N, 0:M]:
        stored = 0.0
        for day in range(K):
            stored = 0.8 * stored + warmth[day, j, i]
            if stored > 2.75:
                total[j, i] += warmth[day, j, i]


@dace.program
def gaussian_kernel(x: f64[N, K], y: f64[M, K], out: f64[N, M]):
    out[:] = np.exp(x @ np.transpose(y) / K - 1)


@dace.program
def layer_gradient(x: f64[N, K], weights: f64[K, M], wanted: f64[N, M], out: f64[K, M]):
    out[:] = np.transpose(x) @ (np.tanh(x @ weights / K) - wanted)


WORKLOADS = {
    "pair_forces": with_random_inputs(pair_forces, N=2000),
    "box_chemistry": with_random_inputs(box_chemistry, N=20_000),
    "clamped_filter": with_random_inputs(clamped_filter, N=1000, M=1000),
    "rotated_wind": with_random_inputs(rotated_wind, K=60, N=200, M=200),
    "standard_anomaly": with_random_inputs(standard_anomaly, K=40, N=300, M=400),
    "degree_days": with_random_inputs(degree_days, K=365, N=100, M=200),
    "gaussian_kernel": with_random_inputs(gaussian_kernel, N=3000, M=1000, K=48),
    "layer_gradient": with_random_inputs(layer_gradient, N=50_000, K=64, M=32),
}
