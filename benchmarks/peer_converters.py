"""Each format's usual converter, in an environment of its own. Run there as: peer_converters.py TARGET SHAPES

It reads `model.onnx` in the working folder, writes the file named in `PEERS` beside it, and checks nothing.
"""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Peer(NamedTuple):
    name: str
    install: tuple[str, ...]
    files: tuple[str, ...]


PEERS = {
    "tflite": Peer("onnx2tf", ("onnx2tf==2.6.9",), ("saved_model/model_float32.tflite",)),
    "ncnn": Peer("pnnx", ("--no-deps", "pnnx==20261020"), ("model.ncnn.param", "model.ncnn.bin")),  # no PyTorch
    "mnn": Peer("mnn", ("MNN==3.6.1",), ("model.mnn",)),
    "ort": Peer("ort", ("onnxruntime==1.32.0", "onnx==1.24.0"), ("model.ort",)),
    "openvino": Peer("openvino", ("openvino==2026.5.1",), ("model.xml", "model.bin")),
}


def interpreter_of(peer: Peer, cache: Path, python: str) -> Path:
    """Installs the peer the first time."""
    home = cache / peer.name
    if not (home / "installed").exists():
        subprocess.run([python, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", *peer.install], check=True)
        (home / "installed").touch()
    return home / "bin/python"


def convert(target: str, shapes: str) -> None:
    if target == "tflite":
        import onnx2tf

        onnx2tf.convert("model.onnx", output_folder_path="saved_model")
    elif target == "ncnn":
        (program,) = Path(sys.prefix).glob("lib/python*/site-packages/pnnx/pnnx")
        subprocess.run([program, "model.onnx", f"inputshape={shapes}", "fp16=0"], check=True)
    elif target == "mnn":
        import _tools

        exact = ["--useGeluApproximation", "0"]  # by default it trades accuracy for time
        _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", "model.mnn", *exact])
    elif target == "ort":
        from onnxruntime.tools import convert_onnx_models_to_ort as tool

        portable = {"optimization_styles": [tool.OptimizationStyle.Fixed], "target_platform": "arm"}
        tool.convert_onnx_models_to_ort(Path("model.onnx"), **portable)
    else:
        import openvino

        openvino.save_model(openvino.convert_model("model.onnx"), "model.xml", compress_to_fp16=False)


if __name__ == "__main__":
    convert(*sys.argv[1:])
