"""The CSV of the CUTLASS profiler, as `--output` writes it or as it ends the profiler's own output."""

from flopwatch.importers import cells
from flopwatch.importers.columns import TableFormat
from flopwatch.importers.entries import Options

_STATUSES = {"passed": "ok", "not_verified": "ok", "incorrect": "wrong", "failed": "crashed"}
_DTYPES = {"f64": "fp64", "s8": "int8", "s4": "int4", "s32": "int32", "e5m2": "bf8"}
_TRANSPOSES = {"row": "T", "column": "N"}
_CONVOLUTION = ["conv_kind", "d", "h", "w", "c", "g", "t", "r", "s", "z", "p", "q"] + [
    f"{name}_{axis}" for name in ("pad", "stride", "dilation") for axis in "dhw"
]


def _operand(row: dict[str, str], *names: str) -> tuple[str, str]:
    """Its type and its layout, from a cell such as `bf16:row`."""
    dtype, _, layout = next((row[name] for name in names if name in row), "").lower().partition(":")
    return _DTYPES.get(dtype, dtype), _TRANSPOSES.get(layout, layout)


def _status(row: dict[str, str]) -> str:
    disposition = row["disposition"].lower().replace(" ", "_")
    ran = row.get("status", "success").lower() == "success" and cells.as_float(row["runtime"]) > 0
    status = _STATUSES.get(disposition, "ok" if disposition == "not_run" else "unsupported")
    return "unsupported" if status == "ok" and not ran else status


def _derive(row: dict[str, str], options: Options) -> dict[str, str]:
    (a, a_layout), (b, b_layout) = _operand(row, "a", "activation"), _operand(row, "b", "filter")
    out, out_layout = _operand(row, "d", "c") if "a" in row else _operand(row, "output")
    status, provider = _status(row), row.get("provider", "CUTLASS")
    found = {
        "variant": row["operation"] if provider.upper() == "CUTLASS" else f"{provider}/{row['operation']}",
        "status": status,
        "reason": "" if status == "ok" else f"{row['disposition']}, {row.get('status', '')}".strip(", "),
        "a_type": a,
        "b_type": b,
        "out_dtype": out,
        "layout": a_layout + b_layout if len(a_layout) == 1 else a_layout,
        "setting.out_layout": "row" if out_layout == "T" else "",
    }
    if "convkind" in row:
        found |= {f"shape.{name}": row.get(name.replace("_", ""), "") for name in _CONVOLUTION}
    return found


FORMAT = TableFormat(
    recognises=lambda keys: {"operationkind", "operation", "disposition", "runtime"} <= keys,
    columns={"OperationKind": "op", "Runtime": "time_ms"},
    settings={
        "gemm_kind": "universal",
        "alpha": "1",
        "beta": "0",
        "split_k_mode": "serial",
        "split_k_slices": "1",
        "raster_order": "heuristic",
        "swizzle_size": "1",
        "use_pdl": "false",
        "runtime_input_datatype_a": "invalid",
        "runtime_input_datatype_b": "invalid",
    },
    ignored=r"problem|provider|operation|disposition|status|[abcd]|bytes|flops|flopsbyte|gbs|runtime\d+",
    derive=_derive,
)
