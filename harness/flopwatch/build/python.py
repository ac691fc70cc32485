"""Builds a variant's Python, which is its source or its adapter: checks the syntax, and hashes the code."""

import os
from pathlib import Path

from flopwatch.build.artifact import Artifact
from flopwatch.build.python_source import read_program
from flopwatch.build.recipe import Recipe


def adapter_path(recipe: Recipe) -> Path | None:
    adapter = recipe.variant.manifest.adapter
    return recipe.variant.folder / recipe.expand(adapter) if adapter else None


def _python_files(recipe: Recipe) -> list[Path]:
    """The one that has the entry comes first."""
    variant, adapter = recipe.variant, adapter_path(recipe)
    source = variant.folder / recipe.expand(variant.manifest.source or "")
    return [*([adapter] if adapter else []), *([source] if variant.is_python else [])]


def search_path(recipe: Recipe) -> list[Path]:
    """The folders that are searched for the variant's own imports."""
    variant = recipe.variant
    folders = [
        *(path.parent for path in _python_files(recipe)),
        *(variant.folder / recipe.expand(name) for name in variant.manifest.include_dirs),
    ]
    return list(dict.fromkeys(folder.resolve() for folder in folders))


def build_python(recipe: Recipe, compiled: Artifact | None = None) -> Artifact:
    """With the `compiled` modules that an adapter imports, the result is theirs, with its hash added."""
    tree, files = recipe.variant.tree, _python_files(recipe)
    artifact = compiled or Artifact(status="ok", path=files[0], module="kernel")
    try:
        program = read_program(files, search_path(recipe), tree, built=compiled.modules if compiled else ())
    except SyntaxError as error:
        reason = f"{Path(error.filename or files[0]).name}:{error.lineno}: error: {error.msg}"
        return Artifact(status="build_failed", reason=reason, log=f"{reason}\n{error.text or ''}")
    except (OSError, ValueError) as error:
        return Artifact(status="build_failed", reason=f"{files[0].name} cannot be read: {error}")
    sources = sorted({*artifact.sources, *(os.path.relpath(path, tree) for path in program.files)})
    return artifact.model_copy(update={"code_hash": program.hash, "sources": sources})
