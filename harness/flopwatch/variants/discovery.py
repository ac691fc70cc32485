"""Finds the variants in a folder. A broken manifest costs its own variants only."""

import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from flopwatch.core.errors import InputError, suggest
from flopwatch.core.paths import MANIFEST, bundled, manifests, project_root
from flopwatch.core.project import read_manifest, read_settings
from flopwatch.core.records import Shape
from flopwatch.core.snapshot import Snapshot
from flopwatch.core.tomlfile import validate
from flopwatch.ops import find_operation
from flopwatch.ops.base import Operation, OperationFault, Unsupported, count_work
from flopwatch.ops.gemm import Gemm
from flopwatch.ops.selection import complete_shape, default_shapes
from flopwatch.variants.manifest import CODE_OBJECTS, MAKEFILES, MOST_COMBINATIONS, SOURCE_SUFFIXES, Manifest
from flopwatch.variants.variant import Variant, combinations


@dataclass
class Catalogue:
    kernels: Path
    variants: list[Variant] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def select(self, backend: str | None, patterns: Sequence[str] | None = None) -> list[Variant]:
        """The backend's variants that match any pattern. It is an error if a pattern matches none."""
        candidates = [variant for variant in self.variants if backend in (None, variant.manifest.backend)]
        kind = f"{backend} variant" if backend else "variant"
        broken = "".join(f". Also: {problem}" for problem in self.problems)
        if not candidates:
            if self.problems:
                raise InputError("; ".join(self.problems), code="bad_manifest")
            others = sorted({variant.manifest.backend for variant in self.variants})
            fix = f"it has variants for {', '.join(others)}" if others else "make one with flopwatch new NAME"
            raise InputError(f"no {kind} under {self.kernels}: {fix}", code="no_variants")
        for pattern in patterns or ():
            if not any(matches(variant, pattern) for variant in candidates):
                hint = suggest(pattern, {variant.manifest.name for variant in candidates})
                raise InputError(f"no {kind} matches '{pattern}': {hint}{broken}", code="no_variants")
        return [v for v in candidates if not patterns or any(matches(v, pattern) for pattern in patterns)]

    def one(self, backend: str | None, name: str) -> Variant:
        found = self.select(backend, [name])
        if len(found) > 1:
            names = ", ".join(variant.name for variant in found)
            raise InputError(f"'{name}' matches {len(found)} variants: name one of {names}")
        return found[0]


def matches(variant: Variant, pattern: str) -> bool:
    """By `tag:TAG`, or by glob on the name with or without its parameters, whose brackets are literal."""
    if pattern.startswith("tag:"):
        return any(fnmatchcase(tag, pattern[4:]) for tag in variant.manifest.tags)
    globs = (pattern, pattern.replace("[", "[[]"))
    return any(fnmatchcase(name, glob) for name in (variant.name, variant.manifest.name) for glob in globs)


def discover(kernels: Path, tree: Snapshot | Path | None = None) -> Catalogue:
    """Reads the checkout's folder `kernels` from the snapshot `tree`, or from a new one of that folder."""
    kernels = kernels.resolve()
    catalogue = Catalogue(kernels)
    root = project_root(kernels, default=kernels.parent)
    pass_env = tuple(read_settings(root).pass_env)
    if isinstance(tree, Path):
        tree = Snapshot.of_folder(tree, kernels)
    stock = kernels == bundled("kernels") and not (tree and kernels.parent == tree.checkout)
    if tree is None or stock or not kernels.is_relative_to(tree.checkout):
        tree = Snapshot.of_folder(kernels)
    top = tree.root / kernels.relative_to(tree.checkout)
    # From the top of a project, what git ignores and other repositories hold none of its variants.
    others = (*tree.contents.shared, *tree.contents.commits) if kernels == root else ()
    left_out = {path for name in others if not (path := tree.root / name).is_relative_to(top / "kernels")}
    seen: dict[tuple[str, str], Path] = {}
    for path in manifests(top, left_out):
        try:
            tables = _tables(path)
        except InputError as error:
            catalogue.problems.append(error.message)
            continue
        for where, table in tables:
            try:
                for variant in _variants(where, table, path.parent, top, tree):
                    key = (variant.manifest.backend, variant.name)
                    if key in seen:
                        raise InputError(
                            f"{where}: key 'name': {seen[key]} has '{variant.name}' too: rename one of them"
                        )
                    seen[key] = path
                    catalogue.variants.append(replace(variant, pass_env=pass_env))
            except InputError as error:
                catalogue.problems.append(error.message)
    catalogue.problems = list(map(tree.places.original_text, catalogue.problems))
    return catalogue


