"""Patterns: what they advise, how they are stored and shared, and what `tune` does with them."""

import contextlib
import dataclasses
import json
import sqlite3
from pathlib import Path

import dace
import numpy as np
import pytest
from programs import M, N, f64
from running import FIXTURES, assert_same, random_inputs

from tuner import (
    CutoutTuner,
    TunerError,
    dace_quirks,
    export_patterns,
    import_patterns,
    tune,
)
from tuner.cutouts.regions import Region
from tuner.cutouts.traits import similarity, traits
from tuner.outcome import Outcome
from tuner.patterns import library
from tuner.patterns.advice import Advice
from tuner.patterns.pattern import Choice, Pattern
from tuner.patterns.reading import parse
from tuner.patterns.setting import Setting, without_names
from tuner.search.strategies import Point
from tuner.stages.stages import GRAPH, Space
from tuner.store import Store, cache_folder

LIBRARY = FIXTURES / "patterns-v1.json"
P, Q = dace.symbol("P", dace.int64), dace.symbol("Q", dace.int64)


@dace.program
def smooth(a: f64[N, M], b: f64[N, M]):
    t = (a * a + 1.0) * a - 2.0
    b[1:-1] = (t[2:] + t[:-2]) * 0.5


@dace.program
def renamed(x: f64[P, Q], y: f64[P, Q]):
    z = (x * x + 3.0) * x - 5.0
    y[1:-1] = (z[2:] + z[:-2]) * 0.25


@dace.program
def similar(x: f64[P, Q], y: f64[P, Q]):
    z = (x * x + 3.0) * x - 5.0
    y[2:-2] = (z[4:] + z[:-4]) * 0.25 + x[2:-2]


@dace.program
def unrelated(a: dace.float32[N, M, 3], s: dace.float32[N]):
    s[:] = np.sum(a, axis=(1, 2))


def setting(program, size=10**6):
    return Setting(traits(Region(program.to_sdfg())), size, "cpu", "this machine")


def answers(program, point):
    space = Space(program.to_sdfg(), None, dict.fromkeys("NMPQ", 500), exact=False)
    space.routes = (GRAPH,)
    with dace_quirks.quiet():
        space.build(point)
    return {knob.kind: answer for knob, answer in point.answers.items()}


def pattern_of(program, **wanted):
    point = Point(wanted)
    assert answers(program, point).items() >= wanted.items() and point.departures == wanted
    choices = tuple(Choice.of(k, a, is_settled=True) for k, a in point.answers.items())
    return Pattern(setting(program), choices, 0.5, 1.5, 120)


def stored():
    return library.stored(Store(cache_folder() / "store.sqlite"))


@pytest.mark.slow
def test_traits_ignore_names_and_numbers():
    own = setting(smooth).traits
    alike = [similarity(own, setting(p).traits) for p in (renamed, similar, unrelated)]
    assert alike[0] == 1 > alike[1] > 0.7 and alike[2] < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("program", [renamed, similar])
def test_the_nearest_winner_is_tried_first(program):
    patterns = [pattern_of(unrelated, prepare=False), pattern_of(smooth, recompute="none")]
    first = Advice(patterns, setting(program, size=10**8), 120).points(3)[0]
    found = answers(program, first)
    assert found["recompute"] == "none" and found["prepare"] is True


@pytest.mark.slow
def test_a_distant_program_lends_its_answers_for_regions_but_not_its_starting_point():
    pattern = pattern_of(smooth, recompute="none")
    (start,) = (c for c in pattern_of(smooth, start="auto_optimize").choices if c.kind == "start")
    choices = tuple(start if choice.kind == "start" else choice for choice in pattern.choices)
    pattern = dataclasses.replace(pattern, choices=choices)
    here = setting(renamed, size=10**8)
    distant = dict(here.traits) | {"loop": round(1.5 * sum(here.traits.values()))}
    near, far = (
        answers(renamed, Advice([pattern], each, 120).points(1)[0])
        for each in (here, dataclasses.replace(here, traits=distant))
    )
    assert near["start"] == "auto_optimize"
    assert far["start"] is None and far["recompute"] == "none"


def test_a_winner_is_trusted_only_for_the_same_code_size_and_machine():
    pattern, here = pattern_of(smooth, recompute="none"), setting(renamed)
    assert Advice([pattern], here, 120).own is pattern
    others = [setting(similar), setting(renamed, 10**8), dataclasses.replace(here, machine="other")]
    assert [Advice([pattern], each, 120).own for each in others] == [None] * 3
    assert Advice([pattern], dataclasses.replace(here, device="gpu"), 120).points(3) == []


@pytest.mark.slow
@pytest.mark.usefixtures("one_thread")
def test_tune_keeps_its_winner_and_a_report_transfers_it():
    first = tune(smooth, {"N": 500, "M": 500}, 3000, candidates=3)
    (pattern,) = stored()
    assert first.report.data["patterns"] == [pattern.to_json()]
    assert first.report.data["summary"]["candidates"] <= 3

    target = similar.to_sdfg()
    report = CutoutTuner.transfer(target, first.report.path, k=1, inputs={"P": 600, "Q": 400})
    assert report.data["applied"] and stored() == [pattern]
    calls = [random_inputs(target, P=p, Q=q) for p, q in [(600, 400), (7, 5)]]
    assert_same(similar.to_sdfg(), target, *calls)


