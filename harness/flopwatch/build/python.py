"""Builds a Python variant: checks its syntax, and that of the modules beside it that it imports."""

import os
from pathlib import Path

from flopwatch.build.artifact import Artifact
from flopwatch.build.python_source import read_program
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


def build_python(recipe: Recipe) -> Artifact:
    variant = recipe.variant
    source = variant.folder / recipe.expand(variant.manifest.source or "")
    try:
        program = read_program(source, search_path(recipe), variant.tree)
    except SyntaxError as error:
        reason = f"{Path(error.filename or source).name}:{error.lineno}: error: {error.msg}"
        return Artifact(status="build_failed", reason=reason, log=f"{reason}\n{error.text or ''}")
    except (OSError, ValueError) as error:
        return Artifact(status="build_failed", reason=f"{source.name} cannot be read: {error}")
    sources = sorted(os.path.relpath(path, variant.tree) for path in program.files)
    return Artifact(status="ok", path=source, module="kernel", code_hash=program.hash, sources=sources)
