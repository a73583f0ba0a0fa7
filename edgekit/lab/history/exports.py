"""`edgekit.lab.export`: a run's results as JSON, CSV, JUnit XML or an HTML page, and as table rows."""

import csv
import io
import json
import re
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgekit.bundle.measurement import ms_text
from edgekit.errors import InputError, RefusedError, writing
from edgekit.lab.history.comparison import by_case, in_modes_of, modes_of, observations_of
from edgekit.lab.history.metrics import METRICS, LabMetric, estimate_centre
from edgekit.lab.history.store import DEFAULT_STORE, RunName, history_up_to, results
from edgekit.lab.records import Result, Run
from edgekit.paths import UserPath, user_path

Form = Literal["json", "csv", "junit", "html"]

_SUFFIXES: dict[str, Form] = {".json": "json", ".csv": "csv", ".xml": "junit", ".html": "html", ".htm": "html"}
COLUMNS = ("job", "model", "device", "status", "p50", "p90", "memory", "energy")

_CSV_COLUMNS = """run job.number job.name job.profile job.devices settings job.repeat status host ran_on device.model
    target precision accelerator threads latency_ms.p50 latency_ms.p90 latency_ms.p99 latency_ms.runs peak_memory_mb
    energy_mj generation.first_token_ms.p50 generation.per_token_ms.p50 generation.tokens_per_second
    generation.energy_per_token_mj golden.sqnr_db golden.agreement sustained.slowdown conditions.start_c
    conditions.end_c conditions.battery_percent runtime job.bundle_sha256 device_fingerprint attempts time error
    performance_mode golden_reference"""
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_SHOWN = METRICS[:4]
_WIDTH, _HEIGHT, _MARGIN = 160, 36, 4
_LEAST_SPAN = 0.2  # of the greatest value, so that noise does not fill a chart


def export(
    run: RunName = "latest",
    *,
    form: Form | None = None,
    output: UserPath | None = None,
    store: UserPath = DEFAULT_STORE,
) -> str:
    """The document's text, which is also written to `output` if that is given. Its suffix can stand for `form`."""
    file = None if output is None else user_path(output)
    if not (form := form or _SUFFIXES.get(file.suffix.lower() if file else ".json")):
        raise InputError(f"`{file}` has no known suffix", "end it in .json, .csv, .xml or .html, or add `--format`")
    if file and (file.is_dir() or file.resolve() in (user_path(store).resolve(), user_path(str(run)).resolve())):
        raise InputError(f"`{file}` is a folder, or is where the results come from", "name another file with `-o`")
    found = results(run, store=store)
    plain = {"json": as_json, "csv": as_csv, "junit": as_junit}
    text = as_html(found, history_up_to(run, store)) if form == "html" else plain[form](found)
    if file:
        with writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".edgekit-", dir=file.parent) as work:
                Path(work, file.name).write_bytes(text.encode())
                Path(work, file.name).replace(file)
    return text


