"""Real files of the outside tools, against the values that plain parsing gives for them."""

import json
from collections import Counter, defaultdict
from statistics import fmean

import pytest

from flopwatch.analysis.counters import amd
from flopwatch.analysis.counters.dispatch import FileInfo
from flopwatch.analysis.counters.hardware import named
from flopwatch.analysis.counters.launch_means import LaunchMeans
from flopwatch.analysis.counters.metrics import derive
from flopwatch.core.errors import InputError
from flopwatch.importers.profilers import read_dispatches
from flopwatch.importers.profilers.console import read_console
from flopwatch.importers.profilers.summary import summarise


@pytest.fixture(scope="module")
def samples(shared):
    folder = shared / "data/samples"
    expected = json.loads((folder / "expected.json").read_text())

    def matching(pattern, count):
        found = [(path, expected[str(path.relative_to(folder))]) for path in sorted(folder.glob(pattern))]
        assert len(found) == count
        return found

    return matching


def kernels_of(*paths, arch=None):
    return {kernel.name: kernel for kernel in summarise(paths, arch).kernels()}


def dispatches_of(path):
    by_name = defaultdict(list)
    for dispatch in read_dispatches(path, FileInfo()):
        by_name[dispatch.kernel].append(dispatch)
    return by_name


def test_counter_collections_of_every_layout(samples):
    for path, expected in samples("rocprofv3/*counter_collection.csv", 8):
        by_name, kernels = dispatches_of(path), summarise([path]).kernels()
        assert len(by_name) == expected["distinct_kernel_names"]
        assert sum(kernel.dispatches for kernel in kernels) == expected["dispatches"]
        assert all(kernel.valid for kernel in kernels)
        for counter, total in expected["counter_sums"].items():
            assert sum(d.counters[counter] for each in by_name.values() for d in each) == pytest.approx(total)
        for name, values in expected["kernels"].items():
            (kernel,) = [kernel for kernel in kernels if kernel.name == name]
            assert kernel.dispatches == values["dispatches"]
            assert kernel.launch.reported_vgprs == values["VGPR_Count"]
            assert kernel.launch.static_lds_bytes == values["LDS_Block_Size"]
            if kernel.note:
                assert fmean(d.duration_ns for d in by_name[name]) == pytest.approx(
                    values["mean_duration_ns"]
                )
            else:
                assert kernel.counters == pytest.approx(values["counter_means"])
                assert kernel.metrics["duration_ns"] == pytest.approx(values.get("mean_duration_ns"))


def test_kernel_traces_of_every_layout(samples):
    for path, expected in samples("rocprofv3/*kernel_trace.csv", 3):
        found = {
            name: {"dispatches": k.dispatches, "total_ns": round(k.dispatches * k.metrics["duration_ns"])}
            for name, k in kernels_of(path).items()
        }
        assert found == expected["kernels"]
        assert not any(kernel.counters for kernel in kernels_of(path).values())


def test_agents_are_told_by_pci_id(samples):
    for path, expected in samples("rocprofv3/*agent_info.csv", 3):
        source, gpu = FileInfo(), expected["first_gpu"]
        assert not list(read_dispatches(path, source))
        assert len(source.agents) == expected["gpu_agents"]
        found = source.agents[gpu["Logical_Node_Id"]]
        assert (found.name, found.arch) == (expected["model"], gpu["Name"])
        assert [found.units, found.chiplets, found.max_clock_mhz] == [
            int(gpu[key]) for key in ("Cu_Count", "Num_Xcc", "Max_Engine_Clk_Fcompute")
        ]


def test_the_agents_beside_a_file_are_found(samples):
    ((path, _),) = samples("rocprofv3/mi355x_lds_counter_collection.csv", 1)
    assert summarise([path]).device.name == "MI355X"
    with pytest.raises(InputError, match="come from gfx950"):
        summarise([path], "gfx942")


def test_sysinfo(samples):
    for path, expected in samples("rocprof-compute/*sysinfo.csv", 2):
        device = summarise([path]).device
        assert (device.arch, device.units, device.chiplets) == (
            expected["gpu_arch"],
            int(expected["cu_per_gpu"]),
            int(expected["num_xcd"]),
        )


