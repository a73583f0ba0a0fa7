"""`edgekit.convert`: the stages, in order."""

import math
import os
from dataclasses import replace
from pathlib import Path

from edgekit.bundle import Bundle
from edgekit.bundle.writing import check_destination, publish, workspace
from edgekit.device_profiles import load_profile
from edgekit.errors import InputError
from edgekit.graph.importer import UnreadableError
from edgekit.graph.normalise import load_normalised
from edgekit.paths import user_path
from edgekit.planning.assembly import assemble
from edgekit.planning.candidates import candidates
from edgekit.planning.choice import choose
from edgekit.planning.operators import explain_unreadable
from edgekit.planning.trials import Trials
from edgekit.source.cutting import NamesOption
from edgekit.source.model import Source
from edgekit.source.reading import digest
from edgekit.source.signature import ConstOption, ShapeOption
from edgekit.verification.truth import establish_truth, set_apart
from edgekit.vocabulary import Auto, Io, Precision, Target


def convert(
    model: str | os.PathLike[str],
    *,
    device: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    target: Target | Auto = "auto",
    precision: Precision | Auto = "auto",
    io: Io = "original",
    shape: ShapeOption = (),
    const: ConstOption = (),
    samples: str | os.PathLike[str] | None = None,
    inputs: NamesOption = (),
    outputs: NamesOption = (),
    min_sqnr: float | None = None,
) -> Bundle:
    """Convert an ONNX model for a device, check it in the real runtime, and write it as a bundle.

    The arguments are the flags of `edgekit convert`. `shape` and `const` also take mappings by input name.
    Raises RefusedError when no build meets the device, InputError for bad input, and MachineError otherwise.
    """
    profile = load_profile(device)
    allowed = candidates(profile, target, precision, io)
    floor = profile.accuracy.min_sqnr_db if min_sqnr is None else min_sqnr
    if not math.isfinite(floor):
        raise InputError(f"`--min-sqnr` cannot be {floor}", "give a number of decibels, such as 30")

    source = Source.read(model, inputs, outputs)
    located, files, cut, sample_files = source.located, source.files, source.cut, source.samples(samples)
    destination = Path("out", f"{located.stem}-{profile.name}") if output is None else user_path(output)
    check_destination(destination, [*files, *(sample_files.files if sample_files else ())])

    try:
        normalised = load_normalised(source, source.inputs(shape, const, sample_files))
    except UnreadableError as error:
        raise explain_unreadable(error, source, allowed) from None
    del source  # the graph has its own copy of the weights
    examples = sample_files and sample_files.for_model(normalised.inputs.specs)
    checked, calibration = set_apart(examples, normalised, any(options.precision != "fp32" for options in allowed))
    truth = replace(establish_truth(located.path, normalised, checked, cut), calibration=calibration)
    normalised = replace(normalised, outputs=truth.output_specs(normalised.outputs))
    with workspace(destination) as work:
        trials = Trials(normalised, truth, profile, floor, work)
        winner, losers = choose(trials, allowed, located.label)
        manifest = assemble(winner, losers, trials, located.label, digest(files))
        publish(winner.folder, destination)
    return Bundle(destination, manifest)
