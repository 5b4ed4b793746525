"""Random loops with running scalars, flags, searches and checked subscripts, for `tree_reader`.

Each function adds one nest to a writer of `loop_generator`.
"""

import contextlib


def add_irregular_loop(writer):
    kinds = [running_scalars, packed_triangle, checked, checked, flag, search, compressed]
    kinds += [compressed, listed, uneven, uneven, search]
    kind = writer.rng.choice(kinds)
    writer.features.add(kind.__name__)
    kind(writer)


def _sometimes_guarded(writer, share):
    if writer.rng.random() < share:
        return writer.under(f"if {writer.condition()}:")
    return contextlib.nullcontext()


def _hand_out(writer, value):
    with writer.loop("min(N, 1)") as k:
        writer.write("c", f"c[{k}, 0]", value, "+=")


def running_scalars(writer):
    """Counters and earlier values, which may or may not follow from the loop's own counter."""
    rng, (name, source) = writer.rng, writer.rng.choices("abc", k=2)
    for line in ("m = 1", "n = 2", "s = 0.5", "r = 0.75"):
        writer.line(line)
    with contextlib.ExitStack() as stack:
        loops = [stack.enter_context(writer.loop()) for _ in range(rng.randint(1, 2))]
        i, j = loops[0], loops[-1]
        steps = [f"m += {rng.choice(['1', '2', 'M', j, 'idx[0]', f'idx[{j}]'])}"]
        steps += [rng.choice([f"n = {j}", "n = m + 1", "n += 1", "m = n + 2"])]
        steps += [f"s = {source}[{i}, {j}]", rng.choice(["r = s", "r = 0.5 * s + 0.01 * m"])]
        steps = rng.sample(steps, rng.randint(1, 4))
        steps.append(f"{name}[{i}, {j}] = 0.3 * s + 0.3 * r + 0.001 * (m + 2 * n)")
        for step in rng.sample(steps, len(steps)):
            if rng.random() < 0.15:
                with writer.under(f"if {writer.condition()}:"):
                    writer.line(step)
                with writer.under("else:"):
                    writer.line(rng.choice([step, step, "m += 3"]))
            else:
                with _sometimes_guarded(writer, 0.1):
                    writer.line(step)
    if rng.random() < 0.7:
        _hand_out(writer, "0.3 * s + 0.2 * r + 0.001 * (m + 2 * n)")


def packed_triangle(writer):
    """Its rows follow each other in one row of an argument, or overlap by an element."""
    rng, (name, source) = writer.rng, writer.rng.sample("abc", 2)
    writer.line("m = 0")
    with writer.under("if N > 5:"), writer.loop("3") as i:
        bounds = rng.choice([f"{i} + 1", i, f"{i}, 3", f"{i} + 1, 3"])
        with writer.loop(bounds) as j:
            writer.line(f"{name}[0, m] = 0.5 * {source}[{i}, {j}] + 0.4 * {name}[0, m]")
            writer.line("m += 1")
        if "," in bounds and "+" not in bounds and rng.random() < 0.5:
            writer.line("m += -1")


def checked(writer):
    """Subscripts as `jit` spells them. They may be negative, or out of bounds."""
    rng, (name, source) = writer.rng, writer.rng.choices("abc", k=2)
    writer.line("status = 0")
    writer.line(f"m = {rng.choice(['0', 'M - 1', '1'])}")
    for _ in range(rng.randint(1, 2)):
        with contextlib.ExitStack() as stack:
            loops = [stack.enter_context(writer.loop()) for _ in range(rng.randint(1, 2))]
            i, j = loops[0], loops[-1]
            ways = [f"idx[{j}]", f"idx[{j}] - M + 1", f"idx[{i}] + {j}", f"{j} + m", f"{j} - {i}"]
            ways += [f"{i} * M", f"M - {j}", f"idx[idx[{j}]]", f"idx[{i}] * m", f"min({j} + M, 2)"]
            at = rng.choice(ways)
            if rng.random() < 0.3:
                writer.line(f"q = {at}")
                at = "q"
            if rng.random() < 0.3:
                stack.enter_context(writer.under(f"if {at} {rng.choice(['>= 0', '< N', '> 1'])}:"))
            wrapped = f"(({at}) + N if {at} < 0 else {at})"
            test = f"dace.uint64(dace.int64({wrapped})) < dace.uint64(N)"
            writer.line(f"status = max(status, 0 if {test} else {rng.randint(1, 3)})")
            value = f"0.5 * {source}[{i}, {wrapped} if {test} else 0]"
            writer.write(name, f"{name}[{i}, {j}]", value, rng.choice(["=", "+="]))
            if rng.random() < 0.15:
                writer.line("m += 1")
    _hand_out(writer, "0.1 * status")


