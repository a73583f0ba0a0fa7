"""`edgekit.convert`: the stages, in order."""

import math
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgekit.bundle import Bundle
from edgekit.bundle.writing import check_destination, publish, workspace
from edgekit.device_profiles import Profile, load_profile
from edgekit.errors import InputError
from edgekit.graph.image_input import with_image_input
from edgekit.paths import Paths, user_path
from edgekit.planning.assembly import About, assemble
from edgekit.planning.candidates import candidates, with_floats_first
from edgekit.planning.choice import choose
from edgekit.planning.contest import Contest
from edgekit.planning.fallback import with_fallback
from edgekit.planning.objectives import check_objective
from edgekit.planning.opening import opened
from edgekit.planning.operators import load_or_explain
from edgekit.planning.search import Search
from edgekit.planning.trials import Trials, Vendors
from edgekit.samples import (
    ClassNamesOption,
    LabelsOption,
    Numbers,
    Preparation,
    SamplesOption,
    check_class_names,
    fit_samples,
    plan_image_input,
    read_class_names,
    spooled,
)
from edgekit.source.cutting import NamesOption
from edgekit.source.pixels import implied_pixels
from edgekit.source.reading import digest
from edgekit.source.signature import ConstOption, ShapeOption
from edgekit.verification.metric import Goal, MetricOption, bind, plan_goal
from edgekit.verification.truth import establish_truth, set_apart
from edgekit.vocabulary import Auto, Channels, Io, Objective, Pixels, Precision, Target

if TYPE_CHECKING:
    import torch

    from edgekit.planning.measured import Gauge


def convert(
    model: "str | os.PathLike[str] | torch.nn.Module",
    example_inputs: Any = None,
    *,
    device: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    target: Target | Auto = "auto",
    precision: Precision | Auto = "auto",
    io: Io = "original",
    shape: ShapeOption = (),
    const: ConstOption = (),
    samples: SamplesOption | None = None,
    inputs: NamesOption = (),
    outputs: NamesOption = (),
    image_input: str | None = None,
    class_names: ClassNamesOption | None = None,
    resize: str | None = None,
    channels: Channels | None = None,
    pixels: Pixels | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    sample_rate: int | None = None,
    min_sqnr: float | None = None,
    labels: LabelsOption | None = None,
    metric: MetricOption | None = None,
    max_drop: float | str | None = None,
    rules_only: bool = False,
    precompile: bool = False,
    simulate: int | None = None,
    on: str | None = None,
    optimize: Objective | None = None,
    threads: int = 1,
    duration: float | str | None = None,
    meter: str = "auto",
    harness: str = "auto",
    libraries: Paths = (),
) -> Bundle:
    """Convert an ONNX model for a device, check it in the real runtime, and write it as a bundle.

    `model` may also be a PyTorch module, with `example_inputs`: a tensor, a tuple, or a dict by keyword.
    The other arguments are the flags of `edgekit convert`. `shape` and `const` also take mappings by input name,
    `samples` any iterable, `labels` a sequence or a mapping by file name, and `metric` a function.
    Raises RefusedError when no build meets the device, InputError for bad input, and MachineError otherwise.
    """
    profile = load_profile(device)
    allowed = candidates(profile, target, precision, io)
    goal = plan_goal(metric, labels is not None, max_drop)
    floor = _floor(min_sqnr, profile, goal)
    vendors = _vendors(rules_only, precompile, simulate)
    check_objective(optimize, on)
    preparation = Preparation(resize, channels, pixels, mean, std, sample_rate, image_input)
    classes = read_class_names(class_names)

    measuring = partial(_gauge, on, profile, optimize, threads=threads, duration=duration, meter=meter)
    with (
        opened(model, example_inputs, inputs, outputs) as (source, export),
        spooled(samples) as given,
        measuring(source.located.label, harness, libraries) as gauge,
    ):
        located, files, cut = source.located, source.files, source.cut
        destination = Path("out", f"{located.stem}-{profile.name}") if output is None else user_path(output)
        found = source.samples(given)
        if goal and not found:
            raise InputError("`--labels` and `--metric` need samples to measure on", "add `--samples`")
        preparation.check(found.kind if found else None)
        check_destination(destination, [*files, *(file.path for file in (found.files if found else ()))])
        settled = source.inputs(shape, const, found)
        implied = implied_pixels(source.proto.graph)
        image = plan_image_input(settled.specs, preparation, implied)
        examples = fit_samples(found, settled.specs, preparation, labels, implied, image) if found else None
        normalised = with_image_input(load_or_explain(source, settled, allowed), image)
        del source  # the graph has its own copy of the weights
        check_class_names(classes, normalised.outputs)

        checked, calibration = set_apart(examples, normalised, any(options.precision != "fp32" for options in allowed))
        truth = establish_truth(located.path, normalised, checked, cut, image)
        bound = bind(goal, checked, truth.outputs) if goal and checked else None
        truth = replace(truth, calibration=calibration, metric=bound)
        normalised = replace(normalised, outputs=truth.output_specs(normalised.outputs))
        allowed = with_floats_first(allowed) if truth.generated else allowed
        with workspace(destination) as work:
            search = Search(Trials(normalised, truth, profile, floor, work, vendors, will_be_measured=bool(gauge)))
            winner, losers = choose(Contest(search, gauge), allowed, located.label, optimize)
            about = About(located.label, digest(files), export, classes)
            manifest = assemble(*with_fallback(search, winner), losers, search.trials, about)
            publish(winner.folder, destination)
    return Bundle(destination, manifest)


def _gauge(on: str | None, *arguments: Any, **flags: Any) -> "AbstractContextManager[Gauge | None]":
    if not on:
        return nullcontext()
    from edgekit.planning.measured import gauge_at  # most conversions do without its imports

    return gauge_at(on, *arguments, **flags)


def _vendors(rules_only: bool, precompile: bool, simulate: int | None) -> Vendors:
    if simulate is not None and simulate < 0:
        raise InputError(f"`--simulate` cannot be {simulate}", "give a number of samples, or 0 for none")
    if rules_only and (precompile or simulate):
        raise InputError("`--precompile` and `--simulate` need the tools that `--rules-only` shuts out", "drop one")
    return Vendors(not rules_only, precompile, simulate)


def _floor(min_sqnr: float | None, profile: Profile, goal: Goal | None) -> float:
    if min_sqnr is None:  # the profile's floor only stands in for the user's own measure
        return -math.inf if goal else profile.accuracy.min_sqnr_db
    if not math.isfinite(min_sqnr):
        raise InputError(f"`--min-sqnr` cannot be {min_sqnr}", "give a number of decibels, such as 30")
    return min_sqnr
