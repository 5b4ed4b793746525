"""Programs and arrays as people bring them, and outputs that never cost an existing file."""

import codecs
import gzip
import io
import json
import os
import pickle
import resource
import sys
import zipfile
from pathlib import Path

import dace
import numpy as np
import pytest
from dace.sdfg.state import LoopRegion
from programs import smooth
from running import ROOT, compiled

from tuner import TunerError
from tuner.cutouts.canonical import fingerprint
from tuner.files import arrays, functions, limits, outputs, sdfgs


@pytest.fixture(scope="module")
def sdfg():
    return smooth.to_sdfg()


@pytest.fixture(scope="module")
def text(sdfg):
    return json.dumps(json.loads(sdfgs.content(sdfg, compressed=False)), indent=1)


def written(content, name="mein Modèle.sdfg"):
    Path(name).write_bytes(content)
    return Path(name)


class Trap:
    """Unpickling it makes a folder."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"\n  {text}\n\n".encode(),
        lambda text: gzip.compress(codecs.BOM_UTF8 + text.encode()),
    ],
)
def test_an_sdfg_reads_the_same_however_it_was_saved(sdfg, text, save):
    assert fingerprint(sdfgs.read(written(save(text)))) == fingerprint(sdfg)


@pytest.mark.parametrize("compressed", [False, True])
def test_dace_and_we_read_each_others_files(sdfg, compressed):
    sdfg.save("theirs", compress=compressed)
    ours = written(sdfgs.content(sdfg, compressed=compressed))
    assert fingerprint(sdfgs.read(Path("theirs"))) == fingerprint(sdfg)
    assert fingerprint(dace.SDFG.from_file(str(ours))) == fingerprint(sdfg)


def test_a_file_of_dace_1_keeps_its_meaning():
    """A map calls a nested SDFG on one row of each array, and a loop adds up columns."""
    legacy = sdfgs.read(ROOT / "tests" / "fixtures" / "dace-1.0.2.sdfgz")
    assert any(isinstance(block, LoopRegion) for block in legacy.nodes())
    a, b = np.arange(25.0).reshape(5, 5).copy(), np.ones((5, 5))
    compiled(legacy)(a=a, b=b, N=5)
    np.testing.assert_allclose(b[1:], 2 * a[1:] + np.arange(5))
    np.testing.assert_allclose(b[0], 1 + 2 * a.sum(axis=0))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda data: gzip.compress(data)[:-200], "cut off"),
        (lambda data: pickle.dumps(Trap()), "is a pickle"),
        (lambda data: gzip.compress(pickle.dumps(Trap())), "is a pickle"),
        (lambda data: pickle.dumps(Trap(), protocol=0), "not an SDFG"),
        (lambda data: b'{"format_version": 1}', "looks like a report"),
        (lambda data: b'{"type": "SDFG"}', "cannot load"),
        (lambda data: data.replace(b'"Tasklet"', b'"Novelty"'), "cannot load.*Novelty"),
        (lambda data: b'{"a":' * 201 + b"1" + b"}" * 201, "more than 200 levels"),
        (lambda data: b'{"a":' + b"[" * 10**6, "more than 200 levels"),
    ],
)
def test_a_bad_sdfg_is_refused_and_never_unpickled(text, spoil, message):
    with pytest.raises(TunerError, match=message):
        sdfgs.read(written(spoil(text.encode())))
    assert not Path("unpickled").exists()


def test_the_size_limit_holds_before_and_after_decompression(monkeypatch):
    huge = written(b"{" * 300)
    os.truncate(huge, limits.PROGRAM_BYTES + 1)
    with pytest.raises(TunerError, match="more than 1 GiB"):
        sdfgs.read(huge)
    monkeypatch.setattr(limits, "PROGRAM_BYTES", 2**21)
    with pytest.raises(TunerError, match="more than 2 MiB"):
        sdfgs.read(written(gzip.compress(b"{" + b" " * 2**23 + b"}")))


def archive(save=np.savez, *unnamed, **named):
    buffer = io.BytesIO()
    save(buffer, *unnamed, **named)
    return buffer.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_keep_their_values_and_layout(save):
    a = np.asfortranarray(np.arange(6.0).reshape(2, 3).astype(">f8"))
    found = arrays.read(written(archive(save, a=a, N=3), "données.NPZ"))
    np.testing.assert_array_equal(found["a"], a)
    assert found["a"].flags.f_contiguous
    assert isinstance(found["N"], np.integer) and found["N"] == 3


def other_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr("data.pkl", pickle.dumps(Trap()))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (archive(a=np.array([Trap()])), "'a'.*never unpickled"),
        (pickle.dumps(Trap()), "not a .npz"),
        (other_zip(), "'data.pkl'.*not an array"),
        (archive(np.save, np.ones(3)), "not a .npz.*np.savez"),
        (archive(np.savez, np.ones(3)), "have no names"),
        (archive(a="text"), "must hold numbers"),
        (archive(a=np.ones(99))[:400], "cut off"),
        (archive(a=np.ones(99)).replace(b"\xf0\x3f", b"\xf0\x40", 9), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrays_are_refused_and_never_unpickled(content, message):
    with pytest.raises(TunerError, match=message):
        arrays.read(written(content))
    assert not Path("unpickled").exists()


def test_arrays_beyond_the_memory_are_refused_unread(monkeypatch):
    path = written(archive(np.savez_compressed, a=np.zeros(10**6)))
    monkeypatch.setattr(os, "sysconf", lambda name: 4096)
    with pytest.raises(TunerError, match=r"7\.63 MiB.*a third of its memory"):
        arrays.read(path)


def test_a_python_file_sees_its_package_and_leaves_no_trace():
    Path("weather_model").mkdir()
    written(b"", "weather_model/__init__.py")
    written(b"FACTOR = 3", "weather_model/constants.py")
    source = (
        "from .constants import FACTOR\r\n"
        "def triple(x):\r\n    return FACTOR * x  # größer\r\n"
        "if __name__ == '__main__':\r\n    raise SystemExit\r\n"
    )
    path, before = written(source.encode("utf-8-sig"), "weather_model/json.py"), list(sys.path)
    assert functions.read(path, "triple")(2) == 6
    assert sys.path == before and sys.modules["json"] is json


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("def smooth(a): pass", "smoth", "no function 'smoth'. Did you mean 'smooth'"),
        ("from os.path import join\ndef smooth(a): pass", "", r"p\.py:function\. It has smooth\."),
        ("N = 3", "N", "not a function"),
        ("\ndef f(:", "f", "line 2"),
        ("\n\nimport no_such_package", "f", "line 3: ModuleNotFoundError"),
        ("raise SystemExit(0)", "f", "exits when it is imported"),
    ],
)
def test_a_bad_python_file(source, name, message):
    with pytest.raises(TunerError, match=message):
        functions.read(written(source.encode(), "p.py"), name)


def test_a_python_file_in_utf_16_is_refused_with_the_cause():
    with pytest.raises(TunerError, match="Save it as UTF-8"):
        functions.read(written("def f(a): pass".encode("utf-16"), "p.py"), "f")


def test_a_python_file_cannot_move_the_outputs_to_another_folder():
    here = Path.cwd()
    functions.read(written(b"import os\nos.chdir('..')\ndef f(a): pass", "p.py"), "f")
    assert Path.cwd() == here


def test_an_output_is_never_an_input_under_another_name():
    source = written(b"mine", "a.sdfg")
    Path("soft.sdfg").symlink_to(source)
    Path("hard.sdfg").hardlink_to(source)
    for name in ("soft.sdfg", "hard.sdfg", "new/../a.sdfg", source.absolute()):
        with pytest.raises(TunerError, match="also an input"):
            outputs.check([Path(name)], [source])
    with pytest.raises(TunerError, match="also another output"):
        outputs.check([Path("b"), Path("./b")], [source])


def test_an_output_must_be_a_writable_file():
    os.mkfifo("pipe")
    for name in (".", "pipe", written(b"") / "below"):
        with pytest.raises(TunerError, match="Cannot write"):
            outputs.check([Path(name)], [])


def test_a_write_follows_links_and_keeps_permissions():
    target = written(b"old")
    target.chmod(0o640)
    Path("link").symlink_to(target)
    outputs.write(Path("link"), b"new")
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o640)


def test_a_write_that_runs_out_of_room_keeps_the_old_file():
    target, before = written(b"old"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        with pytest.raises(TunerError, match="Cannot write"):
            outputs.write(target, bytes(2000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert list(Path().iterdir()) == [target] and target.read_bytes() == b"old"
