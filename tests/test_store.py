"""Which outcomes a store keeps, and who can read the cache."""

import os
import stat
from pathlib import Path

import pytest

from tuner.outcome import Outcome
from tuner.store import Store, cache_folder

QUIET, LOADED = (Outcome("ok", None, (ms,), (ms,)) for ms in (1.0, 9.0))


@pytest.mark.parametrize("status", ["timeout", "crashed"])
def test_a_timeout_or_a_crash_counts_for_one_run(status):
    first = Store(Path("store.sqlite"))
    first.put({"unlucky": Outcome(status), "faulty": Outcome("wrong")})
    assert first.get("unlucky") == Outcome(status)
    later = Store(Path("store.sqlite"))
    assert later.get("unlucky") is None and later.get("faulty") == Outcome("wrong")
    later.put({"unlucky": QUIET})
    assert Store(Path("store.sqlite")).get("unlucky") == QUIET


def test_the_first_outcome_stays():
    store = Store(Path("store.sqlite"))
    store.put({"key": LOADED})
    store.put({"key": QUIET})
    assert store.get("key") == LOADED


@pytest.fixture
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_a_new_cache_is_private(open_umask):
    assert mode(cache_folder()) == 0o700


@pytest.mark.parametrize("before", [0o755, 0o775])
def test_an_open_default_cache_becomes_private(monkeypatch, before):
    monkeypatch.delenv("TUNER_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", os.getcwd())
    Path("dace-tuner").mkdir()
    Path("dace-tuner").chmod(before)
    assert cache_folder() == Path("dace-tuner").resolve() and mode("dace-tuner") == 0o700


@pytest.mark.parametrize(
    ("given", "readers"), [(0o755, 0), (0o775, 0o40), (0o2770, 0o44), (0o777, 0o44)]
)
def test_a_folder_of_the_users_keeps_its_mode(monkeypatch, open_umask, given, readers):
    monkeypatch.setenv("TUNER_CACHE_DIR", "mine")
    Path("mine/builds").mkdir(parents=True)
    Path("mine").chmod(given)
    store = Store(cache_folder() / "store.sqlite")
    assert mode("mine") == given
    assert [mode(path) & 0o044 for path in (store.path, "mine/builds")] == [readers] * 2
