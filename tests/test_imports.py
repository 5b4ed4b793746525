"""The public names load when they are used."""

import subprocess
import sys

import tuner


def test_help_imports_neither_dace_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "tuner.cli", "run", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split()[-1] for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"dace", "numpy"}


def test_every_public_name_loads():
    assert all(callable(getattr(tuner, name)) for name in tuner.__all__)
    assert not hasattr(tuner, "misspelt")
