"""Tune a program of `gt4py.cartesian` stencils, and compare it with GT4Py's own result."""

import dace
import numpy as np
from gt4py import storage
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import BACKWARD, FORWARD, PARALLEL, computation, interval

from tuner import tune

Field = gtscript.Field[np.float64]
HALO = (2, 2, 0)


def diffuse(heat: Field, weight: Field, out: Field):
    """Fourth-order horizontal diffusion, with no flux up the gradient."""
    with computation(PARALLEL), interval(...):
        curve = 4.0 * heat - heat[1, 0, 0] - heat[-1, 0, 0] - heat[0, 1, 0] - heat[0, -1, 0]
        raw_x = curve[1, 0, 0] - curve
        raw_y = curve[0, 1, 0] - curve
        flux_x = 0.0 if raw_x * (heat[1, 0, 0] - heat) > 0.0 else raw_x
        flux_y = 0.0 if raw_y * (heat[0, 1, 0] - heat) > 0.0 else raw_y
        out[0, 0, 0] = heat - weight * (flux_x - flux_x[-1, 0, 0] + flux_y - flux_y[0, -1, 0])


def mix(heat: Field, weight: Field, out: Field):
    """Implicit vertical diffusion: a tridiagonal system in each column."""
    with computation(FORWARD):
        with interval(0, 1):
            upper = -weight / (1.0 + weight)
            right = heat / (1.0 + weight)
        with interval(1, None):
            pivot = 1.0 + 2.0 * weight + weight * upper[0, 0, -1]
            upper = -weight / pivot
            right = (heat + weight * right[0, 0, -1]) / pivot
    with computation(BACKWARD):
        with interval(-1, None):
            out[0, 0, 0] = right
        with interval(0, -1):
            out[0, 0, 0] = right - upper * out[0, 0, 1]


def fields(domain, backend="dace:cpu"):
    """Random fields in the backend's layout."""
    rng = np.random.default_rng(0)
    shape = [size + 2 * halo for size, halo in zip(domain, HALO, strict=True)]
    return {
        name: storage.from_array(rng.random(shape), backend=backend, aligned_index=HALO)
        for name in ("heat", "weight", "out")
    }


def program(domain):
    horizontal = gtscript.lazy_stencil("dace:cpu", diffuse)
    vertical = gtscript.lazy_stencil("dace:cpu", mix)

    @dace.program
    def step(heat, weight, out):
        horizontal(heat, weight, out, origin=HALO, domain=domain)
        vertical(out, weight, heat, origin=HALO, domain=domain)

    return step


def by_gt4py(domain):
    """The same step with GT4Py's NumPy backend."""
    heat, weight, out = fields(domain, "numpy").values()
    gtscript.stencil("numpy", diffuse)(heat, weight, out, origin=HALO, domain=domain)
    gtscript.stencil("numpy", mix)(out, weight, heat, origin=HALO, domain=domain)
    return heat


def main(domain=(128, 128, 60), budget=60, **options):
    inputs = fields(domain)
    result = tune(program(domain), inputs, budget, **options)
    print(result.report)

    step = result.sdfg.compile()
    # GT4Py's storages are views of aligned buffers.
    with dace.config.set_temporary("compiler", "allow_view_arguments", value=True):
        step(**inputs)
    np.testing.assert_allclose(inputs["heat"], by_gt4py(domain), atol=1e-12)
    print("The tuned program matches GT4Py.")


if __name__ == "__main__":
    main()
