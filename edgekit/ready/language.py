"""Wraps a ready `.gguf` file as a language model's bundle, with the answer that llama.cpp gives on this CPU."""

import logging
import os
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

from edgekit import __version__
from edgekit.bundle import LanguageBundle
from edgekit.bundle.common import BudgetTerm, BudgetUse, ReadyOrigin, SourceModel
from edgekit.bundle.language import LanguageManifest
from edgekit.device_profiles import load_profile
from edgekit.errors import InputError, reading
from edgekit.language.options import wants_language
from edgekit.paths import UserPath
from edgekit.ready import ReadyOptions
from edgekit.ready.cache import FORMAT_WITHOUT_ACCURACY, cached_bundle, write_manifest
from edgekit.runtime.backends import this_machine
from edgekit.runtime.compiled_cache import digest_files
from edgekit.source.locate import Located, locate

_FILE = "model.gguf"
_log = logging.getLogger(__name__)


def wrap_language_file(model: UserPath, options: ReadyOptions) -> LanguageBundle:
    """Any architecture that llama.cpp runs will do, since edgekit reads none of its weights."""
    options.refuse("a language model", "accelerator", "device")
    wants_language(model, ())  # raises if the extra `llm` is missing
    from edgekit.language import programs

    located = locate(model, lambda _: ())
    with reading(f"`{located.path}`"):
        sha256 = digest_files([located.path])
    facts = (sha256, located.label, os.fspath(located.path.resolve()), programs.version())
    return cached_bundle(facts, lambda folder: _write_bundle(located, sha256, folder)).as_language()


def _write_bundle(located: Located, sha256: str, folder: Path) -> None:
    from edgekit.language import programs
    from edgekit.language.candidates import DEFAULT_CONTEXT
    from edgekit.language.checks import golden_answer, golden_prompt
    from edgekit.language.header import EMBEDDING, read_header
    from edgekit.language.memory import settings_for
    from edgekit.language.quantizing import precision_of

    header = read_header(located.path)
    if header.keys.get("split.count", 1) not in (0, 1) or EMBEDDING not in header.tensors:
        hint = "join its parts with `llama-gguf-split --merge`, or merge an adapter in"
        raise InputError(f"`{located.label}` is not a whole model", hint)
    try:  # it may take many gigabytes, and llama.cpp only reads it
        (folder / _FILE).symlink_to(located.path.resolve())
    except OSError:
        shutil.copyfile(located.path, folder / _FILE)
    about = header.architecture
    settings = settings_for(header, context := min(DEFAULT_CONTEXT, about.trained_context or DEFAULT_CONTEXT))
    _log.info("Recording what %s answers on this CPU", located.label)
    with (
        tempfile.TemporaryDirectory(prefix="edgekit-") as work,
        programs.serving(folder / _FILE, settings, Path(work, "log"), programs.threads_for(about.parameters)) as server,
    ):
        golden = golden_answer(server, golden_prompt(server, about.chat_template, context), context)
    size = BudgetTerm(name="model", bytes=located.path.stat().st_size, basis="measured")
    unknown = BudgetTerm(name="the rest", basis="unknown")
    reference = f"llama.cpp {programs.version()} on the CPU of {this_machine()}"
    manifest = LanguageManifest(
        format_version=FORMAT_WITHOUT_ACCURACY,
        ready=ReadyOrigin(reference=reference),
        precision=precision_of(header.quantization),
        files=(_FILE,),
        quantization=header.quantization,
        tensor_types=header.bytes_by_type,
        architecture=about,
        settings=settings,
        golden=golden,
        budgets=tuple(BudgetUse.of(name, None, [size, unknown]) for name in ("package", "memory")),
        lost=(),
        notes=(),
        source=SourceModel(name=located.label, sha256=sha256),
        profile=load_profile("host").model_dump(mode="json", exclude_none=True),
        tools={"edgekit": __version__, "gguf": metadata.version("gguf"), "llama.cpp": programs.version()},
    )
    write_manifest(folder, manifest)
