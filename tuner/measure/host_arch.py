"""Processor architectures, as the C++ compiler names them after `-march=`."""

import functools
import os
import re
import subprocess

from tuner.errors import TunerError

#: The macros of extensions that a compiler uses unasked. Firmware often turns others off.
_EXTENSION = re.compile(
    r"#define (__(?:AVX|S?SSE|FMA|BMI|F16C|LZCNT|POPCNT|MOVBE|GFNI|XOP|TBM|APX|ARM_FEATURE)\w*) "
)


def check(compiler: str, name: object) -> None:
    if not isinstance(name, str) or name == "native" or _extensions(compiler, name) is None:
        raise TunerError(
            f'host_arch must name a processor that {compiler} has a -march for, such as "znver3" '
            f'or "x86-64-v3", not {name!r}.'
        )


def runs_here(compiler: str, name: str) -> bool:
    needed, present = _extensions(compiler, name), _extensions(compiler, "native")
    return needed is not None and present is not None and needed <= present


def of_this_machine(compiler: str) -> str | None:
    """What `-march=native` stands for; None if the compiler has no name that fits."""
    plan = _ask(compiler, "-march=native", "-###") or ""
    names = re.findall(r'(?:-march=|"-target-cpu" ")([\w.+-]+)', plan)
    return next((n for n in names if n != "native" and runs_here(compiler, n)), None)


def _extensions(compiler: str, name: str) -> set[str] | None:
    macros = _ask(compiler, f"-march={name}", "-dM")
    return None if macros is None else set(_EXTENSION.findall(macros))


@functools.cache
def _ask(compiler: str, *flags: str) -> str | None:
    command = [compiler, *flags, "-E", "-x", "c++", os.devnull]
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    except ValueError:
        return None
    return None if result.returncode else result.stdout + result.stderr
