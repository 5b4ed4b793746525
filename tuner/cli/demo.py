"""`dace-tune demo`."""

import contextlib
import io
import shlex
import tempfile
import uuid
from pathlib import Path
from typing import Any

import click

from tuner.cli import options
from tuner.cli.printing import show
from tuner.errors import TunerError

_PROGRAM = b'''"""The program of `dace-tune demo`."""

import numpy as np


def normalize_rows(x, out):
    length = np.sqrt(np.sum(x * x, axis=1))
    out[:] = x / length[:, None]
'''


@click.command()
@click.argument("folder", type=options.FILE, default="dace-tune-demo", metavar="[FOLDER]")
@options.budget("1m")
@options.as_json
def demo(folder: Path, budget: float | None, as_json: bool) -> None:
    """Tune a small NumPy function, and check the result.

    The function, its inputs, the tuned program, the report and its page go into FOLDER, by default
    dace-tune-demo.

    \b
    Example:
      dace-tune demo --budget 20
    """
    import numpy as np

    from tuner.api.tune import tune
    from tuner.cli import results
    from tuner.cli.program import ProgramFile, prepare_for, working
    from tuner.files import functions, outputs
    from tuner.reporting.progress import announce

    names = ("normalize.py", "inputs.npz", "tuned.sdfg", "report.json", "report.html")
    file, inputs, output, report, html = paths = [folder / name for name in names]
    is_ours = file.is_file() and file.read_bytes() == _PROGRAM
    if not is_ours and (taken := [path for path in paths if path.exists()]):
        raise TunerError(f"The demo would overwrite {taken[0]}. Give it another folder.")
    outputs.check([file, inputs], [])
    results.check(output, report, html, [file, inputs])
    x, archive = np.random.default_rng(0).random((2000, 600), np.float32), io.BytesIO()
    np.savez(archive, x=x, out=np.zeros_like(x))
    outputs.check_kind(inputs, lambda path: _holds(path, x), "the demo's inputs")
    outputs.write(file, _PROGRAM)
    outputs.write(inputs, archive.getvalue())

    with working():
        parsed, given = ProgramFile(file, "normalize_rows").load(inputs, {})
        prepare_for(parsed.sdfg, given)
        result = tune(parsed, given, budget or 60, report_path=report)
        saved = results.save(result.sdfg, result.report, output, report, html)
        announce("Checking the saved program against NumPy")
        expected, actual = np.zeros_like(x), np.zeros_like(x)
        functions.read(file, "normalize_rows")(x, expected)
        _call(output, x=x, out=actual)
    if not np.allclose(actual, expected, rtol=1e-4, atol=0):
        raise TunerError(f"{output} gives other results than NumPy.")
    text, value = saved.described()
    command = ["dace-tune", "run", f"{file}:normalize_rows", "--inputs", str(inputs)]
    command += ["-o", str(output), "--html", str(html)]
    text += f"\nThe tuned program matches NumPy. To do the same yourself:\n  {shlex.join(command)}"
    show(text, value, as_json=as_json)
    saved.exit_unless_done()


def _holds(path: Path, x: Any) -> bool:
    from tuner.files import arrays

    with contextlib.suppress(TunerError):
        found = arrays.read(path)
        return found.keys() == {"x", "out"} and found["x"].tobytes() == x.tobytes()
    return False


def _call(saved: Path, **arguments: Any) -> None:
    """Compile and run a saved program with DaCe alone, as its user would."""
    from tuner.files import sdfgs

    sdfg = sdfgs.read(saved)
    with tempfile.TemporaryDirectory() as folder:
        sdfg.name, sdfg.build_folder = f"demo_{uuid.uuid4().hex}", folder
        sdfg(**arguments)
