"""How near the coarsest honest bf16 kernels come to each operation's tolerance. It runs on the CPU.

python -m benchmarks.tolerance_margins
"""

from flopwatch.backends import get_backend
from flopwatch.measure.mismatch import compare
from flopwatch.measure.workload import Workload
from flopwatch.ops import find_operation
from flopwatch.ops.base import Problem
from flopwatch.ops.selection import select_shapes
from tests.support import honest_kernels

DRAWS = 8
SHAPES = {
    "attention_lse": ["1x4x1x1024x128", "1x4x1x1024x128,causal=true"],
    "attention_backward": ["1x2x1x1024x128", "1x2x1x1024x128,causal=true"],
    "residual_layernorm": ["1x1024x2048", "1x1024x2048,dropout_percent=1"],
    "rmsnorm": ["1024x2048"],
    "rotary": ["1x16x1024x128"],
}


def main() -> None:
    runtime = get_backend("cpu").runtime(0)
    for name, texts in SHAPES.items():
        operation = find_operation(name)
        worst: dict[str, float] = {}
        for shape in select_shapes(operation, texts) * DRAWS:
            workload = Workload(operation, Problem(shape, "bf16", "bf16"), runtime)
            workload.renew()
            workload.bind(getattr(honest_kernels, name))(0)
            outputs = {buffer.spec.name: buffer.tensor for buffer in workload.outputs}
            for output, expected in zip(outputs, workload.expected(list(outputs.values())), strict=True):
                share = compare(output, outputs[output], expected, 0.0).worst
                worst[output] = max(worst.get(output, 0.0), share)
        print(name, ", ".join(f"{output} {share:.2f}" for output, share in worst.items()), flush=True)


if __name__ == "__main__":
    main()
