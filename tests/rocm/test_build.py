"""`flopwatch build`, with the real compiler and no GPU."""

import os
import sqlite3
import subprocess
import sys

import pytest
import torch

from tests.support.rocm import by_variant, find_hipcc, needs_hipcc, write_hip

SUMS = """
__global__ __launch_bounds__(1024) void sums(Operands<fp32, fp32> p) {
  float kept[COUNT];
#pragma unroll
  for (int i = 0; i < COUNT; ++i) kept[i] = ((volatile float*)p.c)[threadIdx.x + i];
#pragma unroll
  for (int i = 0; i < COUNT; ++i) ((volatile float*)p.c)[threadIdx.x + i] = kept[COUNT - 1 - i];
}
FLOPWATCH_GEMM(sums, Grid{1, 1, 1, 64})
"""
LDS = """
__device__ void swap(float* lds, float* c) {
  lds[threadIdx.x] = c[threadIdx.x];
  __syncthreads();
  c[threadIdx.x] = lds[threadIdx.x ^ 77];
}
extern "C" {
__global__ void none(Operands<fp32, fp32> p) { p.c[0] = 1; }
__global__ void fixed(float* c) { __shared__ float s[256]; swap(s, c); }
__global__ void dynamic(float* c) { extern __shared__ float d[]; swap(d, c); }
__global__ void both(float* c) {
  __shared__ float s[256];
  extern __shared__ float d[];
  swap(s, c), swap(d, c);
}
}
FLOPWATCH_GEMM(none, Grid{1, 1, 1, 64})
"""


@needs_hipcc
def test_a_commit_that_spills_is_seen_to_and_a_comment_or_a_move_changes_no_hash(cli, repo):
    def build(folder, code):
        repo.git("rm", "-rqf", "--ignore-unmatch", "kernels")
        write_hip(repo.root, folder, code, name="sums")
        commit = repo.commit(folder)
        (built,) = cli.json("build", "--arch", "gfx942")["builds"]
        return commit, built

    _, first = build("one", SUMS.replace("COUNT", "8"))
    _, moved = build("deeper/two", "// A comment.\n" + SUMS.replace("COUNT", "8"))
    commit, spilling = build("one", SUMS.replace("COUNT", "160"))
    assert (moved["code_hash"], moved["kernels"]) == (first["code_hash"], first["kernels"])
    assert spilling["code_hash"] != first["code_hash"]
    (before,), (after,) = first["kernels"], spilling["kernels"]
    assert (before["spills"], before["scratch_bytes"], before["occupancy"]) == (0, 0, 8)
    assert after["spills"] > 30 and after["scratch_bytes"] > 0
    assert (after["occupancy"], after["limiter"]) == (4, "vgprs")

    (database,) = (repo.root / ".flopwatch").glob("*.db")
    assert commit in "".join(line for line in sqlite3.connect(database).iterdump() if "'build'" in line)


@needs_hipcc
def test_dynamic_lds_is_unknown_and_each_failure_is_a_build_with_its_reason(cli, tmp_path):
    write_hip(tmp_path, "lds", LDS)
    write_hip(tmp_path, "broken", "nonsense here")
    write_hip(tmp_path, "older", LDS, archs=["gfx942"])
    builds = by_variant(cli.json("build", "--arch", "gfx950", status=1)["builds"])
    sizes = {kernel["name"]: kernel["lds_bytes"] for kernel in builds["lds"]["kernels"]}
    assert sizes == {"none": 0, "fixed": 1024, "dynamic": None, "both": None}
    assert builds["broken"]["status"] == "build_failed" and "nonsense" in builds["broken"]["reason"]
    assert builds["older"]["status"] == "unsupported"
    assert "unknown" in cli("build", "--arch", "gfx950", "--only", "lds").stdout


@needs_hipcc
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_with_no_gpu_a_stock_entry_raises_and_is_no_fast_kernel(tmp_path):
    script = """
from flopwatch.backends import get_backend
from flopwatch.build import Recipe, build_all
from flopwatch.core.paths import bundled
from flopwatch.variants.discovery import discover
import sys

variant = discover(bundled("kernels"), bundled("kernels").parent).one("rocm", "naive")
(artifact,) = build_all([Recipe.of(variant, "gfx942")], get_backend("rocm")).values()
sys.path.insert(0, str(artifact.path.parent))
__import__("kernel").gemm(None, None, None)
"""
    environment = os.environ | {"LD_PRELOAD": str(find_hipcc().home / "lib/libstdc++.so.6")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stderr.endswith("RuntimeError: finding the GPU failed: hipErrorNoDevice\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build --arch gfx924", "did you mean 'gfx942'"),
        ("build --arch gfx942 --backend cuda", "an arch of the rocm backend"),
        ("check --emulate --arch sm_90", "the emulator has no arch 'sm_90'"),
        ("check --arch gfx942", "add --emulate"),
        ("toolchain install cuda", "only rocm"),
    ],
)
def test_bad_input_names_the_fix(cli, arguments, message):
    assert message in cli.json(*arguments.split(), status=2)["error"]["message"]