def time_text(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def row_of(result: Result) -> tuple[str, ...]:
    found, device = result.measurement, result.ran_on or result.job.devices
    latency = found and found.latency_ms
    return (
        str(result.job.number),
        result.job.subject,
        f"{result.host}/{device}" if result.host and result.job.devices.startswith(f"{result.host}/") else device,
        result.status,
        *((ms_text(latency.p50), ms_text(latency.p90)) if latency else ("", "")),
        f"{found.peak_memory_mb:.1f} MB" if found and found.peak_memory_mb is not None else "",
        f"{found.energy_mj:.4g} mJ" if found and found.energy_mj is not None else "",
    )


def as_json(results: Sequence[Result]) -> str:
    return json.dumps([result.flat() for result in results], indent=2) + "\n"


def as_csv(results: Sequence[Result]) -> str:
    text, columns = io.StringIO(), _CSV_COLUMNS.split()
    writer = csv.writer(text)
    writer.writerow(columns)
    for result in results:
        flat = result.flat() | {"settings": result.job.settings_text, "time": result.ended and time_text(result.ended)}
        writer.writerow(_cell(flat, column) for column in columns)
    return text.getvalue()


def _cell(value: Any, column: str) -> Any:
    for key in column.split("."):
        value = value and value[key]
    is_formula = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")))
    return f"'{value}" if is_formula else value


def as_junit(results: Sequence[Result]) -> str:
    """A suite for each device. The model's faults are failures, and the lab's are errors."""
    root = ElementTree.Element("testsuites", name="edgekit lab")
    suites: dict[str, ElementTree.Element] = {}
    for result in results:
        job = result.job
        if job.devices not in suites:
            suites[job.devices] = ElementTree.SubElement(root, "testsuite", name=job.devices)
        name = job.subject + f" (repeat {job.repeat})" * (job.repeat > 1)
        seconds = f"{(result.ended or 0) - (result.started or 0):.3f}"
        case = ElementTree.SubElement(suites[job.devices], "testcase", classname=job.devices, name=name, time=seconds)
        if result.measurement:
            lines = (f"{label}: {text}" for label, text in result.measurement.findings())
            ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
        elif result.status == "pending":
            ElementTree.SubElement(case, "skipped", message="the run has not finished")
        else:
            kind = "failure" if result.exit_status == RefusedError.exit_status else "error"
            ElementTree.SubElement(case, kind, type=result.status, message=result.error or "").text = result.hint
    for group in (root, *suites.values()):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            group.set(count, str(len(list(group.iter(tag)))))
    ElementTree.indent(root)
    body = _NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


class _Point(NamedTuple):
    x: float
    y: float
    label: str


class _Trend(NamedTuple):
    points: list[_Point]
    text: str


def as_html(results: Sequence[Result], history: Sequence[tuple[Run, Sequence[Result]]]) -> str:
    """`history` ends with this run, where there is any."""
    cases = by_case(results)
    earlier = [(run, by_case(found, like=cases)) for run, found in history]
    loader = PackageLoader("edgekit.lab.history", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.get_template("page.html").render(
        run=history[-1][0] if history else None,
        time_text=time_text,
        results=results,
        subjects=list(dict.fromkeys(result.job.subject for result in results)),
        devices=list(dict.fromkeys(result.job.devices for result in results)),
        cells={(found[0].job.subject, found[0].job.devices): _matrix_cell(found) for found in cases.values()},
        metrics=_SHOWN,
        trends={case: [_trend(metric, case, earlier) for metric in _SHOWN] for case in cases if len(earlier) > 1},
        size=(_WIDTH, _HEIGHT),
    )


def _figure(metric: LabMetric, found: Sequence[Result]) -> float | None:
    values = observations_of(metric, found)
    return metric.value(estimate_centre(values)) if values else None


def _matrix_cell(found: Sequence[Result]) -> dict[str, list[str]]:
    figures = ((metric, _figure(metric, found)) for metric in _SHOWN if metric.is_cost)
    failures: list[str] = list(dict.fromkeys(result.status for result in found if not result.measurement))
    texts = [metric.text(value) for metric, value in figures if value is not None]
    texts += [f"{mode} mode" for mode in sorted(modes_of(found)) if texts]
    texts = texts or ["right, not timed"] * (not failures)
    is_ready = any(result.measurement and result.measurement.golden_reference for result in found)
    return {"figures": texts + ["held to a CPU, with no original"] * is_ready, "failures": failures}


def _trend(metric: LabMetric, case: str, history: Sequence[tuple[Run, dict[str, list[Result]]]]) -> _Trend | None:
    each_run = [cases.get(case, []) for _, cases in history]
    newest = next((found for found in reversed(each_run) if any(each.measurement for each in found)), [])
    alike = [in_modes_of(found, newest) for found in each_run] if metric.is_cost else each_run
    figures = ((index, run, _figure(metric, alike[index])) for index, (run, _) in enumerate(history))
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
