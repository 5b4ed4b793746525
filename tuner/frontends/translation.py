"""Runs DaCe's front end with our parser in its place, for a plain function and its helpers."""

import contextlib
import inspect
import io
import threading
from collections.abc import Mapping
from typing import Any
from unittest import mock

import sympy
from dace import SDFG
from dace.frontend.python import astutils, newast
from dace.frontend.python.parser import DaceProgram

from tuner.frontends import library, ordering, syntax
from tuner.frontends import operands as ops
from tuner.frontends.expressions import Refusal
from tuner.frontends.findings import Findings, ParseAgain, ParseAttempt
from tuner.frontends.parser import PythonParser, current_function

# DaCe has no hooks for any of this, so its names are replaced while a function is parsed.
_generate, _read, _DaceParser = (
    DaceProgram._generate_pdp,
    astutils.function_to_ast,
    newast.ProgramVisitor,
)
_one_at_a_time = threading.RLock()


def translate(program: DaceProgram, arguments: Mapping[str, Any], simplify: bool | None) -> SDFG:
    """The SDFG of a plain function. A `@dace.program` that it calls keeps DaCe's meaning."""

    def generate(called: DaceProgram, args: Any, kwargs: Any, simplify: Any = None) -> Any:
        # DaCe wraps a plain helper in a program that ignores its type hints.
        is_helper = called.ignore_type_hints and newast.ProgramVisitor is PythonParser
        if called is program or is_helper:
            return _generate_mended(called, args, kwargs, simplify)
        with mock.patch.object(newast, "ProgramVisitor", _DaceParser):
            return _generate(called, args, kwargs, simplify)

    with (
        _one_at_a_time,
        library.translations(PythonParser),
        ordering.reads_before_writes(),
        mock.patch.object(DaceProgram, "_generate_pdp", generate),
    ):
        return program.to_sdfg(**arguments, simplify=simplify)


def _generate_mended(program: DaceProgram, args: Any, kwargs: Any, simplify: Any) -> Any:
    def read(function: Any) -> Any:
        tree, *origin = _read(function)
        return (syntax.Prepare().visit(tree) if function is program.f else tree), *origin

    given = dict(zip(program.argnames, args, strict=False)) | kwargs
    weak = {
        name
        for name, value in given.items()
        if ops.is_python_number(value) or isinstance(value, sympy.Basic) or ops.is_weak(value)
    }
    for name, parameter in inspect.signature(program.f).parameters.items():
        if not program.ignore_type_hints and parameter.annotation is not parameter.empty:
            weak.discard(name)
            if any(parameter.annotation is each for each in (int, float)):
                weak.add(name)
    findings = Findings()
    with (
        mock.patch.object(newast, "ProgramVisitor", PythonParser),
        mock.patch.object(astutils, "function_to_ast", read),
    ):
        while True:
            function = ParseAttempt(findings, weak)
            token, printed = current_function.set(function), io.StringIO()
            try:
                with contextlib.redirect_stdout(printed):
                    return _generate(program, args, kwargs, simplify)
            except ParseAgain:
                continue
            except Exception as error:
                if isinstance(error, Refusal) or not function.clipped:
                    print(printed.getvalue(), end="")
                    raise
                findings.unclipped |= function.clipped & {function.line} or function.clipped
            finally:
                current_function.reset(token)
