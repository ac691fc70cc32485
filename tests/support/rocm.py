"""The real HIP compiler, and small HIP variants for it."""

import functools

import pytest

from flopwatch.backends.rocm.compiler import Hipcc
from flopwatch.core.errors import EnvironmentFailure
from tests.support.variants import write_variant

ARCHS = ("gfx942", "gfx950")


@functools.cache
def find_hipcc():
    try:
        return Hipcc.find()
    except EnvironmentFailure:
        return None


needs_hipcc = pytest.mark.skipif(not find_hipcc(), reason="run flopwatch toolchain install rocm")


def write_hip(root, folder, code, **keys):
    """`code` follows the stock entry header, and ends with FLOPWATCH_GEMM."""
    source = f"#include <rocm/entry.h>\nusing namespace flopwatch::rocm;\n{code}"
    return write_variant(root, folder, source, **({"backend": "rocm"} | keys))


def by_variant(items):
    return {item["variant"]: item for item in items}
