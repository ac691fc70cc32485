"""Nsight Compute's counters, and formulas that give them the meaning of AMD's metrics.

Counts are asked for where they serve, not ratios, so that the kernels of one launch can be added up.
"""

from flopwatch.analysis.counters.formula import (
    Formula,
    Inputs,
    Withheld,
    either,
    never,
    ratio,
    share_of_peak_bytes,
    share_of_peak_flops,
)

DURATION = "gpu__time_duration.sum"
_CYCLES = "sm__cycles_elapsed.sum"
_WARPS = "smsp__warps_launched.sum"
_TENSOR = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"
_OPS = {
    "bf16": "sm__ops_path_tensor_src_bf16_dst_fp32.sum",
    "fp16": "sm__ops_path_tensor_src_fp16.sum",
    "fp8": "sm__ops_path_tensor_src_fp8.sum",
}
_VALU = [f"sm__inst_executed_pipe_{pipe}.sum" for pipe in ("alu", "fma", "xu")]
_WAITS = [
    f"smsp__warps_issue_stalled_{why}.sum" for why in ("long_scoreboard", "short_scoreboard", "barrier")
]
_RESIDENT = "smsp__warps_active.sum"
_OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_elapsed"
_SHARED = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"
_CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
_TAG_STAGE = "l1tex__t_output_wavefronts_pipe_lsu.sum"
_GLOBAL, _LOCAL = (
    [f"l1tex__t_sectors_pipe_lsu_mem_{space}_op_{op}.sum" for op in ("ld", "st")]
    for space in ("global", "local")
)
_REQUESTS = [f"l1tex__t_requests_pipe_lsu_mem_global_op_{op}.sum" for op in ("ld", "st")]
_WANTED_BYTES = "smsp__sass_data_bytes_mem_global.sum"
_READ, _WRITTEN = "dram__bytes_read.sum", "dram__bytes_write.sum"
_SCHEDULERS, _SECTOR_BYTES = 4, 32
_NO_CYCLES, _NO_WARPS = "no cycles counted", "no warp was counted"
_NO_LOADS = "it makes no global access through L1, as with TMA"

ALWAYS = [DURATION, _CYCLES, "sm__cycles_elapsed.avg.per_second"]


def _lookups(unit: str) -> list[str]:
    return [f"{unit}__t_sectors_lookup_{outcome}.sum" for outcome in ("hit", "miss")]


def counter_sets(arch: str) -> dict[str, list[str]]:
    return {
        "compute": [
            *(_WARPS, _TENSOR, *_OPS.values(), *_VALU),
            *(*_WAITS, _RESIDENT, _OCCUPANCY, "sm__cycles_active.sum"),
        ],
        "lds": [_SHARED, _CONFLICTS],
        "memory": [
            *(*_lookups("l1tex"), *_lookups("lts"), _READ, _WRITTEN),
            *(*_GLOBAL, *_LOCAL, *_REQUESTS, _WANTED_BYTES, _TAG_STAGE),
        ],
    }


def _total(c: Inputs, names: list[str]) -> float:
    return sum(c[name] for name in names)


def _per_cycle(c: Inputs, count: float) -> float:
    return 100 * ratio(count, c[_CYCLES], _NO_CYCLES)


def _hit_pct(unit: str) -> Formula:
    hit, miss = _lookups(unit)
    return lambda c: 100 * ratio(c[hit], c[hit] + c[miss], "it makes no access to that cache")


def _flops_by_dtype(c: Inputs) -> dict[str, float]:
    flops = {dtype: c[name] for dtype, name in _OPS.items() if c.has(name)}
    if not flops:
        raise Withheld("no sm__ops_path_tensor_* counter was collected")
    if not any(flops.values()) and c.counters.get(_TENSOR):
        raise Withheld("its tensor cores worked, but on no type whose operations were counted")
    return flops


def _flops(c: Inputs) -> float:
    return sum(_flops_by_dtype(c).values())


def _coalescing_pct(c: Inputs) -> float:
    # Lanes that read the same address ask for more bytes than are fetched.
    return min(100, 100 * ratio(c[_WANTED_BYTES], _SECTOR_BYTES * _total(c, _GLOBAL), _NO_LOADS))


def _clock_hz(c: Inputs) -> float:
    return either(lambda c: c["sm__cycles_elapsed.avg.per_second"], "SM Frequency")(c)


FORMULAS: dict[str, Formula] = {
    "clock_ghz": lambda c: _clock_hz(c) / 1e9,
    "compute_pct": lambda c: share_of_peak_flops(c, _flops_by_dtype(c)),
    "memory_pct": either(
        lambda c: share_of_peak_bytes(c, c[_READ] + c[_WRITTEN]),
        "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
        "DRAM Throughput",
    ),
    "mfma_util_pct": lambda c: c[_TENSOR],
    "mfma_flops": _flops,
    "mfma_flops_per_wave": lambda c: ratio(_flops(c), c[_WARPS], _NO_WARPS),
    "valu_util_pct": lambda c: _per_cycle(c, _total(c, _VALU) / _SCHEDULERS),
    "valu_insts_per_wave": lambda c: ratio(_total(c, _VALU), c[_WARPS], _NO_WARPS),
    "lds_util_pct": either(lambda c: _per_cycle(c, c[_SHARED]), f"{_SHARED}.pct_of_peak_sustained_elapsed"),
    "lds_conflicts_per_access": lambda c: ratio(
        c[_CONFLICTS], c[_SHARED] - c[_CONFLICTS], "it makes no shared memory access"
    ),
    "load_util_pct": lambda c: _per_cycle(c, c[_TAG_STAGE]),
    "coalescing_pct": either(
        _coalescing_pct, "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct"
    ),
    "l1_accesses_per_load": lambda c: ratio(_total(c, _GLOBAL), _total(c, _REQUESTS), _NO_LOADS),
    "l1_hit_pct": either(_hit_pct("l1tex"), "l1tex__t_sector_hit_rate.pct", "L1/TEX Hit Rate"),
    "l2_hit_pct": either(_hit_pct("lts"), "lts__t_sector_hit_rate.pct", "L2 Hit Rate"),
    "read_bytes": lambda c: c[_READ],
    "write_bytes": lambda c: c[_WRITTEN],
    "scratch_bytes": never("Nsight Compute does not give it"),
    "scratch_traffic_pct": lambda c: 100 * ratio(_total(c, _LOCAL), _total(c, _LOCAL + _GLOBAL), _NO_LOADS),
    "occupancy_pct": either(
        lambda c: c[_OCCUPANCY], "sm__warps_active.avg.pct_of_peak_sustained_active", "Achieved Occupancy"
    ),
    "wait_pct": lambda c: 100 * ratio(_total(c, _WAITS), c[_RESIDENT], _NO_WARPS),
    "busy_units_pct": lambda c: _per_cycle(c, c["sm__cycles_active.sum"]),
}
