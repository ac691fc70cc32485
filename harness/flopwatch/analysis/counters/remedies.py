"""Advice for each bottleneck: its name, what to do about it, and the stock rung that shows how."""

from dataclasses import dataclass, field

from flopwatch.schemas.explanation import Cause


@dataclass(frozen=True)
class Remedy:
    title: str
    advice: str
    rungs: dict[str, str] = field(default_factory=dict)


REMEDIES: dict[Cause, Remedy] = {
    "bank_conflicts": Remedy(
        "LDS bank conflicts",
        "Swizzle or pad the tiles, so that lanes of one phase reach different banks.",
        {"rocm": "swizzled", "cuda": "tensor-core"},
    ),
    "uncoalesced_loads": Remedy(
        "Uncoalesced loads",
        "Let neighbouring lanes load neighbouring addresses, 16 bytes each.",
        {"rocm": "vectorised", "cuda": "tensor-core"},
    ),
    "spills": Remedy(
        "Register spills",
        "Give each wave a smaller tile or more registers, and load straight to LDS.",
        {"rocm": "direct", "cuda": "specialised"},
    ),
    "too_few_tiles": Remedy(
        "Too few tiles for the chip",
        "Split K, or choose a smaller tile (see flopwatch model), so that every CU has work.",
        {"rocm": "split-k", "cuda": "split-k"},
    ),
    "launch_overhead": Remedy(
        "Launch overhead",
        "Batch the problem, fuse it with its neighbours, or set up while the previous kernel ends.",
        {"rocm": "chiplet", "cuda": "early-start"},
    ),
    "l2_reuse": Remedy(
        "Poor L2 reuse",
        "Order the tiles so that those that run together, on one chiplet, form a block.",
        {"rocm": "chiplet", "cuda": "persistent"},
    ),
    "global_loads": Remedy(
        "Global loads",
        "Reuse tiles from LDS, and load the next ones while these are multiplied.",
        {"rocm": "double-buffered", "cuda": "tensor-core"},
    ),
    "lds_to_registers": Remedy(
        "LDS to registers",
        "Give each wave a larger, squarer tile, read 16 bytes a lane, and overlap the reads with the math.",
        {"rocm": "pingpong", "cuda": "wgmma"},
    ),
    "math": Remedy(
        "Math",
        "The matrix units set the pace. What is left to gain is their idle time, and the clock.",
        {"rocm": "pingpong", "cuda": "hopper"},
    ),
}
VECTOR_MATH = Remedy(
    "Math, on the vector ALUs",
    "Move products to the matrix units, and address arithmetic out of the loop.",
    {"rocm": "mfma", "cuda": "tensor-core"},
)
PADDED_TILES = Remedy(
    "Math, on the padding of its tiles",
    "Most of each tile lies outside the problem. For a small M, swap the operands or use a flatter tile.",
    {"rocm": "skinny", "cuda": "swapped"},
)
PARTIAL_WAVE = Remedy(
    "A partial last wave",
    "Choose a tile that fills the last wave (see flopwatch model), or share that wave's K among all CUs.",
    {"rocm": "adaptive", "cuda": "stream-k"},
)
FEW_READERS = Remedy(
    "Too few CUs read the operands",
    "Memory should set the pace, but some CUs load nothing. Make the tiles narrower, and split K.",
    {"rocm": "split-k", "cuda": "split-k"},
)
LATENCY = Remedy(
    "Global loads, waiting on the memory's latency",
    "Memory should set the pace, but idles: keep more bytes in flight, and ask for the first ones earlier.",
    {"rocm": "skinny", "cuda": "early-start"},
)
COPY_ENGINE = Remedy(
    REMEDIES["global_loads"].title,
    "Its loads go by TMA, and L2 is slow to serve them: share them between the blocks of a cluster.",
    {"cuda": "multicast"},
)
BANDWIDTH = Remedy(
    "Global loads, at the memory's bandwidth",
    "It moves little more than it must: only narrower types, or fusing it, can save much.",
)
