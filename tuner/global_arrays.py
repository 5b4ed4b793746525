"""The arrays that a function uses without taking them as arguments. Its SDFG does take them."""

from collections.abc import Mapping
from typing import Any

#: Starts the name of such an array in the SDFG, as it does under DaCe's own parser.
PREFIX = "__g_"
_ATTRIBUTE = "_global_arrays"


class Shared(dict[str, Any]):
    """The caller's own memory. The copies of an SDFG share it, and a pickle leaves it out."""

    def __deepcopy__(self, memo: Any) -> "Shared":
        return self

    def __reduce__(self) -> Any:
        return dict, ()


def among(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name.startswith(PREFIX)}


def attach(sdfg: object, values: Mapping[str, Any]) -> None:
    """Its calls need not pass the global arrays among these values. They are not saved with it."""
    if found := among(values):
        setattr(sdfg, _ATTRIBUTE, Shared(found))


def attached(sdfg: object) -> dict[str, Any]:
    return dict(vars(sdfg).get(_ATTRIBUTE, {}))
