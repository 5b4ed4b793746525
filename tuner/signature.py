"""What a function's signature says and its SDFG does not: defaults, and values compiled in.

The record is the name of an empty logical group. DaCe saves and copies these groups for its viewer,
and neither its code generator nor our fingerprints look at them.
"""

import ast
import functools
import hashlib
import json
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from dace import SDFG
from dace.sdfg.sdfg import LogicalGroup

from tuner.errors import TunerError

Number = bool | int | float | complex
_PREFIX = "python signature: "
_SEPARATE = "written arguments must not overlap others"
_FUNCTIONS = {each.__name__: each for each in (min, max, int, bool)}
_ARITHMETIC = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.Call, ast.IfExp, ast.Compare),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.cmpop, ast.unaryop, ast.boolop),
    *(ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod),
)


@dataclass(frozen=True)
class Signature:
    #: The values of the numeric arguments that a call may leave out.
    defaults: dict[str, Number] = field(default_factory=dict)
    #: The arguments that were compiled in, each with the `spelling` of its value.
    frozen: dict[str, str] = field(default_factory=dict)
    #: The arguments that a call may give by position, frozen ones included.
    positional: list[str] = field(default_factory=list)
    #: The frozen arguments whose default is another value, so that a call must give them.
    required: list[str] = field(default_factory=list)
    #: Python expressions in its symbols, which must hold in every call.
    conditions: list[str] = field(default_factory=list)


def declare(
    sdfg: SDFG,
    *,
    defaults: Mapping[str, Any] | None = None,
    frozen: Mapping[str, Any] | None = None,
    positional: Sequence[str] = (),
    conditions: Sequence[str] = (),
) -> None:
    """Record a function's signature on its SDFG, in place of any earlier record.

    :param defaults: Of any arguments. A call may leave out those that are numbers or frozen.
    :param frozen: The values of arguments that the SDFG does not take, of any type.
    :param positional: The function's positional parameters; by default the SDFG's `arg_names`.
    """
    plain = {name: _plain(value) for name, value in (defaults or {}).items()}
    fixed = {name: spelling(value) for name, value in (frozen or {}).items()}
    record = Signature(
        {n: value for n, value in plain.items() if isinstance(value, Number) and n not in fixed},
        fixed,
        list(positional),
        [name for name in fixed if name in plain and spelling(plain[name]) != fixed[name]],
        list(conditions),
    )
    text = json.dumps(asdict(record), default=lambda number: [number.real, number.imag])
    others = [group for group in sdfg.logical_groups if not group.name.startswith(_PREFIX)]
    sdfg.logical_groups = [*others, LogicalGroup(_PREFIX + text, "#000000", [], [])]


def is_declared(sdfg: SDFG) -> bool:
    """Whether it was made from a plain function."""
    return any(group.name.startswith(_PREFIX) for group in sdfg.logical_groups)


def declared(sdfg: SDFG) -> Signature:
    """What `declare` recorded, which is nothing for an SDFG from elsewhere."""
    for group in sdfg.logical_groups:
        if group.name.startswith(_PREFIX):
            try:
                fields = json.loads(group.name.removeprefix(_PREFIX))
                defaults = {
                    name: complex(*value) if isinstance(value, list) else value
                    for name, value in fields["defaults"].items()
                }
                return Signature(**fields | {"defaults": defaults})
            except (AttributeError, KeyError, TypeError, ValueError):
                raise TunerError(f"The record of {sdfg.name}'s signature is damaged.") from None
    return Signature()


def holds(condition: str, values: Mapping[str, Any]) -> bool:
    """One about a symbol that has no value holds, as the program then does not use that symbol."""
    known = {name: int(v) for name, v in values.items() if isinstance(v, numbers.Integral)}
    code, names = _compiled(condition)
    return not names <= known.keys() or bool(eval(code, {"__builtins__": _FUNCTIONS}, known))


@functools.lru_cache(256)
def _compiled(condition: str) -> tuple[Any, set[str]]:
    """A condition comes from a file, so it may hold nothing but arithmetic."""
    tree = ast.parse(condition, mode="eval")
    if not all(isinstance(node, _ARITHMETIC) for node in ast.walk(tree)):
        raise TunerError(f"The record of a signature is damaged: {condition:.80}")
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return compile(tree, "<condition>", "eval"), names - _FUNCTIONS.keys()


def require_separate_arrays(sdfg: SDFG) -> None:
    """Record that a rewrite relies on what the program itself does not test."""
    if not needs_separate_arrays(sdfg):
        sdfg.logical_groups = [*sdfg.logical_groups, LogicalGroup(_SEPARATE, "#000000", [], [])]


def needs_separate_arrays(sdfg: SDFG) -> bool:
    return any(group.name == _SEPARATE for group in sdfg.logical_groups)


def spelling(value: Any) -> str:
    """A text that is the same for equal values, in every process."""
    value = _plain(value)
    if isinstance(value, np.ndarray):
        content = hashlib.sha256(value.tobytes()).hexdigest()[:16]
        return f"<{value.dtype} array of shape {value.shape}, hash {content}>"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(spelling, value))})"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{spelling(k)}: {spelling(v)}' for k, v in value.items())}}}"
    if isinstance(value, float) and value.is_integer() and repr(value) != "-0.0":
        return repr(int(value))
    if hasattr(value, "__qualname__"):
        return f"<{value.__qualname__}>"
    if isinstance(value, numbers.Number | str) or not hasattr(value, "__dict__"):
        return re.sub(r" at 0x[0-9a-f]+>$", ">", repr(value))
    # An object's own text may hold its address and leave out its content.
    simple = Number | str | tuple | np.generic | np.ndarray | None
    attributes = {name: each for name, each in vars(value).items() if isinstance(each, simple)}
    return f"<{type(value).__qualname__} {spelling(attributes)}>"


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
