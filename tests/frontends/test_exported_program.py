import ast

import numpy as np
import pytest
from harness.hints import convert

import edgekit
from edgekit.frontends.program_sizes import Axis, ProgramShapes

needs_torch = pytest.mark.needs("torch", "onnxscript")
# `x` has n rows of m, and `y` has 2n + 1 entries.
SHAPES = ProgramShapes(
    {"x": (Axis(0, "n"), Axis(0, "m")), "y": (Axis(1, "n", 2),), "z": (Axis(3),)}, {"n": (0, 8), "m": (2, None)}
)


def test_a_derived_size_follows_its_root_and_each_end_is_checked():
    sizes = SHAPES.choose_sizes("x=2..6:2x3..5")
    assert sizes.option == {"x": "2..6:2x3..5", "y": "5..13:4"}
    assert [(*each["x"], *each["y"]) for each in sizes.checked] == [(6, 5, 13), (6, 3, 13), (2, 5, 5), (2, 3, 5)]
    assert SHAPES.choose_sizes({"x": [(1, 4), (8, 1)]}).option == {"x": [(1, 4), (8, 1)], "y": [(3,), (17,)]}


def test_an_unbounded_size_needs_a_shape_and_the_hint_gives_one():
    with pytest.raises(edgekit.InputError, match="axis 1 of `x` is dynamic, and has no greatest size") as raised:
        SHAPES.choose_sizes(())
    shape = ast.literal_eval(raised.value.hint.split("`")[1].removeprefix("shape=").replace("MOST", "9"))
    assert SHAPES.choose_sizes(shape).option == {"x": "1..8x2..9", "y": "3..17:2"}


def test_a_range_starts_at_the_least_size_that_the_program_takes():
    narrowed = SHAPES.narrow({"x": (5, 4), "y": (11,), "z": (3,)}, lambda shapes: shapes["y"] > (5,))
    assert narrowed.bounds == {"n": (3, 8), "m": (2, None)}


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ("x=1..9x4", r"cannot be 1\.\.9, since the program takes 1\.\.8x"),
        (["x=2x4", "y=4"], "axis 0 of `y` cannot be 4, since the program takes"),
        (["x=2x4", "y=7"], "the other sizes make it 5"),
        (["x=2x4", "z=4"], "takes `z` as 3"),
        (["x=2x4", "z=1..3"], "axis 0 of `z` cannot be"),
    ],
)
def test_sizes_that_the_program_does_not_take_are_refused(shape, cause):
    with pytest.raises(edgekit.InputError, match=cause):
        SHAPES.choose_sizes(shape)


def pairs_program():
    import torch

    class Pairs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 3)

        def forward(self, x, scale, *, pairs):
            return {"mixed": (self.layer(x) * scale + pairs.reshape(-1, 2).sum(1, True)).softmax(0)}

    rows = torch.export.Dim("rows", max=6)
    dims = {"x": {0: rows}, "scale": None, "pairs": {0: 2 * rows}}
    return torch.export.export(Pairs(), (torch.randn(3, 4), 2.0), {"pairs": torch.randn(6)}, dynamic_shapes=dims)


@needs_torch
@pytest.mark.slow
def test_a_saved_program_converts_with_its_dynamic_sizes_as_ranges():
    import torch

    torch.export.save(pairs_program(), "saved.pt2")
    bundle = convert(program := torch.export.load("saved.pt2"), "tflite")

    assert bundle.manifest.source.name == "Pairs"
    # The reshape leaves a guard against a single row.
    assert {span.input: span.sizes for span in bundle.manifest.ranges} == {"x": range(2, 7), "pairs": range(4, 13, 2)}
    for rows in (2, 5, 6):
        x, pairs = torch.randn(rows, 4), torch.randn(2 * rows)
        expected = program.module()(x, 2.0, pairs=pairs)["mixed"].detach()
        np.testing.assert_allclose(edgekit.run(bundle, {"x": x, "pairs": pairs})["mixed"], expected, atol=1e-5)


@needs_torch
@pytest.mark.slow
def test_inspect_and_check_take_a_program():
    summary = edgekit.inspect(program := pairs_program(), shape={"x": "2x4"})
    assert (summary.name, [each.shape for each in summary.inputs]) == ("Pairs", [(2, 4), (4,)])
    coverage = edgekit.check(program, device="host", target="ort", rules_only=True)
    assert (coverage.model, coverage.failure) == ("Pairs", None)
    with pytest.raises(edgekit.InputError, match="only `convert` takes a module"):
        edgekit.inspect(program.module())


@needs_torch
@pytest.mark.slow
def test_an_export_that_is_wrong_only_at_the_end_of_a_range_is_refused(monkeypatch):
    import torch

    from edgekit.frontends import pytorch

    def of(forward):
        module = type("Small", (torch.nn.Module,), {"forward": forward})()
        return torch.export.export(module, (torch.rand(3),), dynamic_shapes=[{0: torch.export.Dim("n", max=6)}])

    wrong, write = of(lambda self, x: x * (torch.arange(x.shape[0]) < 5)), pytorch.write_onnx
    monkeypatch.setattr(pytorch, "write_onnx", lambda _, *rest: write(wrong, *rest))
    with pytest.raises(edgekit.RefusedError, match="differs from the module"):
        convert(of(lambda self, x: x * 1))


@needs_torch
@pytest.mark.slow
def test_a_program_that_trains_is_refused_and_left_as_it_was():
    import torch

    program = torch.export.export(torch.nn.BatchNorm1d(3), (torch.rand(4, 3),))
    with pytest.raises(edgekit.InputError, match="changes its buffer"):
        convert(program)
    assert not program.state_dict["running_mean"].any()
    with pytest.raises(edgekit.InputError, match="dropout"):
        convert(torch.export.export(torch.nn.Dropout(), (torch.rand(64),)))
