"""A loop tree on its way through the steps."""

import functools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.analysis.cost import Sizes, turns
from tuner.analysis.dependences import carried
from tuner.errors import Illegal
from tuner.ir import paths
from tuner.ir.tree import Assign, Block, If, Loop, Path, Program, Schedule, Scope
from tuner.remarks import REFUSED, Remark
from tuner.transforms.tree_steps import run_step

#: A loop with less of the program's work gets the expected best option, and no knob.
_WORTH_A_KNOB = 0.06
#: The iterations to expect of a loop whose count is unknown.
_LONG = 200_000

#: Answers a knob, given its kind, its options and what it is about.
Choose = Callable[[str, Sequence[Any], str], Any]


@dataclass(frozen=True)
class Site:
    path: Path
    loop: Loop
    scope: Scope
    sizes: Sizes
    #: How often the statements around it, other than counted loops, are expected to run it.
    repeats: int

    @property
    def is_reached(self) -> bool:
        """False in a branch for other sizes or settings, about which no measurement would tell."""
        return self.repeats > 0

    @property
    def count(self) -> float:
        return self.sizes.count(self.loop)

    @property
    def work(self) -> float:
        """Of one pass through the loop."""
        return self.sizes.work(self.loop)

    def size_of(self, arrays: Iterable[str]) -> float:
        """In elements. A dimension of unknown length counts as one."""
        shapes = (self.scope.names.arrays[name].shape for name in arrays)
        return sum(math.prod(self.sizes.value(n) if n else 1 for n in shape) for shape in shapes)

    @property
    def is_on_threads(self) -> bool:
        return any(each.schedule is Schedule.THREADS for each in self.scope.loops)

    @property
    def is_in_parallel_loop(self) -> bool:
        names, loops = self.scope.names, self.scope.loops
        return any(
            not carried(each, Scope(names, loops[:n])).recurrences for n, each in enumerate(loops)
        )


class Plan:
    def __init__(self, program: Program, symbols: Mapping[str, float], choose: Choose) -> None:
        self.program, self._sizes, self._choose = program, Sizes.of_program(symbols), choose
        self.symbols = symbols
        #: Each is a name, a path and options.
        self.steps: list[list[Any]] = []
        #: For each step's number, and for each refusal.
        self._taken: dict[int, Remark] = {}
        self._refused: list[Remark] = []
        self._trials: dict[object, Program | None] = {}
        self._work = sum(map(self._sizes.work, program.body))

    @property
    def remarks(self) -> list[Remark]:
        return [*(self._taken[number] for number in range(len(self.steps))), *self._refused]

    def fork(self) -> "Plan":
        """For trying stages out. It takes the first option of every knob."""
        return Plan(self.program, self.symbols, lambda kind, options, of: options[0])

    def sites(self) -> Iterator[Site]:
        """Each loop of the program as it is now, but none inside a loop that was rewritten."""
        rewritten: Path | None = None
        for path, loop, scope in paths.loops(self.program):
            if rewritten is None or path[: len(rewritten)] != rewritten:
                before = self.program
                yield Site(path, loop, scope, self._sizes.inside(*scope.loops), self.repeats(path))
                rewritten = None if self.program is before else path

    def site(self, path: Path) -> Site:
        """Of the loop that is there now. A range from the data is taken to be long."""
        scope = Scope(self.program.names)
        for end in range(1, len(path), 2):
            scope = scope.inside(paths.statement_at(self.program, path[:end]))
        loop = paths.statement_at(self.program, path)
        assert isinstance(loop, Loop)
        return Site(
            path,
            loop,
            scope,
            self._sizes.inside(*scope.loops).expecting(_LONG),
            self.repeats(path),
        )

    def blocks(self) -> Iterator[tuple[Path, Block, Scope, Sizes]]:
        """Each block of the program as it was at first. A rewrite leaves the later ones' paths."""
        for path, block, scope in paths.blocks(self.program):
            yield path, block, scope, self._sizes.inside(*scope.loops)

    def trial(self, name: str, path: Path, *options: Any) -> Program | None:
        key = self.program, name, path, repr(options)
        if key not in self._trials:
            try:
                self._trials[key] = (
                    _on_the_whole(self.program, name, json.dumps(options))
                    if not path
                    else run_step(self.program, name, path, *options)
                )
            except Illegal as reason:
                self._refused.append(Remark(self._source(path), name, REFUSED, str(reason)))
                self._trials[key] = None
        return self._trials[key]

    def attempt(self, name: str, path: Path, *options: Any) -> bool:
        if (program := self.trial(name, path, *options)) is not None:
            self._taken[len(self.steps)] = Remark(self._source(path), name)
            self.program = program
            self._trials.clear()
            self.steps.append([name, list(path), *options])
        return program is not None

    def _source(self, path: Path) -> str:
        """A loop that a step has made takes the line of the first loop inside it."""
        inside = paths.statement_at(self.program, path).walk() if path else ()
        sources = (self.program.sources.get(s.variable) for s in inside if isinstance(s, Loop))
        return next(filter(None, sources), "")

    def repeats(self, path: Path) -> int:
        """As in `Site`."""
        times = 1
        for end in range(1, len(path), 2):
            around, is_else = paths.statement_at(self.program, path[:end]), bool(path[end])
            if isinstance(around, If) and self._sizes.holds(around.condition) is is_else:
                return 0
            times *= turns(around)
        return times

    def choose(self, kind: str, options: Sequence[Any], site: Site | None = None) -> Any:
        """The first option is the expected best."""
        if site is None:
            return self._choose(kind, options, "")
        if site.work * self._passes(site) < _WORTH_A_KNOB * self._work or not site.is_reached:
            return options[0]
        targets = (each.target for each in site.loop.walk() if isinstance(each, Assign))
        name = max(targets, key=lambda target: len(target.indices)).array
        return self._choose(kind, options, name.rstrip("_0123456789"))

    def expect_less(self, site: Site, work: float) -> None:
        """A step has saved this much in each pass, so what is left counts for more."""
        self._work -= work * self._passes(site)

    def _passes(self, site: Site) -> float:
        return site.repeats * self._sizes.iterations(site.scope.loops)


@functools.lru_cache(64)
def _on_the_whole(program: Program, name: str, options: str) -> Program:
    """These steps take longest, and most candidates begin with the same ones."""
    return run_step(program, name, (), *json.loads(options))