def flag(writer):
    """What a test last noted. The loop may or may not read it, or write what it notes."""
    rng, (name, source) = writer.rng, writer.rng.choices("abc", k=2)
    writer.line("s = 0.5")
    with contextlib.ExitStack() as stack:
        loops = [stack.enter_context(writer.loop()) for _ in range(rng.randint(1, 2))]
        i, j = loops[0], loops[-1]
        writer.line(f"{name}[{i}, {j}] += {rng.choice(['0.1', '0.1', '0.1', '0.1 * s'])}")
        values = rng.choices(["1.0", "1.0", f"0.1 * {j}", f"{source}[{i}, {j}]"], k=2)
        for value in values[: rng.choice([1, 1, 2])]:
            with writer.under(f"if {writer.condition()}:"):
                writer.line(f"s = {value}")
    _hand_out(writer, "s")


def search(writer):
    """A loop with a `break`, as it is lifted. Its range may go past a hit that ends it."""
    rng, (name, source) = writer.rng, writer.rng.choices("abc", k=2)
    with writer.loop("N") as i:
        for line in (f"m = {rng.choice(['0', '0', i])}", "stop = False", "s = 0.5"):
            writer.line(line)
        test = f"{source}[{i}, m] > {rng.choice(['1.3', '1.45', 's + 0.9'])}"
        end, test = rng.choice([("N", test), ("N", test), ("N + 4", f"m == N - 1 or {test}")])
        with writer.under(f"while not stop and m < {end}:"):
            if rng.random() < 0.15:
                writer.line(rng.choice(["s += 0.01", f"{name}[{i}, m] += 0.01"]))
            with writer.under(f"if {test}:"):
                writer.line(f"s = {source}[{i}, m]")
                writer.line("stop = True")
            with writer.under("if not stop:"):
                writer.line(f"m += {rng.choice([1, 1, 1, 1, 1, 2]) if end == 'N' else 1}")
        writer.write(name, f"{name}[{i}, 0]", "0.3 * s + 0.01 * m")


def _table(writer, first, rules):
    """Each entry follows from the one before, so that the table is not inlined."""
    with writer.under("if N > 0:"):
        writer.line(f"ks[0] = {first}")
    with writer.loop("1, N") as i:
        writer.line(f"ks[{i}] = " + writer.rng.choice(rules).format(i=i, before=f"ks[{i} - 1]"))


def compressed(writer):
    """Rows that a table divides. It may fall somewhere, and a row may reach into the next."""
    rng, (name, source) = writer.rng, writer.rng.choices("abc", k=2)
    _table(writer, "0", ["min({before} + {i} % 3, N - 1)", "{before} + {i} % 2", "idx[{i}]"])
    with writer.loop(rng.choice(["N - 1", "N - 1", "1, N - 2"]), 0, 1) as i:
        writer.line(f"s = {source}[{i}, 0]" if source != name else "s = 0.5")
        with writer.loop(f"ks[{i}], ks[{i} + 1]{rng.choice(['', '', '', ' + 1'])}") as j:
            writer.write(name, f"{name}[0, {j}]", f"0.5 * {name}[0, {j}] + 0.01 * {i} + 0.3 * s")


