"""Read a report's file within limits. A `ValueError` ends a sentence that starts with its name."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema

MOST_BYTES = 256 * 2**20
MOST_DEPTH = 100
#: Sums, products and quotients of numbers within this range are finite.
_SMALLEST, _LARGEST = 1e-30, 1e30
_TOO_DEEP = f"is nested more than {MOST_DEPTH} levels deep, which no report is"


def load(path: Path, schema: dict[str, Any]) -> Any:
    """The file's JSON, with each of the schema's keys in the schema's letter case."""
    with path.open("rb") as file:
        content = b"" if (size := path.stat().st_size) > MOST_BYTES else file.read(MOST_BYTES + 1)
    if max(size, len(content)) > MOST_BYTES:
        raise ValueError(f"is larger than {MOST_BYTES >> 20} MiB, the limit for a report")
    try:
        data = json.loads(content)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        why = f"{error}. A compressed file or a pickle is never loaded"
        raise ValueError(f"is not a whole JSON report: {why}") from None
    return _clean(data, schema, schema["$defs"], ())


def _clean(value: Any, schema: Any, definitions: Any, path: tuple[str | int, ...]) -> Any:
    if isinstance(value, float) and not abs(value) <= _LARGEST:
        if "type" in schema or not abs(value) < float("inf"):
            raise _fault(path, f"{value} is not a usable number")
    elif isinstance(value, int) and "type" in schema and abs(value) > _LARGEST:
        raise _fault(path, "the number is too large")
    if isinstance(value, float) and value.is_integer() and "integer" in schema.get("type", ""):
        return int(value)
    if not isinstance(value, list | dict):
        return value
    if len(path) >= MOST_DEPTH:
        raise ValueError(_TOO_DEEP)
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    if isinstance(value, list):
        items = schema.get("items", {})
        return [_clean(item, items, definitions, (*path, n)) for n, item in enumerate(value)]
    known, cleaned = schema.get("properties", {}), {}
    for key, item in value.items():
        name = (
            key.lower()
            if key.lower() in known or key.lower() in schema.get("required", ())
            else key
        )
        if name in cleaned:
            raise _fault(path, f"'{name}' is given twice, in different letter case")
        inner = known.get(name, schema.get("additionalProperties", {}))
        cleaned[name] = _clean(item, inner, definitions, (*path, name))
    return cleaned


def validate(data: Any, schema: dict[str, Any]) -> None:
    """The schema, and that what is divided by is positive. The first fault ends the check."""
    if fault := next(jsonschema.Draft202012Validator(schema).iter_errors(data), None):
        value = repr(fault.instance)
        message = fault.message.replace(value, value[:60] + "..." * (len(value) > 60), 1)
        raise _fault(tuple(fault.absolute_path), message)
    for path, number in _divisors(data):
        if number is None or number < _SMALLEST:
            raise _fault(path, f"{json.dumps(number)} is not a positive number")


def _divisors(data: Any) -> Iterator[tuple[tuple[str | int, ...], float | None]]:
    yield ("summary", "speedup"), data["summary"]["speedup"]
    if data["program"]["median_ms"] is not None:
        yield ("program", "median_ms"), data["program"]["median_ms"]
    for row, cutout in enumerate(data["cutouts"]):
        for column, candidate in enumerate(cutout["candidates"]):
            for name in ("ratio", "median_ms") if candidate["status"] == "ok" else ():
                yield ("cutouts", row, "candidates", column, name), candidate[name]


def _fault(path: tuple[str | int, ...], what: str) -> ValueError:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return ValueError(f"is not a report: at ${place[:200]}, {what[:200]}")
