"""A bundle: one folder with a converted model, its manifest, a golden sample and a report."""

from edgekit.bundle.folder import Bundle, LanguageBundle, open_bundle

__all__ = ["Bundle", "LanguageBundle", "open_bundle"]
