"""The decorator, and the function that it gives."""

import contextvars
import functools
import inspect
import logging
import os
import pkgutil
import threading
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from tuner.cupy_arrays import is_ndarray, is_on_device
from tuner.dispatch.contest import MOST_GAIN, Contest, timed
from tuner.dispatch.entry import Declined, entry_of
from tuner.dispatch.shelf import LIBRARY, REPORT, Shelf
from tuner.dispatch.splitting import Split
from tuner.dispatch.variant import Variant
from tuner.errors import TunerError
from tuner.frontends.tokens import token

if TYPE_CHECKING:
    from dace import SDFG

    from tuner.reporting.report import Report

#: While a function runs in Python as the reference, so do those that it calls.
is_reference_run = contextvars.ContextVar("is_reference_run", default=False)

_OPTIONS = "budget device exact strategy seed space tuners executor candidates patterns report_path"
#: These say where and how the search runs, and not what it may find.
_NOT_IN_THE_KEY = ("executor", "report_path", "patterns")
#: A call that fits no variant's sizes runs in Python if it is smaller than this, or if this many
#: variants differ from it in nothing but sizes.
_FEW_ELEMENTS, _MOST_ALIKE = 4096, 4
_MOST_VARIANTS = 24


@dataclass
class Family:
    """What a function shares with its parts."""

    options: dict[str, Any]
    #: Seconds that the parts have taken to tune.
    spent: float = 0.0
    refusals: list[str] = field(default_factory=list)
    #: How often a call has been held up by making or loading a variant.
    delays: int = 0
    #: The most that any part in use has gained over Python.
    gain: float = 0.0
    uses_gpu: bool = False
    #: The folder of the variant that was last found or made, among those with a program.
    latest: Path | None = None
    helpers: dict[Any, "JitFunction"] = field(default_factory=dict)


@dataclass
class _Served:
    variant: Variant
    folder: Path
    enter: Callable[..., Any]
    #: The function around its parts, and those parts that are written out in it again.
    split: Split | None = None
    around: Callable[..., Any] | None = None
    inlined: list[Any] = field(default_factory=list)
    contest: Contest | None = None


