"""Programs whose spelling hides a cheaper form: chains of products, `while` loops and Fortran."""

import types

import dace
import numpy as np
from dace.frontend.fortran import fortran_parser
from harness import with_random_inputs

N, M, K = (dace.symbol(name, dace.int64) for name in "NMK")
f64 = dace.float64


@dace.program
def project_out(basis: f64[N, K], fields: f64[N, M], rest: f64[N, M]):
    """Takes a few modes out of many fields."""
    rest[:] = fields - basis @ basis.T @ fields


@dace.program
def leverage(x: f64[N, K], covariance: f64[K, K], spread: f64[N]):
    """Needs only the diagonal of a large product."""
    hat = x @ covariance @ x.T
    for i in range(N):
        spread[i] = np.sqrt(hat[i, i])


@dace.program
def four_loops(a: f64[N, N], u: f64[N, N], out: f64[N, N]):
    """A change of basis, as its formula is written."""
    for i in range(N):
        for j in range(N):
            for k in range(N):
                for m in range(N):
                    out[i, j] += u[k, i] * a[k, m] * u[m, j]


@dace.program
def counted_by_hand(t: f64[N, M], q: f64[N, M]):
    """Loops that keep their own counters."""
    i = 0
    while i < N:
        j = 0
        while j < M:
            q[i, j] = min(q[i, j], 0.3 * np.exp(t[i, j] / (2.0 + t[i, j])))
            j += 1
        i += 1


_CONDENSATION = """
PROGRAM fortran_columns
  double precision t(8000, 60), q(8000, 60), rain(8000)
  CALL fortran_columns_test_function(t, q, rain)
END
SUBROUTINE fortran_columns_test_function(t, q, rain)
  double precision t(8000, 60), q(8000, 60), rain(8000)
  double precision flux(8000), most, excess
  integer jl, jk
  DO jl = 1, 8000
    flux(jl) = 0.0
  ENDDO
  DO jk = 2, 60
    DO jl = 1, 8000
      most = t(jl, jk) / (2.0 + t(jl, jk))
      most = exp(most)
      excess = q(jl, jk) - 0.4 * most
      IF (excess > 0.0) THEN
        flux(jl) = flux(jl) + excess
      ELSE
        excess = 0.1 * excess * flux(jl)
        flux(jl) = flux(jl) + excess
      ENDIF
      q(jl, jk) = q(jl, jk) - excess
      t(jl, jk) = 0.9 * t(jl, jk) + 0.1 * t(jl, jk - 1) + 0.2 * excess
    ENDDO
  ENDDO
  DO jl = 1, 8000
    rain(jl) = flux(jl)
  ENDDO
END SUBROUTINE fortran_columns_test_function
"""


def _from_fortran():
    sdfg = fortran_parser.create_sdfg_from_string(_CONDENSATION, "fortran_columns")
    sdfg.simplify()
    return sdfg


def _columns(rng):
    fields = {name: rng.uniform(0.1, 1, (8000, 60)).copy("F") for name in "tq"}
    return fields | {"rain": np.zeros(8000)}


WORKLOADS = {
    "project_out": with_random_inputs(project_out, N=2000, M=500, K=20),
    "leverage": with_random_inputs(leverage, N=3000, K=100),
    "four_loops": with_random_inputs(four_loops, N=100),
    "counted_by_hand": with_random_inputs(counted_by_hand, N=1000, M=1000),
    "fortran_columns": (types.SimpleNamespace(to_sdfg=_from_fortran), _columns),
}
