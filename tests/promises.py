"""What every result of `tune` promises, checked without this package."""

import pickle
from pathlib import Path

from harness import resized
from running import run_script

WITHOUT_THE_TUNER = """
import copy, pickle, sys
sys.modules["tuner"] = None
import dace
from harness import agree, compiled
original, tuned = (compiled(dace.SDFG.from_file(name)) for name in ("original.sdfg", "tuned.sdfg"))
print([agree(original, tuned, inputs) for inputs in pickle.load(open("calls", "rb"))])
"""


def assert_keeps_promises(original, tuned, inputs):
    """From a file, without this package, one compiled object is right at one size after another."""
    assert tuned.signature() == original.signature()
    original.save("original.sdfg")
    tuned.save("tuned.sdfg")
    calls = [resized(original, inputs, 0.6, 1), inputs, resized(original, inputs, 2.5, 2), inputs]
    Path("calls").write_bytes(pickle.dumps(calls))
    assert run_script(WITHOUT_THE_TUNER).splitlines()[-1] == str([True] * 4)
