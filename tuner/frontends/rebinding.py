"""Names that are bound to one array and later to another.

In Python an assignment to a name moves the name. In DaCe it overwrites the name's array, which
other names and the caller may see. So each array gets a name that never moves. Where it depends on
the path taken which array a name means, a number tracks that, and the statements that use the name
are written out for each case. No array is copied for a swap.
"""

import ast
import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Any

from tuner.frontends import syntax

COPY, EMPTY_LIKE = "__copy", "__empty_like"
#: For each name that is bound, the array that it means.
Binding = frozenset[tuple[str, str]]
_MOST_BINDINGS = 24


class TooManyBindings(Exception):
    pass


def connected(name: str, function: ast.AST) -> set[str]:
    """The names that may mean the same array as this one."""
    moves = [
        {target.id, value.id}
        for node in ast.walk(function)
        for target, value in _pairs(node)
        if isinstance(target, ast.Name) and isinstance(value, ast.Name)
    ]
    names = {name}
    while more := {each for move in moves if move & names for each in move} - names:
        names |= more
    return names


def with_fixed_names(
    body: list[ast.stmt], names: set[str], arguments: Collection[str], may_copy: bool
) -> list[ast.stmt]:
    """The statements of a function, with these connected names of arrays resolved.

    :param may_copy: Whether all these arrays have one type and shape, and none is a view.
    """
    trial = _Resolver(names, arguments)
    resolved = trial.run(body)
    if not trial.has_cases:
        return resolved
    if may_copy and not trial.writes_shared_array:
        return _with_copies(body, names, arguments)
    resolver = _Resolver(names, arguments, selector=f"{min(names)}__case")
    return [syntax.assignment(resolver.selector, ast.Constant(0), body[0]), *resolver.run(body)]


def with_versions(body: list[ast.stmt], name: str, arguments: Collection[str]) -> list[ast.stmt]:
    """A name for each assignment of a number, if every use belongs to one of them."""
    trial = _Resolver({name}, arguments)
    resolved = trial.run(body)
    return body if trial.has_cases else resolved


def _pairs(node: ast.AST) -> list[tuple[ast.expr, ast.expr | None]]:
    """The targets of an assignment, each with its value where that is written out."""
    if isinstance(node, ast.AnnAssign) and node.value is not None:
        return [(node.target, node.value)]
    if not isinstance(node, ast.Assign):
        return []
    first, *others = node.targets
    chained: list[tuple[ast.expr, ast.expr | None]] = [(each, first) for each in others]
    if not isinstance(first, ast.Tuple | ast.List):
        return [(first, node.value), *chained]
    values = getattr(node.value, "elts", [None] * len(first.elts))
    return [*zip(first.elts, values, strict=False), *chained]


def _rebinds(statement: ast.AST, names: Collection[str]) -> bool:
    targets = (target for node in ast.walk(statement) for target, _ in _pairs(node))
    return any(getattr(target, "id", None) in names for target in targets)


def _with_copies(body: list[ast.stmt], names: set[str], arguments: Collection[str]) -> list[Any]:
    """Overwriting is right once each name has an array of its own."""
    first = next(at for at, statement in enumerate(body) if _rebinds(statement, names))
    own = {n: f"{n}__own" for n in sorted(names) if n in arguments and _rebinds_in(body, n)}
    copies = [
        syntax.assignment(new, syntax.call(COPY, syntax.name(old)), body[first])
        for old, new in own.items()
    ]
    rest = [syntax.renamed(statement, own) for statement in body[first:]]
    bound, names = {*arguments, *own.values()}, names | set(own.values())
    assignments = [n for each in rest for n in ast.walk(each) if isinstance(n, ast.Assign)]
    for node in sorted(assignments, key=lambda each: each.lineno):
        pairs = _pairs(node)
        targets = syntax.stored_names(*node.targets)
        values = [
            syntax.placed(syntax.call(COPY, value), node)
            if isinstance(value, ast.Name)
            and value.id in names
            and (getattr(target, "id", None) not in bound or value.id in targets)
            else value
            for target, value in pairs
        ]
        if isinstance(node.value, ast.Tuple | ast.List) and len(node.value.elts) == len(values):
            node.value.elts = values  # type: ignore[assignment]
        elif isinstance(node.value, ast.Name) and values[0] is not None:
            node.value = values[0]
        bound |= targets.keys()
    return [*body[:first], *copies, *rest]


def _rebinds_in(body: Iterable[ast.stmt], name: str) -> bool:
    return any(_rebinds(statement, {name}) for statement in body)


