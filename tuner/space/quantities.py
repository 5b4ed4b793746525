"""Numbers and times as people write them."""

import re

import pytimeparse2

from tuner.errors import TunerError

_DIGITS = r"\d+(?:_\d+)*"
_DECIMAL = rf"(?:{_DIGITS}\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_LONGEST = 64
_INFINITY = float("inf")


def number(text: str | float) -> int | float:
    """`512`, `1e3`, `1_000` or `0.5`. A whole number comes back as an `int`."""
    clean = str(text).strip().lower()
    if len(clean) <= _LONGEST and re.fullmatch(rf"[-+]?{_DECIMAL}", clean):
        if re.fullmatch(rf"[-+]?{_DIGITS}", clean):
            return int(clean)
        value = float(clean)
        if abs(value) < _INFINITY:
            return int(value) if value.is_integer() and abs(value) < 2**63 else value
    raise TunerError(f"{text!r:.60} is not a number such as 512, 0.5 or 1e3.")


def seconds(text: str | float) -> float:
    """`90`, `1e3`, `90s`, `2m`, `1h` or `1h 30min`. The time must be above zero."""
    clean = str(text).strip()
    # 1:30 may be in hours or in minutes.
    total = len(clean) <= _LONGEST and ":" not in clean and pytimeparse2.parse(clean)
    if not isinstance(total, int | float) or total <= 0:
        raise TunerError(f"{text!r:.60} is not a time above zero, such as 90, 90s, 2m or 1h.")
    return float(total)
