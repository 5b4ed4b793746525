"""How a command ends when it cannot do its work."""

import errno
import os
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

import click

from tuner.errors import TunerError, describe
from tuner.reporting.text import visible

BUG, REFUSED, NO_RESULT, INTERRUPTED = 1, 2, 3, 130


class ShortErrors(click.Group):
    """Ends with a message and an exit status in place of a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            end("Interrupted. What was measured stays in the cache.", INTERRUPTED)
        except TunerError as error:
            end(f"Error: {error}", REFUSED)
        except MemoryError:
            end("Error: Out of memory. Tune at smaller sizes.", REFUSED)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            _drop_unwritable_output()
            place = f"{error.filename}: " if error.filename else ""
            end(f"Error: {place}{error.strerror or error}.", REFUSED)
        except Exception as error:
            if sys.flags.dev_mode:
                raise
            last = traceback.extract_tb(error.__traceback__)[-1]
            end(
                f"Internal error at {Path(last.filename).name}:{last.lineno}: "
                f"{describe(error):.300}\nSet PYTHONDEVMODE=1 for the details.",
                BUG,
            )


def _drop_unwritable_output() -> None:
    """Python would try again as it exits, complain, and change the exit status to 120."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def end(message: str, status: int) -> NoReturn:
    if message:
        click.echo(visible(message, "\n\t"), err=True)
    raise click.exceptions.Exit(status)
