"""Expressions, code and properties as trees in which names can be replaced."""

import ast
import enum
import functools
import json
import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

import dace
import sympy
from dace.properties import CodeBlock


@dataclass(frozen=True)
class Name:
    """An array, symbol or constant."""

    name: str


@dataclass(frozen=True)
class Unordered:
    """Operands whose order carries no meaning."""

    terms: tuple["Term", ...]


class AnyOf:
    """A union of names that is never formed, since a program can have thousands."""

    def __init__(self, *parts: Container[str]) -> None:
        self._parts = parts

    def __contains__(self, name: object) -> bool:
        return any(name in part for part in self._parts)


Term = str | Name | Unordered | tuple["Term", ...]

IDENTIFIER = re.compile(r"((?<![\w.])[A-Za-z_]\w*)")

#: Properties that do not reach the generated code, or that callers describe themselves.
IGNORED = frozenset(
    {
        *("guid", "label", "name", "debuginfo", "is_collapsed", "unique_name", "no_inline"),
        *("in_connectors", "out_connectors", "code", "data", "params", "range", "optional"),
        *("sdfg", "symbol_mapping", "ext_sdfg_path", "ignored_symbols"),
    }
)


def render(term: Term, rename: Callable[[str], str]) -> str:
    """A term as text, with each name replaced."""
    if isinstance(term, str):
        return term
    if isinstance(term, Name):
        return rename(term.name)
    if isinstance(term, Unordered):
        return "{" + ",".join(sorted(render(t, rename) for t in term.terms)) + "}"
    return "(" + ",".join([t if type(t) is str else render(t, rename) for t in term]) + ")"


@functools.lru_cache(maxsize=65536, typed=True)
def expression(value: Any) -> Term:
    if isinstance(value, dace.symbolic.SymExpr):
        return expression(value.expr)
    if isinstance(value, sympy.Symbol):
        return Name(value.name)
    if not isinstance(value, sympy.Basic) or not value.args:
        return str(value)
    operands = tuple(expression(operand) for operand in value.args)
    if isinstance(value, sympy.Add | sympy.Mul | sympy.Min | sympy.Max):
        unnamed = sorted(operands, key=lambda operand: render(operand, lambda _: "?"))
        return value.func.__name__, Unordered(tuple(unnamed))
    return value.func.__name__, operands


def code(text: str, known: Container[str]) -> Term:
    """Source text, in which the `known` identifiers are names."""
    pieces = IDENTIFIER.split(text)
    return tuple(Name(p) if i % 2 and p in known else p for i, p in enumerate(pieces))


@functools.lru_cache(maxsize=4096)
def tidy(python: str) -> str:
    """Python code in one spelling. Saving an SDFG adds parentheses to it."""
    try:
        return ast.unparse(ast.parse(python))
    except SyntaxError:
        return python


def properties(element: Any, known: Container[str]) -> Term:
    """All of a DaCe object's settings that differ from their defaults."""
    found: list[Term] = [type(element).__name__]
    for prop, value in element.properties():
        if value is not None and value is not prop.default and prop.attr_name not in IGNORED:
            term = setting(value, known)
            if term and term != default_term(prop):
                found.append((prop.attr_name, term))
    return tuple(found)


@functools.cache
def default_term(prop: dace.properties.Property) -> Term:
    return setting(prop.default, ())


def setting(value: Any, known: Container[str]) -> Term:
    if type(value) is tuple:
        return tuple([setting(item, known) for item in value])
    if isinstance(value, str):
        return tidy(value) if "lambda " in value else value
    if value is None or isinstance(value, bool | float):
        return str(value)
    if isinstance(value, int | sympy.Basic | dace.symbolic.SymExpr):
        return expression(value)
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, CodeBlock):
        return code(value.as_string, known) if value.as_string else ""
    if isinstance(value, dace.subsets.Subset):
        return setting(value.ndrange(), known)
    if isinstance(value, Mapping):
        return tuple((str(k), setting(value[k], known)) for k in sorted(value, key=str))
    if isinstance(value, set | frozenset):
        return setting(sorted(value, key=str), known)
    if isinstance(value, list | tuple):
        return tuple(setting(item, known) for item in value)
    return json.dumps(dace.serialize.to_json(value), sort_keys=True, default=str)
