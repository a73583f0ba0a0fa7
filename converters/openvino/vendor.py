"""Runs in a child process."""

from pathlib import Path


def convert(source: Path, model: Path, half: bool) -> None:
    import openvino

    openvino.save_model(openvino.Core().read_model(source), model, compress_to_fp16=half)
