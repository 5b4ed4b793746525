"""The arguments that a program is tuned on."""

import difflib
import math
import numbers
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import dace
import numpy as np
from dace import SDFG

from tuner.cupy_arrays import is_ndarray, may_overlap
from tuner.cutouts.cut import by_value, call_symbols, check_supported, evaluate
from tuner.cutouts.footprint import device_footprint
from tuner.cutouts.probes import span
from tuner.cutouts.regions import Region
from tuner.cutouts.steering import steering_arguments
from tuner.cutouts.usage import reads_and_writes
from tuner.dataset import Buffer, Dataset, keep
from tuner.engine import random_data
from tuner.engine.random_data import Draw
from tuner.engine.side_effects import refuse_side_effects
from tuner.engine.sizes import sizes_from
from tuner.errors import Illegal, TunerError
from tuner.files import limits
from tuner.global_arrays import PREFIX
from tuner.pages import page_offset, placed_copy

Origin = Literal["given", "dry_run", "instrumented", "random"]

_dry_runs: "weakref.WeakKeyDictionary[SDFG, Inputs]" = weakref.WeakKeyDictionary()


class Unguessable(TunerError):
    """Inputs are missing that random data cannot stand in for."""

    def __init__(self, what: str, names: Iterable[str] = ()) -> None:
        super().__init__(what, list(names))
        self.what = what

    def __str__(self) -> str:
        call = ", ".join(f'"{name}": ...' for name in sorted(self.args[1]))
        return f"Cannot guess {self.what}. Give them to the tuner: inputs={{{call}}}."


@dataclass(frozen=True)
class Inputs:
    """A checked, private copy of a value for each argument and symbol."""

    values: dict[str, Any]
    origin: Origin
    #: Arguments that have no value yet.
    missing: tuple[str, ...] = ()
    #: Arguments whose values were drawn at random.
    guessed: tuple[str, ...] = ()

    def completed(self, sdfg: SDFG) -> "Inputs":
        """The same, with what is missing drawn at random."""
        if not self.missing:
            return self
        _refuse_guessing(sdfg, self.values, self.missing)
        _check_size(sdfg, self.values)
        return self._drawn(sdfg, self.missing, random_data.tame, random_data.tame)

    def signed(self, sdfg: SDFG) -> Iterator["Inputs"]:
        """The same, with what was guessed drawn again so as to take other branches."""
        for arrays, scalars in random_data.SIGNED if self.guessed else ():
            yield self._drawn(sdfg, self.guessed, arrays, scalars)

    def _drawn(self, sdfg: SDFG, names: tuple[str, ...], arrays: Draw, scalars: Draw) -> "Inputs":
        rng, values = np.random.default_rng(0), dict(self.values)
        for name in names:
            desc = sdfg.arrays[name]
            form = rng, _shape(sdfg, desc, values), desc.dtype.as_numpy_dtype()
            is_scalar = isinstance(desc, dace.data.Scalar)
            values[name] = scalars(*form)[0] if is_scalar else arrays(*form)
        return Inputs(values, "random", guessed=names)

    def dataset(self, sdfg: SDFG, folder: Path) -> Dataset:
        """What a worker needs to run the program."""
        refuse_side_effects(sdfg)
        _check_size(sdfg, self.values)
        scalars = {
            name: value
            for name, value in self.values.items()
            if isinstance(value, np.generic)
            and (name not in sdfg.arrays or by_value(sdfg.arrays[name]))
        }
        known = sdfg.constants | scalars
        reads, writes = reads_and_writes(Region(sdfg))
        buffers = {}
        for name, desc in _arguments(sdfg).items():
            if name in scalars:
                continue
            dtype, file = desc.dtype.as_numpy_dtype(), None
            size = max(0, evaluate(span(desc), known) or 0)
            if name in reads or name not in writes:
                memory = np.zeros(size, dtype)
                if name in self.values and self.values[name].size:
                    strides = [(evaluate(s, known) or 0) * dtype.itemsize for s in desc.strides]
                    value = np.atleast_1d(self.values[name])
                    np.ndarray(value.shape, dtype, memory, strides=strides)[...] = value
                file = keep(memory, folder)
            on_gpu = desc.storage == dace.StorageType.GPU_Global
            offset = page_offset(np.asarray(self.values[name])) if name in self.values else None
            buffers[name] = Buffer(dtype.str, size, file, on_gpu, page_offset=offset)
        return Dataset(buffers, scalars, device_footprint(Region(sdfg), scalars))


