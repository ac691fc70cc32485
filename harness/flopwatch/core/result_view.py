"""The flat form of a result that the command line and the API show."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from flopwatch.core.records import Origin, Result, Run, Shape, Status


class ResultView(BaseModel):
    """`rate` is in `unit`. `ratio` is the variant's speed over the main baseline's, with its 95% interval."""

    model_config = ConfigDict(defer_build=True)

    id: str
    run: str
    project: str
    commit: str | None
    dirty: bool
    origin: Origin
    protocol: str | None
    backend: str | None
    device: str | None
    variant: str
    op: str
    dtype: str | None
    out_dtype: str | None
    layout: str | None
    shape: Shape
    status: Status
    reason: str | None
    time_s: float | None
    call_time_s: float | None
    unit: str
    rate: float | None
    tflops: float | None
    gbps: float | None
    peak_share: float | None
    baseline: str | None
    baseline_rate: float | None
    baseline_tflops: float | None
    baseline_gbps: float | None
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    flags: list[str]


def _rates(result: Mapping[str, Any], timed: Mapping[str, Any]) -> tuple[float | None, float | None]:
    """TFLOP/s and GB/s of the result's work in the time of `timed`, or else as an import reported it."""
    time_s, flops, moved = timed.get("time_s"), result["flops"], result["bytes"]
    reported = {result["unit"]: timed.get("reported_rate")}
    return (
        flops / time_s / 1e12 if time_s and flops else reported.get("TFLOP/s"),
        moved / time_s / 1e9 if time_s and moved else reported.get("GB/s"),
    )


def derive(result: Mapping[str, Any], main: Mapping[str, Any], device: Mapping[str, Any]) -> dict[str, Any]:
    """A view's derived fields, from those of a result, its main baseline and its device (or empty ones)."""
    ok = result["status"] == "ok"
    timed, against = (result, main) if ok else ({}, {})
    tflops, gbps = _rates(result, timed)
    baseline_tflops, baseline_gbps = _rates(result, main)
    in_bytes = result["unit"] == "GB/s"
    rate = gbps if in_bytes else tflops
    if in_bytes:
        peak = (device.get("peak_bytes_per_s") or 0) / 1e9
    else:
        peak = device.get("peak_tflops", {}).get(result["dtype"])
    return {
        "time_s": timed.get("time_s"),
        "rate": rate,
        "tflops": tflops,
        "gbps": gbps,
        "peak_share": rate / peak if rate and peak else None,
        "baseline": main.get("name"),
        "baseline_rate": baseline_gbps if in_bytes else baseline_tflops,
        "baseline_tflops": baseline_tflops,
        "baseline_gbps": baseline_gbps,
        "ratio": against.get("ratio"),
        "ratio_low": against.get("ratio_low"),
        "ratio_high": against.get("ratio_high"),
    }


def view_result(run: Run, result: Result) -> ResultView:
    device = vars(run.device) if run.device else {}
    main = vars(result.baselines[0]) if result.baselines else {}
    located = {"backend": device.get("backend"), "device": device.get("name")}
    return ResultView.model_validate(vars(run) | vars(result) | located | derive(vars(result), main, device))


def build_figures(kernels: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """A build's resources as one number each: the worst over its kernels, and instructions summed."""
    figures: dict[str, float] = {}
    for name in ("vgprs", "agprs", "sgprs", "spills", "scratch_bytes", "lds_bytes", "occupancy"):
        if values := [kernel[name] for kernel in kernels if kernel.get(name) is not None]:
            figures[name] = min(values) if name == "occupancy" else max(values)
    for kernel in kernels:
        for name, count in kernel.get("instructions", {}).items():
            figures[f"instructions.{name}"] = figures.get(f"instructions.{name}", 0) + count
    return figures
