"""Pruning the build cache, also while it is in use."""

import gc
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from programs import CodeTuner, scale, scale_inputs

from tuner.measure import cache
from tuner.measure.cache import Amount, BuildCache
from tuner.measure.kernel import Usage
from tuner.measure.runner import Runner
from tuner.store import cache_folder

FOLDER = Path("builds")


def publish(builds, *keys):
    Path("library").write_bytes(bytes(1000))
    builds.publish(Path("library"), dict.fromkeys(keys))


def test_what_a_living_run_has_used_is_spared():
    for keys in (["a", "b"], ["c"]):
        publish(BuildCache(FOLDER), *keys)
    running = BuildCache(FOLDER)
    library = Path(running.kernel("a", ()).library)
    publish(running, "d")
    assert cache.size(FOLDER) == Amount(4, 3000)
    assert cache.prune(FOLDER) == Amount(1, 1000)
    assert library.exists() and "d" in running and "c" not in running
    del running
    assert cache.prune(FOLDER) == Amount(3, 2000)


def test_a_library_that_is_cut_off_is_built_again():
    builds = BuildCache(FOLDER)
    publish(builds, "a")
    library = Path(builds.kernel("a", ()).library)
    os.truncate(library, 500)
    assert "a" not in builds
    publish(builds, "a")
    assert "a" in builds and library.stat().st_size == 1000


def test_age_counts_from_the_last_use():
    builds = BuildCache(FOLDER)
    publish(builds, "old")
    builds.publish(Path("library"), {"used": Usage(32, 0)})
    for key in ("old", "used"):
        os.utime(FOLDER / f"{key}.so", (time.time() - 7200,) * 2)
    assert "used" in builds
    del builds
    assert cache.prune(FOLDER, 3600) == Amount(1, 1000)
    assert BuildCache(FOLDER).kernel("used", ()).usage == Usage(32, 0)


def test_a_killed_run_holds_nothing():
    publish(BuildCache(FOLDER), "a")
    code = (
        "import os, pathlib; from tuner.measure.cache import BuildCache\n"
        "builds = BuildCache(pathlib.Path('builds')); assert 'a' in builds; os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert list((FOLDER / "runs").iterdir())
    assert cache.prune(FOLDER).programs == 1
    assert not list((FOLDER / "runs").iterdir())


@pytest.mark.slow
def test_a_tuning_survives_a_prune_before_each_of_its_runs(monkeypatch):
    builds, call = cache_folder() / "builds", Runner.call

    def prune_first(self, *request):
        cache.prune(builds)
        return call(self, *request)

    monkeypatch.setattr(Runner, "call", prune_first)
    tuner = CodeTuner(scale.to_sdfg(), scale_inputs(), {"sum": "y = x + x;"})
    (cutout,) = tuner.optimize(2).data["cutouts"]
    assert [candidate["status"] for candidate in cutout["candidates"]] == ["ok", "ok"]
    del tuner
    gc.collect()
    assert cache.prune(builds).programs >= 3
