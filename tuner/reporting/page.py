"""A report as one HTML page, which has no scripts and loads nothing."""

import collections
import functools
import math
import re
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Any

import jinja2

from tuner.remarks import Remark
from tuner.reporting import (
    annotated,
    axes,
    breakdown,
    estimates,
    headline,
    recipes,
    sentences,
    sources,
    text,
)
from tuner.reporting.estimates import Trial

#: The most dots and corners in the plot over time.
_DOTS = 300
#: From this speed-up on, a linear axis would hide the first gains.
_LOGARITHMIC = 16
_NUMBER = re.compile(r"-?\d[\d.]*(e[-+]?\d+)?")


def html(data: dict[str, Any], remarks: list[Remark], path: Path) -> str:
    """`path` is the report's, from which its source files are looked for."""
    program, cutouts = data["program"], data["cutouts"]
    region = functools.partial(sentences.region, program=program["name"])
    names = {cutout["label"]: region(cutout) for cutout in cutouts}
    failures = [
        (each["status"], each["reason"] or "", f"{region(cutout)}: {sentences.candidate(each)}")
        for cutout in cutouts
        for each in cutout["candidates"]
        if each["status"] not in ("ok", "built")
    ]
    speedups = [1 / c["ratio"] for cutout in cutouts for c in estimates.timed(cutout)]
    sides, texts = breakdown.sides(data), sources.found(data.get("sources", []), path)
    files, more_lines = annotated.files(sides, remarks, texts)
    return _template().render(
        data,
        is_measured=program["median_ms"] is not None,
        over_python=headline.over_python(data["summary"]),
        over_dace=headline.over_dace(data["summary"]),
        over_untouched=headline.over_untouched(data["summary"]),
        on_inputs=list(map(headline.on_inputs, data.get("inputs", []))),
        bars=headline.bars(data),
        sides=sides,
        files=files,
        more_lines=more_lines,
        without_text=[name for name in files if name not in texts],
        general_remarks=[each for each in remarks if not annotated.line_of(each)],
        hot_parts=breakdown.hot_parts(data),
        name_of=lambda label: names.get(label) or sentences.label(label),
        history=_history(data),
        scale=axes.speedups(speedups),
        failures=_by_reason(failures),
        left_out=_by_reason(("skipped", s["reason"], region(s)) for s in data["skipped"]),
        changes=data.get("changes") or recipes.outline(program["name"], data["confirmed"]),
    )


def framed(page: str) -> str:
    """The page for a notebook. A frame keeps each one's styles from the other."""
    return (
        f'<iframe title="Tuning report" sandbox srcdoc="{escape(page)}" '
        'style="width: 100%; height: 44rem; border: 0; resize: vertical"></iframe>'
    )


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


def _duration(ms: float) -> str:
    value, unit = (ms * 1e3, "µs") if ms < 1 else (ms, "ms") if ms < 1e3 else (ms / 1e3, "s")
    return f"{text.figure(value)} {unit}"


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
        "action": sentences.action,
        "applied": sentences.applied,
        "duration": _duration,
        "figure": text.figure,
        "joined": sentences.joined,
        "percent": text.percent,
        "sentence": sentences.candidate,
        "step": sentences.step,
        "places": text.places,
        "shorten": text.shorten,
        "timed": estimates.timed,
        "winner": estimates.winner,
    }
    return environment.get_template("page.html")
