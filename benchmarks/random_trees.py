"""Rewrite random loop trees, and count those whose results change.

python benchmarks/random_trees.py [PROGRAMS] [--first SEED] [--compile-every COUNT] [--no-save]
"""

import argparse
import collections
import dataclasses
import functools
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from pathlib import Path

from harness import save
from loop_generator import random_loops
from tree_calls import compiled_differences, difference, interpreted
from tree_reader import read_tree

from tuner.errors import Illegal, describe
from tuner.ir import paths
from tuner.ir.cpu import CpuFunction
from tuner.ir.printing import show
from tuner.ir.tree import Schedule
from tuner.stages.tree.plan import Plan
from tuner.stages.tree.schedule import schedule
from tuner.transforms.loops.lockstep import computed_loops, holds_while, masked_nests
from tuner.transforms.loops.ragged import ragged
from tuner.transforms.memory.carry import windows
from tuner.transforms.tree_steps import run_step

#: The stage chooses as it would at these sizes.
ASSUMED = ({"N": 300, "M": 3}, {"N": 20, "M": 100})
FAULTS = ("wrong", "wrong_when_compiled", "exceptions")
#: The steps that are likely where a program has this temporary of the generator's.
_FOR_TEMPORARIES = {
    "d": ["scalarise", []],
    "f": ["flatten", [], ["e", "f"]],
    "y": ["split_complex", []],
    "status": ["hoist_checks", []],
}
_ATTEMPTS, _MOST_LINES, _BATCH = 10, 100, 50


@dataclasses.dataclass
class Trial:
    seed: int
    features: set
    #: Those that changed the tree.
    steps: list = dataclasses.field(default_factory=list)
    is_compiled: bool = False
    #: Pairs of one of `FAULTS` and a description.
    faults: list = dataclasses.field(default_factory=list)


def any_step(rng, program):
    """One that suits some loop's shape, and is otherwise blind."""
    steps = [["normalise", [], rng.choice([0, 0, 2, 9])], ["fuse", [], rng.random() < 0.8]]
    steps += [[name, []] for name in ("cheapen", "hoist_powers", "team_up", *["scalarise"] * 8)]
    steps += [["assume", [], {rng.choice("NM"): rng.randint(1, 3)}]] * 24 + [["transpose", []]] * 60
    steps += [["ungather", []]] * 200 * ("m" in program.body.writes)
    steps += [["closed_forms", []]] * 60 * ("m" in program.body.writes)
    steps += [["skip_ahead", [], 2]] * 6000 * ("stop" in program.body.writes)
    steps += [["common_functions", [], 2]] * 300 * (show(program.body).count("0.4 * sqrt") > 1)
    has_lanes = any(loop.schedule is Schedule.SIMD for _, loop, _ in paths.loops(program))
    steps += [["stream", [], ["a", "b", "c"]]] * 2000 * has_lanes
    steps += [["shield", []]] * 40 * has_lanes
    for name, step in _FOR_TEMPORARIES.items():
        steps += [step] * 200 * (name in program.body.writes)
    steps += [["predict_checks", [], rng.random() < 0.3]] * 15 * ("status" in program.body.writes)
    for path, loop, scope in paths.loops(program):
        depth, length = len(loop.nest), len(loop.body)
        own = [["parallelise", rng.choice([-1, 0])] if rng.random() < 0.7 else ["vectorise", 2]]
        own += [["parallelise", -1, True], *[["even_out"]] * 40 * bool(ragged(loop))]
        if "ks" in loop.reads - loop.writes:
            own += [["segments" if ragged(loop) else "index_list"]] * 2000
        if depth == 2 and re.search(r"^ +t\[\w+, \w+\] = 0$", show(loop.nest[0].body), re.M):
            orders = [[[2, 4], [0, 1]], [[2, 3], [0, 1]], [[1, 2], [0, 1]], [[0], [0, 1]], []]
            own += [["regroup", count, order] for count in (3, 3, 4) for order in orders] * 400
        own += [["peel"], ["unroll"], *[["fuse_ranges", rng.choice([2, 2, 3, 4])]] * 25]
        own += [["fuse_blocks", rng.choice([1, 2, 2, 3, 4]), rng.choice([2, 3])]] * 2
        own += [["last_writes"]] * 400 * ("s" in loop.writes - loop.reads - loop.declared)
        if loop.body.has_loops:
            own += [["sink", rng.choice([2, 3, 40, None])], ["jam", rng.choice([2, 3])]]
            own += [[name, size] for name in ("cut_triangle", "panels") for size in (2, 3)]
            has_own_course = holds_while(loop) or bool(computed_loops(loop))
            own += [["tabulate"]] * 9
            own += [["lockstep", rng.choice([2, 3])]] * 8 * has_own_course
            own += [["mask_inside"]] * 150 * bool(masked_nests(loop))
        else:
            own += [["vectorise", rng.choice([2, 4, 8])], *[["precompute", rng.choice([2, 3])]] * 4]
            own += [["vectorise", 4]] * 20 * loop.writes.isdisjoint(loop.reads)
            own += [["carry"]] * 30 * bool(windows(loop, scope))
            own += [["selects"], ["speculate"], ["speculate"]]
            own += [["extremes", rng.choice([2, 3])]] * 40
        arrays = sorted(name for name in loop.arrays if scope.names.arrays[name].shape)
        own += [["relayout", {name: rng.randint(0, 1)}] for name in arrays[:1]]
        own += [["columns", rng.choice([1, 1, 2, 3]), rng.choice([1, 2, 3])]] * 4
        own += [["sweep", rng.randint(2, 4), rng.choice([1, 1, 2]), -1]] * 11
        if loop.body.has_loops:
            own += [["skew", rng.choice([2, 3]), rng.choice([1, 1, 2]), -1]] * 5
        if depth > 1:
            own += [["tile", rng.choice([2, 3]), is_staged] for is_staged in (False, True)] * 2
            count = rng.randint(2, depth)
            own += [["interchange", rng.sample(range(count), count)]]
            own += [["wavefront", rng.choice([2, 3]), rng.randint(0, 2)]]
            own += [["pipeline", rng.choice([1, 2, 3]), 1]] * 2
            own += [["collapse"]] * 3000 * (not loop.nest[1].count.terms)
        own += [["pack"], *[["mirror"]] * 25] * 4 * (depth == 3)
        if length > 1:
            own += [["distribute", sorted(set(rng.choices(range(1, length), k=2)))]] * 2
        steps += [[name, list(path), *options] for name, *options in own]
    return rng.choice(steps[:2] if rng.random() < 0.2 else steps)


