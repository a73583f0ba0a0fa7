"""`report.html`: one self-contained page that says what the manifest says."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgekit.bundle.manifest import Manifest, summarise


def render_report(manifest: Manifest) -> str:
    loader = PackageLoader("edgekit.report", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.get_template("report.html").render(m=manifest, losses=summarise(manifest.lost))
