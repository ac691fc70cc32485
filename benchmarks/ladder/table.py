"""The top kernels against their fastest baselines, at shapes drawn from models that they were not tuned on.

    python benchmarks/ladder/table.py SEED [ROW...]

It prints the table of docs/ladder.md. The models' sizes are those in LitGPT's `litgpt/config.py` at 26857050.
"""

import json
import random
import statistics
import subprocess
import sys
from pathlib import Path

from flopwatch.core.formatting import format_shape

# The model's width, heads, heads of keys, a head's size, the MLP's width, and the GPUs that share a layer.
DENSE = {
    "Qwen3-14B": (5120, 40, 8, 128, 17408, 1),
    "Qwen3-32B": (5120, 64, 8, 128, 25600, 4),
    "Qwen3-1.7B": (2048, 16, 8, 128, 6144, 1),
    "Phi-4": (5120, 40, 10, 128, 17920, 2),
    "Phi-4-mini": (3072, 24, 8, 128, 8192, 1),
    "Gemma 3 27B": (5376, 32, 16, 128, 21504, 4),
    "Llama 3.1 405B": (16384, 128, 8, 128, 53248, 8),
}
# The experts on one GPU, the model's width, and an expert's.
EXPERTS = {
    "Qwen3-235B on 4 GPUs": (32, 4096, 1536),
    "Qwen3-30B": (128, 2048, 768),
    "Mixtral 8x22B on 8": (8, 6144, 2048),
}
TOKENS = ((1, 2, 4, 8, 16), (32, 48, 64, 96, 128, 192, 256), (512, 1024, 2048, 4096, 8192))
CACHE_BYTES = (256e6, 2.2e9)


def heads(draw):
    _, count, kv_count, size, _, gpus = draw.choice(list(DENSE.values()))
    return count // gpus, kv_count // gpus, size


def gemm(draw, number):
    width, count, kv_count, size, inner, gpus = draw.choice(list(DENSE.values()))
    layers = [
        ((count + 2 * kv_count) * size // gpus, width),
        (width, count * size // gpus),
        (2 * inner // gpus, width),
        (width, inner // gpus),
    ]
    return "{}x{}x{}".format(draw.choice(TOKENS[number % 3]), *draw.choice(layers))


def paged(draw, _):
    while True:
        (count, kv_count, size), batch, context = (
            heads(draw),
            2 ** draw.randint(3, 8),
            2 ** draw.randint(10, 15),
        )
        if CACHE_BYTES[0] <= 4 * batch * context * kv_count * size <= CACHE_BYTES[1]:
            return f"{batch}x{count}x{kv_count}x{context}x{size}x16"


def grouped(draw, number):
    groups, width, inner = draw.choice(list(EXPERTS.values()))
    n, k = draw.choice([(2 * inner, width), (width, inner)])
    return f"{groups}x{8 * draw.choice(TOKENS[number % 3][1:-1])}x{n}x{k}"


def attention(draw, number):
    (count, kv_count, size), seq = heads(draw), 2 ** draw.randint(10, 12)
    return f"{8192 // seq}x{count}x{kv_count}x{seq}x{size},causal={'true' if number % 3 else 'false'}"


# The variants that share a list of shapes, what draws one, and how many.
ROWS = {
    "gemm": (("hopper", "triton", "triton-fp8-blocks"), gemm, 24),
    "paged": (("paged-attention",), paged, 8),
    "grouped": (("grouped-gemm",), grouped, 9),
    "attention": (("attention",), attention, 6),
}


def shapes_of(row, seed):
    (_, drawn, count), draw, shapes = ROWS[row], random.Random(f"{seed} {row}"), []
    while len(shapes) < count:
        shape = drawn(draw, len(shapes))
        shapes += [shape] * (shape not in shapes)
    return shapes


def measure(variants, shapes):
    options = [f"--only={name}" for name in variants] + [f"--shape={shape}" for shape in shapes]
    command = [sys.executable, "-m", "flopwatch", "run", "--json", "--no-store", "--budget=0.1", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout)["results"]


def main(seed, *rows):
    print(
        "| variant | shapes | ratio | worst | of the roofline | the lowest share |\n|---|--:|--:|---|--:|--:|"
    )
    for row in rows or ROWS:
        variants = ROWS[row][0]
        results = measure(variants, shapes_of(row, seed))
        for name in variants:
            its = [each for each in results if each["variant"] == name]
            assert {each["status"] for each in its} == {"ok"}, [each["reason"] for each in its]
            its = [each for each in its if each["best_ratio"]]
            worst, shares = (
                min(its, key=lambda each: each["best_ratio"]),
                [each["roofline_share"] for each in its],
            )
            ratio = statistics.geometric_mean(each["best_ratio"] for each in its)
            print(
                f"| `{name}` | {len(its)} | {ratio:.2f} | {worst['best_ratio']:.2f} "
                f"at {format_shape(worst['shape'])} "
                f"| {statistics.geometric_mean(shares):.1%} | {min(shares):.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