class JitFunction:
    """Called like `py_func`. The first call of each kind tunes it, or loads it from the cache."""

    def __init__(
        self, function: types.FunctionType, family: Family, *, is_part: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.py_func, self._family, self._is_part = function, family, is_part
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        self._count, self._bind = len(parameters), _binder(function)
        self._plain_count = (
            self._count if all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) else -1
        )
        self._is_disabled = os.environ.get("TUNER_DISABLE_JIT", "") not in ("", "0")
        #: Those that have served a call, and the others that the cache has.
        self._used: tuple[_Served, ...] = ()
        self._spare: list[_Served] = []
        #: By thread, a variant that waits for Python to get through the thread's call.
        self._doubtful: dict[int, Variant] = {}
        self._lock, self._misses = threading.RLock(), 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_disabled or is_reference_run.get():
            return self.py_func(*args, **kwargs)
        values = (
            args if not kwargs and len(args) == self._plain_count else self._bind(*args, **kwargs)
        )
        for loaded in self._used:
            result = loaded.enter(self.py_func, *values)
            if type(result) is not Declined:
                return result
            if result is Declined.USE_PYTHON:
                return self.py_func(*args, **kwargs)
            if result is Declined.USE_PARTS:
                in_python = functools.partial(self.py_func, *args, **kwargs)
                return self._split_call(loaded, values, in_python)
        if self._has_found(values):
            return self(*args, **kwargs)
        doubtful = self._doubtful.pop(threading.get_ident(), None)
        result = self.py_func(*args, **kwargs)
        if doubtful is not None:
            with self._lock, self._shelf.alone(), self._shelf.workspace() as folder:
                self._keep(doubtful, folder)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    def __repr__(self) -> str:
        return f"<jit of {self.py_func.__qualname__}>"

    @property
    def report(self) -> "Report | None":
        """Of the latest tuning that a call has made or loaded. None before there is one."""
        folder, read = self._family.latest, "tuner.reporting.report:read"
        report: Report | None = pkgutil.resolve_name(read)(folder / REPORT) if folder else None
        if report and self._verdicts:
            report.data["summary"].pop("python", None)
            report.data["summary"]["notes"][:0] = self._verdicts
        return report

    @property
    def sdfg(self) -> "SDFG | None":
        """The tuned program of that report."""
        folder = self._family.latest
        return folder and pkgutil.resolve_name("tuner.dispatch.compiling:saved_sdfg")(folder)

    @property
    def refusals(self) -> list[str]:
        """A message for each statement that stays in Python."""
        return [*self._family.refusals, *self._verdicts]

    @functools.cached_property
    def _shelf(self) -> Shelf:
        options = {n: v for n, v in self._family.options.items() if n not in _NOT_IN_THE_KEY}
        code = self.py_func.__code__
        return Shelf([code.co_name, token(code), self._is_part, _spelt(options)])

    def _has_found(self, values: tuple[Any, ...]) -> bool:
        """Whether a variant for this call is now among those in use."""
        arrays = [each.size for each in values if is_ndarray(each)]
        alike = sum(self._fit(each, values) is Declined.OTHER_SIZES for each in self._used)
        is_small = 0 < sum(arrays) < _FEW_ELEMENTS
        if (
            0 in arrays
            or (alike and is_small)
            or alike >= _MOST_ALIKE
            or len(self._used) >= _MOST_VARIANTS
        ):
            return False
        with self._lock:
            if self._load(values):
                return True
            alike = sum(self._fit(each, values) is Declined.OTHER_SIZES for each in self._spare)
            self._misses += 1
            # After calls that gave no variant, such as those that raise, it tries ever less often.
            is_due = self._misses < _MOST_ALIKE or self._misses.bit_count() == 1
            if (alike and is_small) or not is_due:
                return False
            with self._shelf.alone():
                if not self._load(values):
                    self._make(values)
                return self._load(values)

    def _fit(self, loaded: _Served, values: tuple[Any, ...]) -> Any:
        return loaded.enter(self.py_func, *values, is_trial=True)

    def _load(self, values: tuple[Any, ...]) -> bool:
        for variant, folder in self._shelf.news():
            self._spare.append(
                _Served(variant, folder, entry_of(variant, self._count, folder / LIBRARY))
            )
        every = sorted([*self._used, *self._spare], key=lambda each: not each.variant.compiled)
        misfits = (Declined.OTHER_KIND, Declined.OTHER_SIZES)
        found = next((each for each in every if self._fit(each, values) not in misfits), None)
        if found is not None and any(found is each for each in self._spare):
            self._spare = [each for each in self._spare if each is not found]
            self._used = tuple(sorted([found, *self._used], key=lambda e: not e.variant.compiled))
            self._misses, message = 0, found.variant.message
            self._family.delays += 1
            if compiled := found.variant.compiled:
                self._family.latest = found.folder
                self._family.gain = max(self._family.gain, compiled.gain)
                self._family.uses_gpu |= bool(compiled.gpu)
            if message and message not in self._family.refusals:
                self._family.refusals.append(message)
        return found is not None

    def _make(self, values: tuple[Any, ...]) -> None:
        self._family.delays += 1
        earlier = [each.variant for each in (*self._used, *self._spare)]
        make = pkgutil.resolve_name("tuner.dispatch.compiling:make_variant")
        with self._shelf.workspace() as folder:
            variant = make(
                self.py_func, values, self._family, earlier, folder, is_part=self._is_part
            )
            if variant is not None and variant.is_doubtful:
                self._doubtful[threading.get_ident()] = variant
            elif variant is not None:
                self._keep(variant, folder)

    def _keep(self, variant: Variant, folder: Path) -> None:
        self._shelf.keep(variant, folder)
        if variant.message and variant.message not in self._family.refusals:
            self._family.refusals.append(variant.message)
            logging.getLogger("tuner").warning("%s", variant.message)

    @property
    def is_plain(self) -> bool:
        """Whether it has been called, and Python has served every call as it is."""
        variants = [each.variant for each in self._used]
        return bool(variants) and not any(v.compiled or v.culprit is not None for v in variants)

    def _split_call(
        self, loaded: _Served, values: tuple[Any, ...], in_python: Callable[[], Any]
    ) -> Any:
        """Parts that each gain can still lose together, so Python takes some of the first calls."""
        family = self._family
        contest = loaded.contest = loaded.contest or Contest(loaded.folder)
        if self._is_part or contest.have_parts_won or family.gain > MOST_GAIN:
            return self._around(loaded)(*values)
        is_python, had_won, delays = contest.is_pythons_turn, contest.has_python_won, family.delays
        call = in_python if is_python else functools.partial(self._around(loaded), *values)
        is_on_gpu = family.uses_gpu or any(map(is_on_device, values))
        result, seconds = timed(call, is_on_device=is_on_gpu and not had_won)
        with self._lock:
            if delays == family.delays:
                contest.record(seconds, in_python=is_python)
            if contest.has_python_won and not had_won:
                logging.getLogger("tuner").warning("%s", *self._verdicts[-1:])
        return result

    @property
    def _verdicts(self) -> list[str]:
        won = (each.contest for each in self._used if each.contest and each.contest.has_python_won)
        return [f"{self.py_func.__name__} stays in Python as a whole: {each}." for each in won]

    def _around(self, loaded: _Served) -> Callable[..., Any]:
        """A part that gains nothing is put back, since even calling it would cost time."""
        with self._lock:
            if loaded.split is None:
                assert loaded.variant.culprit is not None
                helper = self._helper if loaded.variant.is_in_helper else None
                loaded.split = Split(self.py_func, loaded.variant.culprit, self._part, helper)
            plain = [first for first, part in loaded.split.parts.items() if part.is_plain]
            if loaded.around is None or plain != loaded.inlined:
                loaded.around, loaded.inlined = loaded.split.function(plain), plain
            return loaded.around

    def _part(self, function: types.FunctionType) -> "JitFunction":
        return JitFunction(function, self._family, is_part=True)

    def _helper(self, called: Any) -> Any:
        """A function of the user's as a part. One that was made during the call stays as it is."""
        is_own = isinstance(called, types.FunctionType) and not called.__closure__
        if (
            not is_own
            or "site-packages" in called.__code__.co_filename
            or "<locals>" in called.__qualname__
        ):
            return called
        if called not in self._family.helpers:
            self._family.helpers[called] = self._part(called)
        return self._family.helpers[called]


