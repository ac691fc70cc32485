"""Reads llvm-objdump's disassembly of CDNA code."""

import re

from flopwatch.backends.assembly import Instruction

_FUNCTION = re.compile(r"^[0-9a-f]+ <(.+)>:$", re.MULTILINE)
_INSTRUCTION = re.compile(r"^[ \t]++([a-z]\w++)(.*?)// ([0-9A-F]{1,16}):", re.MULTILINE)
_LDS = re.compile(r"ds_(read|write|load|store)(2|_2addr)?(?:st64)?_[biu](\d+)")
_KINDS = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r"v_s?mfma", "mfma"),
        (r"global_load_lds|buffer_load.* lds\b", "direct_to_lds"),
        (r"(global|buffer|flat)_load", "global_load"),
        (r"(global|buffer|flat)_(store|atomic)", "global_store"),
        (r"scratch_", "scratch"),
        (r"ds_(b?permute|swizzle)", "valu"),
        (r"ds_", "lds_other"),
        (r"s_waitcnt", "wait"),
        (r"s_barrier", "barrier"),
        (r"v_(pk_)?(fma|mac_f|mad_f|dot)", "fma"),
        (r"v_", "valu"),
    )
]


def _instruction(opcode: str, operands: str, where: str) -> Instruction:
    address, target = int(where, 16), None
    if lds := _LDS.match(opcode):
        direction = "read" if lds[1] in ("read", "load") else "write"
        kind = f"lds_{direction}{'2' if lds[2] else ''}_b{lds[3]}"
    else:
        kind = next((kind for pattern, kind in _KINDS if pattern.match(opcode + operands)), "salu")
    if opcode.startswith(("s_branch", "s_cbranch")) and re.fullmatch(r"[0-9]{1,5}", operands.strip()):
        # A signed 16-bit count of words, from the next instruction.
        target = address + 4 + 4 * ((int(operands) ^ 0x8000) - 0x8000)
    return Instruction(address, kind, target, opcode not in ("s_branch", "s_endpgm", "s_setpc_b64"))


def read_disassembly(text: str) -> dict[str, list[Instruction]]:
    """Each function's instructions, by its name."""
    parts = _FUNCTION.split(text)[1:]
    return {
        name: [_instruction(*found) for found in _INSTRUCTION.findall(body)]
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }
