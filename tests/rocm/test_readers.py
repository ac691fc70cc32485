"""What ROCm's programs print, from real samples where there are any."""

import json

import pytest

from flopwatch.backends import get_backend
from flopwatch.backends.rocm import hipblaslt, topology
from flopwatch.backends.rocm.remarks import read_remarks
from flopwatch.backends.rocm.telemetry import AmdSmi, read_gpus, read_metrics
from flopwatch.hardware.occupancy import occupancy
from tests.rocm.machine import throttle_sections


@pytest.mark.parametrize("name", ["gfx942_remarks", "gfx950_hipkittens_remarks", "multi_kernel_remarks"])
def test_remarks_are_read_and_our_occupancy_is_the_compilers(shared, name):
    samples = shared / "data/samples"
    expected = json.loads((samples / "expected.json").read_text())
    expected = expected.get("files", expected)[f"hipcc/{name}.txt"]["kernels"]
    kernels = read_remarks((samples / f"hipcc/{name}.txt").read_text())
    assert [(k.name, k.vgprs, k.sgprs, k.occupancy, k.spills) for k in kernels] == [
        (e["Function Name"], e["VGPRs"], e.get("SGPRs") or e["TotalSGPRs"], e["Occupancy [waves/SIMD]"], 0)
        for e in expected
    ]
    for kernel in kernels:
        assert occupancy("gfx942", vgprs=kernel.vgprs, sgprs=kernel.sgprs).waves == kernel.occupancy


def test_each_form_of_amd_smis_json_gives_the_same_reading(shared):
    listed = (shared / "data/samples/smi/amd-smi_6.1_metric_power.json").read_text()
    (gpu,) = json.loads(listed)
    forms = [
        listed,
        f'{{"gpu_data": {listed}}}',
        f"WARNING: [user] is missing groups\n{listed}\n",
        json.dumps([gpu | {"usage": "N/A", "clock": "N/A", "throttle": {"ppt_accumulated": "N/A"}}]),
    ]
    assert [read_metrics(read_gpus(form)[0], {}).values for form in forms] == [{"power_w": 10}] * 4


@pytest.mark.parametrize("text", ["", "Segmentation fault", '{"gpu_data": "N/A"}', '[{"gpu": 0', "[1]"])
def test_what_is_not_a_list_of_gpus_is_none(text):
    assert read_gpus(text) == []


def test_throttling_is_reckoned_between_two_readings(shared):
    lifetime = throttle_sections(shared)[0]
    reading = read_metrics({"throttle": lifetime}, {"throttle": dict.fromkeys(lifetime, 0)})
    assert reading.values == {"power_capped_share": pytest.approx(0.15374491564826485)}
    assert reading.counters == {"thermal_throttle": 2190}
    assert read_metrics({"throttle": dict.fromkeys(lifetime, 0)}, {"throttle": lifetime}).values == {}


def test_the_clock_is_the_chiplets_mean_and_an_idle_gpu_gives_none():
    clock = {"gfx_0": {"clk": {"value": 2000}}, "gfx_1": {"clk": {"value": 1900}}, "gfx_2": {"clk": "N/A"}}
    assert read_metrics({"clock": clock, "usage": {"gfx_activity": {"value": 99}}}, {}).values == {
        "clock_mhz": 1950
    }
    assert read_metrics({"clock": clock, "usage": {"gfx_activity": {"value": 0}}}, {}).values == {}


def test_an_amd_smi_that_does_not_run_gives_no_reading(tmp_path):
    assert AmdSmi(str(tmp_path / "amd-smi"), "0000:75:00").read().values == {}


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        ({"ROCR_VISIBLE_DEVICES": "3"}, None),
        ({"ROCR_VISIBLE_DEVICES": "3", "HIP_VISIBLE_DEVICES": "0"}, None),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": ""}, None),
        ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}, "unset HIP_VISIBLE_DEVICES"),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "2,3"}, "unset CUDA_VISIBLE_DEVICES"),
        ({"HIP_VISIBLE_DEVICES": "-1"}, "HIP_VISIBLE_DEVICES=-1 hides every GPU"),
    ],
)
def test_masks_that_hide_every_gpu_are_named(monkeypatch, masks, cause):
    monkeypatch.setattr("os.environ", masks)
    assert cause in topology.hidden_by() if cause else topology.hidden_by() is None


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            "HW Exception by GPU node-2 (Agent handle: 0x55) reason :GPU Hang\n",
            "the driver reset the GPU: GPU Hang",
        ),
        ("Queue 0x7f aborting with error : HSA_STATUS_ERROR_EXCEPTION: x", "with HSA_STATUS_ERROR_EXCEPTION"),
    ],
)
def test_the_runtimes_last_words_are_the_cause_of_a_crash(output, cause):
    assert get_backend("rocm").explain_crash(output).endswith(cause)
    assert get_backend("rocm").explain_crash("Segmentation fault") is None


def test_only_a_logged_call_that_did_not_fail_is_hipblaslts():
    old = "hipblaslt-bench --api_method c -m 8  -n 8"
    assert hipblaslt.read_log(old, "") == (
        "hipBLASLt",
        {"command": "hipblaslt-bench --api_method c -m 8 -n 8"},
    )
    assert hipblaslt.read_log(f"{old} --solution_index -2105 --iters 0", "")[1]["solution"] == "-2105"
    assert hipblaslt.read_log(old, f"{hipblaslt.FALLBACK} cublas instead.")[0] == "rocBLAS"
    assert hipblaslt.read_log("", "")[0] == "rocBLAS"
