"""Two ways to compare a rewritten loop tree with the tree that it was made from.

The interpreter is quick. It notices a subscript out of bounds, a value that was never written,
a name out of scope or a race, and it runs each SIMD loop backwards. The compiler is slow, and
covers the C++ text, the runtime and real threads.
"""

import cmath
import functools
import importlib.resources
import itertools
import math
import os
import random
import subprocess

import emulation
import numpy as np
from tree_reader import ARGUMENTS

from tuner.analysis.overflow import FITS
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.cpp import shape_of
from tuner.ir.cpu import CpuFunction
from tuner.ir.cuda_host import HostFunction
from tuner.ir.expressions import Cast, Index, Literal, Load, Variable
from tuner.ir.subscripts import CHECKED, IS_VALID
from tuner.ir.tree import Assign, If, Loop, Schedule, Team, While
from tuner.measure import device, nvcc
from tuner.measure.toolchain import Toolchain
from tuner.transforms.loops.selects import BLEND, EAGER
from tuner.transforms.loops.speculate import DIFFERS

#: Values of `N` and `M`. The compiled ones fill several blocks, and a product gets threads.
SIZES = ((0, 2), (1, 0), (2, 1), (3, 3), (8, 2))
COMPILED_SIZES = (*SIZES, (75, 1))
_THREADS, _TOLERANCE, _HUGE = 3, 1e-8, 1e100
_IN_PYTHON = {
    ex.SELECT: "({1} if {0} else {2})",
    ex.AND: "({0} and {1})",
    ex.OR: "({0} or {1})",
    ex.NOT: "(not {0})",
    ex.MODULO: "({0} % {1})",
    ex.POWER: "({0} ** {1})",
    "sqrt({0})": "({0} ** 0.5)",
    "::sqrtf({0})": "({0} ** 0.5)",
    "dace::complex128({0}, {1})": "complex({0}, {1})",
    "(dace::math::ipow({0}, 2))": "({0} ** 2)",
    "conj({0})": "({0}).conjugate()",
    "tuner_runtime::magnitude({0}, {1})": "math.hypot({0}, {1})",
    "exp({0})": "cmath.exp({0})",
    **{f"::{name}({{0}})": f"math.{name}({{0}})" for name in ("fabs", "exp", "sin", "cos")},
    **{
        f"{std}{part}({{0}})": f"({{0}}).{part}"
        for std in ("", "std::")
        for part in ("real", "imag")
    },
    "({0} & {1})": "(bool({0}) & bool({1}))",
    "({0} | {1})": "(bool({0}) | bool({1}))",
    "tuner_runtime::threads()": str(_THREADS),
    "tuner_runtime::shielded::exp({0})": "math.exp({0})",
    "tuner_runtime::shielded::pow({0}, {1})": "({0} ** {1})",
    FITS: "(-2 ** {1} <= {0} < 2 ** {1})",
    ex.LIKELY: "({0})",
    ex.RISING: "({0})",
    ex.DISTINCT: "({0})",
    IS_VALID: "(-{1} <= {0} < {1})",
    CHECKED: "({0} % {1} if -{1} <= {0} < {1} else 0)",
    DIFFERS: "({0} != {1})",
    "tuner_runtime::small_power({0}, {1})": "({0} ** {1})",
    BLEND: "({2}, {1})[bool({0})]",
    EAGER[ex.SELECT]: "({2}, {1})[bool({0})]",
}


class Race(Exception):
    """A thread writes an element that another one uses."""


class _Private(dict):
    """What one thread has written to a shared array."""

    def __init__(self, shared):
        self.shared, self.used = shared, set()

    def __missing__(self, at):
        self.used.add(at)
        return self.shared[at]


def _on_threads(parts, run, *arrays):
    views = [[_Private(array) for array in arrays] for _ in range(parts)]
    for part, own in enumerate(views):
        run(part, *own)
    for one, other in itertools.permutations(views, 2):
        if any(mine.keys() & theirs.used for mine, theirs in zip(one, other, strict=True)):
            raise Race(Race.__doc__)
    for view in itertools.chain(*views):
        view.shared.update(view)


def interpreted(program):
    """The arguments after a call at each size."""
    lines = _python(program.body, program.names, {*ARGUMENTS, "N", "M"})
    code = "\n".join([f"def run({', '.join(ARGUMENTS)}, N, M):", *lines])
    space = {
        "empty": _empty,
        "on_threads": _on_threads,
        "inf": math.inf,
        "math": math,
        "cmath": cmath,
    }
    exec(code, space)
    found = []
    for n, m in SIZES:
        arguments = {name: dict(values) for name, values in _inputs(n).items()}
        space["run"](**arguments, N=n, M=m)
        found.append([value for name in "abc" for value in arguments[name].values()])
    return found


