"""A tuner's result beside DaCe's pipelines."""

import pytest
from programs import CodeTuner, scale_inputs, slow_scale

from tuner.engine import versus_dace
from tuner.measure.measurer import Measurer
from tuner.reporting.headline import NO_PIPELINE

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]


def test_a_pipeline_that_compiles_to_the_untouched_program_is_not_timed(monkeypatch):
    def noting_the_stage(measurer, requests, effort, stage):
        stages.append(stage)
        return measure(measurer, requests, effort, stage)

    def noting_the_graphs(measurer, subject, graphs):
        changed.extend(graphs)
        return with_other_code(measurer, subject, graphs)

    measure, with_other_code = Measurer.measure, versus_dace._with_other_code
    stages, changed = [], []
    monkeypatch.setattr(Measurer, "measure", noting_the_stage)
    monkeypatch.setattr(versus_dace, "_with_other_code", noting_the_graphs)
    summary = CodeTuner(slow_scale(), scale_inputs()).optimize(3).data["summary"]
    assert changed and not any(stage.startswith("versus") for stage in stages)
    assert summary["over_dace"]["pipeline"] == NO_PIPELINE
    assert summary["over_dace"]["speedup"] == summary["speedup"] > 1
