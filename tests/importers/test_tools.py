"""Other tools' files: real ones, against the values recorded beside them, and small ones written here."""

import copy
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flopwatch.core.errors import InputError

HIPBLASLT = (
    "[{}]:transA,transB,grouped_gemm,batch_count,m,n,k,a_type,d_type,hipblaslt-Gflops,us\n    T,N,0,1,{}\n"
)
GOOGLE = {
    "context": {"date": "2025-01-01T00:00:00+00:00", "host_name": "box", "num_cpus": 8},
    "benchmarks": [
        *(
            {
                "name": "copy/n:64/real_time",
                "real_time": t,
                "time_unit": "us",
                "bytes_per_second": 6e3 / t * 1e6,
            }
            for t in (1, 9, 2)
        ),
        {
            "name": "x",
            "run_name": "copy/n:64/real_time",
            "run_type": "aggregate",
            "aggregate_name": "stddev",
            "real_time": 4,
        },
        {"name": "broken", "error_occurred": True, "error_message": "no device"},
    ],
}
PYTEST = {
    "machine_info": {"machine": "x86_64", "cpu": {"brand_raw": "Some CPU"}},
    "commit_info": {"id": "unversioned"},
    "benchmarks": [
        {
            "name": "test_mm[64]",
            "params": {"n": 64},
            "extra_info": {"flops": 2e9},
            "stats": {"median": 0.001, "data": [0.001]},
        }
    ],
}
NVBENCH = {
    "meta": {"version": {"nvbench": {"string": "0.1.0"}}},
    "devices": [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}],
    "benchmarks": [
        {
            "name": "fill",
            "states": [
                {
                    "device": 0,
                    "axis_values": [{"name": "N", "value": "8"}],
                    "summaries": [
                        {"tag": "nv/cold/time/gpu/mean", "data": [{"name": "value", "value": "0.5"}]}
                    ],
                }
            ],
        }
    ],
}
HIPKITTENS = {"1000": {"avg_time": 2.0, "tflops": 1.0, "avg_time_pytorch": 1.0, "tflops_pytorch": 2.0}}


@pytest.fixture
def sample(shared):
    folder = shared / "data" / "samples"
    expected = json.loads((folder / "expected.json").read_text())
    return lambda name: (folder / name, expected[name])


@pytest.mark.parametrize(
    "name",
    [
        "readme_verify",
        "readme_freq",
        "readme_freq_all",
        "gfx950_tuning_file_v26.3",
        "gfx950_tuning_file_v26.5",
    ],
)
def test_hipblaslt_bench(read, sample, name):
    path, expected = sample(f"hipblaslt-bench/{name}.txt")
    found = read(path, device="MI355X")
    assert (len({view.id for view in found.views}), found.rejected) == (expected["results"], [])
    for view, row in ((found.views[0], "first"), (max(found.views, key=lambda v: v.tflops), "fastest")):
        assert view.shape == {name: expected[row][name] for name in "mnk"}
        assert view.tflops == pytest.approx(expected[row]["tflops_reported"], rel=1e-4)
        assert view.time_s == pytest.approx(expected[row]["us"] / 1e6)


def test_hipblaslt_bench_of_the_oldest_form_names_only_an_architecture(read, sample):
    path, expected = sample("hipblaslt-bench/gfx942_v600_stdout.txt")
    (view,) = read(path).views
    assert (view.device, view.dtype) == ("gfx942", "fp16")
    assert view.tflops == pytest.approx(expected["tflops_reported"], rel=1e-4)


def test_hipblaslt_bench_keeps_the_fastest_solution_and_names_a_short_row(read):
    rows = [
        "8192,8192,8192,f8_r,bf16_r,3e+06,366.5",
        "8192,8192,8192,f8_r,bf16_r,3.2733e+06,335.9",
        "8192,8192,8192,f8_r,bf16_r,1e+06,1099",
        "8192,8192",
    ]
    found = read("".join(HIPBLASLT.format(*pair) for pair in enumerate(rows)), device="MI355X")
    assert [view.tflops for view in found.views] == [pytest.approx(3273.3, rel=1e-4)]
    assert found.rejected == [(8, "the row has 6 cells and the header 11")]


