"""`tune` on programs that it takes motif by motif."""

from pathlib import Path

import dace
import pytest
import transport
from models import blur, chain, edited_blur, model
from programs import N, f64
from promises import assert_keeps_promises
from running import assert_same, random_inputs

from tuner import apply_report, tune
from tuner.apply.comparison import Verdict
from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.regions import Region
from tuner.engine.floor import Floor
from tuner.engine.tasks.staged import StagedTask
from tuner.measure import machine
from tuner.measure.runner import Runner
from tuner.patterns import partition

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("graph_route_only", "one_thread")]


@pytest.fixture
def anything_is_large(monkeypatch):
    monkeypatch.setattr(partition, "_LARGE", 10)
    splits = partition.splits
    monkeypatch.setattr(partition, "splits", lambda sdfg: splits(sdfg, above=10))


def run(sdfg, **options):
    return tune(sdfg, {"N": 400}, **{"budget": 3000, "candidates": 3} | options)


def test_a_model_is_tuned_once_for_each_motif_and_keeps_its_promises():
    original, inputs = transport.model(2), transport.inputs(2, (24, 24, 20))
    result = tune(original, inputs, budget=3000, candidates=3)
    data = result.report.data
    assert [[o["execution_count"] for o in c["occurrences"]] for c in data["cutouts"]] == [
        [2, 2]
    ] * 10
    assert {Path(cutout["source"]["file"]).name for cutout in data["cutouts"]} == {"transport.py"}
    assert data["summary"]["candidates"] <= 30 and len(data["patterns"]) == 10
    winners = [cutout for cutout in data["cutouts"] if cutout["winner"]]
    assert (
        len(data["applied"][-1]["config"]["places"]) == 2 * len(winners) == 2 * len(data["gains"])
    )
    assert winners and data["changes"]
    assert_keeps_promises(original, result.sdfg, inputs)
    apply_report(original, result.report.path)
    assert fingerprint(original) == fingerprint(result.sdfg)


def test_after_an_edit_only_the_changed_motif_is_searched(anything_is_large):
    def tried(report):
        return {c["source"]["line"]: len(c["candidates"]) for c in report.data["cutouts"]}

    same, old, new = (p.f.__code__.co_firstlineno + 2 for p in (chain, blur, edited_blur))
    first = tried(run(model(), candidates=None).report)
    again = tried(run(model(edited_blur), candidates=None).report)
    assert first.keys() == {same, old} and again.keys() == {same, new}
    # The unchanged motif, its winner for both branches, and DaCe's pipelines if they were close.
    assert again[same] <= 6 < min(first[same], again[new])


def test_motifs_are_timed_cold_if_the_other_fields_fill_the_cache(anything_is_large, monkeypatch):
    one_field, loaded, load = 400 * 400 * 8, [], Runner.call

    def call(runner, request, *arguments):
        if request == "load":
            loaded.append((arguments[0].bytes_on_host // one_field, arguments[1] > 0))
        return load(runner, request, *arguments)

    monkeypatch.setattr(Runner, "call", call)
    monkeypatch.setattr(machine, "last_cache_bytes", lambda: one_field)
    run(model(), candidates=2)
    assert {(1, True), (3, False)} <= set(loaded) and (3, True) not in loaded


def test_motifs_that_differ_in_a_constant_try_only_the_first_ones_winner(anything_is_large):
    original = model(rates=(0.5, 0.25, 0.125))
    result = run(original, candidates=5, patterns=False)
    chains = [c for c in result.report.data["cutouts"] if len(c["occurrences"]) == 1]
    points = [
        {c["key"].removesuffix(" at any size") for c in each["candidates"][1:]} for each in chains
    ]
    first, second, searched = sorted(points, key=len)
    assert len(first) == 1 and first == second < searched
    assert len(result.report.data["patterns"]) == 2
    assert_same(original, result.sdfg, *(random_inputs(original, N=n) for n in (400, 7)))


def test_a_motif_that_spoils_the_whole_program_is_left_out(anything_is_large, monkeypatch):
    confirm, line = (
        RecordedProgram.confirm,
        (blur.f.__code__.co_filename, blur.f.__code__.co_firstlineno + 2),
    )

    def refuse_blur(program, tuned, *rest):
        functions = [each for each in tuned.all_sdfgs_recursive() if each.name.startswith("motif")]
        if any(line in Region(each).source_lines() for each in functions):
            return Verdict("on the whole program: wrong")
        return confirm(program, tuned, *rest)

    monkeypatch.setattr(RecordedProgram, "confirm", refuse_blur)
    # DaCe's pipeline would fuse both motifs, and so beat a result that holds only one.
    monkeypatch.setattr(Floor, "apply", lambda *_: [])
    # The tasklets of these two have no source lines.
    data = run(model(), space={"tuners": {"exclude": ["loop_tree", "fuse_tiles"]}}).report.data
    winners = [cutout["source"]["line"] for cutout in data["cutouts"] if cutout["winner"]]
    assert winners == [chain.f.__code__.co_firstlineno + 2]
    assert any("wrong" in note for note in data["summary"]["notes"])


def test_ctrl_c_keeps_the_first_confirmed_result(anything_is_large, monkeypatch):
    propose = StagedTask.propose

    def interrupt(task, *rest):
        if task.batches:
            raise KeyboardInterrupt
        return propose(task, *rest)

    monkeypatch.setattr(StagedTask, "propose", interrupt)
    original = model()
    result = run(original, candidates=None)
    assert "interrupted" in str(result.report) and result.report.data["applied"]
    assert_same(original, result.sdfg, random_inputs(original, N=400))


def test_a_budget_too_short_says_so(anything_is_large):
    result = run(model(), budget=0.01)
    assert "nothing was tried: the budget of 0.01 s ran out" in str(result.report)
    assert fingerprint(result.sdfg) == fingerprint(model())


def test_a_motif_whose_first_repeat_never_runs_is_recorded_at_another(anything_is_large):
    @dace.program
    def branches(a: f64[N, N], b: f64[N, N], flag: dace.int64):
        if flag > 0:
            chain(a, 0.5)
            blur(a)
        else:
            chain(b, 0.5)
            edited_blur(b)

    inputs = random_inputs(branches.to_sdfg(), N=50) | {"flag": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partition, "MOST_WEIGHT", 14)
        data = tune(branches, inputs, budget=3000, candidates=1).report.data
    counts = [[o["execution_count"] for o in c["occurrences"]] for c in data["cutouts"]]
    assert sorted(counts) == [[0, 1], [1]]
    assert [each["reason"] for each in data["skipped"]] == ["it never ran on these inputs"]


def test_a_space_keeps_an_excluded_motif_as_it_is(anything_is_large):
    line = blur.f.__code__.co_firstlineno + 2
    data = run(model(), space={"regions": {"exclude": [{"lines": line}]}}).report.data
    assert [cutout["source"]["line"] != line for cutout in data["cutouts"]] == [True]
    assert [each["reason"] for each in data["skipped"]] == ["the space leaves it out"] * 3
