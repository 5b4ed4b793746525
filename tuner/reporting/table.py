"""A report as plain text."""

from pathlib import Path
from typing import Any

_MOST_ROWS = 20


def table(data: dict[str, Any]) -> str:
    rows = (_built if data["program"]["median_ms"] is None else _measured)(data)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if column in (0, len(row) - 1) else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in (rows if len(rows) > 1 else [])
    ]
    if len(data["cutouts"]) > _MOST_ROWS:
        lines.append(f"... and {len(data['cutouts']) - _MOST_ROWS} more regions")
    lines += [f"Skipped {s['label']}: {_shorten(s['reason'], 100)}" for s in data["skipped"][:5]]
    if len(data["skipped"]) > 5:
        lines.append(f"... and {len(data['skipped']) - 5} more skipped regions")
    summary = data["summary"]
    lines += _insights(data)
    lines += [f"Note: {note}" for note in summary["notes"]]
    lines.append(
        f"{summary['candidates']} candidates, {summary['built']} builds, "
        f"{summary['seconds']:.1f} s. Result: {summary['result']}."
    )
    return "\n".join(lines)


def _measured(data: dict[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [
        ("Region", "Runs", "Share", "Time (ms)", "Tried", "Failed", "Gain", "Best")
    ]
    for cutout in data["cutouts"][:_MOST_ROWS]:
        baseline, *others = cutout["candidates"]
        working = [candidate for candidate in others if candidate["status"] == "ok"]
        best = next((c for c in working if c["key"] == cutout["winner"]), baseline)
        rows.append(
            (
                _shorten(cutout["label"], 36),
                str(cutout["execution_count"]),
                f"{cutout['share']:.0%}",
                f"{baseline['median_ms']:.4g}",
                str(len(others)),
                str(len(others) - len(working)),
                f"{1 / best['ratio']:.2f}x",
                _shorten(best["key"], 40),
            )
        )
    return rows


def _built(data: dict[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("Region", "Built", "Failed", "Spilling", "Registers")]
    for cutout in data["cutouts"][:_MOST_ROWS]:
        built = [candidate for candidate in cutout["candidates"] if candidate["status"] == "built"]
        registers = sorted({c["registers"] for c in built if "registers" in c})
        rows.append(
            (
                _shorten(cutout["label"], 36),
                str(len(built)),
                str(len(cutout["candidates"]) - len(built)),
                str(sum(c.get("spills", 0) > 0 for c in built)),
                " to ".join(map(str, registers[:1] + registers[1:][-1:])),
            )
        )
    return rows if "cuda" in data["environment"] else [row[:3] for row in rows]


def _insights(data: dict[str, Any]) -> list[str]:
    """What only `tune` reports."""
    lines = [
        f"DaCe's {name}: " + (f"{speedup:.2f}x" if speedup else "failed or wrong")
        for name, speedup in data.get("baselines", {}).items()
    ]
    for stage in data.get("gains", []):
        gain = f"{stage['gain']:.2f}x" if stage["gain"] else "not measured"
        lines.append(f"Applied {stage['what']}: {gain}")
    for spot in data.get("still_slow", []):
        places = ", ".join(f"{Path(p['file']).name}:{p['line']}" for p in spot["source"][:4])
        where = f"{spot['share']:.0%} of the time" + (f", {places}" if places else "")
        lines.append(f"Still slow: {spot['what']} ({where})")
    return lines


def _shorten(text: str, width: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width - 13]}...{text[-10:]}"