def listed(writer):
    """Rows that a list picks. It may repeat one, and an iteration may use a second row."""
    rng, (name, source) = writer.rng, writer.rng.choices("abc", k=2)
    _table(writer, "N - 1", ["{before} - 1", "({before} + 3) % N", "idx[{i}]"])
    with writer.loop(rng.choice(["N", "N - 1", "1, N"])) as i, writer.loop("1, N") as j:
        row = rng.choice([f"ks[{i}]"] * 4 + [i, "0"])
        value = f"0.5 * {name}[ks[{i}], {j} - 1] + 0.4 * {source}[{row}, {j}]"
        writer.write(name, f"{name}[ks[{i}], {j}]", value)


def uneven(writer):
    """Columns that a mask picks, or whose levels or steps come from the data."""
    rng, (name, source) = writer.rng, writer.rng.choices("abc", k=2)
    with writer.loop() as i, _sometimes_guarded(writer, 0.3):
        writer.line("s = 0.5")
        writer.line(f"m = idx[{i}]")
        writer.line(f"m += {rng.choice(['0', '-1', f'-idx[{i}] // 2'])}")
        for _ in range(rng.randint(1, 2)):
            ends = [f"idx[{i}]", f"1, idx[{i}] + 1", f"idx[{i}], N", f"idx[{i}], N // 2", "N"]
            ends += [f"idx[{i}], -1, -1", f"idx[{i}] - 1, 0, -1", "m", "1, m + 1", "1, N"]
            ends += [f"idx[{i}] // 2, idx[{i}]", f"idx[{i}], idx[{i}] // 2, -1", f"{i}, idx[{i}]"]
            with writer.loop(rng.choice(ends)) as k:
                writer.line(f"s = 0.5 * s + 0.4 * {source}[{k}, {i}]")
                writer.write(name, f"{name}[{k}, {i}]", "s")


def add_chain(writer):
    """A product that another sum reads, whole or in part. A factor may change in between."""
    writer.features.add("chain")
    rng, (name, left, right) = writer.rng, writer.rng.sample("abc", 3)
    with writer.loop("N") as i, writer.loop("N") as j:
        writer.line(f"t[{i}, {j}] = {rng.choice(['0'] * 9 + ['0.5'])}")
    with (
        writer.loop(rng.choice(["N"] * 9 + ["1, N"])) as i,
        writer.loop("N") as j,
        writer.loop(rng.choice(["N", "N", "1, N", "min(N, M)"])) as k,
    ):
        writer.line(f"t[{i}, {j}] += 0.1 * {left}[{i}, {k}] * {right}[{k}, {j}]")
    writer.filled.discard("t")
    if rng.random() < 0.2:
        with writer.loop("N") as i:
            writer.line(f"{rng.choice('abc')}[0, {i}] += 0.01")
    with writer.loop() as i:
        if rng.random() < 0.3:
            writer.write(name, f"{name}[{i}, 0]", f"0.5 + t[{rng.choice([i, f'idx[{i}]'])}, {i}]")
            return
        with writer.loop(rng.choice(["N", "1, N"] * 4 + [i])) as j:
            factor = f"{rng.choice([left, right] * 4 + [name])}[{j}, {rng.choice(['0', i])}]"
            writer.write(name, f"{name}[{i}, 0]", f"0.1 * t[{i}, {j}] * {factor}", "+=")


def add_tracers(writer):
    """Nests with the same slow function. Its operand or its range may change between them."""
    writer.features.add("tracers")
    rng, (source, *others) = writer.rng, writer.rng.sample("abc", 3)
    for _ in range(rng.randint(2, 4)):
        name, rows = rng.choice(others * 3 + [source]), rng.choice(["N"] * 5 + ["1, N"])
        with writer.loop(rows) as i, writer.loop("N") as j, _sometimes_guarded(writer, 0.1):
            value = f"0.5 * {name}[{j}, {i}] + 0.4 * sqrt({source}[{i}, {j}])"
            writer.write(name, f"{name}[{i}, {j}]", value)
