"""`dace-tune run`."""

from pathlib import Path
from typing import Any

import click

from tuner.cli import options
from tuner.cli.printing import show


@click.command()
@click.argument("program")
@options.inputs
@options.defines
@options.budget("the space's, or 2m")
@click.option("--space", metavar="FILE", help="A YAML search space, or a name such as quick.")
@click.option(
    "--device",
    type=click.Choice(["cpu", "gpu"], case_sensitive=False),
    help="What to tune for. Default: where the program runs.",
)
@options.tuners
@options.output()
@options.report
@options.html
@options.as_json
def run(
    program: str,
    inputs: Path | None,
    defines: dict[str, Any],
    budget: float | None,
    space: str | None,
    device: str | None,
    tuners: tuple[str, ...],
    output: Path | None,
    report: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Search for a faster version of a program.

    PROGRAM is a .sdfg, a .sdfgz or file.py:function. Without --inputs it is tuned on random
    data. Ctrl-C during the search saves the best program confirmed until then.

    \b
    Examples:
      dace-tune run model.py:step --inputs data.npz -o tuned.sdfg --html page.html
      dace-tune run step.sdfgz -D N=512 --budget 5m -o tuned.sdfgz
      dace-tune run step.sdfg -D N=512 --space quick --report out.json
    """
    from tuner.api.tune import tune
    from tuner.cli import results
    from tuner.cli.program import ProgramFile, TunerFile, prepare_for, working
    from tuner.space.loading import load_space

    source, own = ProgramFile.named(program), list(map(TunerFile.named, tuners))
    space_file = None if space is None else options.home_expanded(space)
    results.check(output, report, html, [source.file, inputs, space_file])
    load_space(space)  # A slip in it shows before a long parse.
    with working():
        classes = [each.load() for each in own]
        parsed, given = source.load(inputs, defines)
        prepare_for(parsed.sdfg, given)
        result = tune(
            parsed, given, budget, space=space, tuners=classes, device=device, report_path=report
        )
        saved = results.save(result.sdfg, result.report, output, report, html)
    show(*saved.described(), as_json=as_json)
    saved.exit_unless_done()
