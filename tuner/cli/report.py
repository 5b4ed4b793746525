"""`dace-tune report`."""

import json
from collections.abc import Callable
from pathlib import Path

import click

from tuner.cli import options
from tuner.cli.options import STDOUT
from tuner.cli.printing import show


def _export(flag: str, suffix: str, what: str) -> options.Decorator:
    text = f"Write {what} to FILE, or without FILE to stdout."
    file = options.File(suffix, or_stdout=True)
    return click.option(
        flag, type=file, metavar="[FILE]", is_flag=False, flag_value=str(STDOUT), help=text
    )


@click.command()
@click.argument("path", metavar="REPORT", type=options.FILE)
@options.html
@_export("--csv", ".csv", "a row for each candidate")
@_export("--t4", ".json", "the candidates in the T4 results format")
@options.as_json
def report(path: Path, html: Path | None, csv: Path | None, t4: Path | None, as_json: bool) -> None:
    """Summarise a report, or convert it.

    \b
    Examples:
      dace-tune report out.json
      dace-tune report out.json --html page.html
      dace-tune report out.json --csv candidates.csv --t4 results.json
    """
    from tuner.cli import kinds
    from tuner.files import outputs
    from tuner.reporting import exports
    from tuner.reporting import report as reports

    printed = [csv, t4].count(STDOUT)
    if printed + as_json > 1:
        raise click.UsageError("Only one of --csv, --t4 and --json can go to stdout.")
    saved = reports.read(path)
    views: dict[kinds.Kind, tuple[Path | None, Callable[[], str]]] = {
        kinds.PAGE: (html, saved.html),
        kinds.CSV: (csv, lambda: exports.csv(saved)),
        kinds.T4: (t4, lambda: json.dumps(exports.t4(saved), indent=1, allow_nan=False) + "\n"),
    }
    files = {kind: file for kind, (file, _) in views.items() if file and file != STDOUT}
    outputs.check(files.values(), [path])
    for kind, target in files.items():
        kind.check(target)
    for kind, (file, view) in views.items():
        if file == STDOUT:
            click.echo(view().encode(errors="replace"), nl=False)
        elif file is not None:
            kind.write(file, view().encode(errors="replace"))
    if not printed:
        text = "\n".join(f"Wrote {file}" for file in files.values()) or str(saved)
        show(text, saved.data, as_json=as_json)
