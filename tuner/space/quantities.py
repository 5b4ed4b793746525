"""Numbers and times as people write them."""

import re

from tuner.errors import TunerError

_DIGITS = r"\d+(?:_\d+)*"
_DECIMAL = rf"(?:{_DIGITS}\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_UNITS = {
    name: size
    for names, size in (
        ("ms", 1e-3),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
    )
    for name in names.split()
}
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
    clean = str(text).strip().lower()
    term = rf"({_DECIMAL})\s*({'|'.join(_UNITS)})(?![a-z])\s*"
    total = 0.0
    if len(clean) <= _LONGEST:
        if re.fullmatch(rf"\+?{_DECIMAL}", clean):
            total = float(clean)
        elif not re.sub(term, "", clean):
            total = sum(float(count) * _UNITS[unit] for count, unit in re.findall(term, clean))
    if not 0 < total < _INFINITY:
        raise TunerError(f"{text!r:.60} is not a time above zero, such as 90, 90s, 2m or 1h.")
    return total
