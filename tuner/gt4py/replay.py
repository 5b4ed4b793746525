"""A backend of GT4Py that applies reports to the programs that it compiles."""

import contextlib
import dataclasses
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from dace import SDFG
from dace.sdfg.sdfg import LogicalGroup
from gt4py import next as gtx
from gt4py.next.program_processors.runners.dace import run_dace_cpu
from gt4py.next.program_processors.runners.dace.workflow import common, translation
from gt4py.next.program_processors.runners.dace.workflow.backend import DaCeBackend

from tuner.api.replay import apply_report
from tuner.api.resizing import check_match, has_structure
from tuner.cutouts.canonical import has_fingerprint
from tuner.cutouts.structure import Structure
from tuner.errors import TunerError
from tuner.gt4py.toolchain import (
    bare,
    build_settings,
    build_type_of,
    graph_of,
    in_place_of,
    settings_for,
    translation_step,
    translator_of,
)
from tuner.measure.toolchain import Toolchain
from tuner.reporting.privacy import without_folders
from tuner.reporting.report import Report, read

_LOG = logging.getLogger(__package__)
#: Starts the name of an empty logical group, which carries the reason out of a worker process.
_UNTUNED = "left untuned: "


def tuned_backend(
    *reports: Report | str | os.PathLike[str],
    backend: Any = None,
    match: Literal["exact", "structure"] = "exact",
    missing: Literal["error", "untuned"] = "error",
) -> Any:
    """A GT4Py backend that applies a report to each program before compiling it.

    :param reports: Reports, their files, or folders of them.
    :param backend: The DaCe backend that the programs were captured with, or `run_dace_cpu`.
    :param match: With `"structure"`, a program that has no report of its own takes the first whose
        program differs only in integer constants, such as the bounds of a mesh.
    :param missing: A program without a report raises a `TunerError` when it is first called. With
        `"untuned"` it runs as GT4Py made it, and a warning is logged.
    """
    check_match(match)
    if missing not in ("error", "untuned"):
        raise TunerError(f'missing must be "error" or "untuned", not {missing!r:.60}.')
    if not reports or not all(isinstance(r, Report | str | os.PathLike) for r in reports):
        raise TunerError(f"Expected one or more reports or their paths, not {reports!r:.80}.")
    backend = backend or run_dace_cpu
    step = translation_step(backend)
    translator = translator_of(step)
    loaded = [each for report in reports for each in _opened(report)]
    replay = _Replay(
        bare(step),
        tuple((str(report.path), json.dumps(report.data)) for report in loaded),
        translator.device_type,
        translator.use_metrics,
        translator.async_sdfg_call,
        build_type_of(backend),
        match,
        missing,
    )
    _log_other_flags(loaded, backend)
    executor = dataclasses.replace(backend.executor, translation=in_place_of(step, replay))
    fields = {field.name: getattr(backend, field.name) for field in dataclasses.fields(DaCeBackend)}
    return _TunedBackend(**fields | {"name": f"{backend.name}_tuned", "executor": executor})


def _opened(given: Report | str | os.PathLike[str]) -> Iterator[Report]:
    if isinstance(given, Report):
        yield given
    elif not (path := Path(given).expanduser()).is_dir():
        yield read(given)
    elif files := sorted(path.glob("*.json")):
        yield from map(read, files)
    else:
        raise TunerError(f"The folder {path} holds no report.")


def _log_other_flags(reports: list[Report], backend: Any) -> None:
    """A node that runs the model from GT4Py's cache may have no compiler, and so no flags."""
    with contextlib.suppress(TunerError), build_settings(backend):
        flags = without_folders({"flags": Toolchain.detect().flags})["flags"]
        for report in reports:
            if report.data["environment"]["flags"] != flags:
                _LOG.warning(
                    "%s was measured with other compiler flags than GT4Py's, so its gain may "
                    "differ. Tune under tuner.gt4py.build_settings().",
                    report.path,
                )


@dataclasses.dataclass(frozen=True)
class _TunedBackend(DaCeBackend):
    """Logs in the model's own process, and also for a program that comes from GT4Py's cache."""

    def load_artifact(self, artifact: Any) -> Any:
        if _UNTUNED in artifact.sdfg_json:
            for group in json.loads(artifact.sdfg_json)["attributes"].get("logical_groups", ()):
                if (note := group["name"]).startswith(_UNTUNED):
                    _LOG.warning("A program is %s", note)
        return super().load_artifact(artifact)


@dataclasses.dataclass(frozen=True)
class _Replay:
    """A translation step. GT4Py pickles it for its workers and keys its cache by the fields."""

    translate: Any
    #: Each report's path and content.
    reports: tuple[tuple[str, str], ...]
    device_type: Any
    has_timer: bool
    is_async: bool
    build_type: Any
    match: str
    missing: str

    def __call__(self, program: Any) -> Any:
        source = self.translate(program)
        sdfg, on_gpu = graph_of(source), self.device_type != gtx.DeviceType.CPU
        with settings_for(self.device_type, self.build_type):
            self._apply(sdfg)
        with common.dace_context(device_type=self.device_type):
            if self.is_async:
                translation.make_sdfg_call_async(sdfg, on_gpu)
            else:
                translation.make_sdfg_call_sync(sdfg, on_gpu)
            if self.has_timer:
                translation.add_instrumentation(sdfg, on_gpu)
            return dataclasses.replace(source, source_code=common.serialize_sdfg_as_json(sdfg))

    def _apply(self, sdfg: SDFG) -> None:
        reports = [Report(json.loads(text), Path(path)) for path, text in self.reports]
        for report in reports:
            if has_fingerprint(sdfg, report.data["program"]["fingerprint"]):
                return apply_report(sdfg, report)
        try:
            apply_report(sdfg, self._similar(sdfg, reports), match="structure")
        except TunerError as error:
            if self.missing == "error":
                raise
            note = LogicalGroup(f"{_UNTUNED}{error}", "#000000", [], [])
            sdfg.logical_groups = [*sdfg.logical_groups, note]

    def _similar(self, sdfg: SDFG, reports: list[Report]) -> Report:
        structure = Structure(sdfg)
        found = next((report for report in reports if has_structure(report, structure)), None)
        if found is not None and self.match == "structure":
            return found
        if found is not None:
            raise TunerError(
                f"{sdfg.name} does not match {found.path}, but differs only in integer constants. "
                'Pass match="structure", or capture and tune it again.'
            )
        given = ", ".join(f"{r.path} (for {r.data['program']['name']})" for r in reports)
        raise TunerError(
            f"{sdfg.name} does not match {given}. Capture and tune it again after a change to "
            "the program, its static arguments, the backend's settings or GT4Py."
        )
