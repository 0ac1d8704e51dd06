"""Hashes a module together with the project modules that it imports, for use as a cache key."""

import ast
import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

_PROJECT_PREFIX = "steadyedge"
_FIRST_DEFINITION = re.compile(rb"^(?:@\w|def \w+\(|class \w+[(:])", re.MULTILINE)


@cache
def compute_source_digest(module_name: str) -> str:
    """Hash the names and sources of a module and its transitive project imports, but not their paths."""
    sources: dict[str, bytes] = {}
    pending_names = [module_name]
    while pending_names:
        if (name := pending_names.pop()) not in sources:
            sources[name], imported_names = _read_module(name)
            pending_names += imported_names
    digest = hashlib.sha256(module_name.encode())
    for name, source in sorted(sources.items()):
        digest.update(b"\0" + name.encode() + b"\0" + source)
    return digest.hexdigest()[:16]


@cache
def _read_module(module_name: str) -> tuple[bytes, list[str]]:
    """Return a module's source and the names of the project modules that it imports."""
    path = _find_source(module_name)
    if path is None:
        # Skipping the module would omit a kernel's callee from the key, and stale machine code would run.
        raise ModuleNotFoundError(f"No source file for module {module_name!r}", name=module_name)
    source = path.read_bytes()
    package = module_name if path.name == "__init__.py" else module_name.rpartition(".")[0]
    imported_names = []
    # Parse only the text before the first definition, for a faster start. ruff's E402 keeps imports there.
    preamble = _FIRST_DEFINITION.split(source, maxsplit=1)[0]
    for statement in _iter_imports(ast.parse(preamble).body):
        if isinstance(statement, ast.Import):
            imported_names += [alias.name for alias in statement.names]
            continue
        parent = resolve_name("." * statement.level + (statement.module or ""), package)
        if parent.startswith(_PROJECT_PREFIX):
            children = (f"{parent}.{alias.name}" for alias in statement.names)
            imported_names += {child if _find_source(child) else parent for child in children}
    return source, [name for name in imported_names if name.startswith(_PROJECT_PREFIX)]


def _iter_imports(nodes: Iterable[ast.AST]) -> Iterator[ast.Import | ast.ImportFrom]:
    """Yield the imports that bind globals, which are the only names that a kernel can reference."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        elif isinstance(node, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            yield from _iter_imports(ast.iter_child_nodes(node))


def _find_source(module_name: str) -> Path | None:
    """Locate a module without importing its parent packages, as `find_spec(module_name)` would."""
    top_level_name, *parts = module_name.split(".")
    spec = find_spec(top_level_name)
    if spec is None or spec.origin is None:
        return None
    if not parts:
        return Path(spec.origin)
    stem = Path(spec.origin).parent.joinpath(*parts)
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)
