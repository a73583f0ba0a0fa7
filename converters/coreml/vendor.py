"""Runs in a child process: builds the program with coremltools, and packs it.

`coremltools.convert` is not called. Its passes would repeat our rules slowly, and it stamps a package with the date
and with random identifiers.
"""

import hashlib
import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.converters.coreml.program import Int4, MilProgram, Var
from edgekit.converters.frameworks import import_without_frameworks

_AUTHOR = "com.apple.CoreML"
_MODEL, _WEIGHTS = "model.mlmodel", "weights"
_DESCRIPTIONS = {_MODEL: "CoreML Model Specification", _WEIGHTS: "CoreML Model Weights"}


def import_coremltools() -> Any:
    return import_without_frameworks("coremltools")


def write_package(functions: Mapping[str, MilProgram], specification: int, package: Path) -> None:
    coremltools = import_coremltools()
    from coremltools.converters.mil.backend.mil.load import load as export

    data = package / "Data" / _AUTHOR
    (data / _WEIGHTS).mkdir(parents=True)
    built = _build(functions, coremltools.target(specification))
    model = export(built, str(data / _WEIGHTS), specification_version=specification)
    model.description.metadata.userDefined["com.github.apple.coremltools.version"] = coremltools.__version__
    (data / _MODEL).write_bytes(model.SerializeToString(deterministic=True))
    if not any((data / _WEIGHTS).iterdir()):  # Git and archives drop an empty folder, and the package would not open
        (data / _WEIGHTS).rmdir()
    _write_manifest(package, [name for name in _DESCRIPTIONS if (data / name).exists()])


def _build(functions: Mapping[str, MilProgram], target: Any) -> Any:
    from coremltools.converters.mil import mil

    built = mil.Program()
    built.export_as_multifunction = len(functions) > 1
    for name, program in functions.items():
        built.add_function(name, function := _function(program, target))
        for op in function.operations if len(functions) > 1 else ():
            if op.op_type == "const" and isinstance(array := op.outputs[0].val, np.ndarray):
                # Those with one id are stored once.
                op.weight_id = f"{op.outputs[0].dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
    built._check_early_error_out_for_invalid_program()
    return built


def _function(program: MilProgram, target: Any) -> Any:
    from coremltools.converters.mil import mil

    placeholders = {
        name: mil.Builder.placeholder(spec.shape, mil.types.numpy_type_to_builtin_type(spec.dtype))
        for name, spec in program.inputs.items()
    }
    with mil.Function(placeholders, target) as function:
        results = {name: [var] for name, var in function.inputs.items()}

        def resolve(argument: Any) -> Any:
            if isinstance(argument, Var):
                return results[argument.source][argument.position]
            if isinstance(argument, Int4):
                return argument.integers.astype(mil.types.np_int4_dtype)
            return [*map(resolve, argument)] if isinstance(argument, list) else argument

        # Each setting would be a named constant of its own, and together they outweigh a small model's int8 weights.
        settings: dict[object, Any] = {}
        for op, name, arguments in program.operations:
            keys = {key: (op, key, repr(given)) for key, given in arguments.items() if _is_setting(given)}
            inputs = {key: settings.get(keys.get(key), resolve(given)) for key, given in arguments.items()}
            made = getattr(mil.Builder, op)(name=name, **inputs)
            results[name] = [*made] if isinstance(made, list | tuple) else [made]
            if op != "const":
                settings |= {same: results[name][0].op.inputs[key] for key, same in keys.items()}
        for name, var in program.outputs.items():
            resolve(var).set_name(name)
        function.set_outputs([*map(resolve, program.outputs.values())])
    return function


def _is_setting(argument: Any) -> bool:
    return type(argument) is tuple or np.isscalar(argument)


def _write_manifest(package: Path, items: list[str]) -> None:
    keys = {name: str(uuid.uuid5(uuid.NAMESPACE_OID, name)) for name in items}  # unique within the package
    entries = {
        key: {"author": _AUTHOR, "description": _DESCRIPTIONS[name], "name": name, "path": f"{_AUTHOR}/{name}"}
        for name, key in keys.items()
    }
    manifest = {"fileFormatVersion": "1.0.0", "itemInfoEntries": entries, "rootModelIdentifier": keys[_MODEL]}
    (package / "Manifest.json").write_text(json.dumps(manifest, indent=4) + "\n")
