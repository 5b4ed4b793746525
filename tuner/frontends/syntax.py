"""A function's syntax tree, and which names its statements read and assign."""

import ast
import functools
import inspect
import linecache
import types
from collections.abc import Iterator, Sequence

Definition = ast.FunctionDef | ast.Lambda
#: The attribute in which a function that was made from a syntax tree has that tree.
DEFINITION = "definition__"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
#: These go through a generator at once.
_CONSUMERS = frozenset({"sum", "min", "max", "any", "all", "tuple", "list", "sorted"})
_LOOPS = (ast.For, ast.While)


def definition(function: types.FunctionType) -> Definition | None:
    """None if its source is not at hand, or cannot be told from another's on the same line."""
    if DEFINITION in function.__dict__:
        return function.__dict__[DEFINITION]
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    count = code.co_argcount + code.co_kwonlyargcount
    count += sum(bool(code.co_flags & f) for f in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS))
    found = [
        node
        for node in _definitions(text).get(code.co_firstlineno, ())
        if getattr(node, "name", "<lambda>") == code.co_name
        and sorted(parameters(node)) == sorted(code.co_varnames[:count])
    ]
    if found[1:]:
        spans = {(line, start) for line, _, start, end in code.co_positions() if end}
        found = [node for node in found if _holds(node, spans)][-1:]
    return found[0] if found else None


def _holds(node: Definition, spans: set[tuple[int | None, int | None]]) -> bool:
    first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return bool(spans) and all(first < span <= last for span in spans)


@functools.lru_cache(32)
def _definitions(text: str) -> dict[int, list[Definition]]:
    found: dict[int, list[Definition]] = {}
    try:
        tree = compile(text, "", "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except SyntaxError:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            found.setdefault(first, []).append(node)
    return found


def parameters(node: Definition) -> list[str]:
    own = node.args
    every = [*own.posonlyargs, *own.args, own.vararg, *own.kwonlyargs, own.kwarg]
    return [each.arg for each in every if each]


def body_of(node: Definition) -> list[ast.stmt]:
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    return node.body


def blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    """Those of a loop, a branch or a `with`."""
    if isinstance(node, ast.For | ast.While | ast.If):
        return [node.body, node.orelse]
    return [node.body] if isinstance(node, ast.With) else []


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Without the insides of nested functions, and without the variables of comprehensions."""
    yield node
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.comprehension) and child is node.target):
                yield from own_nodes(child)


@functools.lru_cache(8192)
def assigned(node: ast.AST) -> frozenset[str]:
    names = set()
    for each in own_nodes(node):
        match each:
            case (
                ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name) | ast.ClassDef(name)
            ):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                names.add(name)
    return frozenset(names)


def loaded(node: ast.AST) -> frozenset[str]:
    names = [
        n for n in ast.walk(node) if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store)
    ]
    names += (n.target for n in ast.walk(node) if isinstance(n, ast.AugAssign))  # type: ignore[misc]
    return frozenset(each.id for each in names if isinstance(each, ast.Name))


@functools.lru_cache(512)
def captured(function: Definition) -> frozenset[str]:
    """The names that nested functions and generators read, which they may do at any time."""
    inner = (n for each in body_of(function) for n in own_nodes(each) if isinstance(n, _SCOPES))
    return frozenset().union(*map(_free, inner), *map(read_later, body_of(function)))


def read_later(statement: ast.AST) -> frozenset[str]:
    """The names that its lambdas and generators may read after it has ended."""
    nodes = list(own_nodes(statement))
    calls = (n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) in _CONSUMERS)
    used_up = [each for call in calls for each in call.args]
    lazy = (n for n in nodes if isinstance(n, ast.Lambda | ast.GeneratorExp) and n not in used_up)
    return frozenset().union(*map(_free, lazy))


def _free(node: ast.AST) -> frozenset[str]:
    if not isinstance(node, ast.FunctionDef | ast.Lambda):
        return loaded(node)
    return loaded(node).difference(parameters(node), *map(assigned, body_of(node)))


@functools.lru_cache(8192)
def jumps(node: ast.AST) -> frozenset[type]:
    """The kinds of jumps that can leave a statement."""
    if isinstance(node, ast.Return | ast.Break | ast.Continue):
        return frozenset([type(node)])
    found: set[type] = set()
    for child in () if isinstance(node, (*_SCOPES, ast.expr)) else ast.iter_child_nodes(node):
        is_caught = isinstance(node, _LOOPS) and child in node.body
        found |= jumps(child) & {ast.Return} if is_caught else jumps(child)
    return frozenset(found)


def live_before(statements: Sequence[ast.stmt], after: frozenset[str]) -> frozenset[str]:
    """The names whose values may still be read. `after` also holds for where jumps lead."""
    read, overwritten = flow(statements)
    return read | (after - overwritten)


def flow(statements: Sequence[ast.stmt]) -> tuple[frozenset[str], frozenset[str]]:
    """The names that may be read before they are assigned, and those that are surely assigned."""
    read = overwritten = sure = frozenset[str]()
    has_jumped = False
    for node in statements:
        own_read, own_overwritten = _flow(node)
        read, overwritten = read | (own_read - overwritten), overwritten | own_overwritten
        has_jumped |= bool(jumps(node))
        sure = sure if has_jumped else overwritten
    return read, sure


@functools.lru_cache(8192)
def _flow(node: ast.stmt) -> tuple[frozenset[str], frozenset[str]]:
    nothing = frozenset[str]()
    match node:
        case ast.If(test, body, orelse):
            (one, first), (other, second) = flow(body), flow(orelse)
            return loaded(test) | one | other, first & second
        case ast.For(target, iterable, body, orelse):
            inside = (flow(body)[0] - assigned(target)) | loaded(target)
            stop = [node.stop] if hasattr(node, "stop") else []
            return loaded(iterable).union(inside, flow(orelse)[0], stop), nothing
        case ast.While(test, body, orelse):
            return loaded(test) | flow(body)[0] | flow(orelse)[0], nothing
        case ast.Assign(targets):
            return loaded(node), nothing.union(*map(assigned, targets))
        case ast.AnnAssign(target, value=ast.expr()):
            return loaded(node), assigned(target)
    return loaded(node), nothing


def statements_like(place: ast.AST, text: str, **parts: ast.AST | list[ast.stmt]) -> list[ast.stmt]:
    """Parses new statements for a place. Each name of `parts` in the text stands for that part."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        ast.copy_location(node, place)

    class Filled(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST | list[ast.stmt]:
            return parts.get(node.id, node)

        def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
            part = parts.get(getattr(node.value, "id", ""))
            return part if isinstance(part, list) else self.generic_visit(node)

    body: list[ast.stmt] = Filled().visit(tree).body
    return body
