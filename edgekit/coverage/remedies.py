"""The rewrites that a repair may try, the cheapest at run time first, each as it is reported."""

from edgekit.graph.builder import Rule
from edgekit.graph.rules import accelerators, decompose, float_arithmetic, masks, picking, windows
from edgekit.graph.rules.element_types import widen_small_types
from edgekit.graph.rules.grid_sample import grid_sample_by_gathers
from edgekit.graph.rules.rank import LOWER_RANK
from edgekit.graph.rules.unroll import unroll_recurrence

_DECOMPOSITIONS = (
    *decompose.DECOMPOSE,
    decompose.hard_swish_by_relu6,
    accelerators.gelu_in_parts,
    accelerators.least_as_greatest,
    accelerators.first_of_equals,
    accelerators.softmax_in_parts,
    accelerators.power_of_a_constant,
    accelerators.product_by_halves,
    accelerators.product_batch_by_batch,
    float_arithmetic.whole_power_by_squaring,
    float_arithmetic.power_of_the_magnitude,
    float_arithmetic.remainder_by_floor,
    masks.choice_by_bounds,
    masks.truth_as_not_zero,
    masks.sign_by_comparing,
    picking.reverse_by_gather,
    grid_sample_by_gathers,
)

REMEDIES: dict[Rule, str] = {
    **dict.fromkeys(LOWER_RANK, "merged axes to lower the rank"),
    accelerators.on_four_axes: "added axes of size one",
    accelerators.reduce_among_three_axes: "merged axes to lower the rank",
    accelerators.reduce_in_parts: "split a reduction",
    accelerators.top_k_of_whole_vectors: "padded a ranking",
    accelerators.gather_by_a_list: "flattened the indices",
    accelerators.long_cast_through_int32: "narrowed int64 to int32",
    widen_small_types: "widened small integers to int32",
    accelerators.broadcast_explicitly: "made a broadcast explicit",
    accelerators.constant_as_computed: "computed a constant operand",
    accelerators.product_of_two_tensors: "gave a product two distinct operands",
    accelerators.constant_factor_last: "swapped the operands of a product",
    accelerators.behind_a_fusion_barrier: "prevented a faulty fusion",
    accelerators.groups_as_zeros: "filled a grouped kernel with zeros",
    accelerators.dilation_as_zeros: "filled a dilated kernel with zeros",
    windows.average_pool_as_conv: "made a pool a convolution",
    **dict.fromkeys(windows.WINDOWS, "rewrote a window in a simpler form"),
    accelerators.group_by_group: "split a convolution into its groups",
    **dict.fromkeys(_DECOMPOSITIONS, "decomposed into simpler operators"),
    unroll_recurrence: "unrolled a recurrence",
    accelerators.before_moving: "moved CPU work to the model's inputs",
    accelerators.after_moving: "moved CPU work to the model's outputs",
}
