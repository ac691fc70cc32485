"""The interface of an operation, and the types that it uses. Importing this does not import torch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from flopwatch.backends.runtime import Runtime

DTYPE_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2, "fp8": 1}
# The gap between 1 and the next number: the most that truncating to the type can lose, relatively.
DTYPE_EPSILON = {"fp32": 2.0**-23, "fp16": 2.0**-10, "bf16": 2.0**-7, "fp8": 2.0**-3}
# What follows a library's name in the name of its tuned baseline.
TUNED = " (tuned)"


def default_out_dtype(dtype: str) -> str:
    return "bf16" if dtype == "fp8" else dtype


@dataclass(frozen=True)
class Problem:
    """One shape of an operation, in given types. Build, tensors and FLOP count all come from it."""

    shape: Mapping[str, Any]
    dtype: str
    out_dtype: str
    layout: str | None = None


@dataclass(frozen=True)
class TensorSpec:
    """A contiguous tensor. An input is filled from a normal distribution of this `mean` and `std`."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    mean: float = 0.0
    std: float = 1.0

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * DTYPE_BYTES[self.dtype]


@dataclass(frozen=True)
class Library:
    """A baseline. `launch` is called as a variant's entry is, and fills the outputs or returns them."""

    name: str
    launch: Callable[..., Any]
    version: str | None = None
    details: Mapping[str, str] = field(default_factory=dict)


class Solutions(Protocol):
    """The kernels that a vendor's library has for one problem. The fastest is the tuned baseline."""

    name: str
    version: str | None

    def names(self) -> Sequence[str]: ...

    def library(self, solution: str) -> Library:
        """The library, held to that solution. Raises `Unsupported` if it has none of that name."""


class Unsupported(Exception):
    """The device, or its library, cannot do this problem. The message says why."""


class Operation(ABC):
    """What a kernel computes. A variant's entry is called as `entry(*inputs, *outputs, **options)`."""

    name: str = ""
    source: Path | None = None
    dimensions: Sequence[str] = ()
    options: Mapping[str, bool | int | str] = {}
    # Shapes by suite name. `small` is the default on a CPU, and all the others on a GPU,
    # but for those in `optional_suites`, which run only when named.
    suites: Mapping[str, Sequence[str]] = {}
    optional_suites: Sequence[str] = ()
    unit = "TFLOP/s"

    @abstractmethod
    def inputs(self, problem: Problem) -> Sequence[TensorSpec]: ...

    @abstractmethod
    def outputs(self, problem: Problem) -> Sequence[TensorSpec]: ...

    @abstractmethod
    def flops(self, problem: Problem) -> float: ...

    @abstractmethod
    def reference(self, problem: Problem, *inputs: Tensor) -> Sequence[Tensor]:
        """The right outputs, computed in a higher precision than the variant's."""

    def bytes(self, problem: Problem) -> float:
        """The least that a launch must move: every input read once, every output written once."""
        return sum(spec.bytes for spec in (*self.inputs(problem), *self.outputs(problem)))

    def tolerance(self, problem: Problem, reference: Tensor, runtime: Runtime) -> float | Tensor:
        """The error allowed in an element, beyond that of rounding it to the output type.

        A number, or a tensor that broadcasts to `reference`. The default suits a computation that
        rounds an intermediate value to the input type, and follows the size of each row's values.
        """
        share = max(4 * DTYPE_EPSILON[problem.dtype], 2e-5)
        return share * reference.square().mean(-1, keepdim=True).sqrt()

    def exact_on_integers(self, problem: Problem) -> bool:
        """Whether to check too on inputs of -1, 0 and 1, allowing no error but the output's rounding."""
        return False

    def baseline(self, problem: Problem, runtime: Runtime) -> Library | None:
        return None

    def library_solutions(self, problem: Problem, runtime: Runtime) -> Solutions | None:
        """None if there is no tuned baseline. May raise `Unsupported`."""
        return None
