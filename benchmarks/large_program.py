"""`tune` on a model of over 1,000 maps, against each pipeline of DaCe that finishes.

Usage: python benchmarks/large_program.py FOLDER. The folder keeps the parsed model and DaCe's
compiled results, which take longest; delete it to make them again. Each pipeline gets 900
seconds of processor time.
"""

import json
import os
import resource
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import dace
import transport
from dace.codegen import compiler
from harness import agree, cold_store, compiled, save
from timing import interleaved
from versus_dace import PIPELINES

from tuner import tune

TRACERS, BUDGET, LIMIT = 21, 208, 900
RIVALS = ("untouched", "fusion", "loops and fusion", "auto_optimize")


def load_model(folder):
    file = folder / "transport.sdfg"
    if not file.exists():
        transport.model(TRACERS).save(str(file))
    return dace.SDFG.from_file(str(file))


def make_rival(folder, name):
    """In a process of its own, which the limit ends."""
    sdfg, start = load_model(folder), time.process_time()
    resource.setrlimit(resource.RLIMIT_CPU, (int(start) + LIMIT, resource.RLIM_INFINITY))
    sys.setrecursionlimit(100_000)  # At the default, `auto_optimize` ends in a RecursionError.
    PIPELINES[name](sdfg)
    seconds = round(time.process_time() - start)
    resource.setrlimit(resource.RLIMIT_CPU, (resource.RLIM_INFINITY,) * 2)
    sdfg.name, sdfg.build_folder = f"rival_{RIVALS.index(name)}", str(folder / name)
    sdfg.compile()
    (folder / f"{name}.json").write_text(json.dumps({"pipeline seconds": seconds}))


def rival(folder, name):
    note = folder / f"{name}.json"
    if not note.exists():
        run = subprocess.run(
            [sys.executable, __file__, folder, name], capture_output=True, text=True
        )
        if run.returncode:
            is_late = run.returncode < 0
            reason = f"stopped after {LIMIT} s" if is_late else run.stderr.splitlines()[-1]
            note.write_text(json.dumps({"failed": reason}))
    return json.loads(note.read_text())


class PeakMemory(threading.Thread):
    """The most that this process and all below it held at once, in samples a second apart."""

    daemon, mebibytes, is_done = True, 0, False

    def run(self):
        while not self.is_done:
            table = subprocess.check_output(["ps", "-eo", "pid=,ppid=,rss="], text=True)
            rows = sorted(tuple(map(int, line.split())) for line in table.splitlines())
            own = {os.getpid()}
            for _ in range(2):
                for pid, parent, _ in rows:
                    own |= {pid} if parent in own else set()
            total = sum(rss for pid, _, rss in rows if pid in own) // 1024
            self.mebibytes = max(self.mebibytes, total)
            time.sleep(1)


def main(folder):
    original, inputs = load_model(folder), transport.inputs(TRACERS)
    rivals = {name: rival(folder, name) for name in RIVALS}
    with cold_store():
        memory = PeakMemory()
        memory.start()
        start = time.perf_counter()
        result = tune(original, inputs, BUDGET)
        seconds, memory.is_done = time.perf_counter() - start, True
        print(result.report, flush=True)
        result.sdfg.save(str(folder / "tuned.sdfg"))
        programs = {"tuned": compiled(dace.SDFG.from_file(str(folder / "tuned.sdfg")))}
        for name in (name for name, row in rivals.items() if "failed" not in row):
            programs[name] = compiler.load_precompiled_sdfg(str(folder / name))
        reference = programs["untouched"]
        right = {name: agree(reference, program, inputs) for name, program in programs.items()}
        times = interleaved(programs, inputs, rounds=7)
        other = transport.inputs(TRACERS, (31, 57, 23))
        right["tuned"] &= agree(reference, programs["tuned"], other)
    for name in times.keys() & rivals.keys():
        rivals[name] |= {"ms": round(times[name], 1), "right": right[name]}
    best = min((name for name in rivals if right.get(name)), key=times.get)
    summary, nodes = result.report.data["summary"], original.all_nodes_recursive()
    figures = {
        "maps": sum(isinstance(node, dace.nodes.MapEntry) for node, _ in nodes),
        "motifs": len(result.report.data["cutouts"]),
        "seconds": round(seconds),
        "phases": {name: round(each) for name, each in summary["phases"].items()},
        "peak MiB": memory.mebibytes,
        "candidates": summary["candidates"],
        "tuned ms": round(times["tuned"], 1),
        "right": right["tuned"],
        "rivals": rivals,
        "baseline": best,
        "speedup": round(times[best] / times["tuned"], 2),
    }
    print(json.dumps(figures, indent=1))
    save("large_program", figures)
    if not right["tuned"]:
        sys.exit("The tuned program gave wrong results.")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    kept = Path(sys.argv[1]).resolve()
    kept.mkdir(parents=True, exist_ok=True)
    make_rival(kept, sys.argv[2]) if sys.argv[2:] else main(kept)