def difference(expected, program):
    """What is wrong with a tree, given what `interpreted` returned for its original."""
    try:
        results = interpreted(program)
        wrong = [
            size
            for size, *pair in zip(SIZES, expected, results, strict=True)
            if not all(map(_is_equal if program.is_exact else _is_close, *pair))
        ]
    except (KeyError, TypeError, ZeroDivisionError, NameError, Race) as error:
        return f"{type(error).__name__}: {error}"
    return f"differs at (N, M) in {wrong}" if wrong else None


def _is_equal(expected, actual):
    return not expected < _HUGE or expected == actual


def _is_close(expected, actual):
    return not expected < _HUGE or math.isclose(expected, actual, rel_tol=_TOLERANCE)


@functools.cache
def _inputs(n):
    rng = random.Random(n)
    values = {name: {at: rng.uniform(0.5, 1.5) for at in _empty(n, n)} for name in "abc"}
    return values | {"idx": {(k,): rng.randrange(n) for k in range(n)}, "dt": {(): 0.75}}


def _empty(*shape):
    """An unset element fails when it is used. An unset scalar may be computed with for nothing, as
    on the side of a blend that is not taken, and spoils every result that it reaches."""
    return dict.fromkeys(itertools.product(*map(range, shape)), None if shape else math.nan)


def _python(block, names, known):
    if known & set(block.locals) or len(set(block.locals)) < len(block.locals):
        raise NameError(f"one of {block.locals} is declared twice")
    known, waiting, lines = known | set(block.locals), set(block.locals), ["pass"]
    for statement in block:
        for name in sorted(waiting & statement.arrays):
            shape = (_text(size, known) for size in shape_of(block, name, names))
            lines.append(f"{name} = empty({', '.join(shape)})")
        waiting -= statement.arrays
        lines += _statement(statement, names, known)
    return [f" {line}" for line in lines]


def _statement(statement, names, known):
    own = [_text(value, known) for value in statement.expressions]
    match statement:
        case Assign(operator=operator):
            return [own[0], f"{own[0]} = {operator.format(*own) if operator else own[1]}"]
        case If(_, then, otherwise):
            branches = [_python(branch, names, known) for branch in (then, otherwise)]
            return [f"if {own[0]}:", *branches[0], "else:", *branches[1]]
        case Team(body):
            return ["if True:", *_python(body, names, known)]
        case While(_, body):
            return [f"while {own[0]}:", *_python(body, names, known)]
        case Loop(variable, _, _, body, schedule) if variable not in known:
            inner = _python(body, names, known | {variable})
            if schedule is Schedule.THREADS:
                shared = ", ".join(sorted(statement.writes - statement.declared))
                call = f"on_threads({own[1]}, a_thread, {shared})"
                return [f"def a_thread({variable}, {shared}):", *inner, call]
            order = "[::-1]" if schedule is Schedule.SIMD else ""
            return [f"for {variable} in range({own[0]}, {own[1]}){order}:", *inner]
    raise NameError(f"{statement.variable} hides another variable")


def _text(value, known):
    inner = [_text(operand, known) for operand in value.operands]
    match value:
        case Variable(name) | Load(name) if name not in known:
            raise NameError(f"{name} is out of scope")
        case Variable(name):
            return name
        case Load(name):
            return f"{name}[({''.join(f'{each},' for each in inner)})]"
        case Literal(text, "int32" | "int64" as dtype) if "numeric_limits" in text:
            return f"({np.iinfo(dtype).min if 'min()' in text else np.iinfo(dtype).max})"
        case Literal(text) if "numeric_limits" in text:
            return "(-inf)" if "-" in text or "min()" in text else "inf"
        case Literal(text):
            return text.capitalize()
        case Cast(_, "uint64"):
            return f"({inner[0]} % 2**64)"
        case Cast(_, dtype):
            return f"{'int' if dtype in dtypes.INTEGERS else dtype.rstrip('123468')}({inner[0]})"
        case Index(terms, constant):
            parts = (f"{factor}*{each}+" for each, (_, factor) in zip(inner, terms, strict=True))
            return f"({''.join(parts)}{constant})"
    if value.operation == ex.DIVIDE and value.dtype in dtypes.INTEGERS:
        return f"int({inner[0]} / {inner[1]})"
    return _IN_PYTHON.get(value.operation, value.operation).format(*inner)


