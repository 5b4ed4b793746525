"""What a command prints on stdout: text for people, or one JSON value."""

import json
from typing import Any

import click

from tuner.reporting.text import visible


def show(text: str, value: Any, *, as_json: bool) -> None:
    click.echo(json.dumps(value, indent=1, allow_nan=False) if as_json else visible(text, "\n\t"))
