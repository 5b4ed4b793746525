"""`dace-tune transfer`."""

from pathlib import Path
from typing import Any

import click

from tuner.cli import options
from tuner.cli.printing import show


@click.command()
@click.argument("program")
@click.argument("earlier", metavar="REPORT", type=options.FILE)
@options.inputs
@options.defines
@options.budget("no limit")
@options.tuners
@options.output()
@options.report
@options.html
@options.as_json
def transfer(
    program: str,
    earlier: Path,
    inputs: Path | None,
    defines: dict[str, Any],
    budget: float | None,
    tuners: tuple[str, ...],
    output: Path | None,
    report: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Try what won in a report on another program.

    The patterns in REPORT are measured wherever PROGRAM has their structure, and kept if the whole
    program gets faster.

    \b
    Example:
      dace-tune transfer model.py:year step.json --inputs year.npz -o year.sdfg
    """
    import tuner
    from tuner.cli import results
    from tuner.cli.program import ProgramFile, TunerFile, prepare_for, working
    from tuner.reporting import report as reports

    source, own = ProgramFile.named(program), list(map(TunerFile.named, tuners))
    results.check(output, report, html, [source.file, earlier, inputs])
    learnt = reports.read(earlier)
    with working():
        classes = [each.load() for each in own]
        parsed, given = source.load(inputs, defines)
        sdfg = parsed.sdfg
        values = given or None  # Without any, the report's sizes serve where they fit.
        prepare_for(sdfg, values)
        found = tuner.transfer(
            sdfg, learnt, inputs=values, budget=budget, tuners=classes, report_path=report
        )
        saved = results.save(sdfg, found, output, report, html)
    show(*saved.described(), as_json=as_json)
    saved.exit_unless_done()
