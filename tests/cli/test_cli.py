"""The commands at work."""

import contextlib
import csv
import io
import json
import os
import pty
import shlex
import signal
import subprocess
import termios
from pathlib import Path
from types import SimpleNamespace

import dace
import numpy as np
import pytest
from commands import COMMAND, call, process, refusal, succeeded, value
from programs import scale
from running import ROOT, compiled

from tuner.api import replay
from tuner.cli import main
from tuner.cli.program import ProgramFile
from tuner.cutouts.canonical import fingerprint
from tuner.engine import inputs
from tuner.errors import TunerError
from tuner.files import outputs, sdfgs
from tuner.reporting import report as reports

#: Its atomic sums and temporaries make it several times slower than it needs to be.
MODEL = """import numpy as np

def normalize(x, out):
    length = np.sqrt(np.sum(x * x, axis=1))
    out[:] = x / length[:, None]

def renamed(y, result):
    size = np.sqrt(np.sum(y * y, axis=1))
    result[:] = y / size[:, None]
"""
X = np.random.default_rng(0).random((600, 500), np.float32)
SPACE = "\ufeffBudget: 2.5M\r\nSeed: 1e3\r\n"


def assert_normalizes(path, names=("x", "out")):
    out = np.zeros_like(X)
    compiled(dace.SDFG.from_file(str(path)))(**dict(zip(names, (X, out), strict=True)))
    np.testing.assert_allclose(out, X / np.linalg.norm(X, axis=1)[:, None], rtol=1e-4)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """One run, on files as an editor on another system leaves them."""
    folder = tmp_path_factory.mktemp("run") / "mes données"
    folder.mkdir()
    (folder / "mon modèle.py").write_text("\ufeff" + MODEL, encoding="utf-8", newline="\r\n")
    (folder / "my space.yaml").write_bytes(SPACE.encode())
    np.savez(folder / "my data.npz", X=X.astype(">f4"), Out=np.zeros_like(X))
    program = [f"{folder}/mon modèle.py:normalize", "--inputs", folder / "my data.npz"]
    options = "--space 'my space.yaml' -o 'é/tuned 1.sdfgz' --report out.json --html p.html --json"
    environment = os.environ | {"TUNER_CACHE_DIR": str(folder / "cache é")}
    result = process("run", *program, *shlex.split(options), cwd=folder, env=environment)
    printed = value(result)
    files = {name: Path(path) for name, path in printed.pop("files").items()}
    return SimpleNamespace(folder=folder, arguments=program, printed=printed, **files)


@pytest.mark.slow
def test_run_saves_a_faster_program_with_its_report_and_page(tuned):
    assert tuned.printed == json.loads(tuned.report.read_text())
    assert tuned.printed["summary"]["speedup"] > 1
    assert tuned.printed["summary"]["oracle"].endswith("agreed with the Python function")
    assert tuned.program == tuned.folder / "é" / "tuned 1.sdfgz"
    assert_normalizes(tuned.program)
    assert "normalize" in tuned.html.read_text()
    assert not list(tuned.folder.glob(".*"))


def test_apply_makes_the_same_program_without_a_build(tuned):
    assert value(call("apply", *tuned.arguments, tuned.report, "-o", "a.sdfg", "--json"))["changed"]
    assert fingerprint(sdfgs.read(Path("a.sdfg"))) == fingerprint(sdfgs.read(tuned.program))
    assert value(call("cache", "size", "--json"))["builds"]["programs"] == 0


def test_apply_falls_back_on_the_saved_program(tuned, monkeypatch):
    monkeypatch.setattr(replay, "_was_confirmed", lambda *_: False)
    monkeypatch.setattr(replay, "fault_in", lambda *_: "wrong")
    result = call("apply", *tuned.arguments, tuned.report, "-o", "a.sdfg")
    assert result.returncode == 0 and "saved with the report is used" in result.stderr
    assert_normalizes("a.sdfg")


@pytest.mark.slow
def test_transfer_speeds_up_another_program(tuned):
    np.savez("other.npz", y=X, result=X)
    program = f"{tuned.folder}/mon modèle.py:renamed"
    options = ["--inputs", "other.npz", "-o", "other.sdfg", "--budget", "90s", "--json"]
    assert value(call("transfer", program, tuned.report, *options))["applied"]
    assert_normalizes("other.sdfg", ("y", "result"))


