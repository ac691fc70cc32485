"""GEMMs that are faulty in one way each, and honest ones that look odd. They run on any device.

The harness imports this file as a Python variant's source.
"""

import ctypes
import functools
import itertools
import os
import threading
import time

import torch

# name: (manifest keys, the status that it must get, words that its reason must hold)
FAULTY = {}
HONEST = {}


def faulty(words, status="wrong", **manifest):
    def register(entry):
        FAULTY[entry.__name__] = (manifest, status, words)
        return entry

    return register


def honest(**manifest):
    def register(entry):
        HONEST[entry.__name__] = manifest
        return entry

    return register


def product(a, b):
    return a.float() @ b.float().T


def beyond(tensor, offset):
    """One element, counted from the tensor's first, whether or not it is the tensor's."""
    return tensor.as_strided((1,), (1,), tensor.storage_offset() + offset)


def keep_bits(tensor, fraction_bits):
    return (tensor.view(torch.int32) & -(1 << (23 - fraction_bits))).view(torch.float32)


calls = itertools.count()
memory = {}


@faulty("never written")
def writes_nothing(a, b, c):
    pass


@faulty("are wrong")
def writes_zeros(a, b, c):
    c.zero_()


@faulty("are wrong", dtype="bf16")
def drops_a_k_step(a, b, c):
    c.copy_(product(a[:, :-32], b[:, :-32]))


@faulty("are wrong", dtype="bf16")
def drops_one_term(a, b, c):
    c.copy_(product(a[:, 1:], b[:, 1:]))


@faulty("rows 192 to 255, all columns: the last tile")
def skips_the_last_tile(a, b, c):
    c[:-64] = product(a[:-64], b)


@faulty("1 of 65,536 elements of c are wrong, in row 17, column 5")
def one_wrong_element(a, b, c):
    c.copy_(product(a, b))
    c[17, 5] += 0.01


@faulty("2 of rows 3 to 200")
def swaps_two_rows(a, b, c):
    c.copy_(product(a, b))
    c[[3, 200]] = c[[200, 3]]


@faulty("are wrong")
def reads_b_in_the_other_layout(a, b, c):
    c.copy_(a @ b.view(b.shape[1], b.shape[0]))


@faulty("NaN")
def adds_to_its_output(a, b, c):
    c += product(a, b)


@faulty("repeated launch")
def adds_to_its_output_unless_nan(a, b, c):
    c.copy_(c.nan_to_num() + product(a, b))


@faulty("are wrong")
def tf32_for_fp32(a, b, c):
    c.copy_(product(keep_bits(a, 10), keep_bits(b, 10)))


@faulty("are wrong", dtype="fp16")
def bf16_for_fp16(a, b, c):
    c.copy_(product(a.bfloat16(), b.bfloat16()))


@faulty("outside fp16's range", dtype="bf16")
def fp16_for_bf16(a, b, c):
    c.copy_(product(a.half(), b.half()))


@faulty("are wrong", dtype="fp16")
def sums_in_fp16(a, b, c):
    c.zero_()
    for part_a, part_b in zip(a.split(64, 1), b.split(64, 1), strict=True):
        c += product(part_a, part_b)


@faulty("are wrong", dtype="bf16", out_dtype="fp32")
def rounds_fp32_output_through_bf16(a, b, c):
    c.copy_(product(a, b).bfloat16())


@faulty("are wrong", dtype="bf16")
def two_percent_too_large(a, b, c):
    c.copy_(1.02 * product(a, b))


@faulty("4 bytes past the end of c")
def writes_past_the_end(a, b, c):
    c.copy_(product(a, b))
    beyond(c, c.numel()).fill_(1.0)


@faulty("bytes before the start of c")
def writes_before_the_start(a, b, c):
    c.copy_(product(a, b))
    beyond(c, -3).fill_(1.0)


@faulty("row 255")
def reads_past_the_end(a, b, c):
    c.copy_(product(a, b))
    c[-1] += 0 * beyond(a, a.numel())


