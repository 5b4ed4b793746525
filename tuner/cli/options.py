"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tuner.errors import TunerError

STDOUT = Path("-")


class File(click.ParamType):
    """A path, which the code that reads or writes it checks."""

    name = "file"

    def __init__(self, *suffixes: str, or_stdout: bool = False) -> None:
        self._suffixes, self._or_stdout = suffixes, or_stdout

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if not str(value):
            self.fail("The path is empty.", param, ctx)
        if self._or_stdout and Path(value) == STDOUT:
            return STDOUT
        if self._suffixes and Path(value).suffix.lower() not in self._suffixes:
            self.fail(f"'{value}' must end in {' or '.join(self._suffixes)}.", param, ctx)
        return home_expanded(value)


def home_expanded(text: str) -> Path:
    """A shell leaves the tilde in `--inputs=~/data.npz`."""
    return Path(text).expanduser() if str(text).startswith("~/") else Path(text)


FILE = File()
#: An output must be named for what it holds, so that a slip cannot overwrite source or data.
SDFG_FILE, JSON_FILE = File(".sdfg", ".sdfgz"), File(".json")
HTML_FILE = File(".html", ".htm")


def _seconds(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    from tuner.space.quantities import seconds

    try:
        return None if text is None else seconds(text)
    except TunerError as error:
        raise click.BadParameter(str(error)) from None


def _definitions(
    ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for text in texts:
        name, _, written = (part.strip() for part in text.partition("="))
        if not name or not written:
            raise click.BadParameter(f"'{text}' must have the form NAME=VALUE, as in N=512.")
        value = _value(name, written)
        if values.setdefault(name, value) != value:
            raise click.BadParameter(f"'{name}' is given twice.")
    return values


def _value(name: str, text: str) -> bool | int | float:
    """`2.0` stays a float, as the type of an argument without an annotation follows from it."""
    from tuner.space.quantities import number

    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        value = number(text)
    except TunerError as error:
        raise click.BadParameter(f"{name}: {error}") from None
    return float(value) if "." in text else value


Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def budget(default: str) -> Decorator:
    return click.option(
        "--budget",
        metavar="TIME",
        callback=_seconds,
        help=f"The most time to take, such as 90, 2m or 1h. Default: {default}.",
    )


def output(*, required: bool = False) -> Decorator:
    text = "Where to save the tuned program: a .sdfg, or a compressed .sdfgz."
    return click.option("-o", "--output", type=SDFG_FILE, required=required, help=text)


inputs = click.option(
    "--inputs", type=FILE, help="The program's arguments by name, as np.savez writes them."
)
defines = click.option(
    "-D",
    "defines",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_definitions,
    help="A size or a scalar argument. Sizes that follow from the arrays' shapes need none.",
)
report = click.option(
    "--report",
    type=JSON_FILE,
    help="Where to write the JSON report. Default: a new file under reports/.",
)
html = click.option("--html", type=HTML_FILE, help="Write the report as one self-contained page.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
tuners = click.option(
    "--tuner",
    "tuners",
    metavar="FILE.py:CLASS",
    multiple=True,
    help="A CutoutTuner of your own. It may be given several times.",
)
