"""Save and print what a tuning gave."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from dace import SDFG

from tuner.cli.failures import INTERRUPTED
from tuner.errors import TunerError
from tuner.files import outputs, sdfgs
from tuner.reporting import page
from tuner.reporting.report import Report


def save_program(sdfg: SDFG, path: Path) -> None:
    outputs.write(path, sdfgs.content(sdfg, compressed=path.suffix.lower() == ".sdfgz"))


def save(sdfg: SDFG, report: Report, output: Path | None, html: Path | None) -> None:
    try:
        if output is not None:
            save_program(sdfg, output)
        if html is not None:
            outputs.write(html, page.html(report).encode(errors="replace"))
    except TunerError as error:
        raise TunerError(
            f"{error} The result is safe in {report.path}: `dace-tune apply` makes the program "
            "from it, and `dace-tune report` the page."
        ) from None


def described(report: Report, output: Path | None, html: Path | None) -> tuple[str, dict[str, Any]]:
    """The table and the report's content, each with the files that were written."""
    files: Mapping[str, Path | None] = {"Program": output, "Page": html}
    lines = [str(report), *(f"{name}: {path}" for name, path in files.items() if path)]
    if output is None and report.data["confirmed"]:
        lines.append("The program was not saved. Give -o, or make it with `dace-tune apply`.")
    paths = {"report": report.path, "program": output, "html": html}
    written = {name: path and str(path.absolute()) for name, path in paths.items()}
    return "\n".join(lines), report.data | {"files": written}


def exit_if_interrupted(report: Report) -> None:
    """A search ends normally on Ctrl-C, and a script around the command must still learn of it."""
    if any(note.startswith("interrupted") for note in report.data["summary"]["notes"]):
        raise click.exceptions.Exit(INTERRUPTED)
