"""The result of a build."""

from pathlib import Path

from flopwatch.build.recipe import Recipe
from flopwatch.core.records import Build, KernelResources, Model, Status, new_id


class Artifact(Model):
    """A build's outcome. `path` is the file to import, and `module` the name to import it under.

    `others` are the further modules that a Makefile built, by name.
    """

    status: Status
    reason: str | None = None
    log: str | None = None
    path: Path | None = None
    module: str | None = None
    others: dict[str, Path] = {}
    compiler: str | None = None
    code_hash: str | None = None
    sources: list[str] = []
    kernels: list[KernelResources] = []
    cached: bool = False

    @property
    def modules(self) -> dict[str, Path]:
        return {self.module: self.path, **self.others} if self.module and self.path else {}

    def in_folder(self, folder: Path) -> "Artifact":
        """A copy whose files have the same names in another folder."""
        others = {name: folder / path.name for name, path in self.others.items()}
        return self.model_copy(update={"path": self.path and folder / self.path.name, "others": others})

    def record(self, run: str, recipe: Recipe) -> Build:
        return Build(
            id=new_id(),
            run=run,
            variant=recipe.variant.name,
            backend=recipe.variant.manifest.backend,
            arch=recipe.arch,
            shape=recipe.shape,
            **self.model_dump(exclude={"path", "module", "others"}),
        )
