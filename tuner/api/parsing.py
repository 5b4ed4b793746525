"""From a Python function and a call's arguments to an SDFG."""

import contextlib
import inspect
import io
import re
import types
from collections.abc import Mapping, Sequence
from typing import Any

import dace
from dace.frontend.python.parser import DaceProgram

from tuner import dace_quirks, global_arrays
from tuner.apply.checked import check_calls
from tuner.cutouts.roles import call_fingerprint
from tuner.engine.inputs import Unguessable, no_such_argument
from tuner.errors import TunerError, describe
from tuner.frontends import functions
from tuner.frontends.outside import SpeaksDace
from tuner.frontends.reference import mark_constants
from tuner.frontends.values import Refusal


def parse(program: Any, inputs: Mapping[str, Any] | None) -> tuple[Any, Mapping[str, Any] | None]:
    """The SDFG of a function or a `@dace.program`, and its inputs. Anything else passes through.

    An argument without an annotation of DaCe's takes its type, shape and strides from its input.
    The inputs gain the global arrays that the program reads, and lose what became a constant.
    A plain function keeps Python's meaning, and its numeric defaults join the inputs.
    """
    if not inspect.isfunction(program) and not isinstance(program, DaceProgram):
        return program, inputs
    if not isinstance(inputs, Mapping | None):
        raise TunerError(f"inputs must map argument names to values, not be a {type(inputs)}.")
    if isinstance(program, DaceProgram):
        sdfg, more = _by_dace(program, inputs or {})
    else:
        sdfg, more = _by_staging(program, inputs or {})
    global_arrays.attach(sdfg, more)
    if inputs is None:
        return sdfg, {n: v for n, v in more.items() if n not in global_arrays.among(more)} or None
    constants = set(inspect.signature(getattr(program, "f", program)).parameters)
    constants -= {*sdfg.arg_names, *sdfg.symbols}
    mark_constants(sdfg, {name: inputs[name] for name in constants & inputs.keys()})
    return sdfg, more | {n: v for n, v in inputs.items() if n not in constants}


def _by_staging(
    function: types.FunctionType, inputs: Mapping[str, Any]
) -> tuple[dace.SDFG, dict[str, Any]]:
    annotated = with_dace_annotations(function)
    try:
        with dace_quirks.quiet():
            return functions.to_sdfg(function, annotated.__annotations__, inputs)
    except SpeaksDace:
        return _by_dace(dace.program(annotated), inputs)
    except functions.MissingArguments as missing:
        raise _without_types(dace.program(annotated), inputs, missing.args) from None
    except Refusal as refusal:
        raise TunerError(
            f"{function.__name__} cannot be compiled: {refusal}"
        ) from refusal.__cause__


def _by_dace(program: DaceProgram, inputs: Mapping[str, Any]) -> tuple[dace.SDFG, dict[str, Any]]:
    given = {name: value for name, value in inputs.items() if name in program.argnames}
    printed = io.StringIO()  # DaCe prints where parsing failed, and leaves that out of its error.
    try:
        with dace_quirks.quiet(), contextlib.redirect_stdout(printed):
            sdfg = program.to_sdfg(**given)
    except Exception as error:
        if untyped := _untyped(program, inputs):
            raise _without_types(program, inputs, untyped) from None
        found = re.search(r'in File "(.*)", line (\d+)', printed.getvalue())
        place = f" ({found[1]}, line {found[2]})" if found else ""
        why = f"{describe(error):.600}"
        raise TunerError(f"DaCe cannot parse {program.name}{place}: {why}") from error
    print(printed.getvalue(), end="")
    return sdfg, {n: v for n, v in program.__sdfg_closure__().items() if n in sdfg.arrays}


def parse_for_all(program: Any, sets: Sequence[Any]) -> tuple[Any, list[Any]]:
    """`parse` for several sets of inputs, which must all give the same SDFG."""
    (sdfg, first), *others = (parse(program, inputs) for inputs in sets)
    for number, (other, _) in enumerate(others, 1):
        if other is not sdfg and call_fingerprint(other) != call_fingerprint(sdfg):
            raise TunerError(
                f"inputs[0] and inputs[{number}] give different programs, as an argument without "
                "an annotation has its type, shape or value compiled in. Annotate it, as in "
                'a: dace.float64[N] with N = dace.symbol("N").'
            )
    return sdfg, [first, *(inputs for _, inputs in others)]


def to_sdfg(program: Any, inputs: Mapping[str, Any] | None = None) -> dace.SDFG:
    """The SDFG that `tune` starts from, for `apply_report`, `transfer` and the tuners.

    What it compiles checks each call, as for the result of `tune`.

    :param program: A plain function, which keeps Python's meaning, or a `@dace.program`.
    :param inputs: Examples of the arguments that have no annotation of DaCe's, by name.
    """
    if not inspect.isfunction(program) and not isinstance(program, DaceProgram):
        raise TunerError(f"to_sdfg takes a function, not a {type(program).__name__}.")
    return check_calls(parse(program, inputs or {})[0])


def names(program: Any) -> set[str]:
    """The arguments of a function or a `@dace.program`, and the symbols that it can see."""
    program = dace.program(program) if inspect.isfunction(program) else program
    seen = program.global_vars.values()
    return {*program.argnames, *(each.name for each in seen if isinstance(each, dace.symbol))}


def with_dace_annotations(function: types.FunctionType) -> types.FunctionType:
    """A copy without hints such as `np.ndarray`, which DaCe would take for callbacks."""
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__, copy.__module__ = function.__kwdefaults__, function.__module__
    try:
        hints = inspect.get_annotations(function, eval_str=True)
    except Exception:  # Names that only a type checker imports.
        hints = {}
    copy.__annotations__ = {
        name: hint
        for name, hint in hints.items()
        if isinstance(hint, dace.data.Data | dace.typeclass)
        or (name != "return" and any(hint is each for each in (int, float, dace.compiletime)))
    }
    return copy


def _untyped(program: DaceProgram, inputs: Mapping[str, Any]) -> list[str]:
    return [
        name
        for name, each in program.signature.parameters.items()
        if name in program.argnames
        and name not in inputs
        and each.default is each.empty
        and (each.annotation is each.empty or name in program.constant_args)
    ]


def _without_types(
    program: DaceProgram, inputs: Mapping[str, Any], untyped: Sequence[str]
) -> TunerError:
    known = names(program)
    for name in [name for name in inputs if name not in known]:
        return no_such_argument(program.name, name, known)
    listed = ", ".join(f"'{name}'" for name in untyped)
    return Unguessable(f"the type of {listed}", [*inputs, *untyped])
