"""The table of number types, by the names that manifests and operations use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dtype:
    """`torch_name` is the type of its tensors. Where it takes under a byte, a tensor's bytes hold several.

    `epsilon` is the gap between 1 and the next number: the most that truncating to the type can lose,
    relatively. An integer type has 0.
    """

    bits: int
    epsilon: float
    torch_name: str

    @property
    def is_narrow(self) -> bool:
        """Whether it only stores operands: kernels sum their products, and go on, in a wider type."""
        return self.bits <= 8


DTYPES = {
    "fp32": Dtype(32, 2.0**-23, "float32"),
    "fp16": Dtype(16, 2.0**-10, "float16"),
    "bf16": Dtype(16, 2.0**-7, "bfloat16"),
    # e4m3 and e5m2. A runtime may give its hardware's form of these two.
    "fp8": Dtype(8, 2.0**-3, "float8_e4m3fn"),
    "bf8": Dtype(8, 2.0**-2, "float8_e5m2"),
    # The elements of the OCP microscaling formats, e4m3 and e2m1. Their scales are a tensor of e8m0.
    "mxfp8": Dtype(8, 2.0**-3, "float8_e4m3fn"),
    "mxfp4": Dtype(4, 2.0**-1, "uint8"),
    "e8m0": Dtype(8, 1.0, "uint8"),
    "int8": Dtype(8, 0.0, "int8"),
    "uint8": Dtype(8, 0.0, "uint8"),
    "int16": Dtype(16, 0.0, "int16"),
    "int32": Dtype(32, 0.0, "int32"),
    "int64": Dtype(64, 0.0, "int64"),
}
MICROSCALED = ("mxfp8", "mxfp4")
# What a variant's `dtype` and `out_dtype` may be.
INPUT_DTYPES = ("fp32", "fp16", "bf16", "fp8", "bf8", "int8", "int32", *MICROSCALED)
OUTPUT_DTYPES = ("fp32", "fp16", "bf16", "fp8", "bf8", "int8", "int32")
# Of the types that need no scales, and that every GPU in the hardware table has matrix units for.
DTYPE_BYTES = {name: DTYPES[name].bits // 8 for name in ("fp32", "fp16", "bf16", "fp8", "bf8", "int8")}


def default_out_dtype(dtype: str, *, scaled: bool = False) -> str:
    if dtype == "int8" and not scaled:
        return "int32"
    return "bf16" if DTYPES[dtype].is_narrow else dtype
