"""Python's and NumPy's functions on stand-ins. Importing a module registers its translations."""

from tuner.frontends.library import (
    arithmetic,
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