@pytest.mark.parametrize(
    ("device", "dtype", "baseline"),
    [("MI325X", "bf16", "PyTorch"), ("MI355X", "bf16", "PyTorch"), ("MI355X", "fp8", "hipBLASLt")],
)
def test_hipkittens(read, sample, device, dtype, baseline):
    path, expected = sample(f"results/hipkittens_{device.lower()}_{dtype}_gemm.json")
    views = read(path).views
    assert {(view.device, view.dtype, view.baseline) for view in views} == {(device, dtype, baseline)}
    reported = {size: row["tflops_reported"] for size, row in expected["sizes"].items()}
    assert {str(view.shape["k"]): view.tflops for view in views} == pytest.approx(reported)


def test_hipkittens_keys_that_are_not_sizes(read, sample):
    path, expected = sample("results/hipkittens_grid_micro.json")
    found = read(path, device="MI355X")
    assert (found.views, len(found.rejected)) == ([], 5)
    assert all("size 8192" in reason and line for line, reason in found.rejected)
    views = read(path, device="MI355X", shape=dict.fromkeys("mnk", 8192)).views
    assert [view.variant for view in views] == [f"hipkittens[key={key}]" for key in expected["keys"]]


@pytest.mark.parametrize("name", ["pytest-benchmark", "pytest-benchmark_several_units"])
def test_pytest_benchmark(read, sample, name):
    path, expected = sample(f"results/{name}.json")
    views = read(path).views
    assert {view.variant: view.time_s for view in views} == {
        k: v["median"] for k, v in expected["benchmarks"].items()
    }
    assert all(view.dirty and view.commit and view.tflops is None for view in views)


def test_google_benchmark(read, sample):
    path, expected = sample("results/google-benchmark.json")
    assert {view.variant: view.time_s * 1e9 for view in read(path).views} == pytest.approx(
        expected["real_time_ns"]
    )


def test_nvbench(read, sample):
    path, expected = sample("results/nvbench.json")
    views = read(path).views
    for name, facts in expected.items():
        ran = [view for view in views if view.variant == name and view.status == "ok"]
        assert len(ran) == facts["states"] - facts["skipped"]
        assert ran[0].time_s == facts["its_cold_gpu_mean_s"]
    assert len({view.id for view in views}) == sum(facts["states"] for facts in expected.values())


def test_repetitions_parameters_and_work(read):
    copy_, broken = read(json.dumps(GOOGLE)).views
    assert (copy_.shape, copy_.time_s, copy_.gbps) == ({"n": 64}, 2e-6, pytest.approx(3))
    assert (broken.status, broken.reason, broken.time_s) == ("crashed", "no device", None)
    (view,) = read(json.dumps(PYTEST)).views
    assert (view.variant, view.shape, view.tflops, view.commit) == ("test_mm", {"n": 64}, 2, None)
    (view,) = read(json.dumps(NVBENCH)).views
    assert (view.device, view.shape, view.time_s) == ("H100", {"N": 8}, 0.5)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


ODD = [None, True, -1, 0, 1e308, 5e-324, 10**400, float("nan"), "", "\ud800", [], [[]], {}, {"a": {}}]


@given(st.sampled_from([GOOGLE, PYTEST, NVBENCH, HIPKITTENS]), st.integers(0, 999), st.sampled_from(ODD))
@settings(max_examples=600, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_value_in_any_place_gives_results_or_a_reason(read, document, index, value):
    document = copy.deepcopy(document)
    spots = list(places(document))
    holder, key = spots[index % len(spots)]
    holder[key] = value
    try:
        found = read(json.dumps(document), device="MI325X")
    except InputError as error:
        assert error.message
    else:
        assert all(view.status != "ok" or view.time_s or view.rate for view in found.views)
