"""A variant: one kernel with one choice of [params]."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from flopwatch.core.formatting import format_shape, format_value
from flopwatch.core.records import Shape
from flopwatch.ops.base import Operation, Problem, default_out_dtype
from flopwatch.variants.manifest import Manifest, Value

Choice = dict[str, Value]


def combinations(space: Mapping[str, list[Value]]) -> Iterator[Choice]:
    for values in itertools.product(*space.values()):
        yield dict(zip(space, values, strict=True))


def format_choice(choice: Mapping[str, Value]) -> str:
    return ",".join(f"{key}={format_value(choice[key])}" for key in sorted(choice))


@dataclass(frozen=True, eq=False)
class Variant:
    """A manifest with one choice of [params]. `tree` is its checkout; it may run only at `shapes`."""

    manifest: Manifest
    folder: Path
    tree: Path
    operation: Operation
    params: Choice
    multiple_of: dict[str, int]
    shapes: list[Shape] | None

    @property
    def name(self) -> str:
        return f"{self.manifest.name}[{format_choice(self.params)}]" if self.params else self.manifest.name

    @property
    def is_python(self) -> bool:
        return (self.manifest.source or "").endswith(".py")

    @property
    def default_tuning(self) -> Choice:
        return {key: values[0] for key, values in self.manifest.tune.items()}

    def problem(self, shape: Shape) -> Problem:
        manifest = self.manifest
        out_dtype = manifest.out_dtype or default_out_dtype(manifest.dtype)
        return Problem(shape, manifest.dtype, out_dtype, manifest.b_layout if manifest.op == "gemm" else None)

    def refusal(self, shape: Shape) -> str | None:
        """Why it does not take this shape, or None if it does."""
        if self.shapes is not None and shape not in self.shapes:
            return f"it runs only at {'; '.join(map(format_shape, self.shapes))}"
        for dimension, step in self.multiple_of.items():
            if int(shape[dimension]) % step:
                return f"{dimension} must be a multiple of {step}"
        return None