def _binder(function: types.FunctionType) -> Callable[..., tuple[Any, ...]]:
    """It has the function's signature, and gives the value of each parameter."""
    signature = inspect.signature(function, follow_wrapped=False)
    bare = [p.replace(default=p.empty, annotation=p.empty) for p in signature.parameters.values()]
    scope: dict[str, Any] = {}
    exec(
        f"def bind{inspect.Signature(bare)}: return ({''.join(f'{p.name}, ' for p in bare)})", scope
    )
    bind: types.FunctionType = scope["bind"]
    bind.__defaults__, bind.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    bind.__qualname__ = function.__qualname__
    return bind


def _spelt(option: Any) -> Any:
    """As JSON that is the same in every process."""
    if isinstance(option, dict):
        return {str(name): _spelt(value) for name, value in option.items()}
    if isinstance(option, list | tuple):
        return [_spelt(each) for each in option]
    if isinstance(option, str | os.PathLike) and os.path.isfile(option):
        return Path(option).read_bytes().hex()
    return token(option if isinstance(option, str | int | float | type | None) else type(option))


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> JitFunction: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(function: Any = None, /, **options: Any) -> Any:
    """Compile and tune a NumPy function at its first call, as `@jit` or `@jit(budget=60)`.

    The result is called like the function, and gives what the function gives. It is kept in the
    cache, from where a later process loads it. What cannot be compiled stays in Python.

    :param options: Those of `tune`.
    """
    for name in options.keys() - set(_OPTIONS.split()):
        raise TunerError(f"jit has no option '{name}'. It has {_OPTIONS.replace(' ', ', ')}.")
    if function is None:
        return functools.partial(jit, **options)
    function = getattr(function, "py_func", function)
    if not isinstance(function, types.FunctionType):
        raise TunerError(
            f"jit takes a Python function, not a {type(function).__name__}. Give options by name, "
            "as in @jit(budget=60), and a DaCe program to `tune`."
        )
    return JitFunction(function, Family(options))
