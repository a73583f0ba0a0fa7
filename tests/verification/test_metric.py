import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from harness.net import Net

import edgekit
from edgekit.bundle.manifest import PromotedNode, QuantizationSummary
from edgekit.cli import main
from edgekit.metrics.accuracy import top1_agreement
from edgekit.report import render_report

LABELS = np.arange(40) % 4
SAMPLES = np.eye(4, 64, dtype=np.float32)[LABELS] + np.linspace(0, 0.1, 40, dtype=np.float32)[:, None]
FLOOR_OUT_OF_REACH = 'extends = "host"\naccuracy.min_sqnr_db = 150'


def classifier(margin=0.5):
    """Its scores lie near 1, so fp16 weights lose a margin of less than a thousandth."""
    net = Net()
    weights = 1.0001 + margin * np.eye(64, 64, dtype=np.float32)
    return net.save(net.MatMul(net.input(1, 64), weights, outputs=["scores"]))


def convert(model, **options):
    return edgekit.convert(model, **{"device": "host", "target": "tflite", "samples": SAMPLES} | options)


def test_labels_refuse_what_a_low_floor_would_pass():
    model = classifier(margin=1e-4)
    (output,) = convert(model, precision="fp16", min_sqnr=0).manifest.accuracy.outputs
    assert output.sqnr_db > 60 and output.top1_agreement < 0.6
    with pytest.raises(edgekit.RefusedError, match=r"top-1 accuracy falls from 1 to 0\.\d+, .* of 0\.01\n"):
        convert(model, precision="fp16", labels=LABELS)
    metric = convert(model, precision="fp16", labels=LABELS, max_drop="95%").manifest.accuracy.metric
    assert (metric.original, metric.converted) == (1, output.top1_agreement)


def test_a_metric_replaces_the_floor_of_the_profile_but_not_one_that_was_given():
    Path("strict.toml").write_text(FLOOR_OUT_OF_REACH)
    options = {"device": "strict.toml", "precision": "fp16", "labels": LABELS}
    text = (convert(classifier(), **options).path / "manifest.json").read_text()
    accuracy = json.loads(text, parse_constant=pytest.fail)["accuracy"]
    assert (accuracy["held_to"], "min_sqnr_db" in accuracy) == ("metric", False)
    with pytest.raises(edgekit.RefusedError, match="below the floor of 150"):
        convert(classifier(), min_sqnr=150, **options)


def test_a_function_sees_copies_of_the_held_out_outputs_beside_their_labels():
    seen = []

    def spoil(outputs, expected):
        seen.append(expected)
        right = [run["scores"].argmax() == LABELS[index] for run, index in zip(outputs, expected, strict=True)]
        outputs[0]["scores"][:] = np.nan
        return np.mean(right)

    manifest = convert(classifier(), precision="w8", labels=range(40), metric=spoil, max_drop=0).manifest
    assert (manifest.accuracy.metric.original, manifest.accuracy.metric.converted) == (1, 1)
    assert seen[0] == seen[-1] and len(seen[0]) == 40 - manifest.quantization.calibration_samples == 10


@pytest.mark.parametrize("metric", ["tools/score.py:closeness", "scoring:closeness"])
def test_settings_name_a_function_and_labels_relative_to_their_file(metric, monkeypatch):
    code = "def closeness(outputs, expected):\n    print('scoring')\n    return len(expected[0]) + len(outputs)"
    for folder in ("tools", "app"):
        Path(folder).mkdir()
    for file in ("tools/score.py", "app/scoring.py"):
        Path(file).write_text(code)
    np.save("x.npy", SAMPLES[:3])
    Path("words.txt").write_text("007\nb\nc")
    settings = {"model": str(classifier()), "samples": "x.npy", "labels": "words.txt", "metric": metric, "max-drop": 0}
    Path("edgekit.toml").write_text("\n".join(f"{key} = {value!r}" for key, value in settings.items()))
    monkeypatch.chdir("app")
    made = json.loads(CliRunner().invoke(main, ["convert", "--device", "host", "--json"]).stdout)
    assert made["accuracy"]["metric"] == {"name": "closeness", "original": 6, "converted": 6, "max_drop": 0}


