"""Calls of helpers, which DaCe parses as if their arguments could not overlap."""

import ast
import itertools
from typing import Any

from dace import subsets
from dace.frontend.python.astutils import function_to_ast
from dace.frontend.python.newast import ProgramVisitor

from tuner.frontends import operands as ops
from tuner.frontends import syntax


def separate_arguments(parser: ProgramVisitor, call: Any) -> None:
    """Pass a copy of what the helper reads and, through another argument, overwrites."""
    helper, bound = call.func.value, parser.bound
    given = dict(zip(helper.argnames, call.args, strict=False))
    given |= {each.arg: each.value for each in call.keywords}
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
