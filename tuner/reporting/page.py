"""A report as one HTML page, which has no scripts and loads nothing."""

import collections
import functools
import itertools
import json
import math
import re
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING, Any

import jinja2

from tuner.reporting import axes, estimates, headline, recipes, text
from tuner.reporting.estimates import Trial

if TYPE_CHECKING:
    from tuner.reporting.report import Report

#: The most parts of a profile, and the most dots and corners in the plot over time.
_PARTS = 8
_DOTS = 300
#: A smaller share of the time that no part accounts for may well be noise.
_UNEXPLAINED = 0.2
#: From this speed-up on, a linear axis would hide the first gains.
_LOGARITHMIC = 16
_NUMBER = re.compile(r"-?\d[\d.]*(e[-+]?\d+)?")


def html(report: "Report") -> str:
    data = report.data
    program, cutouts = data["program"], data["cutouts"]
    failures = [
        (candidate["status"], candidate["reason"] or "", f"{cutout['label']}: {candidate['key']}")
        for cutout in cutouts
        for candidate in cutout["candidates"]
        if candidate["status"] not in ("ok", "built")
    ]
    speedups = [1 / c["ratio"] for cutout in cutouts for c in estimates.timed(cutout)]
    return _template().render(
        data,
        is_measured=program["median_ms"] is not None,
        over_dace=headline.over_dace(data["summary"]),
        over_untouched=headline.over_untouched(data["summary"]),
        on_inputs=list(map(headline.on_inputs, data.get("inputs", []))),
        comparison=axes.linear(0, max(1, *_compared(data))),
        sides=_sides(data),
        history=_history(data),
        scale=axes.speedups(speedups),
        failures=_by_reason(failures),
        left_out=_by_reason(("skipped", s["reason"], s["label"]) for s in data["skipped"]),
        by_line=[list(own) for _, own in itertools.groupby(report.remarks, lambda r: r.source)],
        changes=data.get("changes") or recipes.outline(program["name"], data["confirmed"]),
    )


def framed(report: "Report") -> str:
    """The page for a notebook. A frame keeps each one's styles from the other."""
    return (
        f'<iframe title="Tuning report" sandbox srcdoc="{escape(html(report))}" '
        'style="width: 100%; height: 44rem; border: 0; resize: vertical"></iframe>'
    )


def _compared(data: dict[str, Any]) -> list[float]:
    summary, baselines = data["summary"], data.get("baselines", {})
    # An interval that reaches far must not shrink the bars to nothing.
    high = min(summary["speedup_interval"][1], 1.5 * summary["speedup"])
    return [summary["speedup"], high, *filter(None, baselines.values())]


def _sides(data: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Before and, if anything changed, after: the whole program, then its largest parts."""
    total_ms = data["program"]["median_ms"]
    if not total_ms:
        return {}
    measured, estimated = data.get("profile", {}), estimates.profile(data)
    totals = {"before": total_ms, "after": total_ms / data["summary"]["speedup"]}
    sides = {}
    for side in ("before", "after") if data["confirmed"] else ("before",):
        parts = measured.get(side) or estimated[side]
        parts = [part for part in parts if part["label"] != data["program"]["name"]]
        parts.sort(key=lambda part: -part["ms"])
        if len(rest := parts[_PARTS - 1 :]) > 1:
            others = {"label": f"{len(rest):,} more", "ms": sum(part["ms"] for part in rest)}
            parts[_PARTS - 1 :] = [others | {"source": []}]
        unexplained = totals[side] - sum(part["ms"] for part in parts)
        if parts and unexplained > _UNEXPLAINED * totals[side]:
            parts.append({"label": "in no timed part", "source": [], "ms": unexplained})
        sides[side] = [{"label": "whole program", "source": [], "ms": totals[side]}, *parts]
    return sides


def _history(data: dict[str, Any]) -> dict[str, Any] | None:
    trials = estimates.trials(data)
    if not trials:
        return None
    summary = data["summary"]
    records = [trial for trial in trials if trial.speedup == trial.best]
    end = max(summary["seconds"], trials[-1].seconds)
    top = max(trials[-1].best, summary["speedup"])
    # A very slow candidate must not flatten the line.
    bottom = max(min(1, *(trial.speedup for trial in trials)), 1 - max(top - 1, 0.2))
    corners = [(0.0, 1.0), *((trial.seconds, trial.best) for trial in _thinned(records))]
    return {
        "x": axes.linear(0, end),
        "y": axes.linear(bottom, top) if top < _LOGARITHMIC else axes.speedups([top], lowest=1),
        "dots": _thinned(trials),
        "corners": [*corners, (end, trials[-1].best)],
    }


def _thinned(trials: list[Trial]) -> list[Trial]:
    """Evenly picked, the last one among them."""
    return trials[:: -max(1, math.ceil(len(trials) / _DOTS))][::-1]


def _by_reason(cases: Iterable[tuple[str, str, str]]) -> list[dict[str, Any]]:
    """Cases of (status, reason, place) by their reason's gist without numbers, commonest first."""
    groups = collections.defaultdict(list)
    for status, reason, place in cases:
        lines = reason.strip().splitlines() or ["no reason was recorded"]
        errors = (line[line.index("error: ") :] for line in lines if "error: " in line)
        gist = next(errors, lines[0]) if status == "build_failed" else lines[0]
        gist = text.shorten(gist, 160)
        case = {"status": status, "gist": gist, "reason": reason, "place": place}
        groups[status, _NUMBER.sub("0", gist)].append(case)
    return [cases[0] | {"cases": cases} for cases in sorted(groups.values(), key=len, reverse=True)]


def _figure(value: float) -> str:
    """Three digits, and no exponent."""
    digits = 2 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{value:,.{min(max(digits, 0), 6)}f}"


def _duration(ms: float) -> str:
    value, unit = (ms * 1e3, "µs") if ms < 1 else (ms, "ms") if ms < 1e3 else (ms / 1e3, "s")
    return f"{_figure(value)} {unit}"


def _shown(value: Any) -> Any:
    return text.visible(value, keep="\n\t") if type(value) is str else value


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tuner.reporting"),
        autoescape=True,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": _duration,
        "figure": _figure,
        "json": functools.partial(json.dumps, ensure_ascii=False),
        "places": text.places,
        "shorten": text.shorten,
        "timed": estimates.timed,
        "winner": estimates.winner,
    }
    return environment.get_template("page.html")
