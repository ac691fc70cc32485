"""Every stock rung, through the real compiler and through the emulator."""

import re
import subprocess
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
DIRECT = {name for name in NAMES if name.startswith(("direct", "chiplet", "pingpong"))}
UNSWIZZLED = {"naive", "tiled", "mfma", "vectorised"}


@pytest.mark.parametrize("arch", ARCHS)
def test_every_rung_compiles_to_its_technique_and_none_spills(cli, arch):
    answer = cli.json("build", "--kernels", KERNELS, "--arch", arch)
    kernels = {name: build["kernels"][0] for name, build in by_variant(answer["builds"]).items()}
    assert set(kernels) == NAMES
    assert {(kernel["spills"], kernel["scratch_bytes"]) for kernel in kernels.values()} == {(0, 0)}

    def having(kind):
        return {name for name, kernel in kernels.items() if kind in kernel["instructions"]}

    assert having("mfma") == NAMES - {"naive", "tiled"}
    assert having("lds_write_b128") == {"vectorised", "swizzled", "double-buffered"}
    assert having("direct_to_lds") == DIRECT
    assert not having("direct_to_lds") & having("global_load")
    for name in ("pingpong", "pingpong-fp16", "pingpong-fp8"):
        top = kernels[name]
        assert (top["occupancy"], top["threads"]) == (2, 512)
        # Two steps a turn: each waits once for its loads and once a slice for LDS. The compiler added none.
        assert top["instructions"]["wait"] == 2 + top["instructions"]["barrier"] // 2

    for record in read(Path(answer["run_files"][0]), pytest.fail):
        if record.record == "build":
            (ours,), (theirs,) = record.kernels, read_remarks(record.log)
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
