"""`dace-tune apply`."""

import warnings
from pathlib import Path
from typing import Any

import click

from tuner.cli import options
from tuner.cli.failures import NO_RESULT, end
from tuner.cli.printing import show


@click.command()
@click.argument("program")
@click.argument("report", type=options.FILE)
@options.inputs
@options.defines
@options.tuners
@options.output(required=True)
@options.as_json
def apply(
    program: str,
    report: Path,
    inputs: Path | None,
    defines: dict[str, Any],
    tuners: tuple[str, ...],
    output: Path,
    as_json: bool,
) -> None:
    """Make the tuned program again from its report.

    PROGRAM must be the one that REPORT was made for. Give again the arguments that have no DaCe
    annotation, and those given in place of their defaults. Nothing is built, unless the result may
    differ from the confirmed one: it is then checked, on --inputs or on random data.

    \b
    Examples:
      dace-tune apply step.sdfg out.json -o tuned.sdfg
      dace-tune apply model.py:step out.json --inputs data.npz -o tuned.sdfg
    """
    from tuner.api.replay import apply_report, for_mended_function
    from tuner.cli import results
    from tuner.cli.program import ProgramFile, TunerFile, working
    from tuner.reporting import headline
    from tuner.reporting import report as reports

    source, own = ProgramFile.named(program), list(map(TunerFile.named, tuners))
    results.check(output, None, None, [source.file, report, inputs])
    saved = reports.read(report)
    with working():
        classes = [each.load() for each in own]
        parsed, given = source.load(inputs, defines)
        sdfg, saved = parsed.sdfg, for_mended_function(saved, parsed, given)
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always", UserWarning)
            apply_report(sdfg, saved, inputs=given if inputs else None, tuners=classes)
        for note in notes:
            click.echo(f"Note: {note.message}", err=True)
        if not saved.data["confirmed"] and results.holds_another(output, sdfg):
            end(results.kept_notice(output), NO_RESULT)
        results.save_program(sdfg, output)
    changed = bool(saved.data["confirmed"])
    outcome = (
        f"Applied the recipe, which was measured as {headline.gain(saved.data['summary'])}."
        if changed
        else "The report has no gain, so the program is unchanged."
    )
    files = {"program": str(output.absolute())}
    value = {"changed": changed, "speedup": saved.speedup, "files": files}
    show(f"{outcome}\nProgram: {output}", value, as_json=as_json)
