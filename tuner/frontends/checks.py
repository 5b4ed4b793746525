"""How a compiled program raises an exception: it sets a status, which its caller reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tuner.frontends.spelling import literal
from tuner.frontends.trace import Trace, current
from tuner.frontends.trace_statements import Stop
from tuner.frontends.values import Refusal, Tensor, Text, members, with_members
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Index
from tuner.ir.tree import Assign


def error(kind: type, message: str) -> Any:
    """With the line that is being staged."""
    file, line = current.get().place
    return kind(f"{message} ({Path(file).name}, line {line})")


def check(sizes: Sequence[Index], test: Expr, kind: type, message: str) -> None:
    """The call raises an exception at its end, unless the test holds for every element."""
    trace = current.get()
    if trace.status is not None:
        trace.failures.append(error(kind, message))
        codes = (literal(code, "int32") for code in (0, len(trace.failures)))
        code, status = Tensor(sizes, ex.select(test, *codes)), trace.status.place()
        trace.for_each(sizes, lambda at: Assign(status, code.at(at), ex.MAX), reduced=len(sizes))


def limit(sizes: Sequence[Index], test: Expr) -> None:
    """Python runs the call in place of the program, unless the test holds for every element."""
    trace = current.get()
    check(sizes, test, RuntimeError, "the compiled program cannot serve this call")
    trace.limits += trace.failures[-1:] if trace.status is not None else []


def fail(exception: Any) -> None:
    """The call ends here, and raises that."""
    trace = current.get()
    if trace.status is None:
        raise Refusal(
            "an SDFG cannot raise an exception, and this one depends on more than shapes and "
            "types. Make the check outside the function, or use `jit`"
        )
    trace.failures.append(_for_the_caller(trace, exception))
    status, code = trace.status.place(), literal(len(trace.failures), "int32")
    is_first = ex.predicate(ex.EQUAL, status, literal(0, "int32"))
    trace.emit(Assign(status, ex.select(is_first, code, status)))
    trace.emit(Stop())


def _for_the_caller(trace: Trace, value: Any) -> Any:
    """With each number in a scalar of its own, which is zero unless the exception is raised."""
    if isinstance(value, Text):
        return Text([(_for_the_caller(trace, each), spec) for each, spec in value.parts])
    if (inside := members(value)) is not None:
        return with_members(value, {key: _for_the_caller(trace, v) for key, v in inside.items()})
    if not isinstance(value, Tensor) or value.sizes:
        return value
    own = trace.zeroed_at_start(value.type, "raised")
    own.is_weak = value.is_weak
    trace.emit(Assign(own.place(), value.element))
    return own
