import numpy as np
import pytest

import edgekit

needs_torch = pytest.mark.needs("torch", "onnxscript")


def module_of(forward):
    import torch

    class Small(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout())
            self.calls = 0

    Small.forward = forward
    return Small()


def convert(module, example, **options):
    return edgekit.convert(module, example, device="host", target="tflite", precision="fp32", **options)


@needs_torch
def test_a_module_converts_under_its_own_names_and_is_left_as_it_was(capfd):
    import torch

    def forward(self, image, scale, *, offsets):
        features = self.body(image) * scale
        return {"scores": features.mean((2, 3)) + offsets[1], "extra": (None, features.argmax(1))}

    module, offsets = module_of(forward), [torch.zeros(1), torch.ones(4)]
    bundle = convert(module, {"offsets": offsets, "scale": 2.0, "image": torch.zeros(1, 3, 8, 8)})

    assert module.training
    assert module.body[1].num_batches_tracked == 0
    assert capfd.readouterr() == ("", "")
    assert bundle.path.name == "Small-host"
    assert bundle.manifest.source.export.sqnr_db > 100
    image = torch.randn(1, 3, 8, 8)
    got = edgekit.run(bundle, {"image": image, "offsets_0": offsets[0], "offsets_1": offsets[1]})
    assert list(got) == ["scores", "extra_1"]
    np.testing.assert_allclose(got["scores"], module.eval()(image, 2, offsets=offsets)["scores"].detach(), atol=1e-5)


@needs_torch
def test_an_export_that_differs_from_the_module_is_refused():
    import torch

    def forward(self, x):
        self.calls += 1
        return x * self.calls

    with pytest.raises(edgekit.RefusedError, match="differs from the module: `output`"):
        convert(module_of(forward), torch.zeros(1, 4))


@needs_torch
def test_what_cannot_be_exported_or_run_is_explained():
    import torch

    with pytest.raises(edgekit.RefusedError, match=r"cannot export the module: .*data-dependent"):
        convert(module_of(lambda self, x: x if x.sum() > 0 else -x), torch.ones(2))
    module = module_of(lambda self, x: self.body(x))
    for example, words in (
        (None, "needs `example_inputs`"),
        ((1, 2), r"forward\(x\)"),
        (torch.ones(2), "does not run"),
    ):
        with pytest.raises(edgekit.InputError, match=words):
            convert(module, example)
    with pytest.raises(edgekit.InputError, match="bfloat16"):
        convert(module.bfloat16(), torch.ones(2))


def test_other_objects_are_not_models():
    with pytest.raises(edgekit.InputError, match="cannot be a dict"):
        convert({}, None)
    with pytest.raises(edgekit.InputError, match="is for a PyTorch module"):
        convert("example:digits", np.zeros(1))


@needs_torch
@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_named_however_it_was_made_and_wherever_it_lies():
    import torch

    layer, x = torch.nn.Linear(3, 2), torch.ones(1, 3)
    for module in (torch.jit.script(layer), torch.jit.trace(layer, x), torch.nn.Sequential(torch.jit.script(layer))):
        with pytest.raises(edgekit.InputError, match="TorchScript"):
            convert(module, x)
