"""The result of a build."""

from pathlib import Path

from flopwatch.build.recipe import Recipe
from flopwatch.core.records import Build, KernelResources, Model, Status, new_id


class Artifact(Model):
    """A build's outcome. `path` is the file to import, and `module` the name to import it under."""

    status: Status
    reason: str | None = None
    log: str | None = None
    path: Path | None = None
    module: str | None = None
    compiler: str | None = None
    code_hash: str | None = None
    sources: list[str] = []
    kernels: list[KernelResources] = []
    cached: bool = False

    def record(self, run: str, recipe: Recipe) -> Build:
        return Build(
            id=new_id(),
            run=run,
            variant=recipe.variant.name,
            backend=recipe.variant.manifest.backend,
            arch=recipe.arch,
            shape=recipe.shape,
            **self.model_dump(exclude={"path", "module"}),
        )
