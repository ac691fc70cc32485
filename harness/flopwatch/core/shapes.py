"""How a shape is spelled in tables, URLs and commands."""

from flopwatch.core.records import Shape


def spell_shape(shape: Shape) -> str:
    """`4096x4096x1024` for a GEMM's m, n and k; else `batch=4,causal=true`, keys sorted."""
    if shape.keys() == {"m", "n", "k"}:
        return f"{shape['m']}x{shape['n']}x{shape['k']}"
    return ",".join(f"{key}={spell_value(shape[key])}" for key in sorted(shape))


def spell_value(value: int | float | bool | str) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
