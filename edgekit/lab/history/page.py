"""One self-contained page for a run: each model on each device, and how each has moved over the runs before."""

from collections.abc import Sequence
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgekit.lab.history.comparison import by_case, samples
from edgekit.lab.history.exports import time_text
from edgekit.lab.history.metrics import METRICS, Metric
from edgekit.lab.history.noise import centre
from edgekit.lab.records import Result, Run

_SHOWN = METRICS[:4]
_WIDTH, _HEIGHT, _MARGIN = 160, 36, 4
_LEAST_SPAN = 0.2  # of the greatest value, so that noise does not fill a chart


class _Point(NamedTuple):
    x: float
    y: float
    label: str


class _Trend(NamedTuple):
    points: list[_Point]
    text: str


def as_html(results: Sequence[Result], history: Sequence[tuple[Run, Sequence[Result]]]) -> str:
    """`history` ends with this run, where there is any."""
    cases, earlier = by_case(results), [(run, by_case(found)) for run, found in history]
    environment = Environment(
        loader=PackageLoader("edgekit.lab.history", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("page.html").render(
        run=history[-1][0] if history else None,
        time_text=time_text,
        results=results,
        subjects=list(dict.fromkeys(result.job.subject for result in results)),
        devices=list(dict.fromkeys(result.job.devices for result in results)),
        cells={(found[0].job.subject, found[0].job.devices): _cell(found) for found in cases.values()},
        metrics=_SHOWN,
        trends={case: [_trend(metric, case, earlier) for metric in _SHOWN] for case in cases if len(earlier) > 1},
        size=(_WIDTH, _HEIGHT),
    )


def _figure(metric: Metric, found: Sequence[Result]) -> float | None:
    values = samples(metric, found)
    return metric.value(centre(values)) if values else None


def _cell(found: Sequence[Result]) -> dict[str, list[str]]:
    figures = ((metric, _figure(metric, found)) for metric in _SHOWN if metric.is_cost)
    failures = list(dict.fromkeys(result.status for result in found if not result.measurement))
    texts = [metric.text(value) for metric, value in figures if value is not None]
    return {"figures": texts or ["right, not timed"] * (not failures), "failures": list(failures)}


def _trend(metric: Metric, case: str, history: Sequence[tuple[Run, dict[str, list[Result]]]]) -> _Trend | None:
    figures = ((index, run, _figure(metric, cases.get(case, ()))) for index, (run, cases) in enumerate(history))
    if not (known := [(index, run, value) for index, run, value in figures if value is not None]):
        return None
    values = [value for *_, value in known]
    middle, span = (max(values) + min(values)) / 2, max(max(values) - min(values), _LEAST_SPAN * max(values)) or 1
    points = [
        _Point(
            round(_MARGIN + index / (len(history) - 1) * (_WIDTH - 2 * _MARGIN), 1),
            round(_HEIGHT / 2 - (value - middle) / span * (_HEIGHT - 2 * _MARGIN), 1),
            f"{run}, {time_text(run.started)}: {metric.text(value)}",
        )
        for index, run, value in known
    ]
    return _Trend(points, f"{metric.text(values[0])} to {metric.text(values[-1])}")
