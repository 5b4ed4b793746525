"""A made-up device on which `tune` runs from end to end, with CUDA code in the CPU's emulation."""

import dataclasses
import importlib
import sys
from pathlib import Path

import emulation
from dace import nodes

from tuner.cutouts.hosting import is_scheduled
from tuner.measure import device, measurer
from tuner.measure.builder import Builder


def install(monkeypatch):
    """Results are real. A program's time is made up from its graph: a millisecond for each map,
    or a hundred if that runs on the host. Returns the jobs that get built."""
    generate, run_batch = Builder.generate, measurer.run_batch
    jobs, times = [], {}

    def generate_for_host(builder, job):
        code = generate(builder, dataclasses.replace(job, sdfg=emulation.emulated(job.sdfg)))
        jobs.append(job)
        times[code.source.key] = _milliseconds(job.sdfg)
        return code

    def run_in_made_up_time(runner, dataset, baseline, entries, effort):
        quick = dataclasses.replace(effort, rounds=0, timeout=60, settled=False)
        found, ran = run_batch(runner, dataset, baseline, entries, quick)
        for name in [name for name, outcome in found.items() if outcome.ok]:
            own, base = ((times[k.key],) * 6 for k in (entries[name], baseline))
            found[name] = dataclasses.replace(found[name], samples_ms=own, baseline_ms=base)
        return found, ran

    card = device.Device("emulation", "sm_90", device.Limits(), "0", "bus")
    monkeypatch.setattr(device, "_query", lambda _: [card])
    monkeypatch.setattr(Builder, "generate", generate_for_host)
    monkeypatch.setattr(measurer, "run_batch", run_in_made_up_time)
    monkeypatch.syspath_prepend(Path(__file__).with_name("stand_ins"))  # Workers get it too.
    monkeypatch.setitem(sys.modules, "cupy", None)
    del sys.modules["cupy"]
    importlib.import_module("cupy")
    return jobs


def _milliseconds(sdfg):
    """The copy for arguments that overlap does not run."""
    maps = sum(
        isinstance(node, nodes.MapEntry) and not state.sdfg.name.endswith("_untouched")
        for node, state in sdfg.all_nodes_recursive()
    )
    return 1.0 + maps * (1 if is_scheduled(sdfg) else 100)
