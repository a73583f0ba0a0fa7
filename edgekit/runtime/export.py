"""Finds the files that make a copy of the runtime, which works under any package name."""

import ast
from pathlib import Path

_HOME = Path(__file__).parent


def find_runtime_files() -> dict[str, Path]:
    """By their paths in the copy: this package, and what it imports from beside it, such as the target descriptions."""
    root, files, pending = _HOME.parent, {}, [_HOME.name]
    while pending:
        part = root / pending.pop()
        for file in part.rglob("*.py") if part.is_dir() else [part.with_suffix(".py")]:
            if (name := file.relative_to(root).as_posix()) not in files:
                files[name] = file
                pending += _imports_from_root(file, depth=name.count("/") + 1)
    return {"__init__.py": _HOME / "__init__.py", **dict(sorted(files.items()))}


def _imports_from_root(file: Path, depth: int) -> list[str]:
    imports = (node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.ImportFrom))
    return [node.module.partition(".")[0] for node in imports if node.module and node.level == depth]
