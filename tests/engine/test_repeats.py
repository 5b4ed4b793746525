"""The work of `optimize`, `transfer` and `apply_report` as a program grows or is edited."""

import collections
import copy
import cProfile
import pstats

import dace
import pytest
import repeats
import workloads
from programs import SLOW, CodeTuner, M, N, f64, smooth
from running import assert_same, random_inputs

from tuner import Illegal, MapFusionTuner, apply_report, dace_quirks, transfer
from tuner.apply import recipe
from tuner.apply.comparison import Verdict
from tuner.apply.confirm import RecordedProgram
from tuner.apply.guard import ALL_TRANSFORMS
from tuner.cutouts.analysis_cache import AnalysisCache
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.regions import Region, address_of, top_level_maps
from tuner.engine import division
from tuner.engine.explain import changes
from tuner.engine.tasks.proposed import ProposedTask
from tuner.measure import measurer as measuring
from tuner.measure.builder import Builder
from tuner.patterns import partition
from tuner.search import significance

pytestmark = pytest.mark.slow

SMALL = repeats.MOTIFS[:1]


def maps(sdfg):
    return [n for n, _ in sdfg.all_nodes_recursive() if isinstance(n, dace.nodes.MapEntry)]


@pytest.fixture
def everything_gains(monkeypatch):
    """Candidates are still built, checked and run, but no verdict hangs on a clock."""
    monkeypatch.setattr(significance, "GAIN_RATIO", float("inf"))
    monkeypatch.setattr(significance, "is_likely_gain", lambda ratios: True)
    monkeypatch.setattr(RecordedProgram, "confirm", lambda *_: Verdict(None, 2.0, (2.0, 2.0)))


@pytest.fixture(autouse=True)
def small_giants(monkeypatch):
    """A state with more than five maps is divided, which keeps the programs here small."""
    monkeypatch.setattr(partition, "is_large", lambda sdfg: True)
    monkeypatch.setattr(division, "MOST_WEIGHT", 5)


def calls(run, monkeypatch):
    """Python's function calls apart from DaCe's code generation, and what `run` returned."""
    profile, build = cProfile.Profile(), Builder.build

    def uncounted(self, jobs):
        profile.disable()
        try:
            return build(self, jobs)
        finally:
            profile.enable()

    with monkeypatch.context() as patch:
        patch.setattr(Builder, "build", uncounted)
        result = profile.runcall(run)
    stats = pstats.Stats(profile).stats
    return collections.Counter({key: entry[1] for key, entry in stats.items()}), result


@pytest.mark.usefixtures("everything_gains")
@pytest.mark.parametrize("one_state", [False, True])
def test_more_repeats_cost_no_candidates_and_only_their_share_of_work(one_state, monkeypatch):
    tuner = MapFusionTuner(repeats.program(1, motifs=SMALL), {"N": 8})
    tuner.optimize(1)
    # As for a large program, the report lists the code before and after, and not after each step.
    monkeypatch.setattr(changes, "is_large", lambda sdfg, most=None: most is None)
    work, reports = [], []
    for count in (3, 15):
        sdfg = repeats.program(count, one_state=one_state, motifs=SMALL)
        counted, report = calls(lambda s=sdfg: transfer(s, tuner, measurements=1), monkeypatch)
        assert len(maps(sdfg)) == count
        assert [len(cutout["occurrences"]) for cutout in report.data["cutouts"]] == [count]
        work.append(counted)
        reports.append(report.data["summary"]["candidates"])
    assert reports[0] == reports[1]
    # What is quadratic grows 25 times, and at least to the 225 pairs of repeats.
    faster = {key: n for key, n in work[1].items() if n > 8 * work[0][key] + 100}
    assert not faster

    original = repeats.program(15, one_state=one_state, motifs=SMALL)
    apply_report(replayed := copy.deepcopy(original), report.path)
    assert fingerprint(replayed) == fingerprint(sdfg)
    if one_state:
        assert_same(original, sdfg, random_inputs(sdfg, N=5))


