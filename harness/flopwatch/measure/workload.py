"""The buffers of one problem: random inputs, outputs, their guard bands, and the reference outputs."""

import hashlib
import math
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal, Protocol
from weakref import WeakSet

import torch
from torch import Tensor

from flopwatch.backends.runtime import Runtime
from flopwatch.core.formatting import format_shape
from flopwatch.measure.guards import GUARD_FILL, Guarded, first_overrun
from flopwatch.measure.references import References, knows_its_extremes
from flopwatch.measure.sides import HARNESS
from flopwatch.ops.base import (
    Expected,
    Library,
    Operation,
    Problem,
    Ranges,
    TensorSpec,
    Unsupported,
    count_work,
)
from flopwatch.ops.dtypes import DTYPES
from flopwatch.ops.encoding import decode, encode

_MOST_SETS = 512
_CHUNK = 1 << 26
# A normal draw stays within this many standard deviations of its mean.
_TAIL = 7

# How inputs are drawn:
#   usual      as their specs say, with the same work in every run. Only these are timed
#   fresh      likewise, but what decides the work is drawn anew too, as it is in those below
#   stretched  times their `stretch`
#   integers   as -1, 0 and 1, whose sums are exact
#   extreme    as the operation's `fill_extremes` leaves them
Draw = Literal["usual", "fresh", "stretched", "integers", "extreme"]


def needed_bytes(operation: Operation, problem: Problem, runtime: Runtime) -> int:
    """The memory for the operands and their copies, the reference, and computing it in fp64."""
    inputs, outputs = operation.inputs(problem), operation.outputs(problem)
    # On a GPU, the kernel and two baselines each keep the outputs that passed, and a timed launch's.
    copies = 8 if runtime.clock.interleaves else 3
    # Measuring how sensitive a reference is takes changed copies of the inputs, and of their references.
    changed = (
        0 if knows_its_extremes(operation) else 12 * sum(math.prod(s.shape) for s in (*inputs, *outputs))
    )
    return (
        changed
        + 2 * sum(spec.bytes for spec in inputs)
        + sum(copies * spec.bytes + 4 * math.prod(spec.shape) for spec in outputs)
        + 8 * max(math.prod(spec.shape) for spec in inputs)
        + 3 * runtime.flush_bytes
    )


def as_bytes(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1).view(torch.uint8)


