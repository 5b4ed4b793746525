"""Run `dace-tune`: as a process where its streams matter, else here, which saves imports."""

import json
import subprocess
import sys

from click.testing import CliRunner

from tuner.cli import main

COMMAND = [sys.executable, "-m", "tuner.cli"]


def process(*arguments, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, text=True, timeout=600, **streams | options)


def call(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), prog_name="dace-tune")
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


def succeeded(result):
    """The stdout of a command that worked, and had nothing to say to a pipe on stderr."""
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def value(result):
    return json.loads(succeeded(result))


def refusal(result):
    """The short message of a command that ended with status 2."""
    assert result.returncode == 2, result.stderr
    assert not result.stdout
    assert "Traceback" not in result.stderr
    assert len(result.stderr) < 900
    return result.stderr.partition("Error: ")[2]
