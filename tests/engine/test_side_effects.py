"""A program that writes files or sends messages is not run unasked."""

from pathlib import Path

import dace
import pytest
from dace.libraries.comm.nodes.barrier import Barrier

from tuner import MapTilingTuner, TunerError, tune
from tuner.engine.side_effects import refuse_side_effects


def program(code, side_effects, global_code=""):
    sdfg = dace.SDFG("acting")
    sdfg.add_array("a", [40, 40], dace.float64)
    sdfg.append_global_code(global_code)
    state = sdfg.add_state()
    fill = {}, "y = i + j", {"y": dace.Memlet("a[i, j]")}
    state.add_mapped_tasklet("fill", {"i": "0:40", "j": "0:40"}, *fill, external_edges=True)
    last = sdfg.add_state_after(state)
    last.add_tasklet("act", {}, {}, code, dace.Language.CPP, side_effects=side_effects)
    return sdfg


@pytest.mark.slow
def test_a_file_is_written_only_with_consent(monkeypatch):
    log = Path("log").absolute()
    sdfg = program(f'FILE *f = fopen("{log}", "a"); fputs("x", f); fclose(f);', True)
    tuner = MapTilingTuner(sdfg, space={"values": {"tile_i": [8], "tile_j": [8]}})
    for run in (lambda: tune(sdfg), tuner.optimize):
        with pytest.raises(TunerError, match=r"'act' uses fputs.*TUNER_REPEAT_SIDE_EFFECTS=1"):
            run()
    assert not log.exists()
    monkeypatch.setenv("TUNER_REPEAT_SIDE_EFFECTS", "1")
    tuner.optimize(1)
    assert log.read_text().startswith("xx")


@pytest.mark.parametrize(
    ("code", "declared", "global_code", "cause"),
    [
        ('std::ofstream("out") << 1;', None, "", "ofstream"),
        ("MPI_Barrier(MPI_COMM_WORLD);", None, "", "MPI_Barrier"),
        ("note();", None, "void note() { write(3, 0, 0); }", "global code uses write"),
        ("if (ready()) { publish(1); }", True, "void publish(int); bool ready();", "calls publish"),
        ("note();", True, "void note() { publish(); }", "calls publish"),
        ("__state->queue.push(1);", True, "", "calls push"),
        ("std::putc(120, log);", None, "", "uses putc"),
        ('std::remove("old");', None, "", "uses remove"),
        ("std::raise(2);", True, "", "calls std::raise"),
        ("issue_order();", True, "", "calls issue_order"),
    ],
)
def test_output_and_unknown_calls_are_refused(code, declared, global_code, cause):
    with pytest.raises(TunerError, match=cause):
        refuse_side_effects(program(code, declared, global_code))


def test_a_library_node_that_communicates_is_refused():
    sdfg = program("", False)
    sdfg.start_block.add_node(Barrier("wait"))
    with pytest.raises(TunerError, match="'wait' is a Barrier"):
        refuse_side_effects(sdfg)


@pytest.mark.parametrize(
    ("code", "declared"),
    [
        ("cudaDeviceSynchronize(); std::chrono::steady_clock::now().time_since_epoch();", True),
        ('if (!isfinite(sqrtf(2))) { fprintf(stderr, "send(it)"); abort(); } // write(2)', True),
        ('printf("step"); throw std::runtime_error("no");', True),
        ("lookup(3);", None),
        ("std::remove(first, last, 3); queue.remove(3);", None),
        ("write(3, 0, 0);", False),
    ],
)
def test_what_stays_within_the_worker_is_accepted(code, declared):
    assert refuse_side_effects(program(code, declared)) is None
