"""Decode attention over a paged cache, for both vendors.

The sequences' keys are laid end to end, in steps, and each program takes an equal run of those steps for one
head of keys. So all programs end together, however uneven the lengths. A second kernel joins the parts of
each sequence. Nothing is read back to the host.
"""

import math

import torch
import triton
import triton.language as tl
from triton_target import compute_units

LOWEST = tl.constexpr(-1e30)
# One warp joins this many partial sums at once, of up to this many parts.
JOINED_AT_ONCE, MOST_JOINED_PARTS = 2048, 128


@triton.jit
def step_spans(lengths, batch, parts, most_batch: tl.constexpr, block_keys: tl.constexpr):
    """The step at which each sequence starts and that at which it ends, and the steps of one part."""
    each = tl.arange(0, most_batch)
    steps = tl.cdiv(tl.load(lengths + each, each < batch, other=0), block_keys)
    ends = tl.cumsum(steps, 0)
    return ends - steps, ends, tl.cdiv(tl.sum(steps), parts)


@triton.jit
def element(values, index):
    return tl.sum(tl.where(tl.arange(0, values.shape[0]) == index, values, 0))


@triton.jit
def pages_of(tokens, table_row, table_width, page: tl.constexpr):
    return tl.load(table_row + tl.minimum(tokens // page, table_width - 1))


@triton.jit(do_not_specialize=["batch", "table_width"])
def attend_to_pages(
    q, k_cache, v_cache, page_table, lengths, part_sums, part_lse, batch, table_width, scale,
    kv_heads: tl.constexpr, group: tl.constexpr, head_dim: tl.constexpr, page: tl.constexpr,
    most_batch: tl.constexpr, block_heads: tl.constexpr, block_keys: tl.constexpr,
):  # fmt: skip
    kv_head, part = tl.program_id(0), tl.program_id(1)
    starts, ends, share = step_spans(lengths, batch, tl.num_programs(1), most_batch, block_keys)
    first_step, end_step = part * share, (part + 1) * share
    heads, depth, keys = tl.arange(0, block_heads), tl.arange(0, head_dim)[None, :], tl.arange(0, block_keys)
    is_head = heads < group
    end_sequence = tl.minimum(batch, tl.sum((starts < end_step).to(tl.int32)))
    for sequence in range(tl.sum((ends <= first_step).to(tl.int32)), end_sequence):
        start = element(starts, sequence)
        end = tl.minimum(tl.load(lengths + sequence), (end_step - start) * block_keys)
        rows = (sequence * kv_heads + kv_head) * group + heads
        queries = tl.load(q + rows[:, None] * head_dim + depth, is_head[:, None], other=0.0)
        peak, total = tl.full((block_heads,), LOWEST, tl.float32), tl.zeros((block_heads,), tl.float32)
        sums = tl.zeros((block_heads, head_dim), tl.float32)
        table_row, begin = page_table + sequence * table_width, tl.maximum(first_step - start, 0) * block_keys
        pages = pages_of(begin + keys, table_row, table_width, page)
        for first in range(begin, end, block_keys):
            tokens = first + keys
            cache_rows = (pages.to(tl.int64) * page + tokens % page) * kv_heads + kv_head
            places = cache_rows[:, None] * head_dim + depth
            its_keys = tl.load(k_cache + places, (tokens < end)[:, None], other=0.0)
            its_values = tl.load(v_cache + places, (tokens < end)[:, None], other=0.0)
            # The next step's pages are on their way during this step's products.
            pages = pages_of(tokens + block_keys, table_row, table_width, page)
            scores = tl.where((tokens < end)[None, :], tl.dot(queries, its_keys.T) * scale, -float("inf"))
            new_peak = tl.maximum(peak, tl.max(scores, 1))
            weights, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
            total, peak = total * fade + tl.sum(weights, 1), new_peak
            sums = tl.dot(weights.to(queries.dtype), its_values, sums * fade[:, None])
        # No two pairs of a part and one of its sequences have the same sum.
        slots = rows + part * kv_heads * group
        tl.store(part_lse + slots, peak + tl.log2(total), is_head)
        tl.store(part_sums + slots[:, None] * head_dim + depth, sums / total[:, None], is_head[:, None])


@triton.jit(do_not_specialize=["batch", "parts"])
def join_parts(
    part_sums, part_lse, lengths, o, batch, heads, parts, head_dim: tl.constexpr, most_batch: tl.constexpr,
    block_keys: tl.constexpr, block_parts: tl.constexpr, block: tl.constexpr,
):  # fmt: skip
    """Each program is one warp, with `block` outputs of one head."""
    row, depth = tl.program_id(0), tl.program_id(1) * block + tl.arange(0, block)
    sequence = row // heads
    starts, ends, share = step_spans(lengths, batch, parts, most_batch, block_keys)
    end = tl.cdiv(element(ends, sequence), share)
    peak, total, sums = LOWEST.value, 0.0, tl.zeros((block,), tl.float32)
    for first in range(element(starts, sequence) // share, end, block_parts):
        each = first + tl.arange(0, block_parts)
        slots, wanted = row + each * heads, each < end
        its_sums = tl.load(part_sums + slots[:, None] * head_dim + depth[None, :], wanted[:, None], other=0.0)
        lse = tl.load(part_lse + slots, wanted, other=-float("inf"))
        new_peak = tl.maximum(peak, tl.max(lse))
        weights, fade = tl.exp2(lse - new_peak), tl.exp2(peak - new_peak)
        total, peak = total * fade + tl.sum(weights), new_peak
        sums = sums * fade + tl.sum(its_sums * weights[:, None], 0)
    tl.store(o + row * head_dim + depth, (sums / total).to(o.dtype.element_ty))


def paged_attention(
    q: torch.Tensor, k_cache: torch.Tensor, v_cache: torch.Tensor, page_table: torch.Tensor,
    lengths: torch.Tensor, o: torch.Tensor, **tune: int,
) -> None:  # fmt: skip
    (batch, heads, head_dim), (_, page, kv_heads, _) = q.shape, k_cache.shape
    if head_dim != triton.next_power_of_2(head_dim):
        raise NotImplementedError("head_dim must be a power of two")
    group, most_batch, block_keys = (
        heads // kv_heads,
        max(32, triton.next_power_of_2(batch)),
        tune["BLOCK_KEYS"],
    )
    parts = max(1, tune["PROGRAMS_PER_UNIT"] * compute_units() // kv_heads)
    part_sums = q.new_empty((parts + batch, heads, head_dim), dtype=torch.float32)
    part_lse = q.new_empty((parts + batch, heads), dtype=torch.float32)
    attend_to_pages[kv_heads, parts](
        q, k_cache, v_cache, page_table, lengths, part_sums, part_lse, batch, page_table.shape[1],
        math.log2(math.e) / math.sqrt(head_dim), kv_heads, group, head_dim, page,
        most_batch, max(16, triton.next_power_of_2(group)), block_keys,
        num_warps=tune["WARPS"], num_stages=tune["STAGES"],
    )  # fmt: skip
    # The more parts a sequence has, the fewer of its outputs one program joins.
    block_parts = min(triton.next_power_of_2(2 * parts // batch + 2), MOST_JOINED_PARTS)
    block = min(JOINED_AT_ONCE // block_parts, head_dim)
    join_parts[batch * heads, head_dim // block](
        part_sums, part_lse, lengths, o, batch, heads, parts, head_dim, most_batch, block_keys,
        block_parts, block, num_warps=1,
    )  # fmt: skip
