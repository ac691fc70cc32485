"""Builds recipes in parallel."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed

from flopwatch.backends.base import Backend, Compiler
from flopwatch.build.artifact import Artifact
from flopwatch.build.cache import prune
from flopwatch.build.code_hash import code_hash
from flopwatch.build.command import CommandRunner
from flopwatch.build.compiled import build_compiled
from flopwatch.build.makefile import build_makefile
from flopwatch.build.python import build_python
from flopwatch.build.recipe import Recipe
from flopwatch.core.errors import InputError


def _build(recipe: Recipe, backend: Backend, compiler: Compiler | None, runner: CommandRunner) -> Artifact:
    manifest = recipe.variant.manifest
    if refusal := backend.arch_refusal(manifest.archs, recipe.arch):
        return Artifact(status="unsupported", reason=refusal)
    try:
        recipe.environment()
        if recipe.variant.is_python:
            artifact = build_python(recipe)
        else:
            assert compiler is not None
            artifact = (build_makefile if manifest.module else build_compiled)(recipe, compiler, runner)
            if manifest.adapter and artifact.status == "ok":
                artifact = build_python(recipe, artifact)
    except InputError as error:
        return Artifact(status="build_failed", reason=error.message)
    artifact.code_hash = code_hash(recipe, artifact) if artifact.status == "ok" else None
    return artifact


def build_all(
    recipes: Iterable[Recipe], backend: Backend, built: Callable[[Recipe, Artifact], None] | None = None
) -> dict[Recipe, Artifact]:
    """Builds each recipe, and calls `built` as it ends. The result keeps their order, failed builds too."""
    unique = list(dict.fromkeys(recipes))
    compiler = backend.compiler() if any(not recipe.variant.is_python for recipe in unique) else None
    runner = CommandRunner()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        futures = {pool.submit(_build, recipe, backend, compiler, runner): recipe for recipe in unique}
        try:
            for future in as_completed(futures):
                artifact = future.result()
                if built:
                    built(futures[future], artifact)
        finally:
            runner.stop()
    artifacts = {recipe: future.result() for future, recipe in futures.items()}
    if any(artifact.compiler and not artifact.cached for artifact in artifacts.values()):
        prune()
    return artifacts