def loose_sources(
    files: Sequence[Path], backend: str | None, flags: Sequence[str], tree: Snapshot
) -> Catalogue:
    """Files with no manifest, as variants that are only built. By default a .cu file is CUDA."""
    catalogue = Catalogue(tree.checkout)
    for file in dict.fromkeys(files):
        if not file.is_file() or file.suffix not in {*SOURCE_SUFFIXES, *CODE_OBJECTS} - {".py"}:
            raise InputError(
                f"{file} is no HIP or CUDA source file, .co or .hsaco: "
                "name one, or select a variant by --only"
            )
        table = {
            "name": re.sub(r"[\[\]]", "_", str(file)),
            "backend": backend or ("cuda" if file.suffix == ".cu" else "rocm"),
            "dtype": "fp32",
            "source": file.name,
            "flags": list(flags),
            "build_only": True,
        }
        folder = tree.places.locate(file.absolute().parent.resolve())
        catalogue.variants += _variants(str(file), table, folder, tree.root, tree)
    return catalogue


def _tables(path: Path) -> list[tuple[str, dict[str, Any]]]:
    top, overrides = read_manifest(path)
    if not overrides:
        return [(str(path), top)]
    spaces = [(top | table).get("params") for table in overrides]
    count = sum(
        math.prod(len(values) for values in space.values() if isinstance(values, list))
        if isinstance(space, dict)
        else 1
        for space in spaces
    )
    if count > MOST_COMBINATIONS:
        raise InputError(
            f"{path}: its [[variant]] tables and their [params] make {count:,} combinations, "
            f"and the limit is {MOST_COMBINATIONS:,}: list fewer"
        )
    return [(f"{path}, [[variant]] {n}", top | table) for n, table in enumerate(overrides, start=1)]


def _variants(
    where: str, table: dict[str, Any], folder: Path, kernels: Path, tree: Snapshot
) -> list[Variant]:
    manifest = validate(Manifest, table, where, also_known=["variant"])
    try:
        operation = find_operation(manifest.op, _operations_folder(manifest.op, folder, kernels))
    except InputError as error:
        raise InputError(f"{where}: key 'op': {error.message}") from error
    _check_files(manifest, folder, where, tree)
    steps = _by_dimension(operation, manifest.multiple_of or {}, f"{where}: key 'multiple_of'")
    if unknown := steps.keys() - set(operation.dimensions):
        hint = suggest(min(unknown), operation.dimensions)
        raise InputError(f"{where}: key 'multiple_of': unknown dimension '{min(unknown)}': {hint}")
    shapes = [_shape(operation, given, f"{where}: key 'shapes'") for given in manifest.shapes or ()]
    variants = [
        Variant(manifest, folder, tree, operation, params, steps, shapes or None)
        for params in combinations(manifest.params)
    ]
    _check_operation(variants[0], where)
    return variants


def _operations_folder(name: str, folder: Path, kernels: Path) -> Path:
    """Where manifests lie in several top folders, each may have operations, as `kernels/` may."""
    tops = (
        (kernels.joinpath(*folder.relative_to(kernels).parts[:1]), kernels / "kernels")
        if kernels in folder.parents
        else ()
    )
    return next((top for top in tops if os.path.isfile(top / "ops" / f"{name}.py")), kernels)  # noqa: PTH113


