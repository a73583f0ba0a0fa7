from typing import TYPE_CHECKING, Any

import click

import edgekit
from edgekit.cli import options
from edgekit.cli.options import apply_settings
from edgekit.cli.terminal import exit_if_refused, json_option, print_json, print_notes, print_section, working
from edgekit.paths import user_path

if TYPE_CHECKING:
    from edgekit.inspection import ModelSummary


@click.command("inspect")
@options.model
@options.signature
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
        from edgekit.bundle.folder import padded_findings
        from edgekit.bundle.language import LanguageSummary
        from edgekit.ready.summary import FileSummary
        from edgekit.report.comparison import BundleComparison

        found = edgekit.inspect(**(flags := apply_settings(flags)))
    if as_json:
        print_json(found.model_dump(mode="json", exclude_none=isinstance(found, BaseManifest)))
    elif isinstance(found, BaseManifest):
        path = user_path(flags["model"])
        whole = padded_findings(path if path.is_dir() else path.parent, found)
        print_section(f"{found.source.name}: {found.verdict}", found.contents() + whole + found.findings())
    elif isinstance(found, FileSummary):
        print_section(f"{found.name}: {found.target} {found.precision}", found.findings())
    elif isinstance(found, LanguageSummary):
        print_section(f"{found.name}: {found.architecture}", found.findings())
    elif isinstance(found, BundleComparison):
        print_section(f"{found.before} -> {found.after}", ((change.name, str(change)) for change in found.changes))
    else:
        _print_model(found)
    print_notes(found.notes)
    if isinstance(found, BundleComparison):
        exit_if_refused(found.failure)


def _print_model(model: "ModelSummary") -> None:
    from edgekit.tensors import dims_text, size_text

    sides = (("input", model.inputs), ("output", model.outputs))
    peak = model.peak_activation_bytes
    rows = [
        *((side, f"{t.name}: {t.dtype} {dims_text(t.shape)}") for side, tensors in sides for t in tensors),
        ("parameters", f"{model.parameters:,}"),
        ("MACs", "unknown" if model.macs is None else f"{model.macs:,}"),
        ("activations", "unknown" if peak is None else f"{size_text(peak)} at the peak in fp32, predicted"),
        ("operators", ", ".join(f"{op} {count}" for op, count in model.operators.items())),
    ]
    kind = "TFLite" if model.opset is None else f"ONNX opset {model.opset}"
    print_section(f"{model.name}: {kind}" + f", from {model.producer}" * bool(model.producer), rows)
