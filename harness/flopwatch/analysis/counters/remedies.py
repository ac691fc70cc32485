"""For each limit: its name, what to do about it, and the stock rung that shows how."""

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
        "Choose a tile that fills every CU in each round (see flopwatch model), or split K.",
        {"rocm": "chiplet", "cuda": "tensor-core"},
    ),
    "launch_overhead": Remedy(
        "Launch overhead",
        "The problem is too small for a launch of its own: batch it, or fuse it with its neighbours.",
        {"rocm": "chiplet", "cuda": "persistent"},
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
COPY_ENGINE = Remedy(
    REMEDIES["global_loads"].title,
    "Its loads go by TMA, and L2 is slow to serve them: share them between the blocks of a cluster.",
    {"cuda": "multicast"},
)
BANDWIDTH = Remedy(
    "Global loads, at the memory's bandwidth",
    "It moves little more than it must: only narrower types, or fusing it, can save much.",
)
