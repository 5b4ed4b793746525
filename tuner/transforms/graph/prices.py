"""What the slow operations in tasklets cost. Prices guide choices, and never decide legality."""

import re

from tuner.transforms.graph.nests.model import Item, ops_in
from tuner.transforms.graph.vector_math import MATH_CALL

_PRICES = {MATH_CALL: 30, re.compile(r"\bsqrt\("): 8, re.compile(r"(?<!/)/(?!/)"): 5}


def price(item: Item) -> int:
    """An item's elementary functions, roots and divisions, each run once, in additions."""
    code = " ".join(op.node.code.as_string for op in ops_in(item) if op.is_python)
    return sum(each * len(pattern.findall(code)) for pattern, each in _PRICES.items())
