"""Which variant is to be measured at which shape, and from which build."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flopwatch.backends.base import Backend
from flopwatch.build import Artifact, Recipe
from flopwatch.build.python import search_path
from flopwatch.core.records import Device, Shape
from flopwatch.measure.job import Job, Target
from flopwatch.measure.protocol import Protocol
from flopwatch.ops.base import Problem
from flopwatch.ops.selection import default_shapes, require_known, select_shapes
from flopwatch.variants.tuned import tuning_for
from flopwatch.variants.variant import Choice, Variant

Wanted = list[tuple[Variant, Shape]]


def choose_shapes(
    variants: Sequence[Variant], asked: Sequence[str], configured: Sequence[str] = ()
) -> Wanted:
    """The shapes `asked` for; else a variant's own; else the `configured` ones; else its operation's."""
    require_known(asked, [variant.operation for variant in variants])
    wanted: Wanted = []
    for variant in variants:
        operation = variant.operation
        if asked:
            shapes = select_shapes(operation, asked)
        else:
            shapes = (
                variant.shapes
                or select_shapes(operation, configured)
                or default_shapes(operation, variant.manifest.backend)
            )
        wanted += [(variant, shape) for shape in shapes]
    return wanted


@dataclass(frozen=True)
class Case:
    """A variant at a shape on a device. With a `refusal` it is `unsupported`, and is not built."""

    recipe: Recipe
    shape: Shape
    refusal: str | None

    @classmethod
    def of(
        cls, variant: Variant, shape: Shape, backend: Backend, device: Device, tuning: Choice | None = None
    ) -> "Case":
        assert device.arch is not None
        choice = tuning_for(variant, device.name, shape) if tuning is None else tuning
        refusal = backend.arch_refusal(variant.manifest.archs, device.arch) or variant.refusal(shape)
        return cls(Recipe.of(variant, device.arch, shape, choice), shape, refusal)

    @property
    def variant(self) -> Variant:
        return self.recipe.variant

    @property
    def problem(self) -> Problem:
        return self.variant.problem(self.shape)

    @property
    def key(self) -> str:
        """Equal for cases that do the same work."""
        return f"{self.variant.operation.name} {self.problem}"

    def target(self, artifact: Artifact, name: str | None = None) -> Target:
        assert artifact.path is not None and artifact.module is not None
        python = self.variant.is_python
        return Target(
            name=name or self.variant.name,
            path=artifact.path,
            module=artifact.module,
            entry=self.variant.manifest.entry,
            keywords=dict(self.recipe.values) if python else {},
            environment=self.recipe.environment(),
            search_path=tuple(search_path(self.recipe)) if python else (),
            version=artifact.code_hash and artifact.code_hash[:12],
        )

    def job(
        self, artifact: Artifact, protocol: Protocol | None, baselines: Sequence[Target] = (), **options: Any
    ) -> Job:
        """`options` are further fields of the job."""
        source = self.variant.operation.source
        return Job(self.target(artifact), source, self.problem, protocol, tuple(baselines), **options)