class Buffer(Guarded):
    def __init__(self, spec: TensorSpec, runtime: Runtime) -> None:
        super().__init__(
            spec.name, spec.bytes, spec.bytes // math.prod(spec.shape[:-1]), runtime.torch_device
        )
        self.spec = spec
        self.tensor = self.raw.view(runtime.dtype(spec.dtype)).view(spec.stored_shape)

    def draw(self, target: Tensor, kind: Draw, generator: torch.Generator) -> None:
        """Fills `target`, which is the tensor or a copy of it, with random values."""
        spec = self.spec
        is_integer = not DTYPES[spec.dtype].epsilon
        for part in target.view(-1).split(_CHUNK):
            if spec.between and is_integer:
                part.random_(*map(math.ceil, spec.between), generator=generator)
                continue
            values = torch.empty(len(part) * math.prod(spec.shape) // target.numel(), device=part.device)
            if kind == "integers":
                values.random_(-1, 2, generator=generator)
                if spec.between:
                    values.exp2_()
            elif spec.between:
                values.uniform_(*spec.between, generator=generator)
            else:
                values.normal_(spec.mean, spec.std, generator=generator)
            encode(values.mul_(spec.stretch) if kind == "stretched" else values, spec.dtype, part)

    def outside(self, low: float, high: float) -> Tensor:
        """For each row, whether it has a value outside this range."""
        values = decode(self.tensor, self.spec.dtype)
        return ((values < low) | (values > high)).any(-1, keepdim=True)


class Listener(Protocol):
    def inputs_changed(self) -> None: ...

    def sets_added(self) -> None: ...


class Workload:
    """The same `seed` gives the same inputs to every check, on the same kind of device.

    `flops` and `bytes` are the work of a timed launch. One that is counted from the inputs is 0 until they
    are drawn.
    """

    def __init__(
        self, operation: Operation, problem: Problem, runtime: Runtime, seed: int | None = None
    ) -> None:
        self.operation, self.problem, self.runtime = operation, problem, runtime
        self.seed = secrets.randbits(31) if seed is None else seed
        self.flops, self.bytes = (count or 0.0 for count in count_work(operation, problem))
        needed, free = needed_bytes(operation, problem, runtime), runtime.free_bytes()
        if needed > free:
            raise Unsupported(
                f"checking it needs {needed / 2**30:.1f} GiB of memory, and {free / 2**30:.1f} are free"
            )
        self.inputs = [Buffer(spec, runtime) for spec in operation.inputs(problem)]
        self.outputs = [Buffer(spec, runtime) for spec in operation.outputs(problem)]
        self.sets = [[buffer.tensor for buffer in (*self.inputs, *self.outputs)]]
        # Weak, since a cycle would keep the device's memory until the garbage collector runs.
        self.listeners: WeakSet[Listener] = WeakSet()
        self._draws: Counter[tuple[str, Draw]] = Counter()
        self._originals = [torch.empty_like(buffer.raw) for buffer in self.inputs]
        self._references: References | None = None

    def stretches(self, ranges: Ranges) -> bool:
        """Whether a stretched draw differs from a fresh one, and keeps to these ranges."""
        specs = [buffer.spec for buffer in self.inputs if buffer.spec.stretch != 1]
        for spec in specs:
            drawn = spec.between or (spec.mean - _TAIL * spec.std, spec.mean + _TAIL * spec.std)
            low, high = ranges.get(spec.name, (-math.inf, math.inf))
            if not all(low <= end * spec.stretch <= high for end in drawn):
                return False
        return bool(specs)

    def library(self, solution: str | None = None) -> Library | None:
        """The operation's own baseline; with a `solution`, the tuned one."""
        if solution is None:
            return self.operation.baseline(self.problem, self.runtime)
        solutions = self.operation.library_solutions(self.problem, self.runtime)
        return solutions.library(solution) if solutions else None

    def scramble(self, *, in_place: bool = True) -> None:
        """Draws new inputs for timing, at the same addresses. The references no longer hold.

        Unless `in_place`, the inputs stay as they are, after the same work and its effects on the machine.
        """
        targets = {
            buffer.name: (buffer.raw if in_place else original)
            .view(buffer.tensor.dtype)
            .view_as(buffer.tensor)
            for buffer, original in zip(self.inputs, self._originals, strict=True)
        }
        self._draw(targets, "usual", self.problem, self._next_generator("timing", "usual"))

    def _generator(self, *key: object) -> torch.Generator:
        seed = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7])
        return torch.Generator(self.runtime.torch_device).manual_seed(seed)

    def _next_generator(self, purpose: str, kind: Draw) -> torch.Generator:
        """A check's inputs depend on the seed alone, however many draws the timer has made."""
        self._draws[purpose, kind] += 1
        return self._generator(self.seed, purpose, kind, self._draws[purpose, kind])

    def _draw(
        self, targets: Mapping[str, Tensor], kind: Draw, problem: Problem, values: torch.Generator
    ) -> None:
        work = self._generator(format_shape(dict(problem.shape))) if kind == "usual" else values
        for buffer in self.inputs:
            buffer.draw(targets[buffer.name], kind, work if buffer.spec.decides_work else values)
        if problem.extreme:
            self._fill_extremes(targets, problem, values)
        else:
            self.operation.fill_inputs(problem, targets, work)
        if kind == "usual" and not (self.flops and self.bytes):
            self.flops, self.bytes = (count or 0.0 for count in count_work(self.operation, problem, targets))
        for buffer, original in zip(self.inputs, self._originals, strict=True):
            original.copy_(buffer.raw)
        for listener in self.listeners:
            listener.inputs_changed()

    def _fill_extremes(self, inputs: Mapping[str, Tensor], problem: Problem, values: torch.Generator) -> None:
        """What would leave a declared range stays as it is on ordinary inputs."""
        ranged = [
            (b, problem.ranges[b.name], b.tensor.clone()) for b in self.inputs if b.name in problem.ranges
        ]
        self.operation.fill_extremes(problem, inputs, values)
        for buffer, limits, ordinary in ranged:
            buffer.tensor.copy_(ordinary.where(buffer.outside(*limits), buffer.tensor))
        ranged = [
            each for each in ranged if each[0].spec.decides_work or not each[0].tensor.is_floating_point()
        ]
        self.operation.fill_inputs(problem, inputs, values)
        if any(buffer.outside(*limits).any() for buffer, limits, _ in ranged):
            self.operation.fill_inputs(self.problem, inputs, values)

    @contextmanager
    def inputs_hidden(self) -> Iterator[None]:
        """Blanks the inputs, so that code which kept one from an earlier launch learns nothing from it."""
        for buffer in self.inputs:
            buffer.raw.fill_(GUARD_FILL)
        try:
            yield
        finally:
            for buffer, original in zip(self.inputs, self._originals, strict=True):
                buffer.raw.copy_(original)

    def renew(self, kind: Draw = "usual", ranges: Ranges | None = None) -> None:
        """Draws new inputs, and computes their reference outputs. Extreme inputs keep to `ranges`."""
        HARNESS.enter()
        self._references = None
        problem, generator = self.problem, self._next_generator("check", kind)
        if kind == "extreme":
            problem = replace(problem, extreme=self._draws["check", kind], ranges=ranges or {})
        inputs = {buffer.name: buffer.tensor for buffer in self.inputs}
        self._draw(inputs, kind, problem, generator)
        # An operation that makes its own inputs may well mean zeros, as in a mask.
        is_drawn = kind == "usual" and type(self.operation).fill_inputs is Operation.fill_inputs
        for buffer in self.inputs if is_drawn else ():
            spec = buffer.spec
            sample = decode(buffer.tensor.view(-1)[:4096], spec.dtype)
            if DTYPES[spec.dtype].epsilon and len(sample) >= 64 and float((sample == 0).float().mean()) > 0.5:
                raise Unsupported(
                    f"most of {spec.name} rounds to zero in {spec.dtype}, and zeros run faster: raise its std"
                )
        self._references = References(
            self.operation, problem, self.runtime, inputs, generator, exact=kind == "integers"
        )

    def expected(self, outputs: Sequence[Tensor]) -> list[Expected]:
        """What these outputs of a launch are held to. Raises `Wrong` if the operation refuses them itself."""
        assert self._references is not None
        HARNESS.enter()
        return self._references.expected(outputs)

    def spread(self) -> None:
        """Adds copies of the buffers, until rotating through them leaves nothing of a set in the cache.

        A small kernel's speed also depends on where its buffers lie, and the rotation averages that out.
        """
        size = sum(buffer.spec.bytes for buffer in (*self.inputs, *self.outputs))
        count = min(_MOST_SETS, math.ceil(self.runtime.flush_bytes / size))
        self.sets += [[tensor.clone() for tensor in self.sets[0]] for _ in range(count - len(self.sets))]
        for listener in self.listeners:
            listener.sets_added()

    def damage(self) -> str | None:
        """Describes a write to an input or a guard band, or is None if there was none."""
        if overrun := first_overrun([*self.outputs, *self.inputs]):
            return overrun
        for buffer, original in zip(self.inputs, self._originals, strict=True):
            if not torch.equal(buffer.raw, original):
                return f"it changes its input {buffer.spec.name}"
        return None
