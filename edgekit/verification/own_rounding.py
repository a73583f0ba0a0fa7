"""Measures how far an original that computes in integers lies from itself, when nothing but its rounding changes.

One integer that is rounded the other way moves many in the next layer, until two runs differ by the whole noise of
quantization. So no other runtime can follow such a model more closely than its own runtime's other kernels do.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from edgekit.isolation import VendorError
from edgekit.metrics.accuracy import Tolerance
from edgekit.spill import spill
from edgekit.verification.evaluators import SampleRuns
from edgekit.verification.gates import Comparison
from edgekit.verification.reference_data import OwnRounding, ReferenceData

_MARGIN_DB = 6.0  # a few samples leave that much to chance
_LOWEST_FLOOR_DB = 15.0  # below this, a build whose values are a fifth off would pass

_log = logging.getLogger(__name__)


def record_other_roundings(reference: ReferenceData) -> Iterator[ReferenceData]:
    """On the same inputs. A way in which the original does not run is left out."""
    for original in reference.original.other_roundings():
        with suppress(VendorError):
            own = replace(reference, original=original).record(spill(reference.feeds()), reference.samples)
            yield own


def with_own_rounding(reference: ReferenceData) -> ReferenceData:
    if not reference.original.other_roundings():
        return reference
    _log.info("Measuring the original's own rounding")
    found = [each for other in record_other_roundings(reference) for each in _compare(reference, other)]
    figure = min((each.highest_floor_db for each in found), default=math.inf)
    shares = (output.detections for each in found for output in each.outputs if output.detections is not None)
    floors: dict[str, float] = {}
    for name, own in (pair for each in found for pair in each.output_floors_db.items()):
        floors[name] = min(floors.get(name, math.inf), _floor_below(own))
    return replace(reference, own_rounding=OwnRounding(figure, _floor_below(figure), min(shares, default=1), floors))


def _floor_below(figure_db: float) -> float:
    return round(max(figure_db - _MARGIN_DB, _LOWEST_FLOOR_DB), 1)


def _compare(reference: ReferenceData, other: ReferenceData) -> Iterator[Comparison]:
    """As if `other` were a build. Of a detector, also the boxes and scores before suppression."""
    pairs = [(reference, other)]
    for evaluator in reference.evaluators:
        if (part := evaluator.inner_part(reference)) and (other_part := evaluator.inner_part(other)):
            pairs.append((part.reference, other_part.reference))
    for expected, got in pairs:
        found = Comparison()
        for evaluator in expected.evaluators:
            evaluator.compare(found, replace(expected, rechecked=None), SampleRuns(got.outputs, []), Tolerance(0))
        yield found
