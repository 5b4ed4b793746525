"""The examples, as scripts without a `__main__` guard, with no venv on PATH."""

import json
import os
import sys
from pathlib import Path

import pytest
from gpu_builds import needs_nvcc
from running import ROOT, run_script

EXAMPLES = [
    pytest.param(path, id=path.stem, marks=[needs_nvcc] if "gpu" in path.stem else [])
    for path in sorted((ROOT / "examples").glob("*.py"))
]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES)
def test_example(example):
    folders = os.environ["PATH"].split(os.pathsep)
    path = os.pathsep.join(folder for folder in folders if not folder.startswith(sys.prefix))
    output = run_script(example.read_text(), PATH=path)
    report = json.loads(Path(output.partition("Report: ")[2].splitlines()[0]).read_text())
    statuses = [c["status"] for cutout in report["cutouts"] for c in cutout["candidates"]]
    assert len(statuses) > 1
    assert set(statuses) == {"built" if "gpu" in example.stem else "ok"}
