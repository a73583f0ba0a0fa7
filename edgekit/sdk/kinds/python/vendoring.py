"""Copies of edgekit's own modules for a wheel: those that `shipped` imports, under another name."""

import ast
import re
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from pathlib import Path

from edgekit.runners.runtimes import runtime_module
from edgekit.targets import ACCELERATORS, Target, describe_target

_SHIPPED = f"{__package__}.shipped"
_RUNTIMES, _TARGETS = "edgekit.runners.runtimes", "edgekit.targets"
_STAND_INS = {"edgekit.bundle.signature": f"{_SHIPPED}.signature"}  # the real one needs pydantic
_IMPORT = re.compile(r"^(\s*from )(edgekit[\w.]*)", re.MULTILINE)


def vendored(home: str, targets: Collection[Target], entry: str = "model") -> dict[str, str]:
    """The sources that `shipped.ENTRY` needs, by their paths. A package that nothing imports from is left empty."""
    waiting = [f"{_SHIPPED}.{entry}", f"{_TARGETS}.description", f"{_TARGETS}.accelerators"]
    for target in sorted(targets):  # these are loaded by name
        reached = (name for name in ("cpu", *describe_target(target).delegates) if "python" in ACCELERATORS[name].sdks)
        waiting += [f"{_TARGETS}.{target}", *(f"{_RUNTIMES}.{runtime_module(target, name)}" for name in reached)]
    sources: dict[str, str] = {}
    while waiting:
        module = waiting.pop()
        file = _file_of(_STAND_INS.get(module, module))
        path = _moved(module, home).replace(".", "/") + ("/__init__.py" if file.stem == "__init__" else ".py")
        if path not in sources:
            text = file.read_text(encoding="utf-8")
            sources[path] = _IMPORT.sub(lambda found: found[1] + _moved(found[2], home), text)
            waiting += _imports(text)
    folders = {parent.as_posix() for path in sources for parent in Path(path).parents[:-1]}
    own = (folder for folder in folders if folder.startswith(home.replace(".", "/")))  # not the packages above
    return {f"{folder}/__init__.py": "" for folder in own} | sources


def _moved(module: str, home: str) -> str:
    return home + module.removeprefix(_SHIPPED).removeprefix("edgekit")


def _file_of(module: str) -> Path:
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin)


def _imports(source: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("edgekit."):
            yield node.module
            if (file := _file_of(node.module)).stem == "__init__":
                yield from (f"{node.module}.{each.name}" for each in node.names if file.with_stem(each.name).exists())
