"""Written files replace only their own kind, and keep their permissions."""

import os
import stat

import pytest

from tuner.errors import TunerError
from tuner.files import outputs


def is_note(path):
    return path.read_bytes().startswith(b"note")


def test_only_a_file_of_the_same_kind_or_an_empty_one_may_be_replaced(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    link.symlink_to(file)
    outputs.check_kind(file, is_note, "a note")
    for content in (b"", b"note 1"):
        file.write_bytes(content)
        outputs.check_kind(link, is_note, "a note")
    file.write_bytes(b"data")
    os.mkfifo(tmp_path / "pipe")
    for path in (file, link, tmp_path / "pipe", tmp_path):
        with pytest.raises(TunerError, match="exists and is not a note"):
            outputs.check_kind(path, is_note, "a note")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replaced_file_is_never_more_readable_than_before(tmp_path, monkeypatch, mode):
    file, seen, create = tmp_path / "file", [], os.open
    file.write_bytes(b"old")
    file.chmod(mode)

    def watched(*arguments):
        descriptor = create(*arguments)
        seen.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        return descriptor

    monkeypatch.setattr(os, "open", watched)
    outputs.write(file, b"new")
    assert seen == [0o600]
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", mode)
    assert not list(tmp_path.glob(".*"))