def test_the_views_of_a_report(tuned):
    assert "normalize" in succeeded(call("report", tuned.report))
    assert value(call("report", tuned.report, "--json")) == tuned.printed
    succeeded(call("report", tuned.report, "--html", "a.html", "--csv", "a.csv", "--t4", "a.json"))
    assert Path("a.html").read_text() == tuned.html.read_text()
    assert value(call("report", tuned.report, "--t4")) == json.loads(Path("a.json").read_text())
    printed = succeeded(call("report", tuned.report, "--csv"))
    assert printed == Path("a.csv").read_text()
    candidates = sum(len(cutout["candidates"]) for cutout in tuned.printed["cutouts"])
    assert len(list(csv.DictReader(io.StringIO(printed)))) == candidates


def test_patterns_move_to_another_cache(tuned, monkeypatch):
    with monkeypatch.context() as there:
        there.setenv("TUNER_CACHE_DIR", str(tuned.folder / "cache é"))
        exported = value(call("cache", "export", "patterns.json", "--json"))
    assert exported["patterns"] > 0
    assert value(call("cache", "import", "patterns.json", "--json")) == exported
    assert value(call("cache", "import", "patterns.json", "--json")) == {"patterns": 0}


@pytest.mark.slow
def test_cutouts_have_shares_and_lines_and_their_builds_can_be_pruned():
    Path("model.py").write_text(f"{MODEL}\nprint('chatter')")
    np.savez("data.npz", x=X, out=X)
    arguments = ["cutouts", "model.py:normalize", "--inputs", "data.npz"]
    result = process(*arguments, "--json")
    assert (result.returncode, result.stderr) == (0, "chatter\n")
    found = json.loads(result.stdout)["cutouts"]
    assert sum(cutout["share"] for cutout in found) == pytest.approx(1)
    assert {place["line"] for cutout in found for place in cutout["source"]} == {4, 5}
    assert "model.py:5" in process(*arguments).stdout

    builds = value(call("cache", "size", "--json"))["builds"]
    assert builds["programs"] > len(found)
    assert "Removed 0 programs" in succeeded(call("cache", "prune", "--older-than", "1"))
    assert value(call("cache", "prune", "--json"))["removed"] == builds


@pytest.mark.slow
def test_what_children_and_compiled_code_print_stays_out_of_stdout():
    Path("loud.py").write_text(
        "import ctypes, os, sys\n"
        "os.system('echo child')\n"
        "ctypes.CDLL(None).puts(b'library')\n"
        "print('python', file=sys.__stdout__)\n"
    )
    result = process("cutouts", "loud.py:absent", "--json")
    assert "has no function" in refusal(result)
    assert {"child", "library", "python"} <= set(result.stderr.splitlines())


def test_a_side_effect_is_skipped_with_its_reason():
    sdfg = scale.to_sdfg()
    (tasklet,) = (n for n, _ in sdfg.all_nodes_recursive() if isinstance(n, dace.nodes.Tasklet))
    tasklet.side_effects = True
    sdfg.save("loud.sdfg")
    assert "has side effects" in succeeded(call("cutouts", "loud.sdfg", "-D", "n=1e2"))


@pytest.mark.slow
def test_a_file_of_dace_1_runs():
    legacy = ROOT / "tests" / "fixtures" / "dace-1.0.2.sdfgz"
    found = value(call("cutouts", legacy, "-D", "N=50", "--kind", "State", "--json"))
    assert found["cutouts"]
    assert not found["skipped"]


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, lambda a: a.astype(">f4")], ids=["fortran", "big-endian"]
)
def test_a_plain_function_gets_the_values_of_any_array(convert, tmp_path):
    Path("model.py").write_text(MODEL)
    np.savez("data.npz", x=convert(X), out=convert(X))
    parsed, given = ProgramFile.named("model.py:normalize").load(Path("data.npz"), {})
    sdfg = parsed.sdfg
    buffer = inputs.check(sdfg, given).dataset(sdfg, tmp_path).buffers["x"]
    strides = [4 * int(stride) for stride in sdfg.arrays["x"].strides]
    recorded = np.ndarray(X.shape, "f4", Path(buffer.file).read_bytes(), strides=strides)
    np.testing.assert_array_equal(recorded, X)


