"""Which baselines a run has, and which is the main one."""

import pytest

from tests.support.variants import write_variant

QUICK = ("--shape", "32x48x16", "--budget", "0.01")


def test_only_keeps_the_baselines_and_the_project_chooses_the_main_one(cli, tmp_path):
    write_variant(tmp_path, "mine")
    write_variant(tmp_path, "other")
    code = "import torch\n\ndef gemm(a, b, c, TILE):\n    torch.mm(a, b.T, out=c)\n"
    write_variant(tmp_path, "vendor", code, baseline=True, params={"TILE": [64]})
    write_variant(tmp_path, "vendor-bf16", baseline=True, dtype="bf16")
    write_variant(tmp_path, "vendor-large", baseline=True, multiple_of=[256, 256, 256])
    (tmp_path / "flopwatch.toml").write_text('baseline = ["hipBLASLt (tuned)", "vendor"]\n')
    vendor, mine = cli.json("run", *QUICK, "--only", "mine")["results"]
    assert (vendor["variant"], mine["variant"]) == ("vendor[TILE=64]", "mine")
    assert [each["name"] for each in mine["baselines"]] == ["vendor[TILE=64]", vendor["baseline"]]
    assert (mine["baseline"], mine["ratio"]) == ("vendor[TILE=64]", mine["baselines"][0]["ratio"])
    assert mine["best_ratio"] == min(each["ratio"] for each in mine["baselines"])
    listed = cli("results", "--variant", "mine").stdout
    assert f"{mine['baselines'][1]['ratio']:.3f} of {vendor['baseline']}" in listed

    (tmp_path / "flopwatch.toml").write_text('baseline = "vendor"\nother_baselines = false\n')
    _, mine = cli.json("run", *QUICK, "--only", "mine")["results"]
    assert [each["name"] for each in mine["baselines"]] == ["vendor[TILE=64]"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('baseline = "hipblaslt (tuned)"', "did you mean 'hipBLASLt (tuned)'?"),
        ('baseline = "mine"', "set baseline = true in its variant.toml"),
        ('baseline = "cuBLASLt (tuned)"\ntuned_baseline = false', "needs tuned_baseline = true"),
    ],
)
def test_a_main_baseline_that_cannot_be_had_is_refused(cli, tmp_path, settings, message):
    write_variant(tmp_path, "mine")
    (tmp_path / "flopwatch.toml").write_text(settings)
    assert message in cli("run", *QUICK, status=2).stderr