def _check_operation(variant: Variant, where: str) -> None:
    """Refuses keys that the operation has no use for, and an operation that cannot describe its tensors."""
    manifest, operation = variant.manifest, variant.operation
    features = operation.features.keys() - {"scales"}
    if unknown := set(manifest.supports) - features:
        hint = "set the key 'scales' instead" if "scales" in unknown else suggest(min(unknown), features)
        raise InputError(f"{where}: key 'supports': {operation.name} has no option '{min(unknown)}': {hint}")
    for key in ("scales", "weight_dtype"):
        if getattr(manifest, key) and key not in operation.features:
            raise InputError(f"{where}: key '{key}': {operation.name} takes no {key}: remove it")
    if manifest.layout is not None and manifest.layout not in operation.layouts:
        hint = f"choose from {', '.join(operation.layouts)}" if operation.layouts else "remove it"
        raise InputError(f"{where}: key 'layout': {operation.name} has no layout '{manifest.layout}': {hint}")
    known = {**dict.fromkeys(operation.dimensions, 1), **operation.defaults}
    for name, values in manifest.accepts.items():
        if name not in known:
            raise InputError(f"{where}: key 'accepts': unknown option '{name}': {suggest(name, known)}")
        if any(type(value) is not type(known[name]) for value in values):
            raise InputError(f"{where}: key 'accepts': {name} takes values such as {json.dumps(known[name])}")
    for shape in (variant.shapes or default_shapes(operation, manifest.backend))[:1]:
        problem = variant.problem(shape)
        summed_as_integers = not (problem.epsilon or manifest.scales)
        possible = ("fp32", "bf16", "int32" if summed_as_integers else "fp16")
        if type(operation) is Gemm and problem.out_dtype not in possible:
            raise InputError(f"{where}: key 'out_dtype': this GEMM gives one of {', '.join(possible)}")
        try:
            count_work(operation, problem)
            # At a size that it takes, so that no launch size comes out as zero.
            variant.call(
                shape | {name: step * int(shape[name]) for name, step in variant.multiple_of.items()}
            )
        except ValueError as error:
            raise InputError(f"{where}: {error}") from error
        except OperationFault as fault:
            raise InputError(f"{where}: key 'op': {fault}") from fault
        except Unsupported:
            pass


def _check_files(manifest: Manifest, folder: Path, where: str, tree: Snapshot) -> None:
    for key, name in (*(("source", each) for each in manifest.sources), ("adapter", manifest.adapter)):
        path = Path(os.path.normpath(tree.places.original(folder) / (name or "")))
        # A file in a submodule that is not checked out fails the build, and not the manifest.
        is_missed = any(
            path.is_relative_to(tree.checkout / each) for each in tree.contents.missing_submodules
        )
        if name and "{" not in name and not is_missed and not tree.places.locate(path).is_file():
            hint = suggest(name, [path.name for path in folder.iterdir() if path.name != MANIFEST])
            raise InputError(f"{where}: key '{key}': there is no file '{name}': {hint}")
    if manifest.module and not manifest.build and not any((folder / name).is_file() for name in MAKEFILES):
        raise InputError(
            f"{where}: key 'module': the folder has no Makefile: add one, or use the key 'build' or 'source'"
        )


def _by_dimension(operation: Operation, given: list[int] | dict[str, Any], where: str) -> dict[str, Any]:
    if isinstance(given, dict):
        return given
    if len(given) != len(operation.dimensions):
        raise InputError(f"{where}: give one number for each of {', '.join(operation.dimensions)}")
    return dict(zip(operation.dimensions, given, strict=True))


def _shape(operation: Operation, given: list[int] | dict[str, Any], where: str) -> Shape:
    shape = complete_shape(operation, _by_dimension(operation, given, where))
    if shape is None:
        raise InputError(f"{where}: {given} is no shape: give positive {', '.join(operation.dimensions)}")
    return shape
