"""What a manifest's keys must say of each other. Its schema checks only their types, and people edit it by hand."""

import math
from collections.abc import Iterator

import numpy as np

from edgekit.bundle.language import LanguageManifest
from edgekit.bundle.manifest import Manifest, Size
from edgekit.bundle.signature import Port


def find_faults(manifest: Manifest | LanguageManifest) -> Iterator[str]:
    if not manifest.files:
        yield "`files` is empty"
    if not isinstance(manifest.profile.get("name"), str):
        yield "`profile` has no `name`"
    if not all(isinstance(manifest.profile.get(table, {}), dict) for table in ("platform", "budget")):
        yield "`platform` or `budget` in `profile` is not an object"
    for name in ("package", "memory"):
        if not any(budget.name == name and budget.terms for budget in manifest.budgets):
            yield f"`budgets` lacks `{name}`, or its terms"
    if isinstance(manifest, Manifest):
        own = Size(**{key: getattr(manifest, key) for key in Size.model_fields})
        for size in (own, *(manifest.sizes or ())):
            yield from _size_faults(size)
        for span in manifest.ranges or ():
            if span.step < 1 or not 0 <= span.axis < len(manifest.shapes.get(span.input, ())):
                yield f"the range of `{span.input}` fits no input"


def _size_faults(size: Size) -> Iterator[str]:
    if not (size.files and size.inputs and size.outputs):
        yield "`files`, `inputs` or `outputs` is empty"
    for port in (*size.inputs, *size.outputs):
        yield from _port_faults(port)
    states, steps = size.states or (), size.preprocessing
    inputs = [*(state.input for state in states), *([steps.input] if steps else ())]
    outputs = [*(state.output for state in states), *(size.detections.outputs if size.detections else ())]
    for side, named, ports in (("input", inputs, size.inputs), ("output", outputs, size.outputs)):
        known = {port.name for port in ports}
        yield from (f"it names an {side} `{name}` that `{side}s` lacks" for name in named if name not in known)
    if steps and (shape := size.shapes.get(steps.input)):
        sides = (steps.height, steps.width) if steps.kind == "image" else (steps.length,)
        if not set(sides) <= set(shape) or not np.all(steps.std):
            yield f"`preprocessing` does not fit `{steps.input}`"


def _port_faults(port: Port) -> Iterator[str]:
    seen = port.runtime
    for dtype in (port.dtype, seen.dtype):
        try:
            np.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            yield f"`{port.name}` has the unknown type `{dtype}`"
    if min((0, *port.shape, *seen.shape)) < 0 or math.prod(port.shape) != math.prod(seen.shape):
        yield f"the shape of `{port.name}` does not fit that in the runtime"
    if seen.perm and sorted(seen.perm) != list(range(len(seen.perm))):
        yield f"the `perm` of `{port.name}` is no order of axes"
