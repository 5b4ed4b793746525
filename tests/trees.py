"""Running steps on a program's loop tree, to read the result and to check it against Python."""

import copy
import re
import subprocess
import textwrap
import uuid

import dace
import numpy as np
import pytest
from dace.codegen import codegen
from jitting import differences

import tuner
from tuner.apply.checked import check_calls
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.ir.printing import show
from tuner.measure.toolchain import RUNTIME_HEADERS
from tuner.search.strategies import Point
from tuner.stages.stages import Space
from tuner.transforms import TRANSFORMS
from tuner.transforms.loop_tree import tree_of
from tuner.transforms.tree_steps import run_step

N, M, K = (dace.symbol(name, dace.int64) for name in "NMK")
#: Empty, single, below and above the blocks that the tests ask for.
SIZES = ((1, 1, 1), (2, 3, 2), (7, 5, 3), (19, 37, 23))


def tree(program, *steps, calls=()):
    result = run_step(tree_of(program.to_sdfg(), calls), "normalise", [])
    for step in steps:
        result = run_step(result, *step)
    return result


def refuses(program, step, reason):
    with pytest.raises(Illegal, match=reason):
        tree(program, step)


def printed(program, *steps, calls=()):
    """Without the numbers that keep names apart."""
    return re.sub(r"(?<=[a-z])_\d+(?![a-z\d])", "", show(tree(program, *steps, calls=calls).body))


def lines(text):
    return textwrap.dedent(text).strip()


def lowered(program, *steps, calls=()):
    sdfg = program.to_sdfg()
    sdfg.name += f"_{uuid.uuid4().hex}"
    TRANSFORMS["loop_tree"](Region(sdfg), {"steps": [["normalise", []], *steps], "calls": calls})
    return dace.SDFG.from_json(sdfg.to_json())


def arguments(program, sizes):
    """Whole numbers are subscripts into the smallest size. Square arrays can be factorised."""
    rng, found = np.random.default_rng(0), {}
    for name, desc in program.f.__annotations__.items():
        shape = [int(dace.symbolic.evaluate(size, sizes)) for size in desc.shape]
        if np.issubdtype(desc.dtype.type, np.integer):
            found[name] = rng.integers(0, min(sizes.values()), shape).astype(desc.dtype.type)
        else:
            found[name] = rng.uniform(-1, 1, shape).astype(desc.dtype.type)
            if len(shape) == 2 and desc.shape[0] == desc.shape[1]:
                found[name] += shape[0] * np.eye(shape[0], dtype=desc.dtype.type)
    return found


def rewritten(program, *steps, sizes=SIZES):
    """The printed tree, once its compiled form has matched the Python function at each size."""
    sdfg = lowered(program, *steps)
    assert_matches_python(program, sdfg.compile(), sizes)
    return printed(program, *steps)


def assert_matches_python(program, compiled, sizes):
    taken = compiled.sdfg.arglist().keys()
    for values in sizes:
        symbols = dict(zip("NMK", values, strict=True))
        actual = arguments(program, symbols)
        expected = copy.deepcopy(actual)
        type(program.f)(program.f.__code__, program.f.__globals__ | symbols)(**expected)
        compiled(**actual, **{name: symbols[name] for name in taken & symbols})
        for name, value in expected.items():
            tolerance = 1e-4 if value.dtype == np.float32 else 1e-10
            np.testing.assert_allclose(actual[name], value, tolerance, tolerance, err_msg=name)


def first_tree(program, **sizes):
    return show(Space(program.to_sdfg(), None, sizes, exact=False).build(Point()).tree.body)


def first_candidate(function, size=None, /, **given):
    """Once it has matched Python. It is planned as if every symbol had this `size`."""
    sdfg = tuner.to_sdfg(function, given)
    sizes = dict.fromkeys(sdfg.free_symbols, size) if size else {}
    sdfg = Space(sdfg, None, sizes, exact=False).build(Point()).sdfg
    sdfg.name += f"_{uuid.uuid4().hex}"
    ours, theirs = copy.deepcopy(given), copy.deepcopy(given)
    got, wanted = check_calls(sdfg).compile()(**ours), function(**theirs)
    assert not differences(ours, theirs)
    if wanted is not None:
        assert not differences(np.squeeze(got)[()], np.squeeze(wanted)[()])
    return sdfg


def vectorisation_remarks(sdfg, folder):
    """The compiler's. It leaves the assembly in `unit.s`."""
    code = codegen.generate_code(sdfg)[0].clean_code
    (folder / "unit.cpp").write_text(code.replace('#include "../../include/hash.h"', ""))
    flags = f"-std=c++20 -O3 -fopenmp -fopt-info-vec {dace.Config.get('compiler', 'cpu', 'args')}"
    command = ["c++", *flags.split(), f"-I{RUNTIME_HEADERS}", "-S", "unit.cpp"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
