"""Random programs that have what rewrites get wrong. A seed always gives the same one.

Each takes the square arrays `a`, `b` and `c` of one type, an index array `idx`, the size `N`, the
count `M` and the float `dt`. Each is right at every size, 0 included, and has no race.
"""

import dace
from dace import AllocationLifetime, Memlet, ScheduleType
from dace.properties import CodeBlock
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, LoopRegion
from dace.symbolic import int_floor

N = dace.symbol("N", dace.int64)
ADD = "lambda p, q: p + q"
TYPES = (dace.float64, dace.float64, dace.float32, dace.int64, dace.int32)
LIFETIMES = [
    AllocationLifetime[name] for name in ("Scope", "State", "SDFG", "Persistent", "Global")
]
INNER = "1:N-1"


def random_program(rng):
    """An SDFG, and the names of the features that it has."""
    program = _Program(rng)
    program.block(program.sdfg, ["a", "b"], depth=0)
    program.sdfg.reset_cfg_list()
    program.sdfg.validate()
    return program.sdfg, program.features


class _Program:
    """Statements are methods. Each takes the arrays that hold values, and returns what it wrote."""

    def __init__(self, rng):
        self.rng, self.dtype, self.sdfg = rng, rng.choice(TYPES), dace.SDFG("generated")
        self.features = {self.dtype.to_string()}
        for name in "abc":
            self.sdfg.add_array(name, [N, N], self.dtype)
        self.sdfg.add_array("idx", [N], dace.int32)
        self.sdfg.add_symbol("M", dace.int64)
        self.sdfg.add_symbol("dt", dace.float64)

    def block(self, graph, filled, depth):
        """Fill a region with statements, the last of which writes an argument."""
        rng, filled = self.rng, list(filled)
        kinds = [*[self.stencil] * 6, self.triangle, self.gather, self.scatter, self.view]
        kinds += [self.nested, self.scratch, self.running_sum, self.reduction, self.copy]
        kinds += [self.one_row, self.row_loop, self.sweeps]
        kinds += [self.loop, self.loop, self.branch] if depth < 2 else []
        self.graph, self.depth = graph, depth
        self.enter(graph.add_state(is_start_block=True))
        for _ in range(rng.randint(1, 2) if depth else rng.randint(2, 4)):
            if self.latest and rng.random() < 0.2:
                self.next_state()
            statement = rng.choice(kinds)
            self.features.add(statement.__name__)
            filled.append(statement(filled))
        self.stencil(filled, rng.choice("abc"))

    def enter(self, state):
        self.state, self.latest, self.users = state, {}, {}

    def next_state(self):
        self.enter(self.graph.add_state_after(self.state))

    def append(self, block):
        """Put a loop or a branch after the current state, and go on behind it."""
        self.graph.add_node(block, ensure_unique_name=True)
        self.graph.add_edge(self.state, block, dace.InterstateEdge())
        self.enter(self.graph.add_state_after(block))

    def new_loop(self, variable, first, end):
        header = (f"{variable} < {end}", variable, f"{variable} = {first}")
        return LoopRegion(f"over_{variable}", *header, f"{variable} = {variable} + 1")

    def temporary(self, shape=(N, N), lifetime=None):
        if lifetime is None:
            lifetime = self.rng.choice(LIFETIMES if self.rng.random() < 0.2 else LIFETIMES[:1])
        self.features.add(f"{lifetime.name} lifetime")
        options = {"lifetime": lifetime, "find_new_name": True}
        return self.sdfg.add_transient("t", shape, self.dtype, **options)[0]

    def formula(self, *terms):
        """A mixture that neither overflows nor cancels."""
        if self.dtype in (dace.int32, dace.int64):
            return f"({' + '.join(f'{self.rng.randint(1, 5)} * {t}' for t in terms)}) % 97"
        return " + ".join(f"{self.rng.uniform(0.3, 1.1) / len(terms):.3f} * {t}" for t in terms)

    def ends(self, sources, target):
        """The nodes for a statement to read from and to write to."""
        inputs = {name: self.latest.get(name) or self.state.add_access(name) for name in sources}
        return inputs, self.state.add_access(target)

    def order(self, entry, inputs, output):
        """Let a statement wait for the earlier uses of what it writes."""
        for earlier in self.users.get(output.data, []):
            if not self.state.edges_between(earlier, entry):
                self.state.add_nedge(earlier, entry, Memlet())
        self.latest |= inputs | {output.data: output}
        for name in dict.fromkeys([*inputs, output.data]):
            self.users.setdefault(name, []).append(output)
        return output.data

    def map(self, ranges, reads, code, write):
        """`reads` become the connectors `x0`, `x1` and so on, and `write` becomes `y`."""
        inputs, output = self.ends(dict.fromkeys(read.data for read in reads), write.data)
        connectors = {f"x{k}": read for k, read in enumerate(reads)}
        nodes = {"input_nodes": inputs, "output_nodes": {write.data: output}}
        _, entry, _ = self.state.add_mapped_tasklet(
            "step", ranges, connectors, code, {"y": write}, external_edges=True, **nodes
        )
        return self.order(entry, inputs, output)

    def other_than(self, source):
        return self.rng.choice([name for name in "abc" if name != source])

    def stencil(self, filled, target=None):
        """Offsets, steps, transposes, sums, masks and updates in place."""
        rng = self.rng
        is_fresh = target is None and rng.random() < 0.7
        target = target or (self.temporary() if is_fresh else rng.choice([*filled, "c"]))
        is_inner = not is_fresh and rng.random() < 0.6
        bounds = rng.choice([INNER, INNER, f"{INNER}:2"]) if is_inner else "0:N"
        indices = ["i, j", "i, j", "i, j", "j, i", "N-1-i, j"]
        indices += ["i-1, j", "i, j+1", "i+1, j-1"] if is_inner else []
        sources = [filled[-1], *rng.choices(filled, k=rng.randint(0, 2))]
        reads = [Memlet(f"{s}[{'i, j' if s == target else rng.choice(indices)}]") for s in sources]
        terms = [f"x{k}" for k in range(len(reads))]
        code = "y = " + self.formula(*terms, rng.choice(["i", "j", "M", "1"]))
        write, kind = Memlet(f"{target}[i, j]"), "plain" if is_fresh else rng.choice("ppsmr")
        if kind == "s" or (kind == "r" and target not in sources):
            write = Memlet(f"{target}[{'i, j' if kind == 's' else 'i, 0'}]", wcr=ADD)
        elif kind == "m":
            code, write.dynamic = f"if (i + j) % 3 == 0: {code}", True
        return self.map({"i": bounds, "j": bounds}, reads, code, write)

    def triangle(self, filled):
        source, columns = filled[-1], self.rng.choice(["0:i+1", "i:N", "0:i"])
        index, wcr = self.rng.choice([("i, j", None), ("i, 0", ADD)])
        write = Memlet(f"{self.other_than(source)}[{index}]", wcr=wcr)
        code = f"y = {self.formula('x0', 'j')}"
        return self.map({"i": "0:N", "j": columns}, [Memlet(f"{source}[j, i]")], code, write)

    def gather(self, filled):
        reads = [Memlet("idx[i]"), Memlet(f"{filled[-1]}[0:N, j]", volume=1, dynamic=True)]
        code, write = f"y = {self.formula('x1[x0]', 'j')}", Memlet(f"{self.temporary()}[i, j]")
        return self.map({"i": "0:N", "j": "0:N"}, reads, code, write)

    def scatter(self, filled):
        """Indices repeat, and the last write wins."""
        reads = [Memlet("idx[j]"), Memlet(f"{filled[-1]}[i, j]")]
        write = Memlet(f"{self.other_than(filled[-1])}[i, 0:N]", volume=1, dynamic=True)
        target = self.map({"i": "0:N", "j": "0:N"}, reads, "y[x0] = x1", write)
        (edge,) = self.state.in_edges(self.latest[target])
        edge.src.map.schedule = ScheduleType.Sequential
        return target

    def view(self, filled):
        """A map reads a window, or every other row, of an array."""
        source, target = filled[-1], self.other_than(filled[-1])
        rows, count, stride = self.rng.choice(
            [("1:N", N - 1, N), ("0:N:2", int_floor(N + 1, 2), 2 * N)]
        )
        options = {"strides": [stride, 1], "find_new_name": True}
        name, _ = self.sdfg.add_view("window", [count, N - 1], self.dtype, **options)
        base = self.latest[source] = self.latest.get(source) or self.state.add_access(source)
        self.latest[name] = self.state.add_access(name)
        self.latest[name].add_in_connector("views")
        self.state.add_edge(
            base, None, self.latest[name], "views", Memlet(f"{source}[{rows}, 1:N]")
        )
        ranges, code = {"i": f"0:{count}", "j": "0:N-1"}, f"y = {self.formula('x0', 'i')}"
        self.map(ranges, [Memlet(f"{name}[i, j]")], code, Memlet(f"{target}[i, j]"))
        self.users.setdefault(source, []).append(self.latest[target])
        return target

    def nested(self, filled):
        """A recurrence down each column, in an SDFG that has its own names for the symbols."""
        source, target = filled[-1], self.other_than(filled[-1])
        inner, loop = dace.SDFG("column"), self.new_loop("r", "lag", "N")
        for name in ("src", "dst"):
            inner.add_array(name, [N, N], self.dtype)
        for name, dtype in (("col", dace.int64), ("lag", dace.int64), ("h", dace.float64)):
            inner.add_symbol(name, dtype)
        inner.add_node(loop, is_start_block=True)
        body = loop.add_state(is_start_block=True)
        code = f"y = {self.formula('x', 'dace.int64(4 * h)', 'col', 'z')}"
        tasklet = body.add_tasklet("next", {"x", "z"}, {"y"}, code)
        body.add_edge(body.add_read("src"), None, tasklet, "x", Memlet("src[r, col]"))
        body.add_edge(body.add_read("dst"), None, tasklet, "z", Memlet("dst[r - lag, col]"))
        body.add_edge(tasklet, "y", body.add_write("dst"), None, Memlet("dst[r, col]"))
        step = self.rng.choice(["dt", "dt", "2 * dt", "M"])
        symbols = {"N": "N", "col": "i", "lag": self.rng.choice([1, 2]), "h": step}
        call = self.state.add_nested_sdfg(inner, {"src", "dst"}, {"dst"}, symbols)
        entry, leave = self.state.add_map("columns", {"i": "0:N"})
        inputs, output = self.ends([source, target], target)
        for name, connector in ((source, "src"), (target, "dst")):
            column = Memlet(f"{name}[0:N, i]")
            self.state.add_memlet_path(inputs[name], entry, call, dst_conn=connector, memlet=column)
        column = Memlet(f"{target}[0:N, i]")
        self.state.add_memlet_path(call, leave, output, src_conn="dst", memlet=column)
        return self.order(entry, inputs, output)

    def scratch(self, filled):
        """Each row passes through a buffer, which only a sequential map may share."""
        state, lifetime = self.state, self.rng.choice(LIFETIMES)
        source, target, row = filled[-1], self.temporary(), self.temporary([N], lifetime)
        is_private = lifetime == AllocationLifetime.Scope
        schedule = ScheduleType.Default if is_private else ScheduleType.Sequential
        entry, leave = state.add_map("rows", {"i": "0:N"}, schedule)
        (inputs, output), buffer = self.ends([source], target), state.add_access(row)
        for before, read, write, after in (
            ([inputs[source], entry], f"{source}[i, j]", f"{row}[j]", [buffer]),
            ([buffer], f"{row}[N - 1 - j]", f"{target}[i, j]", [leave, output]),
        ):
            start, end = state.add_map("row", {"j": "0:N"}, ScheduleType.Sequential)
            tasklet = state.add_tasklet("pass_on", {"x"}, {"y"}, f"y = {self.formula('x', 'i')}")
            state.add_memlet_path(*before, start, tasklet, dst_conn="x", memlet=Memlet(read))
            state.add_memlet_path(tasklet, end, *after, src_conn="y", memlet=Memlet(write))
        return self.order(entry, inputs, output)

    def running_sum(self, filled):
        """A zeroed array. Whether it starts anew in each step depends on where it is allocated."""
        total = self.temporary(lifetime=self.rng.choice([*LIFETIMES, *LIFETIMES[:1] * 3]))
        self.features.add("setzero")
        reads = [Memlet(f"{total}[i, j]"), Memlet(f"{filled[-1]}[i, j]")]
        code = f"y = {self.formula('x0', 'x1')}"
        self.map({"i": "0:N", "j": "0:N"}, reads, code, Memlet(f"{total}[i, j]"))
        for node in self.state.data_nodes():
            node.setzero |= node.data == total
        if self.rng.random() < 0.6:
            self.next_state()
        return total

    def reduction(self, filled):
        source, sums = filled[-1], self.temporary([N])
        inputs, output = self.ends([source], sums)
        wcr = self.rng.choice([ADD, "lambda p, q: max(p, q)"])
        node = self.state.add_reduce(wcr, [self.rng.randint(0, 1)], 0)
        self.state.add_edge(inputs[source], None, node, None, Memlet(f"{source}[0:N, 0:N]"))
        self.state.add_edge(node, None, output, None, Memlet(f"{sums}[0:N]"))
        self.order(node, inputs, output)
        reads = [Memlet(f"{source}[i, j]"), Memlet(f"{sums}[{self.rng.choice('ij')}]")]
        code, write = f"y = {self.formula('x0', 'x1')}", Memlet(f"{self.temporary()}[i, j]")
        return self.map({"i": "0:N", "j": "0:N"}, reads, code, write)

    def copy(self, filled):
        inputs, output = self.ends(filled[-1:], self.temporary())
        self.state.add_nedge(inputs[filled[-1]], output, Memlet(f"{filled[-1]}[0:N, 0:N]"))
        return self.order(output, inputs, output)

    def one_row(self, filled):
        """A recurrence in the second dimension, which DaCe runs in order."""
        target = self.other_than(filled[-1])
        reads = [Memlet(f"{target}[i, j - 1]"), Memlet(f"{filled[-1]}[i, j]")]
        ranges = {"i": self.rng.choice(["0:1", "0:N"]), "j": "1:N"}
        return self.map(ranges, reads, f"y = {self.formula('x0', 'x1')}", Memlet(f"{target}[i, j]"))

    def row_loop(self, filled):
        """A loop over rows around a map, with or without a value carried from row to row."""
        target, loop = self.other_than(filled[-1]), self.new_loop("r", 1, "N")
        self.append(loop)
        behind, earlier = self.state, self.rng.choice(["r - 1, j", "r, j", "r - 1, N - 1 - j"])
        self.enter(loop.add_state(is_start_block=True))
        reads = [Memlet(f"{target}[{earlier}]"), Memlet(f"{filled[-1]}[r, j]")]
        self.map({"j": "0:N"}, reads, f"y = {self.formula('x0', 'x1')}", Memlet(f"{target}[r, j]"))
        self.enter(behind)
        return target

    def sweeps(self, filled):
        """Time steps of a stencil between two arrays."""
        pair, loop = [filled[-1], self.other_than(filled[-1])], self.new_loop("s", 0, "M")
        self.append(loop)
        behind = self.state
        self.enter(loop.add_state(is_start_block=True))
        for source, target in (pair, pair[::-1]):
            reads = [Memlet(f"{source}[{index}]") for index in ("i - 1, j", "i + 1, j", "i, j + 1")]
            code = f"y = {self.formula('x0', 'x1', 'x2')}"
            self.map({"i": INNER, "j": INNER}, reads, code, Memlet(f"{target}[i, j]"))
        self.enter(behind)
        return pair[0]

    def loop(self, filled):
        loop = self.new_loop(f"k{self.depth}", 0, "M")
        return self.enclose(loop, [loop], filled)

    def branch(self, filled):
        choice, arms = ConditionalBlock("choice"), []
        test = CodeBlock(self.rng.choice(["N > 2", "M > 1", "dt < 0.75"]))
        for condition in [test, None][: self.rng.randint(1, 2)]:
            arms.append(ControlFlowRegion(f"arm{len(arms)}", self.sdfg))
            choice.add_branch(condition, arms[-1])
        return self.enclose(choice, arms, filled)

    def enclose(self, block, bodies, filled):
        self.append(block)
        graph, depth, behind = self.graph, self.depth, self.state
        for body in bodies:
            self.block(body, filled, depth + 1)
        self.graph, self.depth = graph, depth
        self.enter(behind)
        return filled[-1]
