"""How often a tuner applies something when all its candidates are the same machine code."""

import dace
from dace.properties import CodeBlock
from harness import cold_store, save

from tuner import CutoutTuner

RUNS = 20
N = dace.symbol("N", dace.int64)


@dace.program
def add(a: dace.float64[N], b: dace.float64[N], out: dace.float64[N]):
    out[:] = a + b


class SameTuner(CutoutTuner):
    """An unused variable makes the graphs differ, so that each one is built and measured."""

    def space(self, cutout):
        return list(range(16))

    def rewrite(self, region, config):
        (tasklet,) = (n for n, _ in region.nodes() if isinstance(n, dace.nodes.Tasklet))
        tasklet.code = CodeBlock(f"unused = {config}\n{tasklet.code.as_string}")


def main():
    applied = winners = 0
    for run in range(RUNS):
        with cold_store():
            size = (1_000, 30_000, 1_000_000, 4_000_000)[run % 4]
            report = SameTuner(add.to_sdfg(), {"N": size}).optimize(apply=True)
        (cutout,) = report.data["cutouts"]
        assert [candidate["status"] for candidate in cutout["candidates"]] == ["ok"] * 17
        winners += cutout["winner"] is not None
        applied += bool(report.data["applied"])
    results = {"runs": RUNS, "reached the whole-program check": winners, "applied": applied}
    print(results)
    save("false_gains", results)


if __name__ == "__main__":
    main()
