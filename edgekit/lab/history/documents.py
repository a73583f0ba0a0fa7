"""`edgekit.lab.export`: a run's results as a document."""

import os
import tempfile
from pathlib import Path
from typing import Literal

from edgekit.errors import InputError, writing
from edgekit.lab.history import exports
from edgekit.lab.history.page import as_html
from edgekit.lab.history.reading import RunName, results, up_to
from edgekit.lab.history.store import DEFAULT_STORE
from edgekit.paths import user_path

Form = Literal["json", "csv", "junit", "html"]

_SUFFIXES: dict[str, Form] = {".json": "json", ".csv": "csv", ".xml": "junit", ".html": "html", ".htm": "html"}


def export(
    run: RunName = "latest",
    *,
    form: Form | None = None,
    output: str | os.PathLike[str] | None = None,
    store: str | os.PathLike[str] = DEFAULT_STORE,
) -> str:
    """The document's text, which is also written to `output` if that is given. Its suffix can stand for `form`."""
    file = None if output is None else user_path(output)
    if not (form := form or _SUFFIXES.get(file.suffix.lower() if file else ".json")):
        raise InputError(f"the name `{file}` says no format", "end it in .json, .csv, .xml or .html, or add `--format`")
    if file and (file.is_dir() or file.resolve() in (user_path(store).resolve(), user_path(str(run)).resolve())):
        raise InputError(f"`{file}` is a folder, or is where the results come from", "name another file with `-o`")
    found = results(run, store=store)
    plain = {"json": exports.as_json, "csv": exports.as_csv, "junit": exports.as_junit}
    text = as_html(found, up_to(run, store)) if form == "html" else plain[form](found)
    if file:
        with writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".edgekit-", dir=file.parent) as work:
                Path(work, file.name).write_bytes(text.encode())
                Path(work, file.name).replace(file)
    return text
