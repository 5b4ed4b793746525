"""Recompute a blur's first pass inside its second, and replay the result on a fresh graph."""

import dace

from tuner import MapFusionTuner, apply_report


@dace.program
def blur(image: dace.float32[800, 1200], out: dace.float32[798, 1198]):
    rows = image[:, :-2] + image[:, 1:-1] + image[:, 2:]
    out[:] = (rows[:-2] + rows[1:-1] + rows[2:]) / 9


report = MapFusionTuner(blur.to_sdfg()).optimize(apply=True)
print(report)

fresh = blur.to_sdfg()
apply_report(fresh, report.path)
fresh.save("blur_tuned.sdfg")
