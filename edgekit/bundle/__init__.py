"""A bundle: one folder with a converted model, its manifest, a golden sample and a report."""

from edgekit.bundle.folder import AnyBundle, Bundle, LanguageBundle, open_bundle

__all__ = ["AnyBundle", "Bundle", "LanguageBundle", "open_bundle"]