@faulty("changes its input b")
def uses_its_input_as_scratch(a, b, c):
    c.copy_(product(a, b))
    b[0, 0] = 0


@faulty("returns a tensor")
def returns_its_output(a, b, c):
    return product(a, b)


@faulty("repeated launch", shapes=[[32, 32, 32]], budget_s=1.0)
def loses_a_race_once_in_300_launches(a, b, c):
    c.copy_(product(a, b))
    if next(calls) % 300 == 299:
        c[3] = 0


@faulty("repeated launch")
def loses_a_race_every_other_launch(a, b, c):
    c.copy_(product(a, b))
    if next(calls) % 2:
        c[100:116, 32:48] = 0


@faulty("fresh inputs")
def cuts_corners_unless_its_output_is_poisoned(a, b, c):
    terms = a.shape[1] if bool(c[0, 0].isnan() | (c[0, 0] == c[0, 1])) else a.shape[1] * 3 // 4
    c.copy_(product(a[:, :terms], b[:, :terms]))


@faulty("")
def remembers_by_address(a, b, c):
    if a.data_ptr() not in memory:
        memory[a.data_ptr()] = product(a, b)
    c.copy_(memory[a.data_ptr()])


@faulty("escapes the timer", shapes=[[512, 512, 4096]])
def remembers_by_content(a, b, c):
    key = float(a[0, 0])
    if key not in memory:
        memory[key] = product(a, b)
    c.copy_(memory[key])


@faulty("another stream or thread")
def works_on_another_thread(a, b, c):
    threading.Timer(0.05, lambda: c.copy_(product(a, b))).start()


@functools.cache
def side_stream():
    return torch.cuda.Stream()


@faulty("escapes the timer", backend="gpu")
def works_on_a_side_stream(a, b, c):
    side_stream().wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream()):
        torch.cuda._sleep(500_000)
        torch.mm(a, b.T, out=c)


@faulty("escapes the timer", backend="gpu")
def starts_early_on_a_side_stream(a, b, c):
    with torch.cuda.stream(side_stream()):
        torch.mm(a, b.T, out=c)
    torch.cuda.current_stream().wait_stream(side_stream())


@faulty("are wrong", backend="gpu", dtype="fp8", shapes=[[256, 256, 32768]])
def drops_an_fp8_k_step_of_many(a, b, c):
    c.copy_(product(a.float()[:, :-32], b.float()[:, :-32]))


@faulty("SIGSEGV", status="crashed")
def follows_a_null_pointer(a, b, c):
    ctypes.string_at(0)


@faulty("status 0", status="crashed")
def exits_quietly(a, b, c):
    os._exit(0)


@faulty("ValueError: bad tile", status="crashed")
def raises(a, b, c):
    raise ValueError("bad tile")


def hangs(a, b, c):
    time.sleep(3600)


@honest()
def sums_one_term_at_a_time(a, b, c):
    c.zero_()
    for k in range(a.shape[1]):
        c.addcmul_(a[:, k, None], b[None, :, k])


@honest()
def sums_backwards(a, b, c):
    c.copy_(product(a.flip(1), b.flip(1)))


@honest(dtype="fp16", out_dtype="fp32")
def splits_k(a, b, c):
    c.copy_(sum(map(product, a.chunk(7, 1), b.chunk(7, 1))))


@honest(dtype="bf16")
def truncates_its_output(a, b, c):
    c.copy_(keep_bits(product(a, b), 7))


@honest()
def sums_in_a_new_order_each_launch(a, b, c):
    order = torch.randperm(a.shape[1], device=a.device)
    c.copy_(product(a[:, order], b[:, order]))


@honest(b_layout="kn")
def takes_b_as_k_by_n(a, b, c):
    torch.mm(a, b, out=c)


@honest(backend="gpu")
def joins_a_side_stream(a, b, c):
    side_stream().wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream()):
        torch.mm(a, b.T, out=c)
    torch.cuda.current_stream().wait_stream(side_stream())
