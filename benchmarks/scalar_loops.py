"""Functions as people write them for Numba: loops over single elements, with plain subscripts."""

import numpy as np

LONG = 500_000


def power_iteration(starts, columns, values, x):
    y = np.zeros(len(x))
    for _ in range(10):
        for i in range(len(x)):
            total = 0.0
            for j in range(starts[i], starts[i + 1]):
                total += values[j] * x[columns[j]]
            y[i] = total
        for i in range(len(x)):
            x[i] = y[i] / 8


def gauss_seidel(u, source):
    for _ in range(5):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
                u[i, j] += source[i, j]


def packed_distances(points):
    n = len(points)
    distances, k = np.empty(n * (n - 1) // 2), 0
    for i in range(n):
        for j in range(i + 1, n):
            total = 0.0
            for axis in range(points.shape[1]):
                total += (points[i, axis] - points[j, axis]) ** 2
            distances[k] = np.sqrt(total)
            k += 1
    return distances


def polygon_area(x, y):
    area, last = 0.0, len(x) - 1
    for i in range(len(x)):
        area += x[last] * y[i] - x[i] * y[last]
        last = i
    return area / 2


def log_returns(prices):
    returns, before = np.empty(len(prices)), prices[0]
    for i in range(len(prices)):
        returns[i] = np.log(prices[i] / before)
        before = prices[i]
    return returns


def counted_integral(x):
    total, i = 0.0, 0
    while i < len(x):
        total += np.exp(-x[i] * x[i])
        i += 1
    return total


def knapsack(weights, prices, capacity):
    best = np.zeros((len(weights) + 1, capacity + 1))
    for i in range(len(weights)):
        for room in range(capacity + 1):
            best[i + 1, room] = best[i, room]
            if room >= weights[i]:
                best[i + 1, room] = max(best[i, room], best[i, room - weights[i]] + prices[i])
    return best[-1, -1]


def relax_with_flag(u, new):
    is_done = True
    for i in range(1, len(u) - 1):
        new[i] = 0.5 * (u[i - 1] + u[i + 1])
        if abs(new[i] - u[i]) > 1e-6:
            is_done = False
    return is_done


def first_above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return -1


def count_labels(labels, counts):
    for i in range(len(labels)):
        counts[labels[i]] += 1


def springs(ends, x, force):
    for e in range(len(ends)):
        a, b = ends[e, 0], ends[e, 1]
        pull = x[b] - x[a]
        force[a] += pull
        force[b] -= pull


def bisect_all(table, keys):
    places = np.empty(len(keys), np.int64)
    for k in range(len(keys)):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < keys[k]:
                low = middle + 1
            else:
                high = middle
        places[k] = low
    return places


def strided_update(a, b, stride):
    for i in range(len(b)):
        a[i * stride] += b[i]


def _sparse(rng, rows=50_000):
    starts = np.concatenate([[0], rng.integers(1, 16, rows).cumsum()])
    return starts, rng.integers(0, rows, starts[-1]), rng.random(starts[-1]), rng.random(rows)


def _vectors(count):
    return lambda rng: [rng.uniform(0.5, 1.5, LONG) for _ in range(count)]


#: Each function, and the maker of its arguments.
FUNCTIONS = {
    power_iteration: _sparse,
    gauss_seidel: lambda rng: [rng.random((500, 500)) for _ in range(2)],
    packed_distances: lambda rng: [rng.random((1000, 8))],
    polygon_area: _vectors(2),
    log_returns: _vectors(1),
    counted_integral: _vectors(1),
    knapsack: lambda rng: (rng.integers(1, 200, 100), rng.random(100), 5000),
    relax_with_flag: _vectors(2),
    first_above: lambda rng: (rng.random(LONG) + np.linspace(0, 1, LONG), 1.9),
    count_labels: lambda rng: (rng.integers(0, 1000, LONG), np.zeros(1000, np.int64)),
    springs: lambda rng: (rng.integers(0, 50_000, (LONG, 2)), rng.random(50_000), np.zeros(50_000)),
    bisect_all: lambda rng: (np.sort(rng.random(10_000)), rng.random(50_000)),
    strided_update: lambda rng: (*_vectors(2)(rng), 1),
}
