"""Writes a new, working variant from a template, for `flopwatch new`."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

from flopwatch.core.errors import InputError

_SOURCES = {"cpu": "kernel.cpp", "cuda": "kernel.cu", "rocm": "kernel.hip"}
_GPU_WORDS = {
    "kernel.cu": {
        "header": "cuda_runtime.h",
        "api": "cuda",
        "launch": "gemm_kernel<<<grid, block, 0, stream>>>(g)",
    },
    "kernel.hip": {
        "header": "hip/hip_runtime.h",
        "api": "hip",
        "launch": "hipLaunchKernelGGL(gemm_kernel, grid, block, 0, stream, g)",
    },
}
_MANIFEST = """\
op = "gemm"
backend = "{backend}"
dtype = "fp32"
out_dtype = "fp32"
source = "{source}"
entry = "gemm"

# multiple_of = [64, 64, 32]    # the m, n and k that it accepts

# Each combination is a variant of its own, given to the kernel as {given}.
# [params]
# BLOCK = [32, 64]
"""


def _source_text(source: str) -> str:
    name = "kernel.gpu" if source in _GPU_WORDS else source
    template = (files("flopwatch.variants") / "templates" / f"{name}.txt").read_text()
    return Template(template).substitute(_GPU_WORDS.get(source, {}))


def scaffold(kernels: Path, name: str, backend: str, *, python: bool) -> list[Path]:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise InputError(f"'{name}' cannot name a variant's folder: use letters, digits, and . _ + -")
    folder = kernels / backend / name
    if folder.exists():
        raise InputError(f"{folder} is there already: choose another name")
    source = "kernel.py" if python else _SOURCES[backend]
    given = "a keyword argument" if python else "a macro"
    texts = {
        folder / "variant.toml": _MANIFEST.format(backend=backend, source=source, given=given),
        folder / source: _source_text(source),
    }
    folder.mkdir(parents=True)
    for path, text in texts.items():
        path.write_text(text)
    return list(texts)
