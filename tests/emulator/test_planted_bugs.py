"""Each bug is planted in a copy of a stock rung, by changing a few characters."""

import shutil

from flopwatch.core.paths import bundled
from tests.support.rocm import by_variant, needs_hipcc

# The rung, the file to change, the change, and what the reason must say.
BUGS = {
    "no barrier before reading": (
        *("swizzled", "loops.h", "__syncthreads();\n    B::multiply", "B::multiply"),
        "a race on byte",
    ),
    "no barrier after reading": ("swizzled", "loops.h", "__syncthreads();\n  }", "}", "a race on byte"),
    "a barrier with no wait for the writes": (
        *("swizzled", "loops.h", "__syncthreads();\n    B::multiply", "barrier();\n    B::multiply"),
        "a race on byte",
    ),
    "no wait for a direct load": (
        "direct",
        "loops.h",
        "wait_for_loads();",
        "",
        "has waited for its direct load",
    ),
    "a load into a stage that the trailing waves still read": (
        *("pingpong", "pingpong.h", "(next, k + B::kK)", "(now, k + B::kK)"),
        "of even in LDS",
    ),
    "a wrong lane layout": (
        *("swizzled", "tile.h", "mfma(b.fragments[j], a.fragments[i]", "mfma(a.fragments[i], b.fragments[j]"),
        "elements of c",
    ),
    "a dropped K step": (
        "swizzled",
        "loops.h",
        "k < depth; k +=",
        "k + B::kK < depth; k +=",
        "elements of c",
    ),
    "a read past a": ("swizzled", "loops.h", "k < depth; k +=", "k <= depth; k +=", "of argument "),
    "an unused direct load past a": (
        "direct",
        "loops.h",
        "if (k + B::kK < depth) ",
        "",
        "out of bounds: thread",
    ),
    "a write past c": (
        "swizzled",
        "tile.h",
        "from(16 * i, 16 * j)",
        "from(16 * i + 1, 16 * j)",
        "of argument 3",
    ),
    "a read past LDS": (
        "swizzled",
        "tile.h",
        "(16 * i, row,",
        "(16 * i + 16, row,",
        "of stage in LDS, which has",
    ),
    "LDS that is never written": ("swizzled", "block.h", "b.store(stage.b);", "", "elements of c"),
}


@needs_hipcc
def test_each_planted_bug_is_caught_and_named(cli, tmp_path):
    for name, (rung, file, old, new, _) in BUGS.items():
        folder = tmp_path / "kernels" / name
        shutil.copytree(bundled("kernels") / "include/rocm", folder / "include/rocm")
        shutil.copytree(bundled("kernels") / "rocm" / rung, folder / "rocm" / name)
        manifest = folder / "rocm" / name / "variant.toml"
        manifest.write_text(manifest.read_text().partition("[[variant]]\nname")[0])
        (changed,) = folder.rglob(file)
        assert changed.read_text().count(old) == 1, name
        changed.write_text(changed.read_text().replace(old, new))
    answer = cli.json("check", "--emulate", "--arch", "gfx950", "--shape", 256, status=1)
    results = by_variant(answer["results"])
    assert {name: result["status"] for name, result in results.items()} == dict.fromkeys(BUGS, "wrong")
    assert {name: r["reason"] for name, r in results.items() if BUGS[name][-1] not in r["reason"]} == {}
    assert "in kernel.hip:" in results["a write past c"]["reason"]
