"""Finds the main loop of a disassembled kernel, for either vendor."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Instruction:
    """A machine instruction. `kind` is its key in an instruction mix; `target` is its branch address."""

    address: int
    kind: str
    target: int | None = None
    falls_through: bool = True


def _loops(code: Sequence[Instruction]) -> list[frozenset[int]]:
    """The natural loops, as sets of indices. Compilers lay a loop's blocks out in any order."""
    index = {instruction.address: i for i, instruction in enumerate(code)}
    before: dict[int, list[int]] = defaultdict(list)
    waiting, reached = [0], {0}
    while waiting:
        at = waiting.pop()
        following = [at + 1] if code[at].falls_through and at + 1 < len(code) else []
        if (target := code[at].target) is not None and target in index:
            following.append(index[target])
        for successor in following:
            before[successor].append(at)
            if successor not in reached:
                reached.add(successor)
                waiting.append(successor)

    def body(head: int, latch: int) -> set[int]:
        """What leads to `latch` without passing `head`; nothing if the kernel's start does."""
        found, waiting = {head}, [latch]
        while waiting:
            at = waiting.pop()
            if at not in found:
                if at == 0:
                    return set()
                found.add(at)
                waiting += before[at]
        return found

    heads = [at for at in reached if len(before[at]) > (at != 0)]
    loops = (frozenset().union(*(body(head, latch) for latch in before[head])) for head in sorted(heads))
    return [loop for loop in loops if loop]


def main_loop_mix(code: Sequence[Instruction]) -> dict[str, int]:
    """The main loop's instruction counts by kind, with a `total`; empty if there is no loop.

    The main loop is the innermost one with the most matrix instructions; without any, the most
    multiply-adds; without those, the longest.
    """
    loops = _loops(code) if code else []
    mixes = {loop: Counter(code[i].kind for i in loop) for loop in loops}
    work = next((kind for kind in ("mfma", "mma", "fma") if any(mix[kind] for mix in mixes.values())), None)
    working = [loop for loop in loops if work is None or mixes[loop][work]]
    innermost = [loop for loop in working if not any(other < loop for other in working)]
    if not innermost:
        return {}
    main = max(innermost, key=lambda loop: (mixes[loop][work or ""], len(loop)))
    return {"total": len(main), **dict(sorted(mixes[main].items()))}
