"""Every stock rung, through the real compiler and through the emulator."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from flopwatch.backends import get_backend
from flopwatch.backends.rocm.code_object import code_objects
from flopwatch.backends.rocm.remarks import read_remarks
from flopwatch.build import Recipe, build_all
from flopwatch.core.paths import bundled
from flopwatch.core.runfile import read
from flopwatch.variants.discovery import discover
from tests.support.rocm import ARCHS, by_variant, find_hipcc, needs_hipcc
from tests.support.variants import write_variant

pytestmark = needs_hipcc
KERNELS = bundled("kernels") / "rocm"
VARIANTS = discover(KERNELS, KERNELS.parents[1]).variants
NAMES = {variant.name for variant in VARIANTS}
DIRECT = {name for name in NAMES if name.startswith(("direct", "chiplet", "pingpong", "ragged", "adaptive"))}
UNSWIZZLED = {"naive", "tiled", "mfma", "vectorised"}


@pytest.mark.parametrize("arch", ARCHS)
def test_every_rung_compiles_to_its_technique_and_none_spills(cli, arch):
    answer = cli.json("build", "--kernels", KERNELS, "--arch", arch)
    every = [kernel for build in answer["builds"] for kernel in build["kernels"]]
    assert {(kernel["spills"], kernel["scratch_bytes"]) for kernel in every} == {(0, 0)}
    kernels = {name: build["kernels"][0] for name, build in by_variant(answer["builds"]).items()}
    assert set(kernels) == NAMES

    def having(kind):
        return {name for name, kernel in kernels.items() if kind in kernel["instructions"]}

    assert having("mfma") == NAMES - {"naive", "tiled"}
    assert having("lds_write_b128") == {"vectorised", "swizzled", "double-buffered"}
    assert having("direct_to_lds") == DIRECT
    assert not having("direct_to_lds") & having("global_load")
    # Four slices of a and of b, and nothing through LDS.
    assert kernels["skinny"]["instructions"]["global_load"] == 8 and "skinny" not in having("lds_read_b128")
    for name in ("pingpong", "pingpong-fp16", "pingpong-fp8", "ragged", "adaptive"):
        top = kernels[name]
        assert (top["occupancy"], top["threads"]) == (2, 512)
        # Two steps a turn: each waits once for its loads and once a slice for LDS. The compiler added none.
        assert top["instructions"]["wait"] == 2 + top["instructions"]["barrier"] // 2

    for record in read(Path(answer["run_files"][0]), pytest.fail):
        if record.record != "build":
            continue
        for ours, theirs in zip(record.kernels, read_remarks(record.log), strict=True):
            fields = {"name", "vgprs", "agprs", "sgprs", "spills", "scratch_bytes", "lds_bytes"}
            assert ours.model_dump(include=fields) == theirs.model_dump(include=fields)
            # The compiler leaves out the granule in which LDS is allocated.
            assert theirs.occupancy - ours.occupancy in ((0, 1) if arch == "gfx950" else (0,))


def loads_and_waits(module, arch, tmp_path):
    """The code as a letter an instruction: direct Load, Wait for loads, Barrier, LDS Read."""
    (tmp_path / "code").write_bytes(*code_objects(module, arch))
    objdump = [find_hipcc().llvm_program("llvm-objdump"), "-d", tmp_path / "code"]
    letters = {"global_load_lds": "L", "vmcnt": "W", "s_barrier": "B", "ds_read": "R"}
    return "".join(
        map(letters.get, re.findall("|".join(letters), subprocess.check_output(objdump, text=True)))
    )


@pytest.mark.parametrize("arch", ARCHS)
def test_direct_loads_stay_in_flight_while_lds_is_read(arch, tmp_path):
    recipes = [Recipe.of(variant, arch) for variant in VARIANTS if variant.name in DIRECT]
    for recipe, artifact in build_all(recipes, get_backend("rocm")).items():
        code = loads_and_waits(artifact.path, arch, tmp_path)
        # The source's own waits come before a barrier. One before a read is the compiler's.
        assert "LR" in code and "WR" not in code, recipe.variant.name


@pytest.mark.parametrize("arch", ARCHS)
def test_every_rung_is_right_and_the_swizzle_removes_every_bank_conflict(cli, arch):
    results = cli.json("check", "--emulate", "--kernels", KERNELS, "--arch", arch, "--timeout", 600)[
        "results"
    ]
    assert sorted((r["variant"], len(set(r["shape"].values())), r["status"]) for r in results) == [
        (name, sizes, "ok") for name in sorted(NAMES) for sizes in (1, 3)
    ]
    assert {(r["tflops"], r["time_s"], r["ratio"], r["device"]) for r in results} == {
        (None, None, None, f"{arch} emulator")
    }
    assert {r["variant"] for r in results if r["counts"]["lds_conflicts"]} == UNSWIZZLED - {"naive"}
    counts = {name: result["counts"] for name, result in by_variant(results).items()}
    assert counts["naive"]["global_line_use_pct"] < 2 < 50 < counts["vectorised"]["global_line_use_pct"]
    assert counts["vectorised"]["global_instructions"] < counts["mfma"]["global_instructions"] / 5
    assert cli.json("results")["results"] == []


@pytest.mark.parametrize(
    ("arch", "rung", "values", "shape"),
    [
        ("gfx950", "pingpong", "BLOCK_M=128 BLOCK_N=128 BLOCK_K=32 GROUP=4", "640x384x96"),
        ("gfx942", "pingpong", "BLOCK_M=128 BLOCK_N=128 BLOCK_K=64 GROUP=2", "384x896x64"),
        ("gfx950", "chiplet", "BLOCK_M=64 BLOCK_N=64 BLOCK_K=128 GROUP=4", "448x192x384"),
    ],
)
def test_a_persistent_grid_covers_tiles_that_divide_among_neither_chiplets_nor_groups(
    cli, tmp_path, arch, rung, values, shape
):
    flags = [f"-D{value}" for value in f"{values} XCDS=8 PERSISTENT=1 ELEMENT=bf16 OUT_ELEMENT=bf16".split()]
    write_variant(
        tmp_path, rung, (KERNELS / rung / "kernel.hip").read_text(), backend="rocm", dtype="bf16", flags=flags
    )
    (result,) = cli.json("check", "--emulate", "--arch", arch, "--shape", shape)["results"]
    assert result["counts"]["waves"] == 8 * (8 if rung == "pingpong" else 4)
    assert result["counts"]["lds_conflicts"] == 0


@pytest.mark.parametrize(
    ("arch", "rungs", "shapes"),
    [
        # Less than a chunk of K; unaligned rows; a last run of K that is short, with a part of a step.
        ("gfx942", ["tag:any-shape"], ["1x1x1", "17x33x77", "5x20x2888"]),
        # Each of its tiles: 64x32 and 128x128 with K split, and 256x256.
        ("gfx950", ["adaptive"], ["48x41x1201", "100x130x1096", "500x1001x72"]),
    ],
)
def test_the_upper_rungs_take_any_shape(cli, arch, rungs, shapes):
    options = [*(f"--only={rung}" for rung in rungs), *(f"--shape={shape}" for shape in shapes)]
    results = cli.json("check", "--emulate", "--kernels", KERNELS, "--arch", arch, *options)["results"]
    assert {(r["status"], r["counts"]["lds_conflicts"]) for r in results} == {("ok", 0)}
    assert len(results) == len(shapes) * (4 if arch == "gfx942" else 1)


RECORDING_RUNTIME = """
#include <hip/hip_runtime_api.h>
#include <stdio.h>
hipError_t hipGetDevice(int* device) { *device = 0; return hipSuccess; }
hipError_t hipGetLastError() { return hipSuccess; }
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t, int) { *value = 304; return hipSuccess; }
static dim3 grid;
static hipStream_t stream;
hipError_t __hipPushCallConfiguration(dim3 g, dim3, size_t, hipStream_t s) {
  return grid = g, stream = s, hipSuccess;
}
hipError_t hipLaunchKernel(const void*, dim3, dim3, void**, size_t, hipStream_t) {
  return dprintf(1, "launch %ux%u on %zu; ", grid.x, grid.y, (size_t)stream), hipSuccess;
}
"""
CALLER = """
import sys
from types import SimpleNamespace as Fake

