"""A report as a few lines of plain text."""

from typing import Any

from tuner.reporting import breakdown, estimates, headline, sentences
from tuner.reporting.text import columns, figure, percent, places, shorten, visible

_MOST_ROWS = 20
_MOST_NOTES = 8
#: The most regions, hot parts or slow spots.
_FEW = 3
_BAR_WIDTH = 30


def summary_of(data: dict[str, Any]) -> str:
    summary, name = data["summary"], data["program"]["name"]
    lines = [*filter(None, [headline.over_python(summary)])]
    lines.append(f"Result for {shorten(name, 60)}: {shorten(summary['result'], 400)}.")
    if data["program"]["median_ms"] is None:
        rows = _built(data)
        lines += columns(rows, f"<{'>' * (len(rows[0]) - 2)}<").split("\n") if rows[1:] else []
        lines += _more_regions(data["cutouts"][_MOST_ROWS:])
    else:
        lines += [*_bars(data), *_winners(data), *_time_left(data)]
    skipped = [
        f"Skipped {shorten(sentences.region(each, name), 60)}: {shorten(each['reason'], 100)}"
        for each in data["skipped"]
    ]
    lines += _first(skipped, _FEW, "skipped regions")
    crashes = [
        f"Fault in the transform {shorten(crash['transform'], 40)}: {shorten(crash['reason'], 200)}"
        for crash in data.get("crashes", [])
    ]
    lines += _first(crashes, _MOST_NOTES, "faults")
    lines += [shorten(headline.on_inputs(each), 400) for each in data.get("inputs", [])]
    if memory := summary.get("extra_memory_mib"):
        lines.append(f"Extra memory: {memory} MiB")
    lines += _first([f"Note: {shorten(n, 400)}" for n in summary["notes"]], _MOST_NOTES, "notes")
    outcomes = [each["status"] for cutout in data["cutouts"] for each in cutout["candidates"]]
    failed, oracle = sum(s not in ("ok", "built") for s in outcomes), summary.get("oracle")
    lines.append(
        f"{summary['candidates']} candidates{f' ({failed} failed)' * bool(failed)}, "
        f"{summary['built']} builds, {summary['seconds']:.1f} s."
        + (f" Checked against {shorten(oracle, 200)}." if oracle else "")
    )
    return "\n".join(map(visible, lines))


def _bars(data: dict[str, Any]) -> list[str]:
    bars = headline.bars(data)
    longest = max(bar.ms for bar in bars)
    rows = [
        (
            f"  {bar.label}",
            f"{'over ' * bar.is_bound}{figure(bar.ms)} ms",
            "#" * max(1, round(_BAR_WIDTH * bar.ms / longest)),
        )
        for bar in bars
    ]
    return columns(rows, "<><").split("\n")


def _winners(data: dict[str, Any]) -> list[str]:
    lines, name = [], data["program"]["name"]
    cutouts = sorted(data["cutouts"], key=lambda cutout: -(cutout["share"] or 0))
    for cutout in cutouts[:_FEW]:
        best = estimates.winner(cutout)
        if cutout["label"] == name:
            if best and (actions := sentences.actions(best["recipe"])):
                lines.append(f"The tuned program {shorten(actions, 400)}.")
            continue
        where = shorten(sentences.region(cutout, name), 60)
        verdict = "no gain"
        if best:
            verdict = f"{1 / best['ratio']:.2f}x faster. {shorten(sentences.candidate(best), 200)}"
        lines.append(f"{where} ({percent(cutout['share'] or 0)} of the time): {verdict}.")
    return lines + _more_regions(cutouts[_FEW:])


def _more_regions(rest: list[dict[str, Any]]) -> list[str]:
    share = sum(cutout["share"] or 0 for cutout in rest)
    winners = sum(cutout["winner"] is not None for cutout in rest)
    # The regions of different rounds overlap, and then their shares do not add up.
    time = f"{share:.0%} of the time, " if share <= 1 else ""
    detail = f": {time}{winners} with a winner" if share else ""
    return [f"... and {len(rest)} more regions{detail}"] * bool(rest)


def _time_left(data: dict[str, Any]) -> list[str]:
    lines = []
    for part in breakdown.hot_parts(data)[:_FEW]:
        start = f"{shorten(part.where, 60)} takes {percent(part.share)} of the time"
        lines.append(f"{', at '.join(filter(None, [start, part.reached]))}. {part.verdict}")
    slow = []
    for spot in data.get("still_slow", []):
        where = filter(None, [f"{spot['share']:.0%} of the time", places(spot["source"])])
        slow.append(f"Still slow: {spot['what']} ({', '.join(where)})")
    return lines + _first(slow, _FEW, "slow spots")


def _built(data: dict[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("Region", "Built", "Failed", "Spilling", "Registers")]
    for cutout in data["cutouts"][:_MOST_ROWS]:
        built = [candidate for candidate in cutout["candidates"] if candidate["status"] == "built"]
        registers = sorted({c["registers"] for c in built if "registers" in c})
        rows.append(
            (
                shorten(sentences.region(cutout, data["program"]["name"]), 36),
                str(len(built)),
                str(len(cutout["candidates"]) - len(built)),
                str(sum(c.get("spills", 0) > 0 for c in built)),
                " to ".join(map(str, registers[:1] + registers[1:][-1:])),
            )
        )
    return rows if "cuda" in data["environment"] else [row[:3] for row in rows]


def _first(lines: list[str], count: int, what: str) -> list[str]:
    return lines[:count] + [f"... and {len(lines) - count} more {what}"] * (len(lines) > count)
