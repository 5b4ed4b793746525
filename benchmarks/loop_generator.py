"""Random programs of the kinds that the loop tree is for, as Python text.

They have the arguments of `program_generator`, stay within bounds at every size, and read nothing
that they have not written. All values are positive, so that the order of a sum hardly matters.
"""

import contextlib
from dataclasses import dataclass

from irregular_loops import add_chain, add_irregular_loop, add_tracers

#: The rank of each array of floats. The first three are arguments.
RANKS = {"a": 2, "b": 2, "c": 2, "t": 2, "u": 2, "v": 1, "w": 1, "s": 0, "r": 0}
#: Temporaries with a last dimension of three, and complex ones.
SHORT_RANKS, COMPLEX_RANKS = {"d": 1, "e": 2, "f": 2}, {"y": 1, "z": 0}
WHOLE_NUMBERS = ("m", "n", "p", "q")
_DEEPEST = 3


def random_loops(rng, *, with_numpy=False, with_complex=False, with_irregular=False):
    """The lines of a function's body, and the names of its features.

    Without `with_numpy` there are no slices and jumps, so that `tree_reader` can read it.
    """
    writer = _Writer(rng, with_numpy, with_complex)
    for _ in range(rng.randint(1, 3)):
        writer.statement()
    if with_irregular and (draw := rng.random()) < 0.51:
        (add_irregular_loop if draw < 0.42 else add_chain if draw < 0.48 else add_tracers)(writer)
    for name in sorted(writer.filled - set("abc")):
        if rng.random() < 0.7:
            writer.hand_out(name)
    return "\n".join(writer.lines), writer.features


@dataclass(frozen=True)
class _Counter:
    """A value from `below` to `N - 1 - above`."""

    name: str
    below: int = 0
    above: int = 0


