"""What a command prints on stdout: text for people, or one JSON value."""

import json
import re
from collections.abc import Sequence
from typing import Any

import click

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def show(text: str, value: Any, *, as_json: bool) -> None:
    click.echo(json.dumps(value, indent=1, allow_nan=False) if as_json else printable(text))


def printable(text: str) -> str:
    """Labels and file names must not steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def columns(rows: Sequence[Sequence[str]], alignment: str) -> str:
    """`alignment` has `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignment, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)