def test_the_second_dispatch_of_rocprof_computes_files(samples):
    for path, expected in samples("rocprof-compute/*vcopy*.csv", 3):
        values = expected.get("second_dispatch") or expected["dispatch_2"]
        dispatches, launch_means = list(read_dispatches(path, FileInfo())), LaunchMeans()
        second = sorted({dispatch.number for dispatch in dispatches})[1]
        for dispatch in dispatches:
            if dispatch.number == second:
                launch_means.add(dispatch)
        found = derive(launch_means, "rocprof-compute", named("gfx942"))
        aliases = {"vl1_hit_pct": "l1_hit_pct", "read_bytes_gfx942_formula": "read_bytes"}
        aliases["true_bytes_each_way"] = "write_bytes"
        for name, value in values.items():
            assert (found.metrics | found.counters)[aliases.get(name, name)] == pytest.approx(value), name
        (kernel,) = kernels_of(path).values()
        assert kernel.valid and kernel.dispatches == expected["dispatches"]
        assert kernel.name == expected.get("kernel", kernel.name)
        assert len(kernel.counters) == expected.get("distinct_counters", len(kernel.counters))
        assert all(name.partition("_")[0].isupper() and "Index" not in name for name in kernel.counters)


@pytest.mark.parametrize("arch", [None, "gfx950"])
def test_half_the_read_traffic_of_gfx950_is_never_reported(samples, arch):
    ((path, _),) = samples("rocprof-compute/mi350_vcopy*", 1)
    (kernel,) = kernels_of(path, arch=arch).values()
    assert kernel.metrics["read_bytes"] is None and kernel.withheld["read_bytes"]
    assert kernel.metrics["write_bytes"] == 8 << 20


@pytest.mark.parametrize("arch", [None, "gfx942"])
def test_mi300x_reads_its_8_mib_and_its_overshot_cycles_are_withheld(samples, arch):
    for path, _ in samples("rocprof-compute/mi300x_vcopy*", 2):
        (kernel,) = kernels_of(path, arch=arch).values()
        assert kernel.metrics["read_bytes"] == pytest.approx(8.4e6, rel=0.01)
        assert kernel.metrics["clock_ghz"] is kernel.metrics["occupancy_pct"] is None


def test_legacy_rocprof(samples):
    for path, expected in samples("rocprof-legacy/*.csv", 3):
        dispatches = list(read_dispatches(path, FileInfo()))
        assert len(dispatches) == expected["dispatches"]
        assert len(kernels_of(path)) == expected["distinct_kernel_names"]
        assert dispatches[0].kernel == expected["first_kernel"]
        assert sum(d.counters.get("SQ_WAVES", 0) for d in dispatches) == expected.get("SQ_WAVES_sum", 0)
        unusable = sum(dispatch.duration_ns is None for dispatch in dispatches)
        assert unusable == expected.get("rows_with_BeginNs_before_DispatchNs", 0)
        assert unusable or dispatches[0].duration_ns == expected["first_duration_ns"]


def test_json(samples):
    ((path, expected),) = samples("rocprofv3/*.json", 1)
    for prefix, count, total in (
        ("", "dispatches", "total_ns"),
        ("Cijk", "Cijk_dispatches", "Cijk_total_ns"),
    ):
        found = [d for name, each in dispatches_of(path).items() if name.startswith(prefix) for d in each]
        assert (len(found), sum(d.duration_ns for d in found)) == (expected[count], expected[total])
    assert summarise([path]).device.name in expected["product_name"]


def test_nsight_compute(samples):
    ((path, expected),) = samples("results/nsight-compute.csv", 1)
    kernel = kernels_of(path)[expected["kernel"]]
    assert kernel.dispatches == expected["launches"]
    for name, (value, _) in expected["metrics"].items():
        assert kernel.counters[name] == float(value)
    assert kernel.metrics["clock_ghz"] == pytest.approx(1.2395, abs=1e-4)
    assert (kernel.metrics["occupancy_pct"], kernel.metrics["workgroups"]) == (15.53, 288)


def test_console_output(samples):
    for path, expected in samples("rocprofv3/stderr*", 2):
        console = read_console(path.read_text())
        assert console.result_files == expected["result_files"] and not console.errors
        assert Counter(console.dropped_counters) == Counter(expected.get("counters_dropped", []))
        with pytest.raises(InputError, match="console output: read workloads/"):
            summarise([path])


@pytest.mark.parametrize(("pattern", "arch"), [("mi300x_vcopy_rocpd*", "gfx942"), ("mi350_vcopy*", "gfx950")])
def test_the_counters_that_are_asked_for_exist_on_real_cards(samples, pattern, arch):
    ((path, _),) = samples(f"rocprof-compute/{pattern}", 1)
    (kernel,) = kernels_of(path).values()
    asked = {name for names in amd.counter_sets(arch).values() for name in names}
    # The gfx950 sample predates AMD's use of these two.
    assert asked - set(kernel.counters) <= {"TCC_EA0_RDREQ_128B_sum", "TCC_EA0_RDREQ_64B_sum"}
