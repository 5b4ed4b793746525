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

from tuner import dace_quirks
from tuner.apply.checked import check_calls
from tuner.cutouts.roles import call_fingerprint
from tuner.engine.inputs import Unguessable, no_such_argument
from tuner.errors import TunerError, describe
from tuner.frontends import functions
from tuner.frontends.expressions import Refusal


def parse(program: Any, inputs: Mapping[str, Any] | None) -> tuple[Any, Mapping[str, Any] | None]:
    """The SDFG of a function or a `@dace.program`, and its inputs. Anything else passes through.

    An argument without an annotation of DaCe's takes its type, shape and strides from its input.
    The inputs gain the global arrays that the program reads, and lose what became a constant.
    A plain function keeps Python's meaning, and its numeric defaults join the inputs.
    """
    is_plain = inspect.isfunction(program)
    if is_plain:
        program = dace.program(with_dace_annotations(program))
    if not isinstance(program, DaceProgram):
        return program, inputs
    if not isinstance(inputs, Mapping | None):
        raise TunerError(f"inputs must map argument names to values, not be a {type(inputs)}.")
    given = {name: v for name, v in (inputs or {}).items() if name in program.argnames}
    printed = io.StringIO()  # DaCe prints where parsing failed, and leaves that out of its error.
    try:
        with dace_quirks.quiet(), contextlib.redirect_stdout(printed):
            if is_plain:
                sdfg, defaults = functions.to_sdfg(program, given)
            else:
                sdfg, defaults = program.to_sdfg(**given), {}
    except Refusal as refusal:
        raise TunerError(f"{program.name} cannot be compiled: {refusal}") from None
    except Exception as error:
        _check_names(program, inputs or {})
        found = re.search(r'in File "(.*)", line (\d+)', printed.getvalue())
        place = f" ({found[1]}, line {found[2]})" if found else ""
        why = f"{describe(error):.600}"
        raise TunerError(f"DaCe cannot parse {program.name}{place}: {why}") from error
    print(printed.getvalue(), end="")
    if inputs is None:
        return sdfg, defaults or None
    global_arrays = {n: v for n, v in program.__sdfg_closure__().items() if n in sdfg.arrays}
    constants = given.keys() - set(sdfg.arg_names) - sdfg.symbols.keys()
    return sdfg, global_arrays | defaults | {n: v for n, v in inputs.items() if n not in constants}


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
    return check_calls(parse(program, inputs)[0])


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


def _check_names(program: DaceProgram, inputs: Mapping[str, Any]) -> None:
    """Raise if parsing failed for want of an argument's type."""
    untyped = [
        name
        for name, each in program.signature.parameters.items()
        if name in program.argnames
        and name not in inputs
        and each.default is each.empty
        and (each.annotation is each.empty or name in program.constant_args)
    ]
    if untyped:
        known = names(program)
        for name in [name for name in inputs if name not in known]:
            raise no_such_argument(program.name, name, known)
        listed = ", ".join(f"'{name}'" for name in untyped)
        raise Unguessable(f"the type of {listed}", [*inputs, *untyped])