def test_without_labels_a_function_compares_with_the_original():
    def closeness(outputs, expected):
        return -max(np.abs(got["scores"] - want["scores"]).max() for got, want in zip(outputs, expected, strict=True))

    with pytest.raises(edgekit.RefusedError, match=r"closeness falls from -?0 to -0\.000"):
        convert(classifier(), precision="fp16", metric=closeness, max_drop=1e-5)


def test_a_function_that_fails_only_on_one_build_rules_out_that_build():
    def share_found(outputs, expected):
        return 1 / int(all(np.ptp(run["scores"]) > 1e-5 for run in outputs))

    Path("two.toml").write_text(
        'extends = "host"\n[[routes]]\ntarget = "tflite"\naccelerator = "cpu"\nprecisions = ["fp16", "fp32"]'
    )
    manifest = convert(classifier(margin=1e-4), device="two.toml", metric=share_found, max_drop=0).manifest
    assert manifest.precision == "fp32" and "`share_found` failed: ZeroDivisionError" in manifest.lost[0].reason


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"max_drop": 0.1}, "nothing to measure"),
        ({"labels": LABELS, "samples": None}, "need samples"),
        ({"labels": LABELS, "max_drop": 1}, "would accept anything"),
        ({"labels": LABELS, "max_drop": "-1%"}, "cannot be `-1%`"),
        ({"labels": LABELS + 1}, "no better than chance"),
        ({"labels": LABELS + 64}, "at index 0 is `64`, not one of the model's classes"),
        ({"labels": ["cat"] * 40}, "is `cat`, not one of"),
        ({"labels": "y"}, "no labels under `y`"),
        ({"metric": len}, "needs a limit"),
        ({"metric": len, "max_drop": 0}, "the metric `len` failed: TypeError"),
        ({"metric": lambda *_: [1, 2], "max_drop": 0}, "not a number"),
        ({"metric": lambda *_: np.nan, "max_drop": 0}, "is nan for the original"),
        ({"metric": "gone.py:f", "max_drop": 0}, "cannot load `gone.py`"),
        ({"metric": "statistics:maen", "max_drop": 0}, "did you mean `mean`"),
        ({"metric": "score.py", "max_drop": 0}, "names no function"),
    ],
)
def test_a_goal_that_cannot_be_measured(options, said):
    with pytest.raises(edgekit.InputError, match=said):
        convert(classifier(), precision="fp32", **options)


def test_top1_agreement_is_for_rows_of_scores_and_forgives_a_tie():
    expected, got = np.array([[[1.0, 1, 0]], [[0, 1, 2]]]), np.array([[[0.0, 1, 0]], [[0, 2, 1]]])
    assert top1_agreement(expected, got) == top1_agreement(expected[..., None, None], got[..., None, None]) == 0.5
    assert top1_agreement(np.ones((2, 1, 3, 8)), np.ones((2, 1, 3, 8))) is None


def test_the_report_shows_every_figure_and_every_promoted_layer_as_text():
    manifest = convert(classifier(), precision="fp16", labels=LABELS).manifest
    promoted = tuple(PromotedNode(name=f"<b>layer {index}", op="Conv", precision="fp16") for index in range(9))
    shares = QuantizationSummary(
        calibration_samples=30, integer_mac_share=0.875, quantized_weight_share=0.5, lifted=promoted
    )
    page = render_report(manifest.model_copy(update={"quantization": shares}))
    figures = f"<td>{manifest.accuracy.outputs[0].sqnr_db} dB SQNR, 100.0% top-1 agreement</td>"
    assert all(text in page for text in (figures, "87.5%", "50.0%", "top-1 accuracy 1, from"))
    assert (page.count("&lt;b&gt;layer"), page.count("<b>")) == (9, 0)


def test_a_metric_runs_on_the_samples_that_an_example_brings():
    options = {"device": "host", "target": "ort", "precision": "fp32", "max_drop": 0}
    bundle = edgekit.convert("example:digits", metric=lambda outputs, _: len(outputs), **options)
    assert bundle.manifest.accuracy.metric.converted == bundle.manifest.accuracy.count
