"""Rewrite random programs, and count the candidates that only the output check would stop.

python benchmarks/random_programs.py [PROGRAMS] [--first SEED] [--python] [--no-save]
"""

import argparse
import collections
import contextlib
import dataclasses
import functools
import json
import multiprocessing
import os
import random
import runpy
import subprocess
import sys
import tempfile
import textwrap
import time
import warnings
from pathlib import Path

import dace
import random_trees
from harness import save
from loop_generator import random_loops
from program_generator import random_program

from tuner import dace_quirks
from tuner.apply import guard
from tuner.apply.recipe import Step
from tuner.cutouts.regions import Region, address_of, top_level_maps
from tuner.errors import Illegal, describe
from tuner.ir.lift import lift
from tuner.ir.lower import lower
from tuner.ir.printing import show
from tuner.measure.builder import Builder, Job
from tuner.measure.kernel import Kernel
from tuner.measure.toolchain import Toolchain
from tuner.search.strategies import ROUTE, Point
from tuner.stages.draft import Draft
from tuner.stages.stages import GRAPH, TREE, Space
from tuner.stages.tree.plan import Plan
from tuner.stages.tree.schedule import schedule
from tuner.transforms.graph.dace_pipelines import BASELINES
from tuner.transforms.graph.schedule import SCHEDULES
from tuner.transforms.loop_tree import tree_of
from tuner.transforms.tree_steps import run_step

#: Values of `N` and `M`. The size guard tests for one of these `N`.
SIZES = ((0, 2), (1, 1), (2, 3), (11, 3), (19, 2), (19, 0))
#: The stages choose as they would at this size.
ASSUMED = {"N": 300, "M": 3}
FAULTS = ("wrong", "crashed", "build_failed", "transform_exceptions", "warned")
_MODULE = """
import dace
import numpy as np

N, M = (dace.symbol(name, dace.int64) for name in "NM")
Matrix = dace.float64[N, N]

@dace.program
def generated(a: Matrix, b: Matrix, c: Matrix, idx: dace.int32[N], dt: dace.float64):
    t, u, v, w = np.zeros((N, N)), np.zeros((N, N)), np.zeros(N), np.zeros(N)
    s, r, n, p, q = 0.0, 0.0, 0, 0, 0
{}
"""


@dataclasses.dataclass
class Trial:
    """One program and its candidates."""

    seed: int
    features: set
    #: The transforms of each candidate.
    recipes: list = dataclasses.field(default_factory=list)
    #: The steps of the loop tree that changed it, in any candidate.
    tree_steps: set = dataclasses.field(default_factory=set)
    #: Pairs of one of `FAULTS` and a description.
    faults: list = dataclasses.field(default_factory=list)


def any_steps(rng, editor):
    """Transforms in an order, and with configurations, that the stages would not propose."""
    for _ in range(10):
        region = rng.choice(editor.regions("map"))
        rank, state = len(region.map_entry.map.params), Region(region.state)
        maps, whole = range(len(top_level_maps(region.state))), Region(editor.sdfg)
        array = rng.choice([n for n, desc in editor.sdfg.arrays.items() if len(desc.shape) == 2])
        layout = {"order": rng.choice([[0, 1], [1, 0]]), "pad": rng.choice([0, 3])}
        steps = [
            ("tile", region, rng.choices([0, 1, 3, 4], k=rank)),
            ("permute", region, rng.sample(range(rank), rank)),
            ("schedule", region, rng.choice(SCHEDULES)),
            ("block", region, [rng.randrange(rank), rng.choice([2, 4])]),
            ("accumulate", region, True),
            ("outline", region, None),
            ("to_maps", state, None),
            ("fuse_rows", state, rng.randint(1, 2)),
            ("fuse_on_the_fly", state, rng.sample(maps, min(len(maps), rng.randint(1, 2)))),
            ("fuse_subgraph", state, [rng.sample(maps, min(len(maps), rng.randint(2, 3)))]),
            ("merge_states", whole, None),
            ("lay_out", whole, {array: layout}),
            ("allocate_once", whole, None),
        ]
        editor.attempt(*rng.choice(steps))


def any_point(rng):
    """Mostly what `tune` tries first. DaCe's own pipelines are left out, as they may be wrong."""

    def pick(knob):
        options = [o for o in knob.options if knob.name != "start" or o not in BASELINES]
        return options[0] if rng.random() < 0.6 else rng.choice(options)

    return Point(pick=pick)


