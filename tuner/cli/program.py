"""From PROGRAM, `--inputs` and `-D` to an SDFG and its arguments, and from `--tuner` to a class."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dace import SDFG

from tuner import dace_quirks
from tuner.api import parsing
from tuner.api.tune import Parsed
from tuner.cli.options import home_expanded
from tuner.engine.inputs import Unguessable, argument_names, check
from tuner.errors import TunerError
from tuner.files import arrays, functions, sdfgs
from tuner.reporting.progress import announce
from tuner.tuners.base import CutoutTuner
from tuner.tuners.checks import check_program


@dataclass(frozen=True)
class ProgramFile:
    file: Path
    #: None for a saved SDFG.
    function: str | None

    @staticmethod
    def named(text: str) -> "ProgramFile":
        file, colon, function = text.rpartition(":")
        if colon and file.lower().endswith(".py"):
            return ProgramFile(home_expanded(file), function)
        return ProgramFile(home_expanded(text), "" if text.lower().endswith(".py") else None)

    def load(
        self, inputs: Path | None, defines: Mapping[str, Any]
    ) -> tuple[Parsed, dict[str, Any]]:
        announce(f"Loading {self.file.name}")
        saved = {} if inputs is None else arrays.read(inputs)
        if self.function is None:
            program = sdfgs.read(self.file)
        else:
            program = functions.read(self.file, self.function)
        names = argument_names(program) if isinstance(program, SDFG) else parsing.names(program)
        sdfg, given = parsing.parse(program, _recased(saved, names) | _recased(defines, names))
        check_program(sdfg)
        return Parsed(sdfg, None if program is sdfg else program), dict(given or {})


@dataclass(frozen=True)
class TunerFile:
    file: Path
    name: str

    @staticmethod
    def named(text: str) -> "TunerFile":
        file, _, name = text.rpartition(":")
        if not file.lower().endswith(".py") or not name:
            raise TunerError(f"--tuner takes FILE.py:CLASS, not '{text}'.")
        return TunerFile(home_expanded(file), name)

    def load(self) -> type[CutoutTuner]:
        found: type[CutoutTuner] = functions.read_class(self.file, self.name, CutoutTuner)
        return found


def _recased(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """A key in another letter case stands for the one name that it can mean."""
    result = {}
    for key, value in values.items():
        meant = [name for name in names if name.lower() == key.lower()]
        rivals = [other for other in values if other.lower() == key.lower()]
        result[meant[0] if len(meant) == len(rivals) == 1 else key] = value
    return result


def prepare_for(sdfg: SDFG, given: Mapping[str, Any] | None) -> None:
    """Bad inputs are refused before anything is announced."""
    if given is not None:
        check(sdfg, given)
    announce(f"Building and timing {sdfg.name}")


@contextlib.contextmanager
def working() -> Iterator[None]:
    """Keep stdout for the result, whatever the user's code and DaCe print."""
    with _stdout_to_stderr(), dace_quirks.quiet():
        try:
            yield
        except Unguessable as error:
            raise TunerError(
                f"Cannot guess {error.what}. Give arrays with --inputs FILE.npz, and numbers "
                "with -D NAME=VALUE."
            ) from None


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Compiled code and child processes write to the descriptor, past `sys.stdout`."""
    with contextlib.ExitStack() as afterwards:
        if sys.__stdout__ is not None:
            saved = os.dup(1)
            afterwards.callback(os.close, saved)
            afterwards.callback(os.dup2, saved, 1)
            afterwards.callback(ctypes.CDLL(None).fflush, None)
            afterwards.callback(sys.__stdout__.flush)
            os.dup2(2, 1)
        with contextlib.redirect_stdout(sys.stderr):
            yield
