"""The release's lab store, results and plans."""

import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from release.comparing import lost_keys, lost_values, read_json
from release.pin import LAB, fix_plan_path, json_of, move_jobs, output_of, run_command

import edgekit.lab


def query(statement):
    with closing(sqlite3.connect("edgekit-lab.sqlite", isolation_level=None)) as store:
        return store.execute(statement).fetchall()


@pytest.mark.parametrize("run", ["v1", "1", "previous", "lab-results.json"])
def test_every_key_of_a_run_s_results_is_read(stored, run):
    assert lost_values(read_json("lab-results.json"), json_of(f"lab results {run}")) == []


def test_results_are_exported_in_every_form(stored):
    before = csv.DictReader(Path("lab-results.csv").read_text(encoding="utf-8").splitlines())
    after = csv.DictReader(output_of("lab results v1 --format csv").splitlines())
    assert lost_values(list(before), list(after)) == []
    assert len(ElementTree.fromstring(edgekit.lab.export("v1", form="junit")).findall(".//testcase")) == 2
    output_of("lab results -o lab.html")
    assert "ort-range" in Path("lab.html").read_text(encoding="utf-8")
    assert "ort-range" in output_of("lab results")


def test_the_python_calls_read_the_store(stored):
    assert lost_values(read_json("printed/lab-runs.json")["stdout"], edgekit.lab.runs(store="edgekit-lab.sqlite")) == []
    assert lost_values(read_json("printed/lab-jobs.json")["stdout"], edgekit.lab.jobs("models.toml")) == []
    for written, result in zip(read_json("lab-results.json"), edgekit.lab.results("v1"), strict=True):
        own = ("status", "error", "hint", "run", "job", "host", "ran_on", "attempts", "started", "ended")
        assert lost_values({key: written.pop(key) for key in (*own, "device_fingerprint")}, result) == []
        assert lost_values(written, result.measurement) == []


def test_a_stored_run_is_a_baseline(stored):
    results = read_json("lab-results.json")
    for result in results:
        result["golden"]["sqnr_db"] = 30
    Path("worse.json").write_text(json.dumps(results))
    assert [run_command(f"lab compare v1 {new}").returncode for new in ("lab-results.json", "worse.json")] == [0, 1]
    changes = edgekit.lab.compare("v1", "worse.json", latency=5, energy=10, memory=5, sqnr=1, accuracy=0.01).changes
    assert {change.metric for change in changes if change.verdict == "regressed"} == {"sqnr"}


def test_a_new_run_joins_the_store_and_is_compared_with_the_old_ones(stored_to_change):
    tables = {name: query(f"SELECT * FROM {name}") for name in ("runs", "jobs", "attempts", "results", "set_aside")}
    printed = json_of("lab run plan.toml --name v3")

    assert lost_keys(read_json("lab-results.json"), printed) == []
    assert [(run.number, run.name, run.measured) for run in edgekit.lab.runs()] == [(n, f"v{n}", 2) for n in (1, 2, 3)]
    assert all(query(f"SELECT * FROM {name}")[: len(rows)] == rows for name, rows in tables.items())
    assert query("PRAGMA user_version") == [(1,)]
    cases = {change["case"] for change in read_json("printed/lab-compare.json")["stdout"]["changes"]}
    assert {change.case for change in edgekit.lab.compare("v1", "v3").changes} == cases


def test_a_run_that_the_release_began_is_resumed(stored_to_change):
    move_jobs(LAB, Path.cwd())
    for table in ("results", "attempts"):
        query(f"DELETE FROM {table} WHERE run = 2 AND job = 2")
    with fix_plan_path():
        results = edgekit.lab.run("plan.toml", name="v2")
    assert [(result.run, result.status) for result in results] == [(2, "measured")] * 2