def candidates(rng, original, trial):
    """Two graphs with their steps: any steps, and a point of the stages, maybe behind the guard."""
    sizes, constant = {"N": rng.choice([1, 2, 11, 19, 19])}, None
    if rng.random() < 0.5 and guard.size_symbols(original):
        constant = guard.with_constant_sizes(original, sizes)
        constant = constant if is_valid(constant) else None
    free = Draft(original).through("any", functools.partial(any_steps, rng), Point())
    staged = Space(original, constant, ASSUMED, exact=False).build(
        Point({ROUTE: GRAPH}, any_point(rng).pick)
    )
    trial.faults += [("transform_exceptions", str(c)) for c in free.crashes + staged.crashes]
    found = [(free.sdfg, free.steps), (staged.sdfg, staged.steps)]
    if constant is not None:
        whole = Region(dace_quirks.clone(original))
        step = Step("specialize", address_of(whole), sizes)
        config = {"sizes": sizes, "fast": [step.to_json() for step in staged.steps]}
        try:
            guard.ALL_TRANSFORMS["specialize"](whole, config)
            # The result reaches users as a file.
            found[1] = dace.SDFG.from_json(whole.sdfg.to_json()), [*staged.steps, step]
        except Exception as error:
            trial.faults.append(("transform_exceptions", f"specialize: {describe(error)}"))
            del found[1]
    return [(sdfg, steps) for sdfg, steps in found if steps]


def tree_candidates(rng, original, trial):
    """Any steps on the loop tree, a point of its stage, and a tree with calls."""
    try:
        tree = tree_of(original)
    except Illegal:
        return []
    trial.features.add("lifted")
    config = {"steps": [step for step, _ in random_trees.any_steps(rng, tree)]}
    free = Draft(original).through(
        "any", lambda editor: editor.attempt("loop_tree", Region(editor.sdfg), config), Point()
    )
    point = Point({ROUTE: TREE}, any_point(rng).pick)
    staged = Space(original, None, ASSUMED, exact=False).build(point)
    trial.faults += [("transform_exceptions", str(c)) for c in free.crashes + staged.crashes]
    for step in free.steps + staged.steps:
        if step.transform == "loop_tree":
            trial.tree_steps.update(changing_steps(tree, step.config["steps"]))
    found = [(draft.sdfg, draft.steps) for draft in (free, staged) if draft.steps]
    with contextlib.suppress(Illegal):
        found.append(partly_closed(rng, original))
        trial.features.add("partly closed")
    return found


def partly_closed(rng, original):
    """The first schedule of a tree in which some nodes stay calls."""
    outermost = (node for state in original.states() for node in state.scope_children()[None])
    kinds = (dace.nodes.MapEntry, dace.nodes.CodeNode)
    closed = [node for node in outermost if isinstance(node, kinds) and rng.random() < 0.3]
    tree = run_step(lift(original, closed), "normalise", [])
    schedule(plan := Plan(tree, ASSUMED, lambda kind, options, of: options[0]))
    step = Step("loop_tree", address_of(Region(original)), [node.label for node in closed])
    return lower(plan.program, original), [step]


def changing_steps(tree, steps):
    for step in steps:
        before, tree = tree, run_step(tree, *step)
        if show(tree.body) != show(before.body):
            yield step[0]


def python_program(rng, path):
    """One of `loop_generator`, as DaCe's parser makes it."""
    text, features = random_loops(rng, with_numpy=True)
    path.write_text(_MODULE.format(textwrap.indent(text, "    ")))
    return runpy.run_path(str(path), run_name=path.stem)["generated"].to_sdfg(), features


def is_valid(sdfg):
    """At some sizes DaCe takes an empty range for one that is out of bounds."""
    try:
        dace_quirks.validate(sdfg)
    except dace.sdfg.InvalidSDFGError:
        return False
    return True


