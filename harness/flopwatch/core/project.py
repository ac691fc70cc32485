"""A project: a repository of kernels, its flopwatch.toml, and the state of its tree."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from flopwatch.core.contents import is_environment
from flopwatch.core.errors import InputError
from flopwatch.core.git import Repository
from flopwatch.core.paths import MANIFEST, bundled, in_main_checkout, manifests, project_root
from flopwatch.core.remotes import Remote
from flopwatch.core.snapshot import Snapshot
from flopwatch.core.tomlfile import read_toml, validate


class Settings(BaseModel):
    """flopwatch.toml. Its tables are checked by the commands that read them."""

    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    name: str | None = Field(None, min_length=1, examples=['"my-kernels"'])
    kernels: str = Field("kernels", examples=['"kernels"'])
    main_branch: str | None = Field(None, examples=['"main"'])
    shapes: list[str] = Field([], examples=['["squares", "16384x1280x8192"]'])
    suites: dict[str, str | list[str]] = Field(
        {}, examples=['{ decode = ["shapes/decode.csv", "16x4096x4096"] }']
    )
    baseline: str | list[str] = Field([], examples=['"hipBLASLt (tuned)"'])
    other_baselines: bool = Field(True, examples=["false"])
    tuned_baseline: bool = Field(True, examples=["false"])
    pass_env: list[str] = Field([], examples=['["TILE_SIZE", "MYLIB_*"]'])
    gate: dict[str, Any] = {}
    _root: Path = PrivateAttr(Path())

    @property
    def root(self) -> Path:
        """The folder of the file, from which its paths start."""
        return self._root

    @property
    def main_baselines(self) -> tuple[str, ...]:
        """In order of preference."""
        return (self.baseline,) if isinstance(self.baseline, str) else tuple(self.baseline)


def read_settings(root: Path) -> Settings:
    path = root / "flopwatch.toml"
    settings = validate(Settings, read_toml(path) if path.is_file() else {}, str(path))
    settings._root = root
    return settings


def read_manifest(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Its top-level keys, with the folder's name as the default `name`, and its [[variant]] tables."""
    top = {"name": path.parent.name} | read_toml(path)
    overrides = top.pop("variant", None)
    if overrides is None:
        return top, []
    if not isinstance(overrides, list) or not overrides or not all(isinstance(t, dict) for t in overrides):
        raise InputError(f"{path}: key 'variant': start each variant with [[variant]], in double brackets")
    return top, overrides


def kernels_folder(root: Path, settings: Settings) -> Path:
    """The one in the settings. By default, the top folder of all the manifests that git does not ignore."""
    folder = (root / settings.kernels).resolve()
    if "kernels" in settings.model_fields_set or not Repository.find(root):
        return folder
    everything = ["--cached", "--others", "--exclude-standard"]
    listing = Repository(root).names("ls-files", "-z", *everything, f":(glob)**/{MANIFEST}")
    tops = {root.joinpath(*Path(path).parent.parts[:1]) for path in listing if not path.startswith(".")}
    found = {top for top in {*tops, folder} if not is_environment(top) and any(manifests(top))}
    return root if len(found) > 1 else next(iter(found), folder)


def _manifests_outside(kernels: Path, repository: Repository) -> list[Path]:
    listing = repository.ask("ls-files", "-z", f":(glob)**/{MANIFEST}") or ""
    paths = (repository.root / path for path in listing.split("\0") if path)
    return [path for path in paths if not path.is_relative_to(kernels)]


def _shares_repository(root: Path, kernels: Path, repository: Repository) -> bool:
    """Whether the repository holds the variants of another project that has no `name`."""
    for other in {project_root(path.parent) for path in _manifests_outside(kernels, repository)} - {root}:
        with suppress(InputError):
            if not read_settings(other).name:
                return True
    return False


def _variant_names(paths: Iterable[Path]) -> set[str]:
    """Each with its backend. Discovery says what is wrong with a broken manifest."""
    names = set()
    for path in paths:
        with suppress(InputError):
            top, overrides = read_manifest(path)
            tables = [top | override for override in overrides] or [top]
            names |= {f"{table.get('backend')} {table['name']}" for table in tables}
    return names


