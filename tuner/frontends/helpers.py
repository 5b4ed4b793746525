"""Calls of helpers, which DaCe parses as if arguments and results could not overlap."""

import ast
import itertools
from dataclasses import dataclass
from typing import Any

from dace import subsets
from dace.frontend.python.astutils import function_to_ast
from dace.frontend.python.newast import ProgramVisitor

from tuner.frontends import operands as ops
from tuner.frontends import syntax
from tuner.frontends.findings import ParseAgain


def separate_arguments(parser: ProgramVisitor, call: Any) -> None:
    """Pass a copy of what the helper reads and, through another argument, overwrites."""
    helper, bound = call.func.value, parser.bound
    given = _given(call)
    roots = {
        name: parser.root(bound[base])
        for name, node in given.items()
        if (base := syntax.base_name(node)) in bound and ops.shape(parser, bound[base])
    }
    shared = [name for name, root in roots.items() if list(roots.values()).count(root) > 1]
    if not shared:
        return
    body = function_to_ast(helper.f)[0].body[0].body
    written = syntax.written_in_place(*body)
    if not written.intersection(shared):
        return
    data = {name: ops.plain(parser, parser.visit(given[name])) for name in shared}
    for target, other in itertools.permutations(shared, 2):
        if target not in written or not _may_overlap(parser, data[target], data[other]):
            continue
        if other not in written and _is_read_first(other, target, body):
            data[other] = ops.copy(parser, data[other])
        elif data[target] != data[other]:
            raise parser.refusal(
                f"the arguments '{target}' and '{other}' of {helper.f.__name__} may overlap, and "
                "it writes one while it uses the other. Pass the array once"
            )
    given |= {name: parser.spelt(value, call) for name, value in data.items()}
    call.args = [given[name] for name in helper.argnames[: len(call.args)]]
    for each in call.keywords:
        each.value = given[each.arg]


def note_handed_back(parser: ProgramVisitor, node: Any) -> None:
    """DaCe returns a copy where a helper returns its argument, as in `u = with_boundary(u)`."""
    call, found = node.value, parser.function.findings.handed_back
    helper = getattr(getattr(call, "func", None), "value", None)
    if not isinstance(node, ast.Assign) or not getattr(helper, "ignore_type_hints", False):
        return
    returned = {syntax.base_name(each) for each in _returned_parts(helper) if each}
    arrays = {
        parameter
        for parameter, argument in _given(call).items()
        if parameter in returned and parser.function.bounds.shape(argument)
    }
    if arrays and (call.lineno, call.col_offset) not in found:
        found[call.lineno, call.col_offset] = arrays
        raise ParseAgain


@dataclass
class NameHandedBack(ast.NodeTransformer):
    """Turns `a = helper(b)` into `_ = helper(b); a = b` at these calls."""

    calls: dict[tuple[int, int], set[str]]

    def visit_Assign(self, node: Any) -> Any:
        call = node.value
        if not isinstance(call, ast.Call) or (call.lineno, call.col_offset) not in self.calls:
            return node
        arrays, given = self.calls[call.lineno, call.col_offset], _given(call)
        names = {each: given[each].id for each in arrays}
        parts = _returned_parts(call.func.value)  # type: ignore[attr-defined]
        results = [f"result__{call.lineno}_{at}" for at in range(len(parts))]
        values = [
            syntax.renamed(part, names) if part and syntax.base_name(part) in arrays else name
            for part, name in zip(parts, map(syntax.name, results), strict=True)
        ]
        for each in (inner for value in values for inner in ast.walk(value)):
            ast.copy_location(each, node)
        first = ast.Assign([_packed([ast.Name(each, ast.Store()) for each in results])], call)
        return [syntax.placed(s, node) for s in (first, ast.Assign(node.targets, _packed(values)))]


def _packed(parts: list[Any]) -> ast.expr:
    return parts[0] if len(parts) == 1 else ast.Tuple(parts, parts[0].ctx)


def _returned_parts(helper: Any) -> list[ast.expr | None]:
    """For each result, its expression if that is always one name or a fixed part of it."""
    tree = function_to_ast(helper.f)[0]
    returns = [each.value for each in ast.walk(tree) if isinstance(each, ast.Return) and each.value]
    targets = [t for each in ast.walk(tree) if isinstance(each, ast.Assign) for t in each.targets]
    rebound = syntax.stored_names(*targets)
    return [
        first
        if isinstance(first, ast.Name | ast.Subscript)
        and len(syntax.names_in(first)) == 1
        and syntax.base_name(first) not in rebound
        and all(ast.dump(each) == ast.dump(first) for each in others)
        else None
        for first, *others in zip(*(getattr(r, "elts", [r]) for r in returns), strict=False)
    ]


def _given(call: Any) -> dict[str, Any]:
    by_position = dict(zip(call.func.value.argnames, call.args, strict=False))
    return by_position | {each.arg: each.value for each in call.keywords}


def _may_overlap(parser: ProgramVisitor, a: str, b: str) -> bool:
    if not ops.shape(parser, a) or not ops.shape(parser, b) or parser.root(a) != parser.root(b):
        return False
    (array, one), (other, two) = (parser.views.get(each, (None, None)) for each in (a, b))
    if array is None or array != other:
        return True
    gaps = (
        gap
        for (start, end, _), (other_start, other_end, _) in zip(one.subset, two.subset, strict=True)
        for gap in (start - other_end, other_start - end)
    )
    return not any(getattr(gap, "is_Integer", False) and gap > 0 for gap in gaps) and (
        subsets.intersects(one.subset, two.subset) is not False
    )


def _is_read_first(source: str, target: str, body: list[ast.stmt]) -> bool:
    """Whether the last use of the source comes before the target is first written."""
    first = next(at for at, each in enumerate(body) if target in syntax.written_in_place(each))
    is_single = isinstance(body[first], ast.Assign | ast.AugAssign)
    return source not in {each.id for each in syntax.names_in(*body[first + is_single :])}