def any_steps(rng, program):
    """Steps in an order, and with options, that the stage would not propose."""
    before = show(program.body)
    for attempt in range(_ATTEMPTS):
        step = any_step(rng, program)
        if not attempt and "f" in program.body.writes and rng.random() < 0.3:
            step = _FOR_TEMPORARIES["f"]
        elif not attempt and rng.random() < 0.85:
            step = ["normalise", [], rng.choice([0, 0, 2, 9])]
        try:
            changed = run_step(program, *step)
            text = show(changed.body)
            if text != before and text.count("\n") < _MOST_LINES:
                _write_out(changed)
                yield step, changed
                program, before = changed, text
        except Illegal:
            continue


def staged_steps(rng, program):
    def choose(kind, options, of):
        return options[0] if rng.random() < 0.6 else rng.choice(options)

    plan = Plan(run_step(program, "normalise", []), rng.choice(ASSUMED), choose)
    schedule(plan, may_approximate=not program.is_exact)
    try:
        _write_out(plan.program)
    except Illegal:
        return
    for step in [["normalise", []], *plan.steps]:
        before, program = program, run_step(program, *step)
        if show(program.body) != show(before.body):
            yield step, program


def _write_out(program):
    """Raises `Illegal` for a tree that cannot be lowered."""
    strides = {name: array.strides for name, array in program.names.arrays.items()}
    list(CpuFunction(program.names.copy(), strides).call(program.body, {}))


def run_trials(seeds, folder, compile_every):
    trials, pairs = [], {}
    for seed in seeds:
        rng = random.Random(seed)
        text, features = random_loops(rng, with_complex=True, with_irregular=True)
        original, trial = read_tree(text), Trial(seed, features)
        if rng.random() < 0.15:
            # Such a tree must keep every bit.
            original = run_step(dataclasses.replace(original, is_exact=True), "normalise", [])
            features.add("exact")
        trials.append(trial)
        expected, chain = interpreted(original), []
        try:
            chain.extend((staged_steps if rng.random() < 0.25 else any_steps)(rng, original))
        except Exception as error:
            trial.faults.append(("exceptions", describe(error)))
        trial.steps = [step for step, _ in chain]
        if chain and difference(expected, chain[-1][1]):
            trial.faults.append(("wrong", _first_fault(expected, chain)))
        elif chain and compile_every and (seed % compile_every == 0 or _streams(trial)):
            trial.is_compiled, pairs[seed] = True, (original, chain[-1][1])
    verdicts = compiled_differences(list(pairs.values()), folder) if pairs else []
    for trial, verdict in zip((t for t in trials if t.is_compiled), verdicts, strict=True):
        if verdict:
            trial.faults.append(("wrong_when_compiled", verdict))
    return trials


def _streams(trial):
    """The interpreter cannot tell such stores from others."""
    return any(name == "stream" for name, *_ in trial.steps)


def _first_fault(expected, chain):
    for step, program in chain:
        try:
            if fault := difference(expected, program):
                return f"{fault} from {step}"
        except Illegal:
            continue
    raise AssertionError("the last tree is wrong")


def counts(trials):
    faults = collections.Counter(kind for trial in trials for kind, _ in trial.faults)
    steps = collections.Counter(name for trial in trials for name in {s[0] for s in trial.steps})
    features = collections.Counter(name for trial in trials for name in trial.features)
    return {
        "programs": len(trials),
        "rewritten": sum(bool(trial.steps) for trial in trials),
        "compiled": sum(trial.is_compiled for trial in trials),
        **{kind: faults[kind] for kind in FAULTS},
        "programs with each step": dict(steps.most_common()),
        "features": dict(features.most_common()),
    }


def in_scratch(seeds, compile_every):
    with tempfile.TemporaryDirectory() as folder:
        return run_trials(seeds, Path(folder), compile_every)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", type=int, nargs="?", default=5000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--compile-every", type=int, default=5, help="0 interprets only")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--no-save", action="store_true", help="leave reports/ as it is")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.programs)
    batches = [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]
    run = functools.partial(in_scratch, compile_every=options.compile_every)
    trials, start = [], time.perf_counter()
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        for trial in (trial for batch in pool.imap(run, batches) for trial in batch):
            trials.append(trial)
            for kind, text in trial.faults:
                print(f"seed {trial.seed}, {kind}: {text} in {trial.steps}", flush=True)
    results = counts(trials) | {"seconds": round(time.perf_counter() - start)}
    print(json.dumps(results, indent=1))
    if not options.no_save:
        save("random_trees", results)
    sys.exit(any(trial.faults for trial in trials))


if __name__ == "__main__":
    main()
