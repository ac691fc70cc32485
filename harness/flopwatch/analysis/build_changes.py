"""Compares the builds of two revisions, kernel by kernel, and applies the gate to them."""

from collections.abc import Sequence
from typing import Literal

from flopwatch.analysis.differences import differences
from flopwatch.analysis.gate import is_ignored, status_verdict
from flopwatch.core.code_identity import same_code
from flopwatch.core.formatting import format_shape
from flopwatch.core.records import Build, KernelResources, Shape
from flopwatch.core.result_view import build_figures
from flopwatch.schemas import Document
from flopwatch.schemas.findings import Difference
from flopwatch.schemas.gate import GateVerdict, Policy

_Pair = tuple[KernelResources | None, KernelResources | None]


class KernelChange(Document):
    """A `changed` kernel with no `differences` has other code in the same resources."""

    name: str
    state: Literal["added", "removed", "changed"]
    differences: list[Difference] = []


class BuildChange(Document):
    variant: str
    arch: str | None
    shape: Shape | None
    verdict: GateVerdict | Literal["changed", "unsupported"]
    kernels: list[KernelChange] = []
    trips: bool = False


def _pair_kernels(before: Sequence[KernelResources], after: Sequence[KernelResources]) -> list[_Pair]:
    """By name. Template arguments are part of a name, so if as many went as came, they pair in order."""
    olds, names = {kernel.name: kernel for kernel in before}, {kernel.name for kernel in after}
    gone = [kernel for kernel in before if kernel.name not in names]
    new = [kernel for kernel in after if kernel.name not in olds]
    pairs: list[_Pair] = [(olds[kernel.name], kernel) for kernel in after if kernel.name in olds]
    if len(gone) == len(new):
        return [*pairs, *zip(gone, new, strict=True)]
    return [*pairs, *((kernel, None) for kernel in gone), *((None, kernel) for kernel in new)]


def spills_more(before: Sequence[KernelResources], after: Sequence[KernelResources]) -> bool:
    """Whether any kernel spills more registers than it did, or all of them together do."""

    def total(kernels: Sequence[KernelResources]) -> int:
        return sum(kernel.spills or 0 for kernel in kernels)

    pairs = [([old], [new]) for old, new in _pair_kernels(before, after) if old and new]
    return any(total(new) > total(old) for old, new in [(before, after), *pairs])


def _kernel_changes(
    before: Sequence[KernelResources], after: Sequence[KernelResources]
) -> list[KernelChange]:
    changes = []
    for old, new in _pair_kernels(before, after):
        if old and new:
            moved = differences(build_figures([vars(old)]), build_figures([vars(new)]))
            if moved or old.code_hash != new.code_hash:
                changes.append(KernelChange(name=new.name, state="changed", differences=moved))
        elif only := old or new:
            changes.append(KernelChange(name=only.name, state="added" if new else "removed"))
    return changes


def _compare(base: Build | None, head: Build | None) -> BuildChange:
    either = head or base
    assert either is not None
    change = BuildChange(variant=either.variant, arch=either.arch, shape=either.shape, verdict="same")
    if base and head and base.status == head.status == "ok":
        change.kernels = _kernel_changes(base.kernels, head.kernels)
        if spills_more(base.kernels, head.kernels):
            change.verdict = "spills"
        elif change.kernels or not same_code(base.code_hash, head.code_hash):
            change.verdict = "changed"
    else:
        statuses = (build.status if build else None for build in (base, head))
        change.verdict = status_verdict(*statuses) or "unsupported"
    return change


def compare_builds(before: Sequence[Build], after: Sequence[Build], policy: Policy) -> list[BuildChange]:
    """One for each variant, arch and compiled-in shape. Those that trip the gate come first."""
    olds, news = (
        {(build.variant, build.backend, build.arch, format_shape(build.shape or {})): build for build in side}
        for side in (before, after)
    )
    changes = [_compare(olds.get(key), news.get(key)) for key in news | olds]
    for change in changes:
        change.trips = change.verdict in policy.fail_on and not is_ignored(change.variant, policy)
    return sorted(changes, key=lambda change: not change.trips)
