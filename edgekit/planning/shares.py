"""How much of a written model is really quantized."""

from edgekit.bundle.manifest import Lifted, Quantization
from edgekit.converters.half import worth_halving
from edgekit.graph.analysis import macs, total_macs
from edgekit.graph.grids import weight_position
from edgekit.graph.importer.arrival import Arrival
from edgekit.graph.ir import Graph, Node
from edgekit.quantization.adoption import Adopted, adopted
from edgekit.quantization.ladder import LEAST_SHARE, Rung
from edgekit.quantization.levels import levels_in
from edgekit.quantization.plan import Plan
from edgekit.quantization.scheme import Scheme
from edgekit.vocabulary import Precision


def quantization_of(written: Graph, plan: Plan, rung: Rung, samples: int) -> Quantization:
    as_levels = {node.inputs[weight_position(node)] for node in written.nodes if "weights" in node.attrs}
    all_weights = sum(value.size for value in written.constants if value.is_float)
    integer_macs = sum(map(macs, levels_in(written, plan.scheme).integer))
    lifted = (node for node in plan.graph.nodes if node in rung.lifted)
    return Quantization(
        calibration_samples=samples,
        integer_mac_share=_share(integer_macs, total_macs(written)) if plan.scheme.computed else None,
        quantized_weight_share=_share(sum(value.size for value in as_levels), all_weights),
        lifted=tuple(
            dict.fromkeys(
                Lifted(name=node.origin.name, op=node.origin.op, precision=_lifted_to(node, plan)) for node in lifted
            )
        ),
    )


def _share(part: int, whole: int) -> float:
    return round(part / max(whole, 1), 4)


def _lifted_to(node: Node, plan: Plan) -> Precision:
    if node in plan.wider:
        return "w8"
    weight = node.inputs[weight_position(node)].data if node in plan.weights else None
    return "fp16" if weight is not None and worth_halving(weight) else "fp32"


def why_mostly_float(found: Quantization) -> str | None:
    share, what = found.integer_mac_share, "MACs"
    if share is None:
        share, what = found.quantized_weight_share or 0, "weights"
    return f"only {share:.0%} of its {what} would be in integers" if share < LEAST_SHARE else None


def with_own_scales(arrival: Arrival, scheme: Scheme) -> Adopted | None:
    """A model that arrives quantized stays as it is, unless its own scales would leave it mostly float."""
    if scheme.weight_bits < 8:
        return None
    own = adopted(arrival, scheme)
    return None if why_mostly_float(quantization_of(own.graph, Plan(own.graph, scheme, {}), Rung(), 0)) else own
