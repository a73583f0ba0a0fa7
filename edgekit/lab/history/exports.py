"""Results as JSON, CSV and JUnit XML, and as the rows of a table."""

import csv
import io
import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any
from xml.etree import ElementTree

from edgekit.bundle.measurement import ms_text
from edgekit.errors import RefusedError
from edgekit.lab.records import Result

COLUMNS = ("job", "model", "device", "status", "p50", "p90", "memory", "energy")

_CSV_COLUMNS = """run job.number job.name job.profile job.devices settings job.repeat status host ran_on device.model
    target precision accelerator threads latency_ms.p50 latency_ms.p90 latency_ms.p99 latency_ms.runs peak_memory_mb
    energy_mj generation.first_token_ms.p50 generation.per_token_ms.p50 generation.tokens_per_second
    generation.energy_per_token_mj golden.sqnr_db golden.agreement sustained.slowdown conditions.start_c
    conditions.end_c conditions.battery_percent runtime job.bundle_sha256 device_fingerprint attempts time error"""
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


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
