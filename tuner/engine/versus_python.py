"""Whether a compiled program gives what its Python function gives."""

import functools
from typing import Any

import numpy as np
from dace import float32
from dace.frontend.python.parser import DaceProgram

from tuner.apply.confirm import RecordedProgram
from tuner.dataset import Dataset, keep
from tuner.engine import arrays
from tuner.errors import Untunable, describe
from tuner.frontends.reference import python_results
from tuner.measure import outputs, reference
from tuner.measure.kernel import Kernel
from tuner.measure.measurer import Measurer
from tuner.measure.requests import BASELINE
from tuner.search.deadline import OutOfTime, within

#: DaCe's parser chooses other precisions than NumPy, so only a larger difference is one of meaning.
_OTHER_PRECISION = 1e-3
#: In single precision, that choice may also decide a branch in one of this many elements.
_RARE = 10_000


class PythonCheck:
    """Runs the function that a program was parsed from, and holds its results against DaCe's."""

    def __init__(self, measurer: Measurer, program: RecordedProgram, function: Any) -> None:
        self._measurer, self._program, self._function = measurer, program, function
        self.is_dace_program = isinstance(function, DaceProgram)
        #: Why Python gave no results, if it gave none.
        self.failure: str | None = None
        self._expected: Dataset | None = None

    def expected(self, seconds: float) -> Dataset | None:
        """The inputs, expecting what Python makes of them. It runs at the first request alone."""
        if self._expected or self.failure:
            return self._expected
        sdfg, dataset = self._program.sdfg, self._program.dataset
        values = arrays.arguments(sdfg, dataset)
        try:
            results = within(
                seconds, functools.partial(python_results, self._function, sdfg, values)
            )
        except Untunable as difference:
            raise self._refusal(str(difference)) from None
        except Exception as error:
            self.failure = "it takes too long" if isinstance(error, OutOfTime) else describe(error)
            return None
        files = {}
        for name, result in results.items():
            memory = dataset.buffers[name].memory()
            arrays.shaped(sdfg, dataset, name, memory)[...] = result
            files[name] = keep(memory, self._measurer.scratch)
        self._expected = dataset.expecting(files)
        return self._expected

    def require_agreement(self, python: Dataset) -> None:
        """Refuse a function whose compiled form gives other results, unless rounding does that."""
        program, measurer = self._program, self._measurer
        kernel, compiled = program.subject.kernels[BASELINE], program.dataset
        assert isinstance(kernel, Kernel)
        if not compiled.has_results:
            with measurer.turn:
                found = reference.results(measurer.runner, kernel, compiled, measurer.scratch)
            compiled = compiled.expecting(found)
        is_single = any(desc.dtype == float32 for desc in program.sdfg.arrays.values())
        for name, buffer in compiled.buffers.items():
            apart = self._count_apart(compiled, name, python.buffers[name].expected)
            if apart <= (buffer.size // _RARE if self.is_dace_program and is_single else 0):
                continue
            # Where the precision alone changes as many elements, they depend on rounding.
            precise = measurer.refined(program.subject).buffers[name].precise
            if not precise or apart > 4 * self._count_apart(compiled, name, precise):
                raise self._refusal(f"{apart} of the {buffer.size} elements of '{name}' differ")

    def _refusal(self, difference: str) -> Untunable:
        function, advice = getattr(self._function, "function", self._function), ""
        if self.is_dace_program:
            function = self._function.f
            advice = (
                " For Python's results, tune it without @dace.program. To keep DaCe's, tune the "
                "SDFG from its to_sdfg()."
            )
        code = function.__code__
        return Untunable(
            f"{code.co_name} ({code.co_filename}, line {code.co_firstlineno}) compiles to "
            f"something else than Python computes: on these inputs, {difference}.{advice}"
        )

    def _count_apart(self, dataset: Dataset, name: str, other: str | None) -> int:
        """How many numbers of an array's results differ from those in another file."""
        buffer = dataset.buffers[name]
        results, before, others = map(buffer.memory, (buffer.expected, None, other))
        is_unwritten = results == before
        if buffer.file is None or (name.startswith("__return") and not is_unwritten.all()):
            # It has no content at the start, so what stays unwritten is something else in Python.
            others = np.where(is_unwritten, results, others)
        tolerances = outputs.with_leeway(self._measurer.tolerances)
        if self.is_dace_program:
            tolerances = {size: max(own, _OTHER_PRECISION) for size, own in tolerances.items()}
        return int(outputs.Expectation(results, before, tolerances).wrong(others).sum())