class _Writer:
    def __init__(self, rng, with_numpy, with_complex):
        self.rng, self.with_numpy, self.with_complex = rng, with_numpy, with_complex
        self.lines, self.features, self.filled = [], set(), set("abc")
        self.counters, self.indent, self.loops, self.depth, self.latest = [], 0, 0, 0, "a"

    def line(self, text):
        self.lines.append("    " * self.indent + text)

    @contextlib.contextmanager
    def under(self, header, *counters):
        """What is written inside may never run, so it fills nothing for what follows."""
        self.line(header)
        before = set(self.filled), self.counters
        self.indent, self.counters = self.indent + 1, [*self.counters, *counters]
        yield
        self.indent -= 1
        self.filled, self.counters = before

    @contextlib.contextmanager
    def loop(self, bounds=None, below=0, above=0, *, is_subscript=True):
        if bounds is None:
            bounds, below, above = self.any_range()
        self.loops, self.depth = self.loops + 1, self.depth + is_subscript
        name = f"{'ijkl'[min(len(self.counters), 3)]}{self.loops}"
        counters = [_Counter(name, below, above)] * is_subscript
        with self.under(f"for {name} in range({bounds}):", *counters):
            yield name
        self.depth -= is_subscript

    def any_range(self):
        rng = self.rng
        ranges = [("N", 0, 0)] * 8 + [("1, N", 1, 0), ("N - 1", 0, 1), ("1, N - 1", 1, 1)] * 2
        ranges += [("N - 1, -1, -1", 0, 0), ("N - 2, 0, -1", 1, 1), ("1, N, 2", 1, 0)]
        ranges += [("min(N, M)", 0, 0), ("min(N, 1)", 0, 0), ("2, N - 2", 2, 2), ("N // 2", 0, 0)]
        if self.counters:
            i = rng.choice(self.counters)
            ranges += [(i.name, 0, i.above + 1), (f"{i.name} + 1", 0, i.above)] * 2
            ranges += [(f"{i.name} + 1, N", i.below + 1, 0), (f"{i.name}, {i.name} + 1", 0, 0)]
            ranges += [(f"idx[{i.name}]", 0, 1), ("idx[0]", 0, 1), (f"{i.name} // N + 1", 0, 0)]
            ranges += [("(N + M) // (N + M) * N", 0, 0), ("M // N, N", 0, 0)]
        return rng.choice(ranges)

    def subscript(self, counter):
        rng, name = self.rng, counter.name
        if rng.random() < 0.65:
            return name
        shifts = [f"{name} - {k + 1}" for k in range(counter.below)]
        shifts += [f"{name} + {k + 1}" for k in range(counter.above)]
        wraps = [rng.choice([f"({name} + 2) % N", f"py_mod({name} - 1, N)", f"py_mod({name}, 2)"])]
        wraps += [rng.choice([f"min({name} + 1, N - 1)", f"max({name} - 2, 0)"])]
        return rng.choice(
            [
                *shifts * 4,
                *wraps * (not self.with_numpy),
                f"N - 1 - {name}",
                f"idx[{name}]",
                "0",
                f"{name} // 2",
            ]
        )

    def element(self, name):
        rank, counters = RANKS[name], self.counters
        if len(counters) >= rank and self.rng.random() < 0.7:
            chosen = [counters[k] for k in sorted(self.rng.sample(range(len(counters)), rank))]
        else:
            chosen = self.rng.choices(counters, k=rank)
        return f"{name}[{', '.join(map(self.subscript, chosen))}]" if rank else name

    def source(self):
        names = sorted(name for name in self.filled if self.counters or not RANKS[name])
        if not names:
            return "dt"
        is_chain = self.latest in names and self.rng.random() < 0.5
        return self.element(self.latest if is_chain else self.rng.choice(names))

    def condition(self):
        rng, tests = self.rng, ["M > 1", "N > 2", f"{self.source()} > 0.9"]
        if self.counters:
            i, j = (each.name for each in rng.choices(self.counters, k=2))
            tests += [f"{i} == 1", f"{i} == N - 1", f"{i} < {j}", f"{i} > 0 and {j} != 2"]
            tests += [f"idx[{i}] > 1", "idx[0] > 0", f"{self.source()} > 0.7"]
        return rng.choice(tests)

    def value(self, *terms):
        rng = self.rng
        terms = [*terms, *(self.source() for _ in range(rng.randint(not terms, 2 - bool(terms))))]
        # DaCe's parser takes no conditional expression as an operand.
        may_select = self.counters and not self.with_numpy
        if may_select and rng.random() < 0.1:
            terms.append(f"({self.source()} if {self.condition()} else 0.5)")
        if may_select and rng.random() < 0.1:
            i, name = rng.choice(self.counters).name, rng.choice("abc")
            terms.append(f"({name}[{i} - 1, 1] if {i} > 0 else dt)")
        if may_select and rng.random() < 0.1:
            power = f"(0.75 ** {rng.choice(['M', self.counters[0].name])})"
            terms.append(rng.choice([power, "dace.float32(sqrt(dace.float32(dt)))"]))
        if may_select and rng.random() < 0.08:
            terms.append(f"({self.source()} ** 0.7)")
        if rng.random() < 0.1:
            terms.append(f"({self.source()} / (0.5 + {self.source()}))")
        if len(terms) == 1 and rng.random() < 0.3:
            return terms[0]
        return " + ".join(f"{rng.uniform(0.5, 1.2) / len(terms):.2f} * {term}" for term in terms)

    def write(self, name, target, value, sign="="):
        self.line(f"{target} {sign} {value}")
        self.latest = name

    def statement(self):
        kinds = [self.nest] * 5 + [self.branch] * (self.indent < 4)
        kinds += [self.assignment] * (3 + 5 * self.depth if self.counters else 0)
        kinds += [self.scalar, self.scalar_sum, self.scratch_row, self.scratch_row]
        kinds += [self.whole_number, self.compressed_row, self.last_value]
        if self.depth >= _DEEPEST or self.indent > 4:
            kinds = [self.assignment] * 4 * bool(self.counters) + [self.scalar]
        elif self.depth < 2:
            kinds += [self.scratch_matrix, *[self.recurrence] * 2, self.in_place, self.flattened]
            kinds += [self.converging, self.extreme] * 2
            kinds += [self.time_loop, self.while_loop] * (self.indent < 2)
            kinds += [self.stencils] * 2 * (self.indent < 2 and not self.with_numpy)
            kinds += [self.product, self.product, self.outer_update] * (not self.depth)
            kinds += [self.factorisation] * 3 * (not self.depth)
            kinds += [self.gram, self.gram, self.transposed] * (not self.depth)
            kinds += [self.components, self.short_rows, self.weighted, self.window] * (
                not self.with_numpy
            )
            kinds += [self.upwind, self.clock] * (not self.with_numpy)
            kinds += [self.complex_numbers] * 2 * self.with_complex
            kinds += [self.slices, self.jumps, self.library] * 2 * self.with_numpy
        kind = self.rng.choice(kinds)
        self.features.add(kind.__name__)
        kind()

    def body(self):
        for _ in range(self.rng.choice([1, 1, 1, 2, 2, 3] if self.indent < 3 else [1, 1, 2])):
            self.statement()

    def nest(self):
        with contextlib.ExitStack() as stack:
            for _ in range(self.rng.randint(1, min(2, _DEEPEST - self.depth))):
                stack.enter_context(self.loop())
            self.body()

    def assignment(self):
        name = self.rng.choice(sorted(self.filled))
        target, kind = self.element(name), self.rng.choice("====++s-*")
        if kind == "=":
            self.write(name, target, self.value())
        elif kind == "+":
            self.write(name, target, f"0.1 * ({self.value()})", "+=")
        else:
            rest = {"s": f"+ 0.1 * {self.source()}", "-": f"- -0.1 * {self.source()}"}
            self.write(name, target, f"{target} {rest.get(kind, '* 1.001')}")

    def branch(self):
        with self.under(f"if {self.condition()}:"):
            self.body()
        if self.rng.random() < 0.5:
            with self.under("else:"):
                self.body()

    def scalar(self):
        name = self.rng.choice("sr")
        self.write(name, name, self.value())
        self.filled.add(name)
        return name

    def scalar_sum(self):
        name = self.scalar()
        self.filled.remove(name)
        with self.loop():
            self.write(name, name, f"0.1 * {self.source()} * {self.source()}", "+=")
        self.filled.add(name)

    def last_value(self):
        """Just one iteration writes the scalar."""
        name = self.scalar()
        with self.loop("N") as i:
            with self.under(f"if {i} == {self.rng.choice(['1', 'N - 1'])}:"):
                self.write(name, name, self.value(), self.rng.choice(["=", "+="]))
                self.assignment()
            self.assignment()

    def whole_number(self):
        """A subscript or a bound that is computed."""
        if not self.counters or _Counter("p") in self.counters:
            return self.nest()
        i = self.rng.choice(self.counters).name
        self.line(f"p = {self.rng.choice([f'idx[{i}]', f'N - 1 - {i}', 'idx[0]'])}")
        if self.rng.random() < 0.3:
            with self.loop() as j:
                self.line(f"p = max(p, idx[{j}])")
        with self.under("if p < N:", _Counter("p")):
            self.body()
        return None

    def scratch_row(self):
        name = self.rng.choice("vw")
        with self.loop("N") as j:
            self.write(name, f"{name}[{self.rng.choice([j, j, f'N - 1 - {j}'])}]", self.value())
        self.filled.add(name)
        self.latest = name
        self.nest()

    def scratch_matrix(self):
        name = self.rng.choice("tu")
        with self.loop("N") as i, self.loop("N") as j:
            self.write(name, f"{name}[{self.rng.choice([f'{i}, {j}', f'{j}, {i}'])}]", self.value())
        self.filled.add(name)
        with self.loop(), self.loop():
            self.assignment()

    def in_place(self):
        """What NumPy does for `a[1:] = f(a[:-1])`."""
        name, held = self.rng.choice("abc"), self.rng.choice("tu")
        before, after = self.rng.choices(["", " + 1"], k=2)
        with self.loop("N - 1", 0, 1) as i, self.loop("N") as j:
            self.line(f"{held}[{i}, {j}] = {self.value(f'{name}[{i}{before}, {j}]')}")
        with self.loop("N - 1", 0, 1) as i, self.loop("N") as j:
            self.write(name, f"{name}[{i}{after}, {j}]", f"{held}[{i}, {j}]")

    def stencils(self):
        """Passes over rows that read the neighbours' results, often in a time loop."""
        rng = self.rng
        with contextlib.ExitStack() as stack:
            if rng.random() < 0.6:
                stack.enter_context(self.loop(rng.choice(["M", "3", "5"]), is_subscript=False))
            for _ in range(rng.randint(1, 4)):
                if rng.random() < 0.15:
                    self.scalar()
                rng.choice([self.stencil] * 4 + [self.boundary_row])()

    def stencil(self):
        rng, name = self.rng, self.rng.choice("tu" if self.latest in "abc" else "abctuv")
        below, above = (rng.randint(0, 2) for _ in range(2)) if name in self.filled else (0, 0)
        sources = sorted(n for n in self.filled if RANKS[n] and (n != name or rng.random() < 0.1))
        with self.loop(f"{below}, N - {above}") as i, contextlib.ExitStack() as stack:
            j = stack.enter_context(self.loop("N")) if RANKS[name] == 2 else "0"

            def element(array):
                row = f"{i} + {rng.randint(-below, above)}"
                return f"{array}[{', '.join([row, j][: RANKS[array]])}]"

            used = [rng.choice(sources), *[self.latest] * 2 * (self.latest in sources)]
            terms = [*map(element, used), *self.filled & {"s"}]
            value = " + ".join(f"{0.9 / len(terms):.2f} * {term}" for term in terms)
            self.write(
                name,
                element(name),
                value,
                "+=" if name in self.filled and rng.random() < 0.3 else "=",
            )
        self.filled.add(name)

    def boundary_row(self):
        name = self.rng.choice("abc")
        target, source = self.rng.choice([("0", "1"), ("N - 1", "N - 2"), ("0", "N - 1")])
        with self.under("if N > 1:"), self.loop("N") as j:
            self.write(name, f"{name}[{target}, {j}]", f"0.9 * {name}[{source}, {j}]")

    def outer_update(self):
        """A step of an elimination, which reads a row and a column of what it changes."""
        name, held = self.rng.choice("abc"), self.rng.choice("tu")
        with self.loop("N") as k:
            bounds = self.rng.choice(["N", f"{k} + 1, N", f"{k}, N"])
            with self.loop(bounds) as i, self.loop(bounds) as j:
                self.line(f"{held}[{i}, {j}] = 0.01 * {name}[{i}, {k}] * {name}[{k}, {j}]")
            with self.loop(bounds) as i, self.loop(bounds) as j:
                self.write(name, f"{name}[{i}, {j}]", f"{held}[{i}, {j}]", "+=")

    def factorisation(self):
        """Each step updates the rows beyond it, or sums over the steps before it."""
        rng, (name, other) = self.rng, self.rng.choices("aabc", k=2)
        backwards = rng.random() < 0.2
        with self.loop("N - 1, -1, -1" if backwards else "N") as k:
            if rng.random() < 0.4:
                self.line(f"{name}[{k}, {k}] = 0.5 * {name}[{k}, {k}] + 0.4")
            with self.loop(rng.choice([f"{k} + 1, N", f"{k}, N", "N"][2 * backwards :])) as i:
                if is_update := rng.random() < 0.5:
                    self.line(f"s = 0.01 * {name}[{i}, {k}]")
                    bounds = rng.choice([f"{k} + 1, N", f"{k}, N", f"{k} + 1, {i} + 1", "N"])
                else:
                    self.line("s = 0.25")
                    bounds = f"{k} + 1, N" if backwards else k
                with self.loop(bounds) as j:
                    factor = f"{other}[{', '.join(rng.sample([k, j], 2))}]"
                    total, own = (f"{name}[{i}, {j}]", "s")[:: 1 if is_update else -1]
                    self.line(f"{total} += 0.05 * {own} * {factor}")
                if not is_update or rng.random() < 0.3:
                    self.write(name, f"{name}[{i}, {k}]", f"0.5 * {name}[{i}, {k}] + 0.3 * s")
            if rng.random() < 0.2:
                self.assignment()

    def recurrence(self):
        name, columns = self.rng.choice("abc"), self.rng.choice(["2, N - 2", "N - 3, 1, -1"])
        total = self.scalar() if self.rng.random() < 0.3 else None
        self.filled.discard(total)
        with self.loop("1, N - 1", 1, 1) as i, self.loop(columns, 2, 2) as j:
            shifts = [("- 1", "+ 0"), ("+ 0", "- 1"), ("- 1", "- 1"), ("- 1", "+ 1")]
            shifts += [("- 1", "+ 2"), ("+ 1", "- 1"), ("+ 1", "- 2"), ("+ 0", "+ 1")]
            terms = [f"{name}[{i} {di}, {j} {dj}]" for di, dj in self.rng.sample(shifts, 2)]
            own = f"{name}[{i}, {j}]"
            self.write(name, own, self.value(*terms))
            if self.rng.random() < 0.3:
                with self.under(f"if {self.condition()}:"):
                    self.line(f"{self.rng.choice([own, *terms])} += 0.1 * {own}")
            if total:
                self.line(f"{total} += 0.01 * {own}")
        self.filled.update([total] if total else [])

    def flattened(self):
        """A row that is used as a matrix. Its columns may reach into the matrix's next row."""
        rng, name = self.rng, self.rng.choice("abc")
        width = rng.choice(
            ["(M + 1)", "(M // 2 + 1)", *["(idx[0] // 4 + 1)"] * bool(self.counters)]
        )
        columns = width + rng.choice(["", "", " - 1", " + 1"])
        with self.loop(f"(N - 1) // {width} - 1", 0, 1) as i, self.loop(columns, 0, 0) as j:
            rows = [i, i, i, f"({i} + 1)"]
            target, source = (f"{name}[1, {rng.choice(rows)} * {width} + {j}]" for _ in range(2))
            self.write(name, target, f"0.5 * {source} + 0.3 * dt")

    def compressed_row(self):
        if self.depth + 2 > _DEEPEST:
            return self.nest()
        with self.loop("N - 1", 0, 1) as i:
            name = self.scalar()
            with self.loop(f"idx[{i}], idx[{i} + 1]", 0, 1) as j:
                self.write(name, name, f"0.2 * {self.source()} * a[0, idx[{j}]]", "+=")
            self.assignment()
        return None

    def product(self):
        rng, name = self.rng, self.rng.choice("abctu")
        with contextlib.ExitStack() as stack:
            if rng.random() < 0.2:
                stack.enter_context(self.loop("M", is_subscript=False))
                self.features.add("batched product")
            if name not in self.filled or rng.random() < 0.3:
                with self.loop("N") as i, self.loop("N") as j:
                    self.line(f"{name}[{i}, {j}] = 0.25")
                self.filled.add(name)
            i = stack.enter_context(self.loop("N"))
            ranges = ["N", "N", i, f"{i} + 1", f"{i} + 2, N", f"{i}, N - {i}"]
            moving, fixed = rng.choice(ranges), rng.choice(["N", "N", "1, N"])
            bounds = rng.sample(list(zip(rng.sample("jk", 2), (moving, fixed), strict=True)), 2)
            at = {role: stack.enter_context(self.loop(each)) for role, each in bounds}
            row = rng.choice([i, f"{i} - 1" if moving == i else f"idx[{i}]"])
            j, k = at["j"], at["k"]
            matrices = sorted(n for n in self.filled if RANKS[n] == 2)
            others = [n for n in matrices if n != name] if rng.random() < 0.9 else matrices
            left, right = (
                f"{rng.choice(others)}[{', '.join(rng.sample(pair, 2))}]"
                for pair in ([row, k], [k, j])
            )
            target = f"{name}[{', '.join(rng.sample([i, j], 2))}]"
            self.write(name, target, f"0.1 * {left} * {right}", "+=")

    def gram(self):
        """A matrix times its transpose, or nearly so."""
        rng, (name, other) = self.rng, self.rng.sample("abc", 2)
        square = rng.choice(["N", "N", "1, N"])
        with (
            self.loop(square) as i,
            self.loop(rng.choice([square] * 4 + ["N"])) as j,
            self.loop(rng.choice(["N", "N", "N - 1", "min(N, M)", i])) as k,
        ):
            order = rng.choice([1, -1])
            left, right = (f"{other}[{', '.join([each, k][::order])}]" for each in (i, j))
            right = rng.choice([right] * 5 + [f"{other}[{k}, {j}]"])
            self.write(name, f"{name}[{i}, {j}]", f"0.1 * ({left} * {right})", "+=")

    def transposed(self):
        """A temporary that is walked across its rows."""
        name, held = self.rng.choice("abc"), self.rng.choice("tu")
        with self.loop("N") as i, self.loop("N") as j:
            self.line(f"{held}[{j}, {i}] = 0.5 * {name}[{i}, {j}] + 0.3")
        self.filled.add(held)
        with self.loop("1, N") as i, self.loop("N") as j:
            value = f"0.4 * {held}[{j}, {i} - 1] + 0.5 * {held}[{j}, {i}]"
            self.write(name, f"{name}[{i}, {j}]", value)

    def weighted(self):
        """A slow function of the inner counter, whose operand the nest may or may not write."""
        name, weights = self.rng.choices("abc", k=2)
        with self.loop() as i, self.loop() as j:
            value = self.value(f"sqrt({weights}[{self.rng.choice(['0', j])}, {j}])")
            self.write(name, f"{name}[{i}, {j}]", value)

    def window(self):
        """A sum over the neighbours in a row, which are clamped or wrapped at its ends."""
        name, source = self.rng.choices("abc", k=2)
        with self.loop() as i, self.loop("N") as j, self.loop("3", is_subscript=False) as q:
            near = f"{j} + {q} - 1"
            column = self.rng.choice([f"min(max({near}, 0), N - 1)", f"py_mod({near}, N)"])
            self.write(name, f"{name}[{i}, {j}]", f"0.1 * {source}[{i}, {column}]", "+=")

    def upwind(self):
        """A test picks the neighbour, and the nest may or may not write what it tests."""
        rng, (name, source) = self.rng, self.rng.choices("abc", k=2)
        with self.loop() as i, self.loop("1, N - 1", 1, 1) as j:
            self.line(f"m = {j}")
            with self.under(f"if {self.condition()}:"):
                self.line(f"m = {rng.choice([f'{j} - 1', 'm - 1', f'idx[{j}]'])}")
            if rng.random() < 0.5:
                with self.under("else:"):
                    self.line(f"m = {j} + 1")
            if rng.random() < 0.3:
                self.assignment()
            with self.under(f"if {rng.choice(['N > 2', self.condition()])}:"):
                if rng.random() < 0.2:
                    self.line("m = 0")
                self.write(name, f"{name}[{i}, {j}]", self.value(f"{source}[{i}, m]"))

    def clock(self):
        """An inner loop carries a scalar, which may or may not be alike in all outer iterations."""
        rng, (name, source) = self.rng, self.rng.choices("abc", k=2)
        with self.loop("N") as i:
            self.line(f"r = {rng.choice(['0.5', '0.5', f'{source}[{i}, 0]'])}")
            with self.loop() as k:
                steps = [f"{name}[{i}, {k}] += 0.1 * r", f"r = 0.5 * r + 0.3 * {source}[0, {k}]"]
                for step in rng.sample([*steps, f"{name}[{i}, 0] += 0.01", "r = 0.9 * r"], 4):
                    with (
                        self.under(f"if {self.condition()}:")
                        if rng.random() < 0.15
                        else contextlib.nullcontext()
                    ):
                        self.line(step)

    def components(self):
        """A small vector, which an iteration may take over from the one before."""
        rng, name = self.rng, self.rng.choice("abc")

        def fill():
            if rng.random() < 0.5:
                with self.loop("3", is_subscript=False) as k:
                    self.line(f"d[{k}] = {self.value()} + 0.1 * {k}")
            else:
                for k in range(3):
                    self.line(f"d[{k}] = {self.value()}")

        if is_carried := rng.random() < 0.4:
            fill()
        with self.loop() as i:
            if not is_carried:
                fill()
            target, source = (f"d[{rng.choice([0, 1, 2] * 3 + [f'{i} % 3'])}]" for _ in range(2))
            self.line(f"{target} = {self.value(source)}")
            self.write(name, self.element(name), "0.3 * d[0] + 0.3 * d[1] + 0.3 * d[2]")

    def short_rows(self):
        """Rows of three that follow each other. A loop may cover them, or skip some elements."""
        rng, name = self.rng, self.rng.choice("abc")
        with self.loop("N") as i, self.loop("3", is_subscript=False) as k:
            self.line(f"e[{i}, {k}] = {self.value()} + 0.1 * {k}")
            self.line(f"f[{i}, {k}] = dt")
        columns = rng.choice(["3", "3", "3", "1, 3"])
        with self.loop("1, N", 1) as i, self.loop(columns, is_subscript=False) as k:
            row, column = rng.choice([i, f"{i} - 1"]), rng.choice([k, k, k, f"2 - {k}"])
            value = f"0.5 * e[{i}, {k}] + 0.4 * {rng.choice('ef')}[{row}, {column}]"
            self.line(f"f[{i}, {k}] = {value}")
        with self.loop("N") as i, self.loop("3", is_subscript=False) as k:
            self.write(name, f"{name}[{i}, 0]", f"0.1 * f[{i}, {k}]", "+=")

    def complex_numbers(self):
        rng, name = self.rng, self.rng.choice("abc")
        with self.loop("N") as i:
            self.line(f"y[{i}] = {self.source()} + {rng.choice(['0.4j', '-3j'])} * {self.source()}")
        self.line("z = 1.0 + 0.5j")
        with self.loop() as i:
            one, other = (
                rng.choice(["z", f"y[{self.subscript(self.counters[-1])}]"]) for _ in "12"
            )
            values = [f"{one} {sign} {other}" for sign in "+*/"] + [f"dt - 0.1 * {one}"]
            values += [f"conj({one}) / dt", f"-{one} / (1.0 + abs({other}))", f"{one} ** 2"]
            values += [f"exp(0.1j * {one})", f"{one} if {self.condition()} else {other}"]
            target = rng.choice(["z", f"y[{i}]"])
            self.line(f"{target} {rng.choice(['=', '=', '+='])} {rng.choice(values)}")
            self.line(f"{target} = {target} / (0.5 + abs({target}))")
            self.write(name, self.element(name), f"1 + 0.2 * real(z) + 0.3 * imag({target})")

    def time_loop(self):
        with self.loop(self.rng.choice(["M", "2", "M - 2"]), is_subscript=False):
            self.body()

    def while_loop(self):
        name = "nq"[self.indent]
        self.line(f"{name} = 0")
        with self.under(f"while {name} < M and {self.source()} < 1.3:"):
            self.body()
            self.line(f"{name} = {name} + 1")

    def converging(self):
        """Each iteration has a `while` of its own length. A flag may end it, as a `break` does."""
        rng, name = self.rng, self.rng.choice("abc")
        with self.loop() as i, contextlib.ExitStack() as stack:
            if rng.random() < 0.4:
                stack.enter_context(self.under(f"if {self.condition()}:"))
            total, has_flag = self.scalar(), rng.random() < 0.5
            self.line(f"m = {rng.choice(['0', '0', '1', f'idx[{i}]'])}")
            self.line("stop = False")
            test = "not stop" if has_flag else f"{total} < 2.5"
            with self.under(f"while {test} and m < N:", _Counter("m")):
                with (
                    self.loop("2", is_subscript=False)
                    if rng.random() < 0.3
                    else contextlib.nullcontext()
                ):
                    self.line(f"{total} += 0.4 * {rng.choice('abc')}[{i}, m]")
                if rng.random() < 0.3:
                    self.assignment()
                if has_flag:
                    with self.under(f"if {total} > 2.5:"):
                        self.line("stop = True")
                with self.under("if not stop:") if has_flag else contextlib.nullcontext():
                    self.line("m += 1")
            self.write(name, f"{name}[{i}, 0]", f"0.3 * {total} + 0.01 * m")

    def extreme(self):
        """A running minimum or maximum, perhaps with its place."""
        rng, name = self.rng, self.scalar()
        self.line("m = 0")
        if rng.random() < 0.8:
            self.filled.remove(name)
        with contextlib.ExitStack() as stack:
            i = [stack.enter_context(self.loop()) for _ in range(rng.randint(1, 2))][-1]
            if rng.random() < 0.3:
                self.assignment()
            if rng.random() < 0.3:
                stack.enter_context(self.under(f"if {self.condition()}:"))
            pair = [candidate := self.element(rng.choice("abc")), name]
            one, other = rng.sample(pair, 2)
            if rng.random() < 0.4:
                self.line(f"{name} = {rng.choice(['min', 'max'])}({one}, {other})")
            else:
                guard = rng.choice(["", "", f"idx[{i}] > 0 and "])
                with self.under(f"if {guard}{one} {rng.choice(['<', '>', '>='])} {other}:"):
                    self.line(f"{name} = {candidate}")
                    if rng.random() < 0.6:
                        self.line(f"m = {i}")
        self.filled.add(name)
        with self.loop("min(N, 1)") as k:
            self.write("c", f"c[{k}, m]", f"0.5 * {name}", "+=")

    def jumps(self):
        with self.loop():
            self.assignment()
            with self.under(f"if {self.condition()}:"):
                self.line(self.rng.choice(["break", "continue"]))
            self.body()

    def slices(self):
        rng, (name, other) = self.rng, self.rng.choices("abc", k=2)
        target, first, second = (
            ", ".join(rng.choice(["1:N", "0:N - 1"]) for _ in range(2)) for _ in range(3)
        )
        with self.under("if N > 1:"):
            value = f"0.5 * {name}[{first}] + 0.4 * {other}[{second}]"
            self.write(name, f"{name}[{target}]", value, rng.choice(["=", "+="]))

    def library(self):
        name, left, right = self.rng.choices("abc", k=3)
        values = [f"{left} @ {right}", f"{left}.T @ {right}", f"{left} + np.sum({right}, axis=0)"]
        with self.under("if N > 1:"):
            self.write(name, f"{name}[:]", f"0.1 * ({self.rng.choice(values)})")

    def hand_out(self, name):
        """Makes a temporary's last value count."""
        with self.loop("N") as i, self.loop("N") as j:
            held = [name, f"{name}[{j}]", f"{name}[{i}, {j}]"][RANKS[name]]
            self.line(f"{self.rng.choice('abc')}[{i}, {j}] += 0.5 * {held}")