class _Resolver:
    """Follows the possible bindings through the statements."""

    def __init__(self, names: set[str], arguments: Collection[str], selector: str = "") -> None:
        self.names, self.arguments, self.selector = names, set(arguments) & names, selector
        self.numbers: dict[Binding, int] = {}
        self.assignments: dict[int, int] = {}
        self.has_cases = self.writes_shared_array = self.has_rebound = False
        #: The bindings at each `break` and `continue` of the loop at hand.
        self.jumps: list[Binding] = []

    def run(self, body: list[ast.stmt]) -> list[ast.stmt]:
        start = frozenset((name, name) for name in self.arguments)
        self.numbers[start] = 0
        return self._block(body, [start])[0]

    def _block(self, body: list[Any], now: list[Binding]) -> tuple[list[ast.stmt], list[Binding]]:
        result: list[ast.stmt] = []
        for rebinds, group in itertools.groupby(body, lambda each: _rebinds(each, self.names)):
            statements = list(group)
            if not rebinds:
                result += self._unchanged(statements, now)
                continue
            self.has_rebound = True
            for statement in statements:
                step = self._branch if isinstance(statement, ast.If) else self._assignment
                if isinstance(statement, ast.For | ast.While):
                    step = self._loop
                written, now = step(statement, now)
                result += written
        return result, now

    def _unchanged(self, statements: list[Any], now: list[Binding]) -> list[ast.stmt]:
        nodes = [node for each in statements for node in ast.walk(each)]
        if any(isinstance(node, ast.Break | ast.Continue) for node in nodes):
            self.jumps += now
        uses = [at for at, each in enumerate(statements) if self._used(each)]
        if not uses:
            return syntax.copied(statements)
        before, after = statements[: uses[0]], statements[uses[-1] + 1 :]
        middle = statements[uses[0] : uses[-1] + 1]
        cases = self._cases(
            middle, now, lambda binding: [syntax.renamed(each, dict(binding)) for each in middle]
        )
        return [*syntax.copied(before), *cases, *syntax.copied(after)]

    def _used(self, *nodes: ast.AST) -> set[str]:
        return {each.id for each in syntax.names_in(*nodes)} & self.names

    def _cases(
        self, nodes: list[Any], now: list[Binding], write: Callable[[Binding], list[Any]]
    ) -> list[ast.stmt]:
        """What `write` gives for each binding, behind tests of the selector where that differs."""
        assigned = {id(target) for node in nodes for target, _ in _pairs(node)}
        read = {n.id for n in syntax.names_in(*nodes) if id(n) not in assigned} & self.names
        changed = syntax.written_in_place(*nodes) | self._viewed(nodes)
        cases: dict[Any, list[Binding]] = {}
        written = {}
        # Python cannot get here with a name that is unbound.
        for binding in [each for each in now if read <= dict(each).keys()] or now[:1]:
            arrays = list(dict(binding).values())
            for array in (array for name, array in binding if name in changed):
                is_callers = array in self.arguments and self.has_rebound
                self.writes_shared_array |= is_callers or arrays.count(array) > 1
            statements = write(binding)
            key = tuple(ast.dump(each) for each in statements)
            written[key] = statements
            cases.setdefault(key, []).append(binding)
        *tested, last = cases
        self.has_cases |= bool(tested)
        result = written[last]
        for key in reversed(tested):
            text = " or ".join(f"{self.selector or '_'} == {self.numbers[b]}" for b in cases[key])
            test = ast.parse(text, mode="eval").body
            for part in ast.walk(test):
                ast.copy_location(part, nodes[0])
            result = [syntax.placed(ast.If(test, written[key] or [ast.Pass()], result), nodes[0])]
        return result

    def _viewed(self, nodes: list[Any]) -> set[str | None]:
        """A slice that gets a name can be written through."""
        pairs = [pair for root in nodes for node in ast.walk(root) for pair in _pairs(node)]
        return {
            syntax.base_name(value)
            for target, value in pairs
            if isinstance(target, ast.Name)
            and isinstance(value, ast.Subscript)
            and any(isinstance(part, ast.Slice) for part in ast.walk(value.slice))
        }

    def _assignment(self, node: Any, now: list[Binding]) -> tuple[list[ast.stmt], list[Binding]]:
        number = self.assignments.setdefault(id(node), len(self.assignments))
        after: dict[Binding, None] = {}

        def write(binding: Binding) -> list[ast.stmt]:
            old, new = dict(binding), dict(binding)
            targets, values = [], []
            for position, (target, value) in enumerate(_pairs(node)):
                name, source = getattr(target, "id", None), getattr(value, "id", None)
                known = new if position and value is node.targets[0] else old
                if name in self.names and source in known:
                    new[name] = known[source]
                    continue
                if name in self.names:
                    held = {array for other, array in (*old.items(), *new.items()) if other != name}
                    spare = (f"{name}__{number}_{each}" for each in itertools.count())
                    new[name] = next(each for each in spare if each not in held)
                targets.append(syntax.renamed(target, new if name in self.names else old))
                values.append(value and syntax.renamed(value, known))
            following = frozenset(new.items())
            after[following] = None
            if self.numbers.setdefault(following, len(self.numbers)) > 40 * _MOST_BINDINGS:
                raise TooManyBindings
            statements = _assigning(node, targets, values, old)
            if self.selector:
                case = ast.Constant(self.numbers[following])
                statements.append(syntax.assignment(self.selector, case, node))
            return statements

        written = self._cases([node], now, write)
        if len(after) > _MOST_BINDINGS:
            raise TooManyBindings
        return written, list(after)

    def _branch(self, node: Any, now: list[Binding]) -> tuple[list[ast.stmt], list[Binding]]:
        before, test = self._evaluated(node.test, f"test__{node.lineno}", now)
        body, taken = self._block(node.body, now)
        orelse, skipped = self._block(node.orelse, now)
        branch = syntax.placed(ast.If(test, body or [ast.Pass()], orelse), node)
        return [*before, branch], list(dict.fromkeys(taken + skipped))

    def _evaluated(self, value: Any, name: str, now: list[Binding]) -> tuple[list[ast.stmt], Any]:
        written: list[Any] = self._cases(
            [value],
            now,
            lambda binding: [syntax.assignment(name, syntax.renamed(value, dict(binding)), value)],
        )
        if isinstance(written[0], ast.Assign):
            return [], written[0].value
        return written, syntax.placed(syntax.name(name), value)

    def _loop(self, node: Any, now: list[Binding]) -> tuple[list[ast.stmt], list[Binding]]:
        loop, outer_jumps, head = syntax.copied(node), self.jumps, list(now)
        before: list[ast.stmt] = []
        if isinstance(node, ast.For) and isinstance(node.iter, ast.Call):
            for at, limit in enumerate(node.iter.args):
                written, loop.iter.args[at] = self._evaluated(
                    limit, f"limit__{node.lineno}_{at}", now
                )
                before += written
        while True:
            self.jumps = []
            loop.body, end = self._block(node.body, head)
            if not (new := [b for b in dict.fromkeys(end + self.jumps) if b not in head]):
                break
            head += new
        self.jumps = outer_jumps
        if isinstance(node, ast.While):
            written, loop.test = self._evaluated(node.test, f"test__{node.lineno}", head)
            if written:
                leave = ast.If(ast.UnaryOp(ast.Not(), loop.test), [ast.Break()], [])
                loop.body[:0] = [*written, syntax.placed(leave, node)]
                loop.test = syntax.placed(ast.Constant(True), node)
        loop.body = loop.body or [syntax.placed(ast.Pass(), node)]
        loop.orelse, finished = self._block(node.orelse, head)
        if self.selector:
            before += self._declarations(node, now, head)
        return [*before, loop], list(dict.fromkeys(head + finished))

    def _declarations(self, node: Any, now: list[Binding], head: list[Binding]) -> list[ast.stmt]:
        """Later iterations read arrays further up than they are made, where DaCe must know them."""
        known, models = {array for binding in now for _, array in binding}, dict(now[0])
        new = {a: models[n] for binding in head for n, a in sorted(binding) if n in models}
        return [
            syntax.assignment(array, syntax.call(EMPTY_LIKE, syntax.name(model)), node)
            for array, model in new.items()
            if array not in known
        ]


def _assigning(node: Any, targets: list[Any], values: list[Any], old: dict[str, str]) -> list[Any]:
    """An assignment with these targets, which are those of `node` that are more than a move."""
    if not targets:
        return []
    if None in values:
        value = syntax.renamed(node.value, old)
        return [syntax.placed(ast.Assign([ast.Tuple(targets, ast.Store())], value), node)]
    if len(targets) == 1 or len(node.targets) > 1:
        pairs = zip(targets, values, strict=True)
        return [syntax.placed(ast.Assign([target], value), node) for target, value in pairs]
    both = ast.Assign([ast.Tuple(targets, ast.Store())], ast.Tuple(values, ast.Load()))
    return [syntax.placed(both, node)]
