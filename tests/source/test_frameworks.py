"""The files of PyTorch, Keras and TensorFlow are named for what they are, with lines of Python that convert them."""

import ast
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import edgekit

ODD = 'it\'s a \\ "{model}" $x\n'


def refusal(file):
    with pytest.raises(edgekit.InputError) as raised:
        edgekit.inspect(file)
    return raised.value


def lines_in(error):
    return error.hint.rpartition(":\n\n")[2]


def texts_in(error):
    return [node.value for node in ast.walk(ast.parse(lines_in(error))) if isinstance(node, ast.Constant)]


def save_zip(file, entries):
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("suffix", "content", "kind"),
    [
        (".keras", {"config.json": "{}", "metadata.json": "{}", "model.weights.h5": ""}, "a Keras model"),
        (".h5", b"\x89HDF\r\n\x1a\n...model_config...", "a Keras model in HDF5"),
        (".h5", b"\x89HDF\r\n\x1a\n...layers...", "Keras's weights"),
        (".onnx", b"\n\x30\n\x01x\x12\x0bPlaceholder", "a frozen TensorFlow graph"),
    ],
)
def test_a_file_of_tensorflow_is_known_by_its_content_and_its_path_stays_text(suffix, content, kind):
    file = Path(ODD + suffix)
    save_zip(file, content) if isinstance(content, dict) else file.write_bytes(content)
    Path(f"{ODD}.tflite").touch()
    error = refusal(file)
    assert kind in error.message
    assert {str(file), f"{ODD}-2.tflite"} <= {*texts_in(error)}


def test_a_saved_model_is_loaded_by_its_folder():
    Path("saved").mkdir()
    Path("saved/saved_model.pb").write_bytes(b"\x08\x01\x12\xa0\x8d\x06\n\x10")
    assert lines_in(refusal("saved")) == lines_in(refusal("saved/saved_model.pb"))
    assert "from_saved_model('saved')" in lines_in(refusal("saved"))


class Toucher:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_a_checkpoint_is_not_unpickled_and_a_truncated_one_is_called_that():
    save_zip("model.pt", {"model/data.pkl": pickle.dumps(Toucher())})
    assert "a PyTorch checkpoint" in refusal("model.pt").message and not Path("touched").exists()
    Path("model.pt").write_bytes(Path("model.pt").read_bytes()[:-30])
    assert "cut short" in refusal("model.pt").message


@pytest.mark.needs("torch", "onnxscript")
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["program", "script", "module", "weights", "old weights"])
def test_the_lines_for_a_file_of_pytorch_give_a_model_that_converts(kind):
    import torch

    model, x, file = torch.nn.Linear(4, 2), torch.rand(1, 4), f"{ODD}.pt" + "2" * (kind == "program")
    with Path(file).open("wb") as stream:
        if kind == "program":
            torch.export.save(torch.export.export(model, (x,)), stream)
        elif kind == "script":
            torch.jit.save(torch.jit.script(model), stream)
        else:
            saved = model if kind == "module" else model.state_dict()
            torch.save(saved, stream, _use_new_zipfile_serialization=kind != "old weights")

    error = refusal(file)
    exec(lines_in(error), {"EXAMPLE": (x,)} | ({"model": torch.nn.Linear(4, 2)} if "weights" in kind else {}))

    if kind == "program":
        (bundle,) = map(edgekit.Bundle.open, Path("out").iterdir())
    else:
        bundle = edgekit.convert(error.hint.split("`")[-2], device="host", target="ort", precision="fp32")
    (got,) = edgekit.run(bundle, {bundle.manifest.inputs[0].name: x}).values()
    np.testing.assert_allclose(got, model(x).detach(), atol=2e-3)
