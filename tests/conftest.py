import os
import tempfile

import pytest

# Tests run side by side, and threads that spin at a barrier would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True, scope="session")
def own_machine_lock(tmp_path_factory):
    """No test depends on a quiet machine, so each process takes its turns alone."""
    os.environ["TMPDIR"] = tempfile.tempdir = str(tmp_path_factory.mktemp("tmp"))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own folder, store and build cache."""
    work = tmp_path / "work"
    work.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("TUNER_CACHE_DIR", str(tmp_path / "cache"))
