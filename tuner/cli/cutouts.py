"""`dace-tune cutouts`."""

import itertools
from pathlib import Path
from typing import Any

import click

from tuner.cli import options
from tuner.cli.printing import show
from tuner.reporting.text import columns

_MOST_LINES = 6


@click.command()
@click.argument("program")
@options.inputs
@options.defines
@click.option(
    "--kind",
    type=click.Choice(["map", "state", "loop"], case_sensitive=False),
    default="map",
    show_default=True,
    help="The regions to list. States and loops include library calls and copies.",
)
@options.as_json
def cutouts(
    program: str, inputs: Path | None, defines: dict[str, Any], kind: Any, as_json: bool
) -> None:
    """List regions with their share of time and source lines.

    Each region of PROGRAM is cut out and timed on the data that it sees in a real run.

    \b
    Examples:
      dace-tune cutouts model.py:step --inputs data.npz
      dace-tune cutouts step.sdfg -D N=512 --kind state --json
    """
    from tuner.cli.program import ProgramFile, working
    from tuner.cli.survey import survey
    from tuner.reporting.progress import announce

    with working():
        parsed, given = ProgramFile.named(program).load(inputs, defines)
        sdfg = parsed.sdfg
        announce(f"Recording and timing the regions of {sdfg.name}")
        found = survey(sdfg, given, kind)
    show(_text(found, kind), found, as_json=as_json)


def _text(found: dict[str, Any], kind: str) -> str:
    rows = [
        (
            cutout["label"],
            f"{cutout['share']:.0%}",
            str(cutout["execution_count"]),
            f"{cutout['median_ms']:.4g}",
            _places(cutout["source"]),
        )
        for cutout in found["cutouts"]
    ]
    head = ("Region", "Share", "Runs", "Each (ms)", "Source")
    lines = [columns([head, *rows], "<>>><") if rows else f"No {kind} was timed."]
    lines += [f"Skipped {each['label']}: {each['reason']:.200}" for each in found["skipped"]]
    total = sum(cutout["median_ms"] * cutout["execution_count"] for cutout in found["cutouts"])
    data = ", on random data" if found["program"]["inputs"] == "random" else ""
    lines.append(
        f"These regions take {total:.4g} ms on their own, and the whole program "
        f"{found['program']['median_ms']:.4g} ms{data}."
    )
    return "\n".join(lines)


def _places(source: list[dict[str, Any]]) -> str:
    places = []
    for file, group in itertools.groupby(source, key=lambda place: place["file"]):
        lines = [str(place["line"]) for place in group]
        shown = ",".join(lines) if len(lines) <= _MOST_LINES else f"{lines[0]}-{lines[-1]}"
        places.append(f"{Path(file).name}:{shown}")
    return " ".join(places)
