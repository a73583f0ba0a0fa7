"""Finds an original whose own outputs are set by rounding errors, so that no other arithmetic can give them."""

import numpy as np

from edgekit.errors import RefusedError
from edgekit.graph.imported import Imported
from edgekit.isolation import VendorError
from edgekit.metrics.signal import decibels
from edgekit.samples import Samples
from edgekit.samples.padding import Padder
from edgekit.verification.gates import FAR_OFF_DB
from edgekit.verification.generated import generate_inputs
from edgekit.verification.probes import jitter
from edgekit.verification.reference_data import Original

_METRIC_HINT = "judge it by a `--metric` of your own that such changes do not move, such as a distance between spectra"


def require_steady(original: Original, model: Imported, samples: Samples | None) -> None:
    """It is tried only for a model that takes a phase: where the amplitude is only rounding noise, that may be any."""
    if (
        not any(origin.op in ("Atan", "ATAN2") for node in model.graph.nodes for origin in node.origins)
        or model.inputs.states
    ):
        return
    padder = Padder(model.inputs.shapes, model.padding)
    given = next(iter(samples)) if samples else next(generate_inputs(model.graph, model.inputs.specs))[0]
    feed = padder.pad(padder.fit(padder.visible(given)))
    try:
        _, (first, second) = original.run(
            [feed, jitter(model.graph, feed, np.random.default_rng(0))], model.inputs.constants
        )
    except VendorError:  # the check says why
        return
    if any(first[name] != second[name] for name in model.padding.hidden_outputs):
        return
    for name in (name for name, array in first.items() if array.dtype.kind == "f"):
        want, got = (np.nan_to_num(run[name].astype(np.float64)).ravel() for run in (first, second))
        if (figure := decibels(float(want @ want), float((want - got) @ (want - got)))) < FAR_OFF_DB:
            fact = f"changing its input by a millionth leaves `{name}` only {figure:.0f} dB from itself"
            raise RefusedError(
                f"the original magnifies rounding errors, so no other arithmetic matches it: {fact}", _METRIC_HINT
            )