@pytest.mark.slow
@pytest.mark.usefixtures("graph_route_only")
def test_an_imported_pattern_leads_the_search_unless_it_is_turned_off():
    def first_key(**options):
        result = tune(similar, {"P": 50, "Q": 50}, 3000, candidates=2, **options)
        return result.report.data["cutouts"][0]["candidates"][1]["key"]

    assert import_patterns(LIBRARY) == 2
    assert first_key(patterns=False) == "{}" and len(stored()) == 2
    assert json.loads(first_key())["recompute"] == "none" and len(stored()) == 3


def test_libraries_merge_to_the_same_file_in_any_order(monkeypatch):
    better, other = parse(json.loads(LIBRARY.read_text())["patterns"], "the fixture")
    worse = dataclasses.replace(better, budget=1)
    for name, patterns in {"ann": [worse, other], "bob": [better]}.items():
        monkeypatch.setenv("TUNER_CACHE_DIR", name)
        library.keep(Store(cache_folder() / "store.sqlite"), patterns)
    for file, order in {"one.json": ("ann", "bob"), "twö x.json": ("bob", "ann")}.items():
        for name in order:
            monkeypatch.setenv("TUNER_CACHE_DIR", name)
            count = export_patterns(file)
        assert count == 2 and Path(file).read_text() == Path("one.json").read_text()
    assert [import_patterns("one.json") for _ in range(2)] == [1, 0]
    assert better in stored()


def test_a_library_with_a_byte_order_mark_and_crlf_reads_the_same():
    Path("windows.json").write_bytes(b"\xef\xbb\xbf" + LIBRARY.read_bytes().replace(b"\n", b"\r\n"))
    assert [import_patterns("windows.json"), import_patterns(LIBRARY)] == [2, 0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:300], "not a whole"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 4'), "format 4"),
        (lambda text: text.replace('"rank": 0', '"rank": -1', 1), "damaged pattern 1"),
        (lambda text: text.replace('"speedup": 2.0', '"speedup": NaN'), "NaN"),
        (lambda text: "[" * 10**5, "not a whole"),
        (lambda text: '{"notes": "mine"}', "not a pattern library"),
    ],
)
def test_a_damaged_library_is_neither_imported_nor_overwritten(damage, message):
    text = damage(LIBRARY.read_text())
    Path("library.json").write_text(text)
    for call in (import_patterns, export_patterns):
        with pytest.raises(TunerError, match=message):
            call("library.json")
    assert stored() == [] and Path("library.json").read_text() == text


@pytest.mark.parametrize(("version", "count"), [(1, 0), (2, 1), (3, 1), (4, 1)])
def test_each_store_format_opens_and_takes_patterns(version, count):
    with contextlib.closing(sqlite3.connect(cache_folder() / "store.sqlite")) as database:
        database.executescript((FIXTURES / f"store-v{version}.sql").read_text())
    assert len(stored()) == count
    assert import_patterns(LIBRARY) == (1 if version == 2 else 2)
    store = Store(cache_folder() / "store.sqlite")
    assert store.get("timed") == Outcome("ok", None, (1.0, 1.5), (2.0, 3.0), "0a1b2c3d4e5f")


@pytest.mark.slow
def test_an_edit_reopens_the_knobs_of_the_whole_program():
    pattern, point = pattern_of(smooth, recompute="none"), Point({"recompute": "none"})
    answers(smooth, point)
    same, edited = (Advice([pattern], setting(p), 120) for p in (renamed, similar))
    assert all(map(same.is_settled, point.answers))
    assert {edited.is_settled(knob) == bool(knob.traits) for knob in point.answers} == {True}
    assert {bool(knob.traits) for knob in point.answers} == {True, False}


@pytest.mark.slow
def test_a_pattern_of_another_release_hides_no_default():
    def with_former_default(choice):
        return dataclasses.replace(choice, value=0) if choice.kind == "fuse rows" else choice

    found = pattern_of(smooth, recompute="none")
    current = dataclasses.replace(found, choices=tuple(map(with_former_default, found.choices)))
    earlier = dataclasses.replace(current, release="earlier", budget=9000)
    advice = Advice([earlier], setting(smooth), 120)
    first, second, _ = advice.points(3)
    default = answers(smooth, Point())
    assert answers(smooth, Advice([current], setting(smooth), 120).points(3)[0])["fuse rows"] == 0
    assert answers(smooth, first).items() >= {"recompute": "none", "fuse rows": 8}.items()
    assert answers(smooth, second) == default
    assert not advice.lead and not any(map(advice.is_settled, first.answers))
    assert library.merged([current, earlier]) == [current]


def test_a_users_functions_nodes_and_types_leave_no_name_in_a_pattern():
    public = {"exp": 1, "*": 2, "loop": 1, "map of rank 2": 1, "read float32[[0], []]": 1}
    private = {"secret_flux": 2, "SecretSolver": 1, "write secret_cell[[0]]": 1}
    assert without_names(public | private) == public | {"call": 3, "write other[[0]]": 1}
    fields = json.loads(LIBRARY.read_text())["patterns"][0]
    fields["setting"]["traits"] |= private
    fields["choices"][-1]["traits"] |= private
    file = {
        "format": library.FORMAT,
        "format_version": 1,
        "patterns": [fields | {"name": "secret"}],
    }
    Path("old.json").write_text(json.dumps(file))
    assert export_patterns("old.json") == 1
    assert "secret" not in Path("old.json").read_text().lower()