def complaints(sdfg):
    """What stock DaCe would print before it compiles a graph."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        is_valid(sdfg)
    return [str(each.message) for each in caught if each.category is UserWarning]


def verdicts(original, kernels, dtype):
    """For each kernel, None or a fault."""
    found = []
    while len(found) < len(kernels):
        called = [dataclasses.asdict(kernel) for kernel in (original, *kernels[len(found) :])]
        process = subprocess.run(
            [sys.executable, Path(__file__).with_name("kernel_calls.py")],
            input=json.dumps({"kernels": called, "dtype": dtype, "sizes": SIZES}),
            env=os.environ | {"OMP_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive"},
            capture_output=True,
            text=True,
            timeout=120,
        )
        if not process.stdout:
            raise RuntimeError(f"The generated program itself fails: {process.stderr}")
        found += [("wrong", line) if line else None for line in process.stdout.splitlines()[1:]]
        if process.returncode:
            found.append(("crashed", f"status {process.returncode} {process.stderr[-200:]}"))
    return found[: len(kernels)]


def run_trials(seeds, folder, *, in_python=False):
    """The programs of several seeds share their translation units.

    Those in Python have few maps, and get candidates on the loop tree only.
    """
    trials, graphs = [], []
    with dace_quirks.quiet():
        for seed in seeds:
            rng = random.Random(seed)
            if in_python:
                original, features = python_program(rng, folder / f"program{seed}.py")
            else:
                original, features = random_program(rng)
            trials.append(Trial(seed, features))
            found = [] if in_python else candidates(rng, original, trials[-1])
            graphs.append([(original, []), *found, *tree_candidates(rng, original, trials[-1])])
        builder = Builder(Toolchain.detect(), folder / "builds", folder)
        built = iter(builder.build([Job(sdfg) for each in graphs for sdfg, _ in each]))
        for trial, each in zip(trials, graphs, strict=True):
            judge(trial, each, [next(built) for _ in each])
    return trials


def judge(trial, graphs, kernels):
    (original, _), *variants = graphs
    if not isinstance(kernels[0], Kernel):
        raise RuntimeError(f"The program of seed {trial.seed} does not build: {kernels[0]}")
    runnable = [kernel for kernel in kernels[1:] if isinstance(kernel, Kernel)]
    results = iter(verdicts(kernels[0], runnable, original.arrays["a"].dtype.to_string()))
    is_quiet = not complaints(original)
    for (sdfg, steps), kernel in zip(variants, kernels[1:], strict=True):
        trial.recipes.append([step.transform for step in steps])
        faults = [next(results) if isinstance(kernel, Kernel) else ("build_failed", str(kernel))]
        faults += [("warned", text) for text in complaints(sdfg)[:1] if is_quiet]
        recipe = ", ".join(f"{step.transform} {step.config}" for step in steps)
        trial.faults += [(kind, f"{text} after {recipe}") for kind, text in filter(None, faults)]


def counts(trials):
    faults = collections.Counter(kind for trial in trials for kind, _ in trial.faults)
    recipes = [recipe for trial in trials for recipe in trial.recipes]
    steps = collections.Counter(name for recipe in recipes for name in recipe)
    tree_steps = collections.Counter(name for trial in trials for name in trial.tree_steps)
    features = collections.Counter(name for trial in trials for name in trial.features)
    return {
        "programs": len(trials),
        "candidates": len(recipes),
        **{kind: faults[kind] for kind in FAULTS},
        "steps": dict(steps.most_common()),
        "programs with each tree step": dict(tree_steps.most_common()),
        "features": dict(features.most_common()),
    }


def in_scratch(seeds, in_python):
    with tempfile.TemporaryDirectory() as folder:
        return run_trials(seeds, Path(folder), in_python=in_python)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", type=int, nargs="?", default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--python", action="store_true", help="loops and NumPy, parsed by DaCe")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--no-save", action="store_true", help="leave reports/ as it is")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.programs)
    batches = [seeds[start : start + 8] for start in range(0, len(seeds), 8)]
    run = functools.partial(in_scratch, in_python=options.python)
    trials, start = [], time.perf_counter()
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        for trial in (trial for batch in pool.imap(run, batches) for trial in batch):
            trials.append(trial)
            for kind, text in trial.faults:
                print(f"seed {trial.seed}, {kind}: {text}", flush=True)
    results = counts(trials) | {"seconds": round(time.perf_counter() - start)}
    print(json.dumps(results, indent=1))
    if not options.no_save:
        save("random_python_programs" if options.python else "random_programs", results)
    # DaCe warns of a map that is empty at constant sizes of 1 or 2, which does no harm.
    sys.exit(any("zero or negative sized" not in text for t in trials for _, text in t.faults))


if __name__ == "__main__":
    main()
