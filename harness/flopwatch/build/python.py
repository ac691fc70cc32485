"""Builds a Python variant: checks its syntax and hashes its code."""

import ast
import os
from pathlib import Path

from flopwatch.build.artifact import Artifact
from flopwatch.build.cache import digest
from flopwatch.build.recipe import Recipe


def search_path(recipe: Recipe) -> list[Path]:
    """The folders that are searched for the variant's own imports."""
    variant = recipe.variant
    source = variant.folder / recipe.expand(variant.manifest.source or ".")
    folders = [
        source.parent,
        *(variant.folder / recipe.expand(name) for name in variant.manifest.include_dirs),
    ]
    return [folder.resolve() for folder in folders]


def _local_imports(tree: ast.Module, folders: list[Path]) -> set[Path]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {node.module.partition(".")[0]} if node.module else {alias.name for alias in node.names}
    names.discard("*")
    return {
        path
        for name in names
        for at in folders
        for path in (*at.glob(f"{name}.py"), *at.glob(f"{name}/**/*.py"))
    }


def build_python(recipe: Recipe) -> Artifact:
    variant = recipe.variant
    source = variant.folder / recipe.expand(variant.manifest.source or "")
    code: dict[str, str] = {}
    waiting = [source]
    while waiting:
        path = waiting.pop()
        name = os.path.relpath(path, variant.tree)
        if name in code:
            continue
        try:
            tree = ast.parse(path.read_bytes(), name)
        except SyntaxError as error:
            reason = f"{path.name}:{error.lineno}: error: {error.msg}"
            return Artifact(status="build_failed", reason=reason, log=f"{reason}\n{error.text or ''}")
        except (OSError, ValueError) as error:
            return Artifact(status="build_failed", reason=f"{path.name} cannot be read: {error}")
        code[name] = ast.dump(tree)
        waiting += _local_imports(tree, search_path(recipe))
    code_hash = digest(sorted(code.values()), recipe.values, variant.manifest.entry, variant.manifest.env)
    return Artifact(status="ok", path=source, module="kernel", code_hash=code_hash, sources=sorted(code))