sys.modules["torch"] = sys.modules["torch._C"] = Fake(
    _cuda_getCurrentRawStream=lambda device: 7,
    _cuda_cudaCachingAllocator_raw_alloc=lambda size, stream: print(end=f"{size} B on {stream}; ") or 1 << 40,
    _cuda_cudaCachingAllocator_raw_delete=lambda address: print(end=f"free {address >> 40}; "),
)
import kernel

def tensor(*sizes):
    methods = {"dim": 2, "is_contiguous": True, "get_device": 0, "data_ptr": 0}
    return Fake(dtype="torch.bfloat16", size=sizes.__getitem__, **{k: v.__int__ for k, v in methods.items()})

for shape in sys.argv[1:]:
    m, n, k = map(int, shape.split("x"))
    kernel.gemm(tensor(m, k), tensor(n, k), tensor(m, n))
    print()
"""


def test_the_compiled_top_rung_fills_304_cus_and_returns_its_workspace(tmp_path):
    """The emulator builds other host code. Here the real module calls a runtime that records launches."""
    expected = {
        "1x8192x1024": "launch 512x1 on 7; ",
        "4x256x7168": f"{7 * 16 * 256 * 4} B on 7; launch 16x7 on 7; launch 4x1 on 7; free 1; ",
        "64x16160x7168": "launch 505x1 on 7; ",
        "512x512x32768": f"{19 * 512 * 512 * 4} B on 7; launch 16x19 on 7; launch 1024x1 on 7; free 1; ",
        "4096x201088x2880": f"launch {16 * 786}x1 on 7; ",
    }
    (top,) = (variant for variant in VARIANTS if variant.name == "adaptive")
    (artifact,) = build_all([Recipe.of(top, "gfx942")], get_backend("rocm")).values()
    home, runtime = find_hipcc().home, tmp_path / "runtime.so"
    compiler = ["g++", "-D__HIP_PLATFORM_AMD__", f"-I{home}/include", "-shared", "-fPIC", "-xc++", "-"]
    subprocess.run([*compiler, "-o", runtime], input=RECORDING_RUNTIME, text=True, check=True)
    environment = {"LD_PRELOAD": str(runtime), "PYTHONPATH": str(artifact.path.parent)}
    said = subprocess.check_output([sys.executable, "-uc", CALLER, *expected], env=environment, text=True)
    assert dict(zip(expected, said.splitlines(), strict=True)) == expected
