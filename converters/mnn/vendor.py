"""Runs in a child process."""

from pathlib import Path


def convert(source: Path, model: Path, half: bool) -> None:
    import _tools  # the `mnnconvert` command wraps this with code that installs packages and uploads logs

    arguments = ["-f", "ONNX", "--modelFile", str(source), "--MNNModel", str(model), "--bizCode", "edgekit"]
    _tools.mnnconvert(["mnnconvert", *arguments, "--useGeluApproximation", "0", *["--fp16"] * half])
    if not model.exists():  # it reports success whatever happened
        raise RuntimeError("it wrote no model")
