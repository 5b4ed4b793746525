"""A report as plain text."""

from typing import Any

from tuner.reporting import estimates, headline
from tuner.reporting.text import columns, places, shorten, visible

_MOST_ROWS = 20
_MOST_NOTES = 8


def table(data: dict[str, Any]) -> str:
    rows = (_built if data["program"]["median_ms"] is None else _measured)(data)
    lines = columns(rows, f"<{'>' * (len(rows[0]) - 2)}<").split("\n") if rows[1:] else []
    if rest := data["cutouts"][_MOST_ROWS:]:
        share = sum(cutout["share"] or 0 for cutout in rest)
        winners = sum(cutout["winner"] is not None for cutout in rest)
        detail = f": {share:.0%} of the time, {winners} with a winner" if share else ""
        lines.append(f"... and {len(rest)} more regions{detail}")
    skipped = [
        f"Skipped {shorten(s['label'], 60)}: {shorten(s['reason'], 100)}" for s in data["skipped"]
    ]
    lines += _first(skipped, 5, "skipped regions")
    summary = data["summary"]
    lines += _insights(data)
    lines += [shorten(headline.on_inputs(each), 400) for each in data.get("inputs", [])]
    if memory := summary.get("extra_memory_mib"):
        lines.append(f"Extra memory: {memory} MiB")
    lines += _first([f"Note: {shorten(n, 400)}" for n in summary["notes"]], _MOST_NOTES, "notes")
    lines.append(
        f"{summary['candidates']} candidates, {summary['built']} builds, "
        f"{summary['seconds']:.1f} s. Result: {shorten(summary['result'], 400)}."
    )
    return "\n".join(map(visible, lines))


def _measured(data: dict[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [
        ("Region", "Runs", "Share", "Time (ms)", "Tried", "Failed", "Gain", "Best")
    ]
    for cutout in data["cutouts"][:_MOST_ROWS]:
        baseline, *others = cutout["candidates"]
        working = [candidate for candidate in others if candidate["status"] == "ok"]
        best = estimates.winner(cutout) or baseline
        rows.append(
            (
                shorten(cutout["label"], 36),
                str(cutout["execution_count"]),
                f"{cutout['share'] or 0:.0%}",
                f"{baseline['median_ms']:.4g}" if baseline["status"] == "ok" else "",
                str(len(others)),
                str(len(others) - len(working)),
                f"{1 / best['ratio']:.2f}x" if best["status"] == "ok" else "",
                "default answers" if best["key"] == "{}" else shorten(best["key"], 40),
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
                shorten(cutout["label"], 36),
                str(len(built)),
                str(len(cutout["candidates"]) - len(built)),
                str(sum(c.get("spills", 0) > 0 for c in built)),
                " to ".join(map(str, registers[:1] + registers[1:][-1:])),
            )
        )
    return rows if "cuda" in data["environment"] else [row[:3] for row in rows]


def _insights(data: dict[str, Any]) -> list[str]:
    lines = [
        f"DaCe's {name}: " + (f"{speedup:.2f}x" if speedup else "failed or wrong")
        for name, speedup in data.get("baselines", {}).items()
    ]
    if oracle := data["summary"].get("oracle"):
        lines.append(f"Checked against {shorten(oracle, 200)}")
    crashes = [
        f"Fault in the transform {shorten(crash['transform'], 40)}: {shorten(crash['reason'], 200)}"
        for crash in data.get("crashes", [])
    ]
    lines += _first(crashes, _MOST_NOTES, "faults")
    gains = []
    for stage in data.get("gains", []):
        gain = f"{stage['gain']:.2f}x" if stage["gain"] else "not measured"
        gains.append(f"Applied {shorten(stage['what'], 200)}: {gain}")
    slow = []
    for spot in data.get("still_slow", []):
        where = filter(None, [f"{spot['share']:.0%} of the time", places(spot["source"])])
        slow.append(f"Still slow: {spot['what']} ({', '.join(where)})")
    return lines + _first(gains, _MOST_ROWS, "gains") + _first(slow, _MOST_NOTES, "slow spots")


def _first(lines: list[str], count: int, what: str) -> list[str]:
    return lines[:count] + [f"... and {len(lines) - count} more {what}"] * (len(lines) > count)
