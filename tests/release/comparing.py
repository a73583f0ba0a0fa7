"""Reads what the release stored, and says what of it today's code has lost. Anything that was added is allowed."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

STORED = Path(__file__).parent / "stored/0.1.0"
_ABSENT = object()


def read_json(file):
    return json.loads(Path(file).read_bytes())


def read_files(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()
    }


def read_answers(bundle):
    """For each size, inputs and the outputs that the release gave for them."""
    sizes = {}
    with np.load(STORED / f"answers/{bundle}.npz") as archive:
        for key, array in archive.items():
            number, side, name = key.split(".")
            sizes.setdefault(number, {"input": {}, "output": {}})[side][name] = array
    return [(size["input"], size["output"]) for size in sizes.values()]


def assert_same_answer(found, expected, bundle):
    """Another processor may round differently: by one quantized value, or in the precision's last digits."""
    manifest = read_json(STORED / f"bundles/{bundle}/manifest.json")
    scales = {port["name"]: port["runtime"].get("scale") for port in manifest["outputs"]}
    assert list(found) == list(expected)
    for name, array in expected.items():
        rounding = (2e-3 if manifest["precision"] == "fp16" else 1e-5) * np.abs(array).max()
        np.testing.assert_allclose(found[name], array, rtol=0, atol=rounding + (scales[name] or 0), strict=True)


def lost_values(old, new, path=""):
    """The places in a JSON document whose value is not in `new`, which may be JSON too, or have attributes."""
    if new is _ABSENT:
        return [f"{path} is gone"]
    if isinstance(old, dict):
        return [lost for key in old for lost in lost_values(old[key], _member(new, key), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        return [lost for at, each in enumerate(old) for lost in lost_values(each, new[at], f"{path}[{at}]")]
    return [] if old == new else [f"{path} was {old!r}, and is {new!r}"]


def lost_keys(old, new):
    """The keys of a JSON document, at any depth, that `new` lacks or gives another type of value."""
    return sorted(_list_keys(old) - _list_keys(new))


def _member(record, key):
    return record.get(key, _ABSENT) if isinstance(record, Mapping) else getattr(record, key, _ABSENT)


def _list_keys(value, path=""):
    if isinstance(value, dict):
        inner = {} if path.endswith(".checksums") else value  # these keys are the names of files
        return {path}.union(*(_list_keys(each, f"{path}.{key}") for key, each in inner.items()))
    if isinstance(value, list):
        return {path}.union(*(_list_keys(each, f"{path}[]") for each in value if isinstance(each, dict)))
    kind = {str: "text", bool: "boolean", int: "number", float: "number"}.get(type(value))
    return {path, f"{path} as {kind}"} if kind else {path}
