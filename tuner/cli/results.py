"""Save and print what a tuning gave."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dace import SDFG

from tuner import dace_quirks
from tuner.cli import kinds
from tuner.cli.failures import INTERRUPTED, NO_RESULT, end
from tuner.cutouts.identity import Identity
from tuner.errors import TunerError
from tuner.files import outputs, sdfgs
from tuner.reporting.report import Report


def check(
    output: Path | None, report: Path | None, html: Path | None, inputs: Iterable[Path | None]
) -> None:
    """Before the work starts."""
    outputs.check([output, report, html], inputs)
    kinds.PROGRAM.check(output)
    kinds.PAGE.check(html)


def save_program(sdfg: SDFG, path: Path) -> None:
    kinds.PROGRAM.write(path, sdfgs.content(sdfg, compressed=path.suffix.lower() == ".sdfgz"))


@dataclass(frozen=True)
class Saved:
    """The files that a run wrote, and those of an earlier result that it left alone."""

    report: Report
    program: Path | None
    html: Path | None
    kept: tuple[Path, ...]

    def described(self) -> tuple[str, dict[str, Any]]:
        """The summary and the report's content, each with the files that were written."""
        report, files = self.report, {"Program": self.program, "Page": self.html}
        lines = [str(report), *(f"{name}: {path}" for name, path in files.items() if path)]
        if self.program is None and report.data["confirmed"]:
            lines.append("The program was not saved. Give -o, or make it with `dace-tune apply`.")
        paths = {"report": report.path, "program": self.program, "html": self.html}
        written = {name: path and str(path.absolute()) for name, path in paths.items()}
        return "\n".join(lines), report.data | {"files": written}

    def exit_unless_done(self) -> None:
        """A search ends normally on Ctrl-C, and also if it could try nothing. A script around the
        command must still learn of it."""
        summary = self.report.data["summary"]
        lines = [] if summary.get("tried", True) else ["Nothing could be tried."]
        lines += [kept_notice(path) for path in self.kept]
        if any(note.startswith("interrupted") for note in summary["notes"]):
            end("\n".join(lines), INTERRUPTED)
        if lines:
            end("\n".join(lines), NO_RESULT)


def kept_notice(path: Path) -> str:
    return f"There is no gain to save, so {path} stays as it was. Delete it if it is out of date."


def save(
    sdfg: SDFG, report: Report, output: Path | None, wanted: Path | None, html: Path | None
) -> Saved:
    """Without a gain, what may be an earlier result stays. The report was `wanted` at that path."""
    kept = [wanted] if wanted and wanted.name != report.path.name else []
    if not report.data["confirmed"]:
        if output is not None and holds_another(output, sdfg):
            kept, output = [*kept, output], None
        if html is not None and kinds.PAGE_WITH_GAIN.is_in(html):
            kept, html = [*kept, html], None
    try:
        if output is not None:
            save_program(sdfg, output)
        if html is not None:
            kinds.PAGE.write(html, report.html().encode(errors="replace"))
    except TunerError as error:
        raise TunerError(
            f"{error} The result is safe in {report.path}: `dace-tune apply` makes the program "
            "from it, and `dace-tune report` the page."
        ) from None
    return Saved(report, output, html, tuple(kept))


def holds_another(path: Path, unchanged: SDFG) -> bool:
    """Whether a file holds a program other than the unchanged one, and so perhaps a tuned one."""
    if not kinds.PROGRAM.is_in(path):
        return False
    with contextlib.suppress(Exception), dace_quirks.quiet():
        graphs = sdfgs.read(path), unchanged
        return len({Identity(graph, whole=True).fingerprint for graph in graphs}) > 1
    return True