@pytest.mark.parametrize(("text", "kind"), [("1e3", "i"), ("1.0e3", "f"), ("1e30", "f")])
def test_an_argument_without_an_annotation_has_the_type_of_its_number(text, kind):
    Path("model.py").write_text("def scale(x, factor):\n    return x * factor\n")
    np.savez("data.npz", x=np.ones(4, np.int64))
    context = main.commands["cutouts"].make_context("cutouts", ["-", "-D", f"factor={text}"])
    parsed, given = ProgramFile.named("model.py:scale").load(
        Path("data.npz"), context.params["defines"]
    )
    sdfg = parsed.sdfg
    factor = inputs.check(sdfg, given).values["factor"]
    assert (factor, factor.dtype.kind) == (float(text), kind)


def test_a_result_that_cannot_be_saved_is_not_lost(monkeypatch):
    def write(path, content):
        if path.suffix == ".sdfg":
            raise TunerError("No room.")
        really_write(path, content)

    really_write = outputs.write
    monkeypatch.setattr(outputs, "write", write)
    scale.to_sdfg().save("scale.sdfg")
    options = ["-D", "N=8", "--budget", "1", "-o", "tuned.sdfg", "--report", "out.json"]
    assert "The result is safe in" in refusal(call("run", "scale.sdfg", *options))
    succeeded(call("report", "out.json"))


@pytest.mark.slow
def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_result():
    Path("model.py").write_text(MODEL)
    np.savez("data.npz", x=X, out=X)
    terminal, stderr = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with subprocess.Popen(
        [*COMMAND, "run", "model.py:normalize", "--inputs", "data.npz", "-o", "t.sdfg", "--json"],
        stdout=subprocess.PIPE,
        stderr=stderr,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        os.close(stderr)
        shown = b""
        with contextlib.suppress(OSError):
            while b" candidates" not in shown:
                shown += os.read(terminal, 4096)
        child.send_signal(signal.SIGINT)
        printed = child.communicate(timeout=300)[0]
    os.close(terminal)
    assert b"Loading model.py" in shown
    assert child.returncode == 130
    assert "interrupted" in str(json.loads(printed)["summary"]["notes"])
    assert_normalizes("t.sdfg")


def test_an_interrupted_transfer_saves_its_result_and_ends_as_interrupted(monkeypatch):
    report = reports.read(ROOT / "tests" / "fixtures" / "report-v1.json")
    report.data["summary"]["notes"].append("interrupted: this is the best program until then")
    monkeypatch.setattr("tuner.transfer", lambda *_, **__: report)
    scale.to_sdfg().save("scale.sdfg")
    assert call("transfer", "scale.sdfg", report.path, "-o", "t.sdfg").returncode == 130
    assert sdfgs.read(Path("t.sdfg")).name == scale.name


@pytest.mark.slow
def test_the_demo():
    printed = succeeded(process("demo", "a folder", "--budget", "30"))
    assert "matches NumPy" in printed
    assert shlex.split(printed.splitlines()[-1])[2] == "a folder/normalize.py:normalize_rows"
    assert [path.name for path in Path().iterdir()] == ["a folder"]


@pytest.mark.slow
def test_the_doctor():
    found = value(call("doctor", "--json"))
    assert {"compiler", "openmp", "blas", "gpu", "mpi", "noise"} <= found.keys()
    assert found["compiler"]["status"] == "ok"
    assert "runs of a" in found["noise"]["detail"]


@pytest.mark.slow
def test_the_doctor_without_a_compiler():
    result = process("doctor", "--json", env=os.environ | {"DACE_compiler_cpu_executable": "none"})
    found = json.loads(result.stdout)
    assert result.returncode == 2
    assert (found["compiler"]["status"], found["noise"]["status"]) == ("failed", "skipped")


def _commands(command=main, path=()):
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, (*path, name))


@pytest.mark.parametrize("path", list(_commands()), ids=" ".join)
def test_help_has_examples_that_parse(path):
    examples = succeeded(call(*path, "--help")).partition("Example")[2].partition("\n\n")[0]
    lines = [shlex.split(line)[1:] for line in examples.splitlines()[1:]]
    assert lines
    for words in (line for line in lines if "--help" not in line):
        command = main
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("example", words)
