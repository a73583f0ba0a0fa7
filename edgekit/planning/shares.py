"""How much of a written model is really quantized."""

from edgekit.bundle.manifest import PromotedNode, Quantization
from edgekit.converters.half import worth_halving
from edgekit.graph.analysis import macs, total_macs
from edgekit.graph.importer.prequantized import Prequantized
from edgekit.graph.ir import Graph, Node
from edgekit.graph.quant_params import weight_position
from edgekit.quantization.integer_tensors import find_integer_tensors
from edgekit.quantization.plan import QuantizationPlan
from edgekit.quantization.prequantized import OwnScales, keep_own_scales
from edgekit.quantization.scheme import Scheme
from edgekit.quantization.sensitivity import LEAST_SHARE, PrecisionMix
from edgekit.vocabulary import Precision


def quantization_of(written: Graph, plan: QuantizationPlan, mix: PrecisionMix, samples: int) -> Quantization:
    as_levels = {node.inputs[weight_position(node)] for node in written.nodes if "weights" in node.attrs}
    all_weights = sum(value.size for value in written.constants if value.is_float)
    integer_macs = sum(map(macs, find_integer_tensors(written, plan.scheme).integer))
    lifted = (node for node in plan.graph.nodes if node in mix.promoted)
    return Quantization(
        calibration_samples=samples,
        integer_mac_share=_share(integer_macs, total_macs(written)) if plan.scheme.computed else None,
        quantized_weight_share=_share(sum(value.size for value in as_levels), all_weights),
        lifted=tuple(
            dict.fromkeys(
                PromotedNode(name=node.origin.name, op=node.origin.op, precision=_lifted_to(node, plan))
                for node in lifted
            )
        ),
    )


def _share(part: int, whole: int) -> float:
    return round(part / max(whole, 1), 4)


def _lifted_to(node: Node, plan: QuantizationPlan) -> Precision:
    if node in plan.wider:
        return "w8"
    weight = node.inputs[weight_position(node)].data if node in plan.weights else None
    return "fp16" if weight is not None and worth_halving(weight) else "fp32"


def why_mostly_float(found: Quantization) -> str | None:
    share, what = found.integer_mac_share, "MACs"
    if share is None:
        share, what = found.quantized_weight_share or 0, "weights"
    return f"only {share:.0%} of its {what} would be in integers" if share < LEAST_SHARE else None


def with_own_scales(prequantized: Prequantized, scheme: Scheme) -> OwnScales | None:
    """A model that arrives quantized stays as it is, unless its own scales would leave it mostly float."""
    if scheme.weight_bits < 8:
        return None
    own = keep_own_scales(prequantized, scheme)
    return (
        None
        if why_mostly_float(quantization_of(own.graph, QuantizationPlan(own.graph, scheme, {}), PrecisionMix(), 0))
        else own
    )
