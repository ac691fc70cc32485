"""The keys of variant.toml."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from flopwatch.ops.dtypes import DTYPES, MICROSCALED

Dtype = Literal["fp32", "fp16", "bf16", "fp8", "bf8", "int8", "int32", "mxfp8", "mxfp4"]
Value = bool | int | float | str
Positive = Annotated[int, Field(gt=0)]
FORMAT = 1
SOURCE_SUFFIXES = (".py", ".cpp", ".cc", ".cxx", ".cu", ".hip")


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    format: int = Field(FORMAT, examples=["1"])
    name: str = Field(examples=['"pingpong"'])
    description: str | None = Field(None, examples=['"Two waves take turns"'])
    op: str = Field("gemm", examples=['"gemm"'])
    backend: Literal["rocm", "cuda", "cpu"] = Field(examples=['"rocm"'])
    archs: list[str] = Field([], examples=['["gfx942", "gfx950"]'])
    dtype: Dtype = Field(examples=['"bf16"'])
    out_dtype: Literal["fp32", "fp16", "bf16", "fp8", "bf8", "int8", "int32"] | None = Field(
        None, examples=['"fp32"']
    )
    a_layout: Literal["mk", "km"] = Field("mk", examples=['"km"'])
    b_layout: Literal["nk", "kn"] = Field("nk", examples=['"nk"'])
    scales: Literal["tensor", "row", "block"] | None = Field(None, examples=['"row"'])
    supports: list[str] = Field([], examples=['["batch", "bias"]'])
    source: str | None = Field(None, examples=['"kernel.cpp"'])
    module: str | None = Field(None, pattern=r"^\w+$", examples=['"tk_kernel"'])
    make: dict[str, Value | dict[str, Value]] = Field({}, examples=['{ SRC = "kernel_{n}.cpp" }'])
    entry: str = Field(examples=['"dispatch_micro"'])
    baseline: bool = Field(False, examples=["true"])
    tags: list[str] = Field([], examples=['["lds-swizzle"]'])
    include_dirs: list[str] = Field([], examples=['["../../include"]'])
    flags: list[str] = Field([], examples=['["-ffast-math"]'])
    env: dict[str, str] = Field({}, examples=['{ THUNDERKITTENS_ROOT = "{root}" }'])
    multiple_of: list[Positive] | dict[str, Positive] | None = Field(None, examples=["[256, 256, 64]"])
    shapes: list[list[Positive] | dict[str, int | bool | str]] | None = Field(
        None, min_length=1, examples=["[[8192, 8192, 8192]]"]
    )
    params: dict[str, list[Value]] = Field({}, examples=["{ BLOCK = [128, 256] }"])
    tune: dict[str, list[Value]] = Field({}, examples=["{ GROUP = [2, 4, 8] }"])

    @field_validator("format")
    @classmethod
    def _known_format(cls, value: int) -> int:
        if value != FORMAT:
            raise ValueError(f"this flopwatch reads format {FORMAT}: upgrade it, or write an older format")
        return value

    @field_validator("name")
    @classmethod
    def _plain_name(cls, value: str) -> str:
        if not value.strip() or not value.isprintable() or re.search(r"[\[\]]", value):
            raise ValueError("a name is printable text without square brackets")
        return value

    @field_validator("params", "tune", mode="before")
    @classmethod
    def _lists(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        lists = {key: value if isinstance(value, list) else [value] for key, value in table.items()}
        for key, values in lists.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII):
                raise ValueError(f"'{key}' cannot be a macro's name: use letters, digits and _")
            if not values or len(set(map(str, values))) != len(values):
                raise ValueError(f"{key} needs one or more values, each once")
        return lists

    @field_validator("make", "env")
    @classmethod
    def _variable_names(cls, table: dict[str, Any]) -> dict[str, Any]:
        for key in table:
            if not re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII):
                raise ValueError(f"'{key}' cannot be a variable's name: use letters, digits and _")
        return table

    @model_validator(mode="after")
    def _scales_fit_the_type(self) -> Self:
        if self.scales and self.dtype in MICROSCALED:
            raise ValueError(
                f"key 'scales': {self.dtype} has a scale for each 32 elements already: remove it"
            )
        if self.scales and not DTYPES[self.dtype].is_narrow:
            raise ValueError(f"key 'scales' is for int8, fp8 and bf8, not {self.dtype}: remove it")
        return self

    @model_validator(mode="after")
    def _one_way_to_build(self) -> Self:
        if (self.source is None) == (self.module is None):
            raise ValueError(
                "give either the key 'source' (a file to compile or import) or the key 'module' "
                "(what the folder's Makefile builds), and not both"
            )
        if self.source is not None and not self.source.endswith(SOURCE_SUFFIXES):
            raise ValueError(f"key 'source': name a file that ends in {', '.join(SOURCE_SUFFIXES)}")
        if self.make and self.module is None:
            raise ValueError("key 'make' is for a Makefile: replace 'source' with 'module', or remove it")
        if self.module is not None and (self.flags or self.include_dirs):
            raise ValueError(
                "keys 'flags' and 'include_dirs' do not reach a Makefile: set its variables in 'make'"
            )
        if both := self.params.keys() & self.tune.keys():
            raise ValueError(f"{min(both)} is in both [params] and [tune]: keep it in one")
        return self
