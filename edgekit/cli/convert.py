from typing import Any

import click

import edgekit
from edgekit.cli import options
from edgekit.cli.options import ON, apply_settings, choice
from edgekit.cli.terminal import json_option, print_json, print_notes, print_section, working
from edgekit.vocabulary import GoldenInput, Interpolation, Objective, TaskName


@click.command("convert")
@click.option("--device", multiple=True, metavar="NAME|FILE.toml", help="A profile or your own file. Repeat for more.")
@options.routes
@click.option("-o", "--output", metavar="DIR", help="The bundle's folder.  [default: out/MODEL-DEVICE]")
@options.model
@options.signature
@click.option(
    "--task", type=choice(TaskName), metavar="TASK", help="What the model is for.  [default: a checkpoint's own]"
)
@click.option("--tokenizer", metavar="FILE", help="For a text task from ONNX.  [default: tokenizer.json beside it]")
@click.option("--max-tokens", type=int, metavar="N", help="Where a task cuts its text.  [default: the model's]")
@click.option("--language", metavar="CODE", help="Of Whisper's speech, such as `en`.  [default: detected]")
@click.option("--layout", metavar="NAME", help="Of a detector's outputs in ONNX.  [default: from its metadata]")
@click.option("--min-score", type=float, metavar="SCORE", help="Of a detection that is reported.")
@click.option("--show-samples", type=int, metavar="N", help="Show so many of a task's samples in the report.")
@click.option("--state", multiple=True, metavar="OUTPUT=INPUT", help="A tensor that a streaming model feeds back.")
@click.option("--input-range", multiple=True, metavar="[NAME=]LOW..HIGH", help="The values that an input takes.")
@options.max_detections
@options.capacity
@options.pixels
@click.option("--class-names", metavar="FILE", help="One name a line, to travel with the bundle.")
@click.option("--resize", metavar="stretch|crop[:SHARE]|letterbox[:GREY]", help="For images.  [default: stretch]")
@click.option("--interpolation", type=choice(Interpolation), help="For resizing images.  [default: bilinear]")
@click.option("--sample-rate", type=int, metavar="HZ", help="The rate that the model takes audio at.")
@click.option("--min-sqnr", type=float, metavar="DB", help="The accuracy floor below fp32.  [default: the profile's]")
@click.option("--labels", metavar="FILE|KEY", help="The samples' classes: judge by top-1 accuracy, not by the floor.")
@click.option("--metric", metavar="FILE.py:FUNCTION", help="Judge by your own function, of which more is better.")
@click.option("--max-drop", metavar="AMOUNT", help="How far the metric may fall.  [default for top-1: 1%]")
@click.option("--golden", type=choice(GoldenInput), help="`sample` ships one of your samples.  [default: synthetic]")
@click.option("--simulate", type=int, metavar="N", help="Samples for the vendor's simulator.  [default: up to 2]")
@click.option("--dump", metavar="DIR", help="Write the graph after each pass there, as text and as ONNX.")
@click.option("--on", metavar=ON, help="Measure on this device, and hold the budgets to that.")
@click.option("--optimize", type=choice(Objective), help="Build every candidate, and take the least of this.")
@options.threads
@click.option("--duration", metavar="TIME", help="How long to time each candidate.")
@options.meter
@options.harness
@json_option
def command(as_json: bool, **flags: Any) -> None:
    """Convert a model for a device, and check it against the original.

    MODEL is an .onnx file, hf://owner/repo/file.onnx or example:digits; a checkpoint for a task or a language model,
    as hf://owner/repo or a folder of safetensors; or a .gguf file. Options that are not given come from edgekit.toml,
    or from [tool.edgekit] in pyproject.toml.
    """
    with working(as_json):
        made = edgekit.convert(**apply_settings(flags))
    bundles = made if isinstance(made, list) else [made]
    if as_json:
        found = [
            {"path": str(each.path), **each.manifest.model_dump(mode="json", exclude_none=True)} for each in bundles
        ]
        print_json(found if len(found) > 1 else found[0])
    else:
        for bundle in bundles:
            print_section(f"{bundle.path}: {bundle.manifest.verdict}", bundle.manifest.findings())
            for other in [] if bundle.is_language else bundle.models[:-1]:
                print_section(f"{other.path}: {other.manifest.verdict}", other.manifest.findings())
    print_notes(dict.fromkeys(note for bundle in bundles for note in bundle.manifest.notes))
