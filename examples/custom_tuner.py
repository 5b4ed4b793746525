"""A tuner of your own: OpenMP chunk sizes for a map whose iterations differ in cost."""

import dace

from tuner import CutoutTuner, Illegal, apply_report

N = dace.symbol("N", dace.int64)


class ChunkTuner(CutoutTuner):
    def space(self, cutout):
        return [1, 8, 64]

    def rewrite(self, region, config):
        scope = region.map_entry.map
        if scope.schedule == dace.ScheduleType.Sequential:
            raise Illegal("the map does not run in parallel")
        scope.omp_schedule = dace.OMPScheduleType.Dynamic
        scope.omp_chunk_size = config


@dace.program
def lower_triangle(a: dace.float64[N, N], out: dace.float64[N, N]):
    for i in dace.map[0:N]:
        for j in dace.map[0:i]:
            out[i, j] = a[i, j] ** 1.5


report = ChunkTuner(lower_triangle.to_sdfg(), inputs={"N": 600}).optimize(apply=True)
print(report)
apply_report(lower_triangle.to_sdfg(), report.path, tuners=[ChunkTuner])