_PARAMETERS = "double *a, double *b, double *c, int *idx, double dt, int64_t N, int64_t M"
_AS_IN_DACE = """
template <typename A, typename B> constexpr auto min(A a, B b) { return a < b ? a : b; }
template <typename A, typename B> constexpr auto max(A a, B b) { return a > b ? a : b; }
constexpr int64_t py_mod(int64_t a, int64_t b) { return (a % b + b) % b; }
namespace dace { using uint64 = uint64_t; }
namespace dace { using float32 = float; using complex128 = std::complex<double>; }
namespace dace::math { using std::pow; template <typename T> T ipow(T a, int) { return a * a; } }
"""
_MAIN = f"""
std::vector<double> results(Tree *tree, int64_t n, int64_t m) {{
    std::vector<double> a(n * n), b(n * n), c(n * n), all;
    std::vector<int> idx(n);
    srand48(n);
    for (auto *array : {{&a, &b, &c}}) for (double &value : *array) value = 0.5 + drand48();
    for (int &value : idx) value = lrand48() % n;
    tree(a.data(), b.data(), c.data(), idx.data(), 0.75, n, m);
    for (auto *array : {{&a, &b, &c}}) all.insert(all.end(), array->begin(), array->end());
    return all;
}}

int main(int, char **arguments) {{
    const int sizes[][2] = {{{", ".join(f"{{{n}, {m}}}" for n, m in COMPILED_SIZES)}}};
    for (size_t pair = atoi(arguments[1]); pair < std::size(trees) / 2; ++pair) {{
        alarm(30);
        for (auto [n, m] : sizes) {{
            auto one = results(trees[2 * pair], n, m), other = results(trees[2 * pair + 1], n, m);
            size_t wrong = 0;
            for (size_t k = 0; k < one.size(); ++k)
                wrong += one[k] < {_HUGE} && !(fabs(one[k] - other[k]) <= {_TOLERANCE} * one[k]);
            if (wrong) printf("differs at (N, M) = (%d, %d) ", n, m);
        }}
        printf("\\n");
        fflush(stdout);
    }}
}}
"""


_ON_A_DEVICE = """
namespace kernels{number} {{
{code}
}}
void tree{number}({parameters}) {{
    using namespace kernels{number}::tuner_runtime;
    const int64_t sizes[] = {{8 * N * N, 8 * N * N, 8 * N * N, 4 * N}};
    void *const own[] = {{a, b, c, idx}};
    Buffer<char> buffers[] = {{{buffers}}};
    char *there[4];
    for (int k = 0; k < 4; ++k)
        if ((there[k] = buffers[k].hold(sizes[k])))
            check(cudaMemcpyAsync(there[k], own[k], sizes[k], cudaMemcpyHostToDevice, nullptr));
    kernels{number}::{name}(
        nullptr, (double *)there[0], (double *)there[1], (double *)there[2],
        (int *)there[3], dt, N, M);
    for (int k = 0; k < 4 && N; ++k)
        check(cudaMemcpyAsync(own[k], there[k], sizes[k], cudaMemcpyDeviceToHost, nullptr));
    check(cudaDeviceSynchronize());
}}
"""


def _definition(number, tree):
    strides = {name: array.strides for name, array in ARGUMENTS.items()}
    if tree.is_on_gpu:
        host = HostFunction(tree.names.copy(), strides)
        name, code = host.definition(tree.body, [*ARGUMENTS, "N", "M"])
        buffers = ", ".join(["Buffer<char>(nullptr)"] * 4)
        return _ON_A_DEVICE.format(
            number=number, code=code, parameters=_PARAMETERS, buffers=buffers, name=name
        )
    call = CpuFunction(tree.names.copy(), strides).call(tree.body, {n: n for n in ARGUMENTS})
    return "\n".join([f"void tree{number}({_PARAMETERS}) {{", *call, "}"])


def compiled_differences(pairs, folder, flags=("-O1", "-fsanitize=address")):
    """For each pair of an original and a rewritten tree, `None` or what is wrong.

    Kernels run on a device if there is one, and are emulated otherwise.
    """
    trees = [tree for pair in pairs for tree in pair]
    lines = [
        f"#include <{name}>"
        for name in ("cmath", "complex", "cstdio", "cstdlib", "vector", "unistd.h")
    ]
    lines += [importlib.resources.files("tuner.ir").joinpath("runtime.h").read_text()]
    lines += [_AS_IN_DACE, f"using Tree = void({_PARAMETERS});"]
    lines += itertools.starmap(_definition, enumerate(trees))
    lines += [f"Tree *trees[] = {{{', '.join(f'tree{n}' for n in range(len(trees)))}}};", _MAIN]
    source, program, code = folder / "trees.cpp", folder / "trees", "\n".join(lines)
    command = [Toolchain.detect().executable, "-std=c++20", "-fopenmp", "-march=native", *flags]
    if any(tree.is_on_gpu for tree in trees) and (card := device.first()):
        command = [nvcc.find(), "-x=cu", "-std=c++20", "--expt-relaxed-constexpr", "-w"]
        command += [f"-arch={card.arch}", "-Xcompiler=-fopenmp"]
    elif any(tree.is_on_gpu for tree in trees):
        command, code = (
            [*command, "-include", emulation.HEADER],
            emulation.without_launch_syntax(code),
        )
    source.write_text(code)
    subprocess.run([*command, source, "-o", program], check=True)
    found = []
    settings = {"OMP_NUM_THREADS": str(_THREADS), "OMP_WAIT_POLICY": "passive"}
    settings["ASAN_OPTIONS"] = "detect_leaks=0:symbolize=0"
    while len(found) < len(pairs):
        run = subprocess.run(
            [program, str(len(found))], env=os.environ | settings, capture_output=True, text=True
        )
        found += [line.strip() or None for line in run.stdout.splitlines()]
        if run.returncode:
            found.append(f"status {run.returncode} {run.stderr[:200]}")
    return found
