import sys
from typing import TYPE_CHECKING, Any

import click

import edgekit
from edgekit.cli.model_options import completed, model_options
from edgekit.cli.terminal import json_option, print_json, print_notes, print_rows, working

if TYPE_CHECKING:
    from edgekit.inspection import ModelSummary


@click.command("inspect")
@model_options
@click.argument("other", required=False)
@click.option(
    "--fail-on",
    multiple=True,
    metavar="size[:5%],accuracy[:1dB],signature|any",
    help="Exit 1 if OTHER is worse in these.",
)
@json_option
def command(as_json: bool, **flags: Any) -> None:
    """Show a model's signature, size and operators, what a bundle holds, or how two bundles differ."""
    with working(as_json):
        from edgekit.bundle.common import BaseManifest
        from edgekit.bundle.language import LanguageSummary
        from edgekit.report.comparison import BundleComparison

        found = edgekit.inspect(**completed(flags))
    if as_json:
        print_json(found.model_dump(mode="json", exclude_none=isinstance(found, BaseManifest)))
    elif isinstance(found, BaseManifest):
        click.echo(f"{found.source.name}: {found.verdict}")
        print_rows(found.contents() + found.findings())
    elif isinstance(found, LanguageSummary):
        click.echo(f"{found.name}: {found.architecture}")
        print_rows(found.findings())
    elif isinstance(found, BundleComparison):
        click.echo(f"{found.before} -> {found.after}")
        print_rows((change.name, str(change)) for change in found.changes)
    else:
        _print_model(found)
    print_notes(found.notes)
    if isinstance(found, BundleComparison) and found.failure:
        click.echo(f"error: {found.failure}", err=True)
        sys.exit(edgekit.RefusedError.exit_status)


def _print_model(model: "ModelSummary") -> None:
    from edgekit.tensors import dims_text, size_text

    click.echo(f"{model.name}: ONNX opset {model.opset}" + (f", from {model.producer}" if model.producer else ""))
    sides = (("input", model.inputs), ("output", model.outputs))
    peak = model.peak_activation_bytes
    print_rows(
        [
            *((side, f"{t.name}: {t.dtype} {dims_text(t.shape)}") for side, tensors in sides for t in tensors),
            ("parameters", f"{model.parameters:,}"),
            ("MACs", "unknown" if model.macs is None else f"{model.macs:,}"),
            ("activations", "unknown" if peak is None else f"{size_text(peak)} at the peak in fp32, predicted"),
            ("operators", ", ".join(f"{op} {count}" for op, count in model.operators.items())),
        ]
    )