@pytest.mark.usefixtures("everything_gains")
@pytest.mark.parametrize("how", ["optimize", "transfer"])
def test_the_code_for_each_slice_of_an_array_is_measured_once(how):
    def model(count):
        return repeats.program(count, one_state=True, tracers=True, motifs=repeats.MOTIFS[5:6])

    sdfg = model(4)
    if how == "optimize":
        report = MapFusionTuner(sdfg, {"N": 8}).optimize(1, apply=True)
    else:
        report = transfer(sdfg, MapFusionTuner(model(1), {"N": 8}), k=2, measurements=1)
    assert len(report.data["cutouts"][0]["occurrences"]) == 4
    assert not any(" (round" not in cutout["label"] for cutout in report.data["cutouts"][1:])
    left = [sorted(entry.label for entry in maps(state)) for state in sdfg.states()]
    assert len(left) == 4 and len(left[0]) < 6
    # The two halves of the motif differ in their arithmetic, so the labels tell them apart.
    assert left == left[:1] * 4
    assert_same(model(4), sdfg, random_inputs(sdfg, N=5))


@pytest.mark.usefixtures("everything_gains")
def test_a_combination_that_wins_is_the_same_in_each_slice(monkeypatch):
    def ranked(task):
        """What these two have in common treats the halves of the motif differently."""
        configs = MapFusionTuner.space(tuner, task.cutouts[0])
        return [(configs[3], 0.5), (configs[2], 0.6)]

    sdfg = repeats.program(4, one_state=True, tracers=True, motifs=repeats.MOTIFS[5:6])
    tuner = MapFusionTuner(sdfg, {"N": 8})
    monkeypatch.setattr(ProposedTask, "ranked", ranked)
    monkeypatch.setattr(ProposedTask, "winning_entry", lambda t, _: [*t._made.values()][-1][1])
    tuner.optimize(1, apply=True)
    left = [sorted(entry.label for entry in maps(state)) for state in sdfg.states()]
    assert len(left[0]) == 4 and left == left[:1] * 4


class Picky(CodeTuner):
    """Its rewrite is illegal at some places of the program, which no cutout shows."""

    rewrites = 0

    def rewrite(self, region, config):
        self.rewrites += 1
        super().rewrite(region, config)
        if region.sdfg.name != "cutout" and int(region.state.label.split("_")[-1]) % 2:
            raise Illegal("not here")


def slow_chain(count):
    sdfg = dace.SDFG("chain")
    for index in range(count + 1):
        sdfg.add_array(f"a{index}", [N], f64)
    state = None
    for index in range(count):
        label = f"step_{index}"
        state = sdfg.add_state(label) if state is None else sdfg.add_state_after(state, label)
        ends = {"x": dace.Memlet(f"a{index}[i]")}, {"y": dace.Memlet(f"a{index + 1}[i]")}
        state.add_mapped_tasklet(
            "m",
            {"i": "0:N"},
            ends[0],
            SLOW,
            ends[1],
            language=dace.Language.CPP,
            external_edges=True,
        )
    return sdfg


@pytest.mark.usefixtures("everything_gains")
def test_refusals_are_collected_in_one_pass_and_leave_nothing_behind():
    tuner = Picky(sdfg := slow_chain(12), {"N": 8})
    report = tuner.optimize(1, apply=True)
    slow = [
        any("spin" in n.code.as_string for n in state.nodes() if isinstance(n, dace.nodes.Tasklet))
        for state in sdfg.states()
    ]
    assert slow == [False, True] * 6
    assert sum("not here" in note for note in report.data["summary"]["notes"]) == 6
    assert tuner.rewrites <= 12 + 6 + 6 + 10


