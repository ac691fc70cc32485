"""The table of GPU architectures: resources, rates and number formats."""

from dataclasses import dataclass, field
from functools import partial

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Architecture:
    """Sizes and rates are of one CU or SM, and one clock. The fields with no default give occupancy."""

    backend: str
    wave_size: int
    waves_per_simd: int
    workgroups: int
    lds_bytes: int
    lds_granule: int
    # What the driver takes of each workgroup's LDS.
    lds_reserved: int = 0
    # A SIMD's registers for one lane, which its waves share, and the most that one wave can have.
    registers: int = 512
    most_registers: int = 512
    # More scalar registers than this cost one wave.
    sgprs: int | None = None

    # PyTorch's name for its e4m3. Reading one as the other makes each operand wrong by a factor of 2.
    fp8_format: str | None = None
    # The fraction bits that an fp8 product keeps within one matrix instruction, and that the whole sum keeps.
    fp8_product_bits: int = 23
    fp8_sum_bits: int = 23

    # These are needed once a model in `devices.py` has the architecture. Rates are dense, by input dtype.
    flops_per_clock: dict[str, int] = field(default_factory=dict, hash=False)
    chiplets: int = 1
    l2_bytes_per_chiplet: int = 0
    lds_bytes_per_clock: int = 128

    # These shape the cost model's estimates only, never its bounds.
    l2_bytes_per_clock: float = 32
    # The share of the matrix units' rate that a wave's own instructions (MFMA, mma.sync) can reach.
    matrix_efficiency: float = 1.0
    # The share of the highest clock that is held under matrix work.
    sustained_clock: float = 0.8
    load_latency_clocks: int = 700
    barrier_clocks: int = 120
    launch_s: float = 4e-6

    @property
    def lds_bytes_per_workgroup(self) -> int:
        return self.lds_bytes - self.lds_reserved


def _eight_bit(rate: int) -> dict[str, int]:
    return dict.fromkeys(("fp8", "bf8", "int8"), rate)


_cdna = partial(Architecture, "rocm", 64, 8, 32, sgprs=100)
_nvidia = partial(Architecture, "cuda", 32, lds_granule=128, lds_reserved=KIB, most_registers=255)

ARCHITECTURES = {
    "gfx90a": _cdna(lds_bytes=64 * KIB, lds_granule=512),
    "gfx942": _cdna(
        lds_bytes=64 * KIB,
        lds_granule=512,
        fp8_format="float8_e4m3fnuz",
        flops_per_clock={"fp32": 256, "fp16": 2048, "bf16": 2048} | _eight_bit(4096),
        chiplets=8,
        l2_bytes_per_chiplet=4 * MIB,
    ),
    "gfx950": _cdna(
        lds_bytes=160 * KIB,
        lds_granule=1280,
        fp8_format="float8_e4m3fn",
        # It sums the instructions in fp32. At every K that loses no more than an accumulator of 16 bits.
        fp8_product_bits=13,
        fp8_sum_bits=16,
        flops_per_clock={"fp32": 256, "fp16": 4096, "bf16": 4096, "mxfp8": 8192}
        | _eight_bit(8192)
        | dict.fromkeys(("fp6", "fp4", "mxfp4"), 16384),
        chiplets=8,
        l2_bytes_per_chiplet=4 * MIB,
        lds_bytes_per_clock=256,
    ),
    "sm_80": _nvidia(waves_per_simd=16, workgroups=32, lds_bytes=164 * KIB),
    "sm_86": _nvidia(waves_per_simd=12, workgroups=16, lds_bytes=100 * KIB),
    "sm_89": _nvidia(
        waves_per_simd=12, workgroups=24, lds_bytes=100 * KIB, fp8_product_bits=13, fp8_sum_bits=13
    ),
    "sm_90": _nvidia(
        waves_per_simd=16,
        workgroups=32,
        lds_bytes=228 * KIB,
        fp8_product_bits=13,
        fp8_sum_bits=13,
        flops_per_clock={"fp32": 256, "fp16": 4096, "bf16": 4096} | _eight_bit(8192),
        # Each half of Hopper's L2 keeps its own copy of what its SMs read.
        l2_bytes_per_chiplet=25 * MIB,
        l2_bytes_per_clock=40,
        matrix_efficiency=0.65,
        sustained_clock=0.9,
    ),
    "sm_100": _nvidia(waves_per_simd=16, workgroups=32, lds_bytes=228 * KIB),
}


def accumulator_bits(arch: str | None, dtype: str) -> int:
    """The fraction bits that the matrix units keep of a sum of this type's products."""
    is_short = dtype in ("fp8", "bf8", "mxfp8", "mxfp4")
    return ARCHITECTURES[arch].fp8_sum_bits if is_short and arch in ARCHITECTURES else 23
