"""AITER's tuned tables, of GEMMs and of fused MoE."""

import math

from flopwatch.importers import cells
from flopwatch.importers.columns import TableFormat
from flopwatch.importers.entries import Options

_MOE_KEYS = ("token", "model_dim", "inter_dim", "expert", "topk", "act_type", "q_type")
# The share of wrong elements that its tuners accept, unless told otherwise.
_GEMM_LIMIT, _MOE_LIMIT = 0.05, 0.1


def _share(cell: str) -> float:
    return cells.as_float(cell.removesuffix("%")) / (100 if cell.endswith("%") else 1)


def _verdict(row: dict[str, str], limit: float) -> dict[str, str]:
    time_us = cells.as_float(row["us"])
    if time_us == -1:
        return {"status": "unsupported", "reason": "the tuner could not run it"}
    if time_us == math.inf:
        return {"status": "timed_out"}
    for name in ("errratio", "err", "err1", "err2"):
        if (share := _share(row.get(name, ""))) > limit:
            return {
                "status": "wrong",
                "reason": f"its errRatio is {share:g}, over {limit:g} (--max-err-ratio)",
            }
    return {}


def _derive(row: dict[str, str], options: Options) -> dict[str, str]:
    is_moe = "topk" in row
    usual = _MOE_LIMIT if is_moe else _GEMM_LIMIT
    found = _verdict(row, usual if options.max_err_ratio is None else options.max_err_ratio)
    if is_moe:
        # Its two stages each have a kernel, and `dtype` is the output's.
        found |= {"op": options.op or "moe", "variant": options.variant or "AITER"}
        found |= {"out_dtype": row.get("dtype", "")}
    elif "kernelname" in row:
        found["variant"] = cells.clean(row["kernelname"]) or options.variant or row.get("libtype") or "AITER"
    # With no type of its own, A has that of the weights.
    return found | ({} if "qdtypea" in row else {"a_type": cells.clean(row.get("qdtypew", ""))})


FORMAT = TableFormat(
    recognises=lambda keys: "us" in keys and bool(keys & {"cunum", "gfx", "errratio"}),
    columns={"q_dtype_a": "a_type", "q_dtype_w": "b_type", **{name: f"shape.{name}" for name in _MOE_KEYS}},
    settings={"scaleAB": "false", "bpreshuffle": "false", "use_g1u1": "1", "doweight_stage1": "0"},
    ignored=r"bw|errratio|err\d?|us\d",
    has_short_rows=True,
    derive=_derive,
)