def _repeats_a_variant(root: Path, kernels: Path, repository: Repository) -> bool:
    """Whether a variant under `kernels` has the name of another under `root`, whose series it would join."""
    others = (path for path in _manifests_outside(kernels, repository) if project_root(path.parent) == root)
    return not _variant_names(others).isdisjoint(_variant_names(manifests(kernels)))


def _default_name(root: Path, kernels: Path, repository: Repository | None) -> str:
    """The remote repository's, else the folder's. Projects of one repository differ by their paths."""
    remote = Remote(repository).repository_name() if repository else None
    if repository and repository.root in root.parents and _shares_repository(root, kernels, repository):
        return "/".join([*filter(None, [remote]), *root.relative_to(repository.root).parts])
    return remote or in_main_checkout(root).name.removesuffix(".git") or "kernels"


@dataclass(frozen=True)
class Project:
    """`root` and `kernels` are folders of the checkout. Their files are read from the snapshot `tree`."""

    name: str
    root: Path
    settings: Settings
    kernels: Path
    repository: Repository | None
    kernels_named: bool = False
    exported: Snapshot | None = None

    @classmethod
    def find(cls, kernels: Path | None = None) -> "Project":
        """The project that holds `kernels`, or the working directory. With no kernels, the stock ones."""
        if kernels is not None and not kernels.is_dir():
            raise InputError(f"--kernels {kernels} is not a folder: name one that holds variant.toml files")
        given = kernels and kernels.resolve()
        root = project_root(given, default=given.parent) if given else project_root(Path.cwd())
        settings = read_settings(root)
        folder = given or kernels_folder(root, settings)
        if not given and not any(manifests(folder)):
            if "kernels" in settings.model_fields_set:
                raise InputError(f"flopwatch.toml: key 'kernels': {folder} holds no variant.toml: correct it")
            folder = bundled("kernels")
        repository = Repository.find(root)
        name = settings.name or _default_name(root, folder, repository)
        is_other_folder = given and given != (root / settings.kernels).resolve()
        if (
            is_other_folder
            and not settings.name
            and repository
            and _repeats_a_variant(root, folder, repository)
        ):
            name = "/".join([name, *folder.relative_to(root).parts])
        return cls(
            name, root, settings, folder, repository, bool(given) or "kernels" in settings.model_fields_set
        )

    def require_repository(self) -> Repository:
        if self.repository is None:
            raise InputError(f"{self.root} is not in a git repository, so it has no revisions")
        return self.repository

    def main_branch(self) -> str | None:
        return self.settings.main_branch or (
            Remote(self.repository).main_branch() if self.repository else None
        )

    @cached_property
    def tree(self) -> Snapshot:
        """The exported commit, or the working tree as it was when this was first asked for."""
        return self.exported or Snapshot.of_folder(self.checkout, self.kernels)

    @property
    def checkout(self) -> Path:
        return self.repository.root if self.repository else self.root

    @property
    def exported_commit(self) -> str | None:
        return self.exported.commit if self.exported else None

    @property
    def has_own_kernels(self) -> bool:
        """False where the stock kernels stand in, or the kernels lie outside the checkout."""
        is_stock = self.kernels == bundled("kernels") and self.kernels.parent != self.root
        return not is_stock and self.kernels.is_relative_to(self.checkout)

    def at(self, revision: str) -> "Project":
        """The project as it was at a revision. Unless their folder was named, all its manifests count."""
        repository = self.require_repository()
        searched = self.has_own_kernels and not self.kernels_named
        snapshot = Snapshot.of_commit(repository, repository.require(revision))
        return replace(self, kernels=self.root if searched else self.kernels, exported=snapshot)

    def provenance(self) -> dict[str, Any]:
        """The fields of a `Run` that say what was measured.

        FLOPWATCH_COMMIT names the commit of a tree that was copied without its repository. A run also becomes
        dirty later, if it reads an untracked file.
        """
        fields: dict[str, Any] = {"project": self.name, "main_branch": self.main_branch()}
        repository = self.repository
        sha = repository and self.tree.commit
        if not repository or not sha:
            return fields | {"commit": os.environ.get("FLOPWATCH_COMMIT") or None}
        live = self.exported_commit is None
        return fields | {
            "commit": sha,
            "dirty": self.tree.contents.dirty,
            "branch": repository.branch() if live else None,
            "commits": repository.ancestry(sha),
            "refs": Remote(repository).refs(),
            "forge_url": Remote(repository).forge_url(),
        }
