"""The folder of one version, which needs nothing from the others."""

import json
from collections.abc import Iterator
from dataclasses import replace

from edgekit.runners.runtimes.session import Engine
from edgekit.runners.signature import setup_of
from edgekit.sdk.contents import Model, Tier
from edgekit.sdk.files import Shelf
from edgekit.sdk.folder import Folder
from edgekit.sdk.kinds.python.cards import card_of, python_ways, requirements
from edgekit.sdk.kinds.python.vendoring import vendored
from edgekit.sdk.kinds.triton.backends import PYTHON, Backend
from edgekit.sdk.kinds.triton.config import Config
from edgekit.targets import describe_target

_HOME = "edgekit_served"
_ENTRY = f'''"""Written by edgekit. It needs the packages in requirements.txt."""

import sys

sys.dont_write_bytecode = True  # a Triton that polls takes any new file for a change, and loads the model again

from {_HOME}.serving import Served


class TritonPythonModel(Served):
    pass
'''


def write_version(folder: Folder, model: Model, tier: Tier, backend: Backend, golden: bool) -> None:
    if backend != PYTHON:
        folder.copy(".", setup_of(tier.bundle.manifest, tier.bundle.path, Engine()).files)
        return
    model, shelf = replace(model, tiers=(tier,), images=(), labels=()), Shelf()
    ways = python_ways(model)
    card = card_of(model, ways, shelf, golden)
    for size in (size for way in card["ways"] for size in way["sizes"]):
        size["model"]["states"] = None  # each client keeps its own, so they are tensors like the others
    folder.write(PYTHON.file, _ENTRY)
    folder.write("__pycache__", "This file keeps Python from caching model.py in a folder of its name.\n")
    for name, source in vendored(_HOME, {way.target for way in ways}, "serving").items():
        folder.write(name, source)
    folder.write("models/cards.json", json.dumps([card], indent=1))
    folder.copy("models", shelf.files)
    folder.write("requirements.txt", "".join(f"{line}\n" for line in requirements(ways)))


def version_notes(title: str, number: int, tier: Tier, config: Config) -> Iterator[str]:
    manifest, backend = tier.bundle.manifest, config.backend
    if backend == PYTHON:
        yield f"the server's Python needs `pip install -r {title}/{number}/requirements.txt`"
        if not (runtime := describe_target(manifest.target)).runtime_in_package:
            otherwise = f"without that or a GPU, `{title}` runs on the CPU, and logs so"
            yield f"it also needs {runtime.title}'s own package; {otherwise}"
    elif backend.tensorrt_mode:
        yield f"TensorRT builds `{title}` as the server starts; `edgekit bench` checks the answer"
    else:
        yield f"`{title}` needs a Triton whose back end has {manifest.oldest_runtime}, or else `--backend python`"
    if manifest.states:
        pairs = ", ".join(f"`{state.output}` as `{state.input}`" for state in manifest.states)
        yield f"`{title}` keeps no state: a client begins with zeros, and sends back {pairs}"
