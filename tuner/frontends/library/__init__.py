"""Python's and NumPy's functions on stand-ins. Importing a module registers its translations."""

from tuner.frontends.library import (
    arithmetic,
    assembly,
    calculus,
    composites,
    creation,
    indexing,
    operators,
    products,
    python,
    reductions,
    shapes,
    solvers,
    statistics,
)

__all__ = [
    "arithmetic",
    "assembly",
    "calculus",
    "composites",
    "creation",
    "indexing",
    "operators",
    "products",
    "python",
    "reductions",
    "shapes",
    "solvers",
    "statistics",
]
