"""A revision's variants. Where it is from before a manifest, today's is used in its place."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from flopwatch.core.paths import MANIFEST, bundled
from flopwatch.core.project import Project
from flopwatch.variants.discovery import Catalogue, discover
from flopwatch.variants.tuned import tuned_path
from flopwatch.variants.variant import Variant


@contextmanager
def open_revision(project: Project, revision: str) -> Iterator[tuple[Project, Catalogue]]:
    """The project as it was, in a temporary folder, with its variants under today's names."""
    today = discover(project.kernels, project.tree).variants
    with project.at(revision) as then:
        own = discover(then.kernels, then.tree)
        renames: dict[tuple[str, str], str] = {
            (v.manifest.backend, old): v.manifest.name for v in today for old in v.manifest.renamed_from
        }
        taken = {_key(variant) for variant in own.variants}
        for place, variant in enumerate(own.variants):
            name = renames.get(_key(variant))
            if name and (variant.manifest.backend, name) not in taken:
                own.variants[place] = replace(
                    variant, manifest=variant.manifest.model_copy(update={"name": name})
                )
        if then.kernels != project.kernels and project.kernels != bundled("kernels"):
            _borrow(own, today, project.tree, then)
        yield then, own


def _key(variant: Variant) -> tuple[str, str]:
    return variant.manifest.backend, variant.manifest.name


def _borrow(own: Catalogue, today: list[Variant], tree: Path, then: Project) -> None:
    """Adds today's variants whose folder the revision has, and has never had a manifest in."""
    export, repository = then.tree, then.require_repository()

    @cache
    def had_manifest(folder: Path) -> bool:
        path = f":(literal){folder.relative_to(tree) / MANIFEST}"
        return bool(repository.ask("rev-list", "-1", str(then.exported_commit), "--", path))

    def exported(path: Path) -> Path:
        return export / path.relative_to(tree)

    taken = {_key(variant) for variant in own.variants}
    wanted = [
        variant
        for variant in today
        if _key(variant) not in taken and variant.folder.is_relative_to(tree)
        # A link in the revision may lead out of the export, into files that are not ours to write.
        if (folder := exported(variant.folder)).is_dir() and folder.resolve().is_relative_to(export)
        if not (folder / MANIFEST).exists() and not had_manifest(variant.folder)
    ]
    for variant in wanted:
        adapter = variant.manifest.adapter and (variant.folder / variant.manifest.adapter).resolve()
        for path in (variant.folder / MANIFEST, tuned_path(variant), adapter, variant.operation.source):
            if path and path.is_file() and path.is_relative_to(tree):
                target = exported(path).resolve()
                if target.is_relative_to(export) and not target.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(path, target)
    origins = {(exported(variant.folder), *_key(variant)): variant.folder for variant in wanted}
    # A manifest that fails here does so because its source did not exist yet, which is no problem.
    for variant in discover(own.kernels, export).variants if wanted else ():
        if origin := origins.get((variant.folder, *_key(variant))):
            own.variants.append(replace(variant, borrowed_from=origin))
