"""The buffers of one problem: random inputs, outputs, their guard bands, and the reference outputs."""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, Protocol
from weakref import WeakSet

import torch
from torch import Tensor

from flopwatch.backends.runtime import Launch, Runtime
from flopwatch.ops.base import Expected, Library, Operation, OperationFault, Problem, TensorSpec, Unsupported
from flopwatch.ops.dtypes import DTYPES
from flopwatch.ops.encoding import decode, encode

_GUARD_ROWS = 256
_GUARD_BYTES = (64 << 10, 8 << 20)
# All bits set is NaN in the 16- and 32-bit types, so a read outside an input spoils the output.
_GUARD_FILL = 0xFF
_MOST_SETS = 512
_CHUNK = 1 << 26

# How inputs are drawn: as their specs say; times their `stretch`; or as -1, 0 and 1, whose sums are exact.
Draw = Literal["usual", "stretched", "integers"]


def needed_bytes(operation: Operation, problem: Problem, runtime: Runtime) -> int:
    """The memory for the operands and their copies, the reference, and computing it in fp64."""
    inputs, outputs = operation.inputs(problem), operation.outputs(problem)
    # On a GPU, the kernel and two baselines each keep the outputs that passed, and a timed launch's.
    copies = 8 if runtime.clock.interleaves else 3
    return (
        2 * sum(spec.bytes for spec in inputs)
        + sum(copies * spec.bytes + 4 * math.prod(spec.shape) for spec in outputs)
        + 8 * max(math.prod(spec.shape) for spec in inputs)
        + 3 * runtime.flush_bytes
    )


def as_bytes(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1).view(torch.uint8)


