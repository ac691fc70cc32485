"""The GEMM shapes of the `models` suite, derived from the published dimensions of four language models.

A layer is a weight matrix as (outputs, inputs), which are a GEMM's N and K. M is the number of tokens.
Tensor parallelism over `gpus` splits heads and the MLP's width, so the first layer of a pair loses outputs
and the second loses inputs.
"""

Layer = tuple[int, int]

# One sequence decoding, a small and a large batch of them, and a prefill.
TOKENS = (1, 16, 128, 4096)


def _attention(hidden: int, *, heads: int, kv_heads: int, head_dim: int, gpus: int = 1) -> list[Layer]:
    """Grouped-query attention: the fused Q, K and V projection, and the output projection."""
    return [((heads + 2 * kv_heads) * head_dim // gpus, hidden), (hidden, heads * head_dim // gpus)]


def _latent_attention(
    hidden: int, *, heads: int, head_dim: int, rope_dim: int, q_rank: int, kv_rank: int, gpus: int
) -> list[Layer]:
    """Multi-head latent attention: the fused down projection, Q's up projection, and the output's."""
    return [
        (q_rank + kv_rank + rope_dim, hidden),
        (heads * (head_dim + rope_dim) // gpus, q_rank),
        (hidden, heads * head_dim // gpus),
    ]


def _gated_mlp(hidden: int, *, width: int, gpus: int = 1) -> list[Layer]:
    """The fused gate and up projection, and the down projection."""
    return [(2 * width // gpus, hidden), (hidden, width // gpus)]


def _router(hidden: int, *, experts: int) -> list[Layer]:
    return [(experts, hidden)]


LAYERS: dict[str, list[Layer]] = {
    "Llama 3.1 8B": _attention(4096, heads=32, kv_heads=8, head_dim=128) + _gated_mlp(4096, width=14336),
    "Llama 3.1 70B on 8 GPUs": _attention(8192, heads=64, kv_heads=8, head_dim=128, gpus=8)
    + _gated_mlp(8192, width=28672, gpus=8),
    "gpt-oss-120b": _attention(2880, heads=64, kv_heads=8, head_dim=64) + _router(2880, experts=128),
    "DeepSeek-V3 on 8 GPUs": _latent_attention(
        7168, heads=128, head_dim=128, rope_dim=64, q_rank=1536, kv_rank=512, gpus=8
    )
    + _router(7168, experts=256),
}
SHAPES = [f"{m}x{n}x{k}" for layers in LAYERS.values() for n, k in layers for m in TOKENS]