def remember(sdfg: SDFG, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Keep the arguments of a call for later runs on this SDFG."""
    names = [name for name in sdfg.arg_names if not name.startswith("__return")]
    if len(args) > len(names):
        raise TunerError(
            f"{sdfg.name} takes {len(names)} positional arguments {names}, and got {len(args)}."
        )
    positional = dict(zip(names, args, strict=False))
    if twice := positional.keys() & kwargs.keys():
        raise TunerError(f"{_listed(twice)} given both by position and by name.")
    _dry_runs[sdfg] = accept(sdfg, positional | dict(kwargs), "dry_run")


def remembered(sdfg: SDFG) -> Inputs | None:
    return _dry_runs.get(sdfg)


def fallback(sdfg: SDFG) -> Inputs:
    """The inputs of an earlier dry run, else DaCe's instrumented data, else random data."""
    return earlier(sdfg).completed(sdfg)


def earlier(sdfg: SDFG) -> Inputs:
    """`fallback` without the random data."""
    if dry_run := remembered(sdfg):
        return dry_run
    saved = sdfg.get_instrumented_data()
    needed = _arguments(sdfg).keys() & reads_and_writes(Region(sdfg))[0]
    if saved is not None and needed and needed <= saved.keys():
        values = {n: saved.get_first_version(n) for n in _arguments(sdfg) if n in saved.keys()}  # noqa: SIM118
        try:
            return check(sdfg, values, "instrumented")
        except TunerError:
            pass
    return accept(sdfg, {}, "random")


def check(sdfg: SDFG, given: Mapping[str, Any], origin: Origin = "given") -> Inputs:
    """Complete and copy a call's arguments."""
    return accept(sdfg, given, origin).completed(sdfg)


def accept(sdfg: SDFG, given: Mapping[str, Any], origin: Origin = "given") -> Inputs:
    """Copy a call's arguments to the host.

    Sizes follow from shapes where they can. Arguments may be missing if no floating-point array
    is given.
    """
    try:
        check_supported(sdfg)
    except Illegal as reason:
        raise TunerError(f"{sdfg.name} cannot be tuned: {reason}.") from None
    if not isinstance(given, Mapping):
        raise TunerError(f"inputs must map argument names to values, not be a {type(given)}.")
    arguments = _arguments(sdfg)
    known = argument_names(sdfg)
    values: dict[str, Any] = {}
    for name, value in given.items():
        if name not in known:
            raise no_such_argument(sdfg.name, name, known)
        fixed = sdfg.constants.get(name)
        if all(isinstance(v, numbers.Integral) for v in (fixed, value)) and fixed != value:
            raise TunerError(f"'{name}' is the constant {fixed} in {sdfg.name}, not {value}.")
        if name in arguments and not isinstance(arguments[name], dace.data.Scalar):
            values[name] = _array(name, value, arguments[name])
        elif name in arguments or name in sdfg.symbols:
            dtype = arguments[name].dtype if name in arguments else sdfg.symbols[name]
            values[name] = _scalar(name, value, dtype)
    _refuse_overlap(values, reads_and_writes(Region(sdfg))[1])
    for name, size in sizes_from(sdfg, _arrays(values), _numbers(values)).items():
        values[name] = _scalar(name, size, sdfg.symbols[name])

    missing = [n for n in arguments if n not in values and not n.startswith("__return")]
    has_data = any(value.dtype.kind in "fc" for value in _arrays(values).values())
    if origin == "instrumented":
        missing = []
    if missing and has_data:
        hidden = (name for name in missing if name.startswith(PREFIX))
        hints = [f" '{name}' is the global array {name.removeprefix(PREFIX)}." for name in hidden]
        raise TunerError(f"The inputs of {sdfg.name} lack {_listed(missing)}.{''.join(hints)}")
    if any(name not in values for name in call_symbols(sdfg)):
        _refuse_guessing(sdfg, values, missing)
    arrays = _arrays(values)
    limits.check_arguments(sum(a.nbytes for a in arrays.values()), f"The inputs of {sdfg.name}")
    for name, desc in arguments.items():
        shape = _shape(sdfg, desc, values)
        if min(shape) < 0:
            raise TunerError(f"These sizes give '{name}' the shape {shape}.")
        if (array := arrays.get(name)) is not None:
            if array.shape != shape:
                raise TunerError(
                    f"'{name}' has shape {array.shape}, but {sdfg.name} expects "
                    f"{desc.shape}, which is {shape}."
                )
            values[name] = placed_copy(array)
    _refuse_empty(sdfg, values)
    return Inputs(values, origin, tuple(missing))


def argument_names(sdfg: SDFG) -> set[str]:
    """Every name that a call may give a value for."""
    return {*_arguments(sdfg), *sdfg.symbols, *sdfg.constants, *sdfg.arg_names}


def no_such_argument(program: str, name: Any, known: Collection[str]) -> TunerError:
    shown = sorted(each for each in known if not each.startswith("__") or each.startswith(PREFIX))
    lower = {each.lower(): each for each in shown}
    close = difflib.get_close_matches(str(name).lower(), lower, n=1)
    hint = f"Did you mean '{lower[close[0]]}'?" if close else f"It has {_listed(shown):.400}."
    return TunerError(f"{program} has no argument '{name}'. {hint}")


def _check_size(sdfg: SDFG, values: Mapping[str, Any]) -> None:
    known = sdfg.constants | _numbers(values)
    size = sum((evaluate(span(d), known) or 0) * d.dtype.bytes for d in _arguments(sdfg).values())
    limits.check_arguments(size, f"The arguments of {sdfg.name}")


def _shape(sdfg: SDFG, desc: dace.data.Data, values: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(evaluate(n, sdfg.constants | _numbers(values)) or 0 for n in desc.shape)


def _arrays(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not isinstance(value, np.generic)}


def _arguments(sdfg: SDFG) -> dict[str, dace.data.Data]:
    return {name: desc for name, desc in sorted(sdfg.arrays.items()) if not desc.transient}


def _numbers(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if isinstance(value, np.integer)}


def _array(name: str, value: Any, desc: dace.data.Data) -> Any:
    """A CuPy array stays one for now, as its copy on the host would have other strides."""
    if not is_ndarray(value):
        raise TunerError(f"'{name}' must be a NumPy or CuPy array, not a {type(value).__name__}.")
    if value.dtype.newbyteorder("=") != desc.dtype.as_numpy_dtype():
        raise TunerError(
            f"'{name}' has type {value.dtype}, but must have {desc.dtype.to_string()}."
        )
    if value.ndim != len(desc.shape):
        raise TunerError(f"'{name}' has shape {value.shape}, but must have {desc.shape}.")
    return value


def _scalar(name: str, value: Any, dtype: dace.typeclass) -> np.generic:
    if is_ndarray(value) and value.size == 1:
        value = value.item()
    if isinstance(value, numbers.Number | np.bool_):
        try:
            converted: np.generic = dtype.as_numpy_dtype().type(value)
            if converted.dtype.kind in "fc" or converted == value:
                return converted
        except (TypeError, ValueError, OverflowError):
            pass
    raise TunerError(f"'{name}' must be a number of type {dtype.to_string()}, not {value!r:.60}.")


def _refuse_overlap(values: Mapping[str, Any], written: set[str]) -> None:
    arrays = _arrays(values)
    for name in sorted(written & arrays.keys()):
        for other in sorted(arrays.keys() - {name}):
            pair = arrays[name], arrays[other]
            # For device arrays the exact test takes much memory, so the bounds come first.
            if may_overlap(*pair) and np.shares_memory(*pair):
                raise TunerError(
                    f"'{name}' is written and overlaps '{other}'. DaCe assumes that arguments "
                    "are separate, so pass a copy."
                )


def _refuse_empty(sdfg: SDFG, values: Mapping[str, Any]) -> None:
    """Some arrays may be empty, as long as others leave the program something to work on."""
    shapes = {name: _shape(sdfg, desc, values) for name, desc in _arguments(sdfg).items()}
    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    empty = [name for name, size in sizes.items() if not size]
    if not empty:
        return
    reads, writes = (names & sizes.keys() for names in reads_and_writes(Region(sdfg)))
    reads_nothing = reads.intersection(empty) and all(sizes[name] <= 1 for name in reads)
    if reads_nothing or not any(sizes[name] for name in writes):
        raise TunerError(
            f"'{empty[0]}' has shape {shapes[empty[0]]} and so no elements, which leaves "
            f"{sdfg.name} no work to time. Give inputs of the sizes that it will really run on."
        )


def _refuse_guessing(sdfg: SDFG, values: Mapping[str, Any], missing: Sequence[str]) -> None:
    symbols = [name for name in call_symbols(sdfg) if name not in values]
    steering = steering_arguments(sdfg, tasklet_branches=False) if missing else set()
    indices = [
        n for n in missing if n in steering and sdfg.arrays[n].dtype.type(0).dtype.kind in "iu"
    ]
    if symbols or indices:
        causes = [f"the value of {_listed(symbols)}"] if symbols else []
        causes += [f"{_listed(indices)}, which steer indexing or control flow"] if indices else []
        raise Unguessable(", or ".join(causes), [*values, *symbols, *indices])


def _listed(names: Any) -> str:
    return ", ".join(f"'{name}'" for name in sorted(names))
