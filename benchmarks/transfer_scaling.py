"""`transfer` on the same motifs at ten times the repeats, in many states and in one giant state.

python benchmarks/transfer_scaling.py [--repeats 2] [--factor 10] [--motifs 8] [--size 512]

With --tracers, each repeat works on another slice of one array.
"""

import argparse
import collections
import contextlib
import json
import time
from unittest import mock

import harness
import repeats
from dace import nodes

from tuner import MapFusionTuner, transfer
from tuner.measure.builder import Builder
from tuner.measure.measurer import Measurer
from tuner.measure.runner import Runner

MOST_BUILT, MOST_SECONDS = 1.5, 4


@contextlib.contextmanager
def accounts():
    """Seconds spent on whole programs, and the number of cutouts and candidates compiled."""
    totals = collections.Counter()
    build, run_all, call = Builder.build, Measurer._run_all, Runner.call

    def timed(account, function, *args):
        start = time.monotonic()
        try:
            return function(*args)
        finally:
            totals[account] += time.monotonic() - start

    def building(self, jobs):
        timed("builds", build, self, [job for job in jobs if job.alone])
        before, kernels = self.built, build(self, jobs)
        totals["built"] += self.built - before
        return kernels

    def running(self, batches, effort):
        return timed("runs" if batches[0][0].whole else "other", run_all, self, batches, effort)

    def calling(self, name, *args):
        return timed("runs" if name == "record" else "other", call, self, name, *args)

    with (
        mock.patch.object(Builder, "build", building),
        mock.patch.object(Measurer, "_run_all", running),
        mock.patch.object(Runner, "call", calling),
    ):
        yield totals


def count_maps(sdfg):
    return sum(isinstance(node, nodes.MapEntry) for node, _ in sdfg.all_nodes_recursive())


def measure(tuner, sdfg, count):
    before = count_maps(sdfg)
    with harness.cold_store(), accounts() as totals:
        start = time.monotonic()
        report = transfer(sdfg, tuner)
        seconds = time.monotonic() - start
    first_round = [c for c in report.data["cutouts"] if "(round" not in c["label"]]
    winners = [cutout for cutout in first_round if cutout["winner"]]
    changed = {
        tuple(step["address"]["path"])
        for step in report.data["applied"]
        if step["transform"] != "split_states"
    }
    return {
        "repeats": count,
        "maps_before": before,
        "maps_after": count_maps(sdfg),
        "distinct_cutouts": len(first_round),
        "winners": len(winners),
        "every_repeat_changed": bool(winners)
        and all(len(cutout["occurrences"]) == count for cutout in winners)
        and len(changed) == count * len(winners),
        "built": totals["built"],
        "seconds": round(seconds - totals["builds"] - totals["runs"], 2),
        "whole_program_build_seconds": round(totals["builds"], 2),
        "whole_program_run_seconds": round(totals["runs"], 2),
        "speedup": report.speedup,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"repeats": 2, "factor": 10, "motifs": 8, "size": 512}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--layout", choices=["many_states", "one_state"])
    parser.add_argument("--tracers", action="store_true")
    options = parser.parse_args()
    motifs = repeats.MOTIFS[: options.motifs]
    tuner = MapFusionTuner(
        repeats.program(1, tracers=options.tracers, motifs=motifs), {"N": options.size}
    )
    with harness.cold_store():
        environment = tuner.optimize().data["environment"]
    results = {"environment": environment, "options": vars(options)}
    for layout in [options.layout] if options.layout else ["many_states", "one_state"]:
        rows = []
        for count in (options.repeats, options.repeats * options.factor):
            sdfg = repeats.program(
                count, one_state=layout == "one_state", tracers=options.tracers, motifs=motifs
            )
            rows.append(measure(tuner, sdfg, count))
            print(layout, json.dumps(rows[-1]), flush=True)
        few, many = rows
        built, seconds = (many[key] / few[key] for key in ("built", "seconds"))
        changed = all(r["every_repeat_changed"] for r in rows)
        met = built <= MOST_BUILT and seconds <= MOST_SECONDS and changed
        results[layout] = {"runs": rows, "built_ratio": built, "seconds_ratio": seconds, "met": met}
        print(f"{layout}: {built:.2f}x the builds, {seconds:.2f}x the time, met: {met}")
    harness.save("transfer_scaling", results)


if __name__ == "__main__":
    main()