class Buffer:
    def __init__(self, spec: TensorSpec, runtime: Runtime) -> None:
        self.spec = spec
        rows = _GUARD_ROWS * spec.bytes // math.prod(spec.shape[:-1])
        guard = -(-min(max(rows, _GUARD_BYTES[0]), _GUARD_BYTES[1]) // 4096) * 4096
        whole = torch.full(
            (spec.bytes + 2 * guard,), _GUARD_FILL, dtype=torch.uint8, device=runtime.torch_device
        )
        self._before, self.raw, self._after = whole.split([guard, spec.bytes, guard])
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

    def overrun(self) -> str | None:
        for side, band in (("before the start", self._before.flip(0)), ("past the end", self._after)):
            touched = (band != _GUARD_FILL).nonzero()
            if len(touched):
                return f"it writes up to {int(touched[-1]) + 1} bytes {side} of {self.spec.name}"
        return None


class Listener(Protocol):
    def inputs_changed(self) -> None: ...

    def sets_added(self) -> None: ...


class Workload:
    def __init__(self, operation: Operation, problem: Problem, runtime: Runtime) -> None:
        self.operation, self.problem, self.runtime = operation, problem, runtime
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
        self._generator = torch.Generator(runtime.torch_device).manual_seed(secrets.randbits(63))
        self._originals = [torch.empty_like(buffer.raw) for buffer in self.inputs]
        self._references: Sequence[Tensor | Expected] = ()
        self._drawn: Draw = "usual"

    @property
    def peak_s(self) -> float:
        """The time of its arithmetic at the device's peak rate; 0 if that is not known."""
        peak = self.runtime.device.peak_tflops.get(self.problem.dtype)
        return self.operation.flops(self.problem) / peak / 1e12 if peak else 0.0

    @property
    def stretches(self) -> bool:
        return any(buffer.spec.stretch != 1 for buffer in self.inputs)

    def library(self, solution: str | None = None) -> Library | None:
        """The operation's own baseline; with a `solution`, the tuned one."""
        if solution is None:
            return self.operation.baseline(self.problem, self.runtime)
        solutions = self.operation.library_solutions(self.problem, self.runtime)
        return solutions.library(solution) if solutions else None

    def bind(self, entry: Callable[..., Any]) -> Launch:
        options = {name: self.problem.shape[name] for name in self.operation.options}
        call, sets = partial(entry, **options) if options else entry, self.sets
        return lambda number: call(*sets[number % len(sets)])

    def scramble(self, kind: Draw = "usual", *, in_place: bool = True) -> None:
        """Draws new random inputs at the same addresses. The references no longer hold.

        Unless `in_place`, the inputs stay as they are, after the same work and its effects on the machine.
        """
        targets = {}
        for buffer, original in zip(self.inputs, self._originals, strict=True):
            target = (buffer.raw if in_place else original).view(buffer.tensor.dtype).view_as(buffer.tensor)
            buffer.draw(target, kind, self._generator)
            targets[buffer.spec.name] = target
        self.operation.fill_inputs(self.problem, targets, self._generator)
        for buffer, original in zip(self.inputs, self._originals, strict=True):
            original.copy_(buffer.raw)
        for listener in self.listeners:
            listener.inputs_changed()

    @contextmanager
    def inputs_hidden(self) -> Iterator[None]:
        """Blanks the inputs, so that code which kept one from an earlier launch learns nothing from it."""
        for buffer in self.inputs:
            buffer.raw.fill_(_GUARD_FILL)
        try:
            yield
        finally:
            for buffer, original in zip(self.inputs, self._originals, strict=True):
                buffer.raw.copy_(original)

    def renew(self, kind: Draw = "usual") -> None:
        """Draws new inputs, and computes their reference outputs."""
        self._references = ()
        self.scramble(kind)
        self._drawn = kind
        # An operation that makes its own inputs may well mean zeros, as in a mask.
        is_drawn = kind == "usual" and type(self.operation).fill_inputs is Operation.fill_inputs
        for buffer in self.inputs if is_drawn else ():
            spec = buffer.spec
            sample = decode(buffer.tensor.view(-1)[:4096], spec.dtype)
            if DTYPES[spec.dtype].epsilon and len(sample) >= 64 and float((sample == 0).float().mean()) > 0.5:
                raise Unsupported(
                    f"most of {spec.name} rounds to zero in {spec.dtype}, and zeros run faster: raise its std"
                )
        references = self.operation.reference(self.problem, *(buffer.tensor for buffer in self.inputs))
        self._references = self._one_for_each_output(references, "reference")

    def _one_for_each_output(self, answer: Any, method: str) -> list[Tensor | Expected]:
        """What the operation's `method` returned, if it fits the outputs."""
        given = list(answer) if isinstance(answer, list | tuple) else [answer]
        values = [each.value if isinstance(each, Expected) else each for each in given]
        specs = [buffer.spec for buffer in self.outputs]
        counts = [value.numel() if isinstance(value, Tensor) else None for value in values]
        if counts != [math.prod(spec.shape) for spec in specs]:
            got = (str(tuple(v.shape)) if isinstance(v, Tensor) else type(v).__name__ for v in values)
            raise OperationFault(
                f"the operation's {method}() gives {', '.join(got)} ({self.operation.source}): return a "
                f"tensor for each of {', '.join(f'{spec.name} {spec.shape}' for spec in specs)}"
            )
        return given

    def expected(self, outputs: Sequence[Tensor]) -> list[Expected]:
        """What these outputs of a launch are held to. Raises `Wrong` if the operation refuses them itself."""
        operation, problem = self.operation, self.problem
        tensors = {buffer.spec.name: buffer.tensor for buffer in self.inputs}
        for buffer, output in zip(self.outputs, outputs, strict=True):
            tensors[buffer.spec.name] = output.reshape(buffer.tensor.shape)
        answer = operation.compare(problem, tensors, self._references, self.runtime)
        expected = []
        for buffer, each in zip(self.outputs, self._one_for_each_output(answer, "compare"), strict=True):
            if self._drawn == "integers":
                each = Expected(each.value if isinstance(each, Expected) else each, 0.0)
            elif isinstance(each, Tensor):
                is_exact = not DTYPES[buffer.spec.dtype].epsilon
                each = Expected(each, 0.0 if is_exact else operation.tolerance(problem, each, self.runtime))
            expected.append(each)
        return expected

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
        for buffer in (*self.outputs, *self.inputs):
            if overrun := buffer.overrun():
                return overrun
        for buffer, original in zip(self.inputs, self._originals, strict=True):
            if not torch.equal(buffer.raw, original):
                return f"it changes its input {buffer.spec.name}"
        return None
