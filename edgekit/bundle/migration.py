"""Brings a stored model up to date for the installed runtime, in the user's cache. The bundle itself never changes."""

import hashlib
import json
import shutil
import struct
from pathlib import Path

import flatbuffers

from edgekit.bundle.common import BaseManifest
from edgekit.bundle.manifest import TensorManifest
from edgekit.runtime.cache import fill_cache_once

_OPTIONS_FIELD = 12  # of an operator's table


def migrate_models(folder: Path, manifest: BaseManifest) -> Path:
    """The folder whose model files to run.

    edgekit 0.1.0 left the type of a 16-bit convolution's bias for LiteRT 2.4 to work out. Release 2.3 assumes int64.
    """
    if not isinstance(manifest, TensorManifest) or (manifest.target, manifest.precision) != ("tflite", "a16w8"):
        return folder
    if manifest.ready:  # another converter's biases may really be int64
        return folder
    contents = {
        name: content for name in manifest.files if (content := _state_bias_types((folder / name).read_bytes()))
    }

    def fill(copy: Path) -> None:
        shutil.copytree(folder, copy, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for name, content in contents.items():
            (copy / name).write_bytes(content)

    digest = hashlib.sha256(json.dumps(manifest.checksums).encode() + b"".join(contents.values())).hexdigest()
    return fill_cache_once(f"migrated/{digest}", fill) if contents else folder


def _state_bias_types(stored: bytes) -> bytes | None:
    """None if they are all stated. New options go at the file's end, so that its weights keep their alignment."""
    from ai_edge_litert import schema_py_generated as schema

    model, content, types = schema.Model.GetRootAs(stored), bytearray(stored), schema.TensorType
    convolutions = schema.BuiltinOptions.Conv2DOptions, schema.BuiltinOptions.TransposeConvOptions
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            if operator.BuiltinOptionsType() not in convolutions:
                continue
            options = schema.OperatorT.InitFromObj(operator).builtinOptions
            if graph.Tensors(operator.Outputs(0)).Type() != types.INT16 or options.quantizedBiasType:
                continue
            options.quantizedBiasType, builder = types.INT32, flatbuffers.Builder()
            builder.Finish(options.Pack(builder))
            content += bytes(-len(content) % 8)
            table = len(content) + struct.unpack_from("<I", builder.Output())[0]
            content += builder.Output()
            field = operator._tab.Pos + operator._tab.Offset(_OPTIONS_FIELD)
            struct.pack_into("<I", content, field, table - field)
    return bytes(content) if len(content) > len(stored) else None
