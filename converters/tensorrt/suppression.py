"""TensorRT's suppression sorts an image's boxes whatever their class, and looks only at the best 5,000."""

import numpy as np

from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import FLOAT, INT32, INT64, Node, Value
from edgekit.graph.rules.decompose import has_one_class, one_class_at_a_time

MOST_CANDIDATES = 5000
TOO_MANY_PICKED = 3840  # for its TopK
_FEWEST_NEW = 500  # boxes in a round


def fits_one_layer(node: Node) -> bool:
    _, classes, count = node.inputs[1].shape
    return classes == 1 and count <= MOST_CANDIDATES


@rewrites("Suppress")
def _classes_as_images(b: Builder, node: Node) -> Replacement:
    """Boxes suppress only those of their own class and image, so each class can be an image of its own."""
    boxes, scores = node.inputs
    batch, classes, count = scores.shape
    if classes == 1 or count > MOST_CANDIDATES:
        return None
    copies = b.expand(b.reshape(boxes, (batch, 1, count, 4)), (batch, classes, count, 4))
    return b.like(node, b.reshape(copies, (-1, count, 4)), b.reshape(scores, (-1, 1, count)))


def _take(b: Builder, x: Value, indices: Value) -> Value:
    return b.op("Gather", x, indices, axis=0, wraps=False)


@rewrites("Suppress")
def _suppress_in_rounds(b: Builder, node: Node) -> Replacement:
    """Only a box that was kept suppresses. So each round takes those kept so far, and the best of the unseen."""
    (boxes, scores), count = node.inputs, node.inputs[1].size
    step = min(MOST_CANDIDATES - node["each"], TOO_MANY_PICKED - 1)
    if not has_one_class(node) or step < _FEWEST_NEW:
        return None
    if not node.attrs.get("fp32"):  # so that the nodes made here keep all digits, as Suppress does
        return b.like(node, *node.inputs, fp32=True)
    boxes, unseen = b.reshape(boxes, (count, 4)), b.reshape(scores, (1, count))
    positions = b.constant(np.arange(count), INT64)
    kept, kept_scores = b.constant(np.zeros(0), INT64), b.constant(np.zeros(0), FLOAT)
    for start in range(0, count, step):
        size = min(step, count - start)
        best, places = (b.reshape(x, [-1]) for x in b.node("TopK", [unseen], {"k": size, "axis": 1, "dtype": INT64}))
        ids, values = b.concat([kept, places], 0), b.concat([kept_scores, best], 0)
        picked = b.like(node, b.reshape(_take(b, boxes, ids), (1, -1, 4)), b.reshape(values, (1, 1, -1)))
        found, rows = b.greater(picked, -1), b.clip(picked, low=0)
        kept, kept_scores = _take(b, ids, rows), b.where(found, _take(b, values, rows), -np.inf)
        # TopK gives equal scores in the order of their positions.
        least, last = (b.slice(x, 0, range(size - 1, size)) for x in (best, places))
        ties_left = b.op("And", b.binary("Equal", unseen, least), b.greater(positions, last))
        unseen = b.where(b.op("Or", b.greater(least, unseen), ties_left), unseen, -np.inf)
    return b.where(found, b.cast(kept, INT32), -1)


SUPPRESSION = (_classes_as_images, one_class_at_a_time, _suppress_in_rounds)
