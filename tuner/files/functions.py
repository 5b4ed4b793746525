"""Programs and tuners in Python files."""

import contextlib
import difflib
import inspect
import re
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dace import SDFG
from dace.frontend.python.parser import DaceProgram

from tuner.errors import TunerError, describe


def read(path: Path, name: str) -> Any:
    """Import a file, which runs it, and give the function, `@dace.program` or SDFG of that name."""
    module = _run(path)
    if _is_program(found := getattr(module, name, None)):
        return found
    if found is not None:
        raise TunerError(
            f"'{name}' in {path} is a {type(found).__name__}, and not a function or an SDFG."
        )
    names = [
        each
        for each, value in vars(module).items()
        if _is_program(value)
        and (not inspect.isfunction(value) or value.__module__ == module.__name__)
    ]
    listed = f"It has {', '.join(names[:20])}." if names else "It has no functions."
    if not name:
        raise TunerError(f"Name the function to tune, as in {path}:function. {listed}")
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean '{close[0]}'?" if close else listed
    raise TunerError(f"{path} has no function '{name}'. {hint}")


def read_class(path: Path, name: str, base: type) -> Any:
    """The same for a subclass of `base`."""
    module = _run(path)
    own = {
        each: value
        for each, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if name not in own:
        listed = f"It has {', '.join(list(own)[:20])}." if own else "It has none."
        raise TunerError(f"{path} has no {base.__name__} named '{name}'. {listed}")
    return own[name]


def _is_program(value: Any) -> bool:
    return inspect.isfunction(value) or isinstance(value, DaceProgram | SDFG)


def _run(path: Path) -> types.ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise TunerError(f"Cannot read {path}: {error.strerror}.") from None
    file = path.absolute()
    # DaCe names the program, and so its C++ functions, after the module.
    name = re.sub(r"[^A-Za-z0-9]+", "_", path.stem).lstrip("_0123456789") or "program"
    module = types.ModuleType(name)
    module.__file__ = str(file)
    try:
        # A script may change to its own folder, and the command's paths are relative to this one.
        with contextlib.chdir("."), _as_import(module, file):
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        place = f"{error.filename or path}, line {error.lineno or 1}"
        advice = "" if error.lineno else " Save it as UTF-8."
        raise TunerError(f"{place}: {error.msg}.{advice}") from None
    except SystemExit:
        raise TunerError(
            f'{path} exits when it is imported. Put its script under if __name__ == "__main__".'
        ) from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        raise TunerError(f"{path}{''.join(lines[-1:])}: {describe(error):.300}") from None
    return module


@contextlib.contextmanager
def _as_import(module: types.ModuleType, file: Path) -> Iterator[None]:
    """Let the file import its neighbours and its package, but never shadow ours afterwards."""
    root = file.parent
    package: list[str] = []
    while (root / "__init__.py").exists() and root != root.parent:
        package.insert(0, root.name)
        root = root.parent
    module.__package__ = ".".join(package)
    folders, arguments = list(dict.fromkeys(map(str, (root, file.parent)))), sys.argv
    sys.path[:0], sys.argv = folders, [str(file)]
    is_registered = sys.modules.setdefault(module.__name__, module) is module
    try:
        yield
    finally:
        sys.argv = arguments
        for folder in set(folders).intersection(sys.path):
            sys.path.remove(folder)
        if is_registered:
            sys.modules.pop(module.__name__, None)
