"""Runs in a child process."""

from pathlib import Path


def convert(source: Path, model: Path, operator_list: Path) -> None:
    import onnxruntime
    from onnxruntime.tools.ort_format_model import create_config_from_models

    from edgekit.converters.ort.canonical import in_sorted_order

    options = onnxruntime.SessionOptions()
    # The next level would bake in blocked layouts that suit only this machine's CPU.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(model)
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    model.write_bytes(in_sorted_order(model.read_bytes()))

    create_config_from_models([model], operator_list, enable_type_reduction=True)
    lines = [line for line in operator_list.read_text().splitlines() if not line.startswith("#")]  # they hold a path
    usage = f"# Build with: --minimal_build --include_ops_by_config {operator_list.name}"
    operator_list.write_text("\n".join([f"{usage} --enable_reduced_operator_type_support", *lines, ""]))
