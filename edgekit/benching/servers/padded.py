"""A request for a served padded model, whose golden sample has ports and sizes that no client sees."""

import numpy as np

from edgekit.benching.measuring import ModelUnderTest
from edgekit.benching.stages import split_shapes
from edgekit.bundle import Bundle
from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.signature import ModelFiles, Port, RuntimeTensor
from edgekit.runners.command import run_bundle
from edgekit.runners.routes import engine_of
from edgekit.runners.sizes import ShapeChoice, size_named
from edgekit.runtime.capacities import input_lengths
from edgekit.runtime.padding import trimmed
from edgekit.tensors import Tensors


def expect_of_padded(bundle: Bundle, shape: ShapeChoice) -> ModelUnderTest:
    """The golden inputs, trimmed, and the outputs that the bundle gives for them here, with the golden tolerances.

    A server's noise has moved on with every request, so a model that draws any has no outputs to expect.
    """
    given: Tensors = {}
    tolerances: dict[str, float] = {}
    for stage, own in zip(reversed(bundle.stages), reversed(split_shapes(bundle, shape)), strict=False):
        size = size_named(stage.manifest, own)
        golden = GoldenSample.read(stage.path, size.golden)
        given, tolerances = given | trimmed(golden.inputs, input_lengths(size)), golden.bars | tolerances
    inputs = {each.name: np.array(given[each.name], order="C") for each in bundle.signature.inputs}
    outputs = {} if bundle.signature.has_noise else run_bundle(bundle, inputs)
    manifest, detections = bundle.manifest, bundle.manifest.detections if outputs else None
    model = ModelFiles(
        target=manifest.target, files=(), inputs=_ports(inputs), outputs=_ports(outputs), detections=detections
    )
    sample = GoldenSample(inputs, outputs, {}, {name: tolerances[name] for name in outputs if name in tolerances})
    return ModelUnderTest(
        manifest.source.name, manifest.precision, bundle.model_folder, model, engine_of(manifest.route), sample
    )


def _ports(tensors: Tensors) -> tuple[Port, ...]:
    seen = (RuntimeTensor(name=name, dtype=array.dtype.name, shape=array.shape) for name, array in tensors.items())
    return tuple(Port(name=each.name, dtype=each.dtype, shape=each.shape, runtime=each) for each in seen)
