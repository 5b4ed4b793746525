"""`dace-tune doctor`."""

import dataclasses

import click

from tuner.cli import options
from tuner.cli.printing import show
from tuner.errors import TunerError
from tuner.reporting.text import columns


@click.command()
@options.as_json
def doctor(as_json: bool) -> None:
    """Check that this machine is fit for tuning.

    Looks at the compiler, OpenMP, BLAS, the GPU, MPI, the cache and the noise in timings. The exit
    status is 2 if something is missing that every tuning needs.

    \b
    Example:
      dace-tune doctor
    """
    from tuner.cli.checks import examine
    from tuner.cli.program import working

    with working():
        findings = examine()
    rows = [(name, each.status, " ".join(each.detail.split())) for name, each in findings.items()]
    value = {name: dataclasses.asdict(finding) for name, finding in findings.items()}
    show(columns(rows, "<<<"), value, as_json=as_json)
    if failed := [name for name, finding in findings.items() if finding.status == "failed"]:
        raise TunerError(f"Tuning cannot work here. See above for: {', '.join(failed)}.")