@pytest.mark.usefixtures("everything_gains")
def test_a_call_that_passes_one_array_twice_is_not_fused():
    @dace.program
    def calls_in_place(a: f64[N, M], c: f64[N, M], q: f64[2, N, M]):
        smooth(a, c)
        smooth(c, c)
        smooth(q[0], q[1])
        smooth(q[1], q[1])

    original = calls_in_place.to_sdfg(simplify=False)
    for node, state in original.all_nodes_recursive():
        if isinstance(node, dace.nodes.NestedSDFG) and state.sdfg is original:
            node.no_inline = True
    original.simplify()
    tuner = MapFusionTuner(smooth.to_sdfg(), {"N": 8, "M": 6})
    report = transfer(sdfg := copy.deepcopy(original), tuner, k=1, measurements=1)
    assert sum("unaliased" in note for note in report.data["summary"]["notes"]) == 2
    assert len(maps(sdfg)) < len(maps(original))
    assert_same(original, sdfg, random_inputs(sdfg, N=7, M=5))


def test_a_result_that_another_state_reads_stays_although_earlier_steps_ran():
    sdfg = repeats.program(3, motifs=SMALL)
    first, _, last = sdfg.states()
    late = sdfg.add_state_after(last)
    late.add_nedge(late.add_read("a_2_0"), late.add_write("q"), dace.Memlet("a_2_0"))

    def step(state):
        config = [n for n, e in enumerate(top_level_maps(state)) if e.label == "make_a"]
        return recipe.Step("fuse_on_the_fly", address_of(Region(state)), config)

    with pytest.raises(Illegal, match="'a_2_0' is needed after"):
        recipe.replay(sdfg, [step(first), step(last)], ALL_TRANSFORMS)
    assert "a_0_0" not in sdfg.arrays and "a_2_0" in sdfg.arrays


@pytest.mark.parametrize("name", sorted(workloads.WORKLOADS)[:4])
def test_the_fast_searches_give_what_dace_gives(name):
    parsed = workloads.WORKLOADS[name][0].to_sdfg()
    for sdfg in (parsed, repeats.program(2, one_state=True)):
        for state in sdfg.states():
            ours, theirs = (
                dace_quirks.concurrent_parts(state),
                dace.sdfg.concurrent_subgraphs(state),
            )
            assert [part.nodes() for part in ours] == [part.nodes() for part in theirs]
            assert AnalysisCache(sdfg).symbols(state) == state.defined_symbols()
            for entry in top_level_maps(state):
                assert dace_quirks.scope_nodes(state, entry) == state.scope_subgraph(entry).nodes()


@pytest.mark.usefixtures("everything_gains")
@pytest.mark.parametrize(("how", "one_state"), [("optimize", True), ("transfer", False)])
def test_after_an_edit_only_the_changed_kernel_is_built_and_timed(how, one_state, monkeypatch):
    teacher = MapFusionTuner(repeats.program(1, motifs=SMALL), {"N": 8})
    built, timed = [], []
    build, run = Builder.build, measuring.Measurer._run_all

    def building(self, jobs):
        before, kernels = self.built, build(self, [job for job in jobs if not job.alone])
        built.append(self.built - before)
        return build(self, jobs) if len(kernels) < len(jobs) else kernels

    def running(self, batches, effort):
        timed.extend(subject for subject, _ in batches if not subject.whole)
        return run(self, batches, effort)

    def tune(motifs):
        sdfg = repeats.program(2, one_state=one_state, motifs=motifs)
        if how == "optimize":
            return MapFusionTuner(sdfg, {"N": 8}).optimize(1)
        return transfer(sdfg, teacher, measurements=1)

    tune(repeats.MOTIFS[:2])
    monkeypatch.setattr(Builder, "build", building)
    monkeypatch.setattr(measuring.Measurer, "_run_all", running)
    edited = copy.deepcopy(repeats.MOTIFS[:2])
    edited[0][1] = ("b", [("a", 0)], "0.0125 * x0")
    report = tune(edited)
    (changed,) = {subject.original or subject.sdfg for subject in timed}
    assert "0.0125" in changed.generate_code()[0].clean_code
    assert len(report.data["cutouts"]) == 2 and sum(built) == len(timed[0].kernels)
