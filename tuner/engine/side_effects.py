"""Refuse a program that acts on the world outside its arguments, as tuning runs it many times."""

import math
import os
import re
from collections.abc import Iterator

import numpy as np
from dace import SDFG, nodes

from tuner.errors import TunerError

_CONSENT = "TUNER_REPEAT_SIDE_EFFECTS"

_COMMENT_OR_TEXT = re.compile(r'//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"')
#: What is printed goes to the worker's log, and is thrown away.
_OUTPUT = re.compile(
    r"\b(?:(?:std::)?(?:o?fstream|filesystem)\b|MPI_[A-Z][a-z_]+(?=\s*\()"
    r"|(?:v?fw?printf|fputw?s|f?putw?c|fwrite)(?=\s*\()(?![^;]*\bstd(?:out|err)\b)"
    r"|(?:p?write|dprintf|send|sendto|sendmsg|system|popen|unlink|rename|mkdir)(?=\s*\()"
    r"|(?<![.>])remove(?=\s*\([^,;]*;))"
)
_CALL = re.compile(r"((?:\w+::)*[A-Za-z_]\w*)\s*\(")
#: A function, a macro, a lambda, or an object of the standard library.
_DEFINITION = re.compile(
    r"(\w+)\s*\([^(){};]*\)[\w\s]*\{|#define\s+(\w+)|(\w+)\s*=\s*\[|std::[\w:]+(?:<.*?>)?\s+(\w+)\("
)
_HARMLESS = re.compile(
    r"(std::(?!f(re)?open$|remove$|raise$|s?rand$)|dace::|cuda|hip|omp_|__|DACE_|u?int\d*(_t)?$|float\d*$).*"
    r"|if|elif|for|while|switch|return|catch|and|or|not|in|range|sizeof|alignof|decltype|constexpr"
    r"|bool|char|long|double|void|size_t|abs|min|max|fmin|fmax|round|new|delete|malloc|calloc|free"
    r"|assert|static_assert|abort|_?exit|printf|puts|s?n?printf|fprintf|fputs|f?putc|fwrite|fflush"
    r"|mem(cpy|move|set|cmp)|clock|clock_gettime|now|count|time_since_epoch|size|data|get|reset|resize"
    r"|c_str|what"
)


def refuse_side_effects(sdfg: SDFG) -> None:
    if os.environ.get(_CONSENT) != "1" and (effect := next(_effects(sdfg), None)):
        raise TunerError(
            f"{sdfg.name} has side effects: {effect}. Tuning would repeat them hundreds of times. "
            f"Tune the computation without them, or set {_CONSENT}=1 if repeating does no harm."
        )


def _effects(program: SDFG) -> Iterator[str]:
    """Code that writes files or sends messages, whether or not it says so; and code that declares
    side effects and calls a function of which nothing is known."""
    for sdfg in program.all_sdfgs_recursive():
        blocks = [*sdfg.global_code.values(), *sdfg.init_code.values(), *sdfg.exit_code.values()]
        shared = _bare(*(block.as_string for block in blocks))
        if output := _OUTPUT.search(shared):
            yield f"its global code uses {output[0]}"
        for node in (node for state in sdfg.states() for node in state.nodes()):
            if isinstance(node, nodes.Tasklet) and node.side_effects is not False:
                blocks = [node.code, node.code_global, node.code_init, node.code_exit]
                code = _bare(*(block.as_string for block in blocks))
                if output := _OUTPUT.search(code):
                    yield f"'{node.label}' uses {output[0]}"
                elif node.side_effects:
                    yield from (f"'{node.label}' calls {n}" for n in _unknown_calls(code, shared))
            elif isinstance(node, nodes.LibraryNode) and _declares_effects(node, sdfg):
                yield f"'{node.label}' is a {type(node).__name__}"


def _declares_effects(node: nodes.LibraryNode, sdfg: SDFG) -> bool:
    """DaCe's thread barriers and its base class for generated code claim them as a precaution."""
    is_precaution = type(node).has_side_effects.__module__.startswith("dace.libraries.standard")
    return node.has_side_effects(sdfg) and not is_precaution


def _bare(*codes: str | None) -> str:
    return _COMMENT_OR_TEXT.sub(" ", "\n".join(filter(None, codes)))


def _unknown_calls(code: str, shared: str) -> list[str]:
    """Those of the global code count too, if the tasklet calls a function that it defines."""
    names = _calls(code) - _defined(code)
    if names & _defined(shared):
        names = (names | _calls(shared)) - _defined(shared)
    return sorted(names)


def _calls(code: str) -> set[str]:
    return {n for n in _CALL.findall(code) if not _HARMLESS.fullmatch(n) and not _is_math(n)}


def _defined(code: str) -> set[str]:
    return {name for names in _DEFINITION.findall(code) for name in names}


def _is_math(name: str) -> bool:
    is_ufunc = isinstance(vars(np).get(name), np.ufunc)
    return is_ufunc or name in vars(math) or name.removesuffix("f") in vars(math)
