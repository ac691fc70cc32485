import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flopwatch.analysis.counters import amd, nvidia
from flopwatch.analysis.counters.catalogue import METRICS
from flopwatch.analysis.counters.dispatch import Dispatch, LaunchConfig, join
from flopwatch.analysis.counters.hardware import named, of_spec
from flopwatch.analysis.counters.launch_means import LaunchMeans
from flopwatch.analysis.counters.metrics import derive
from flopwatch.hardware.devices import SPECS
from tests.support.counters import LIBRARY, LIBRARY_NS


def derived(*dispatches, card="MI325X", duration_ns=LIBRARY_NS, tool="rocprofv3"):
    launch_means = LaunchMeans()
    for counters in dispatches:
        launch_means.add(
            Dispatch("gemm", 1, duration_ns=duration_ns, launch=LaunchConfig(304, 256), counters=counters)
        )
    return derive(launch_means, tool, named(card) if isinstance(card, str) else card)


def test_the_published_counts_of_the_library_on_an_mi325x():
    metrics = derived(LIBRARY).metrics
    assert metrics["mfma_util_pct"] == pytest.approx(84.5, abs=0.05)
    assert metrics["occupancy_pct"] == pytest.approx(12.1, abs=0.05)
    assert metrics["clock_ghz"] == pytest.approx(1.74, abs=0.005)
    assert metrics["compute_pct"] == pytest.approx(100 * 914.05 / 1307.4, abs=0.05)


def test_the_published_counts_of_a_custom_kernel():
    counts = {"SQ_INSTS_MFMA": 134_217_728, "SQ_INSTS_VALU": 221_560_832, "SQ_WAVES": 16_384}
    metrics = derived(counts | {"SQ_INSTS_VALU_MFMA_MOPS_BF16": 2**31}).metrics
    assert metrics["mfma_flops"] == 2 * 8192**3
    assert (metrics["mfma_flops_per_wave"], metrics["valu_insts_per_wave"]) == (2**26, 5331)


def test_a_partition_has_fewer_chiplets_and_cus():
    eighth = {name: value / 8 for name, value in LIBRARY.items()}
    metrics = derived(eighth, card=of_spec(SPECS["MI325X"], 38)).metrics
    assert metrics == pytest.approx(derived(LIBRARY).metrics | {"mfma_flops": metrics["mfma_flops"]})


@pytest.mark.parametrize(
    ("card", "counters", "read_bytes"),
    [
        (
            "gfx950",
            {"TCC_EA0_RDREQ_128B_sum": 100, "TCC_EA0_RDREQ_64B_sum": 10, "TCC_EA0_RDREQ_32B_sum": 1},
            13472,
        ),
        ("gfx942", {"TCC_BUBBLE": 100, "TCC_EA0_RDREQ": 111, "TCC_EA0_RDREQ_32B": 1}, 13472),
        ("gfx942", {"FETCH_SIZE": 8}, 8192),
        ("gfx950", {"FETCH_SIZE": 8}, None),
        (None, {"FETCH_SIZE": 8}, None),
    ],
)
def test_read_bytes_follow_the_architecture(card, counters, read_bytes):
    assert derived(counters, card=card).metrics["read_bytes"] == read_bytes


@pytest.mark.parametrize(
    ("counters", "metric", "reason"),
    [
        ({"SQ_LDS_BANK_CONFLICT": 60, "SQ_INSTS_LDS": 1}, "lds_conflicts_per_access", "IDX_ACTIVE was not"),
        ({"SQ_LDS_BANK_CONFLICT": 0, "SQ_LDS_IDX_ACTIVE": 0}, "lds_conflicts_per_access", "no LDS access"),
        ({"SQ_LDS_BANK_CONFLICT": 9, "SQ_LDS_IDX_ACTIVE": 5}, "lds_conflicts_per_access", "not under"),
        (LIBRARY | {"GRBM_GUI_ACTIVE": 4e7}, "mfma_util_pct", "4.11 GHz on a 2.1 GHz part"),
        (LIBRARY | {"GRBM_GUI_ACTIVE": 1e6}, "mfma_util_pct", "disagree"),
        ({"SQ_INSTS_VALU_MFMA_MOPS_F16": 0, "SQ_INSTS_MFMA": 5}, "mfma_flops", "on a type"),
    ],
)
def test_a_missing_or_implausible_input_gives_no_value_and_a_reason(counters, metric, reason):
    found = derived(counters)
    assert found.fault is None and found.metrics[metric] is None
    assert reason in found.withheld[metric]


@pytest.mark.parametrize(
    "broken",
    [
        {"SQ_WAVES": 0},
        {"SQ_WAVES": 152},
        {"GRBM_GUI_ACTIVE": 0},
        {"TCC_MISS_sum": -1},
        {"TCC_MISS_sum": 2.0**64},
        {"TCC_MISS_sum": math.nan},
    ],
)
def test_one_broken_dispatch_among_good_ones_leaves_no_metric(broken):
    good = LIBRARY | {"SQ_WAVES": 1216, "TCC_HIT_sum": 3, "TCC_MISS_sum": 1}
    assert derived(good).fault is None
    found = derived(good, good | broken, good)
    assert next(iter(broken)) in found.fault
    assert set(found.metrics.values()) == {None}


def test_zeros_in_several_blocks_are_not_an_improvement():
    assert derived({"SQ_LDS_BANK_CONFLICT": 0, "TCC_MISS_sum": 0}).fault


def test_the_clock_takes_cycles_and_time_from_the_same_pass():
    launch_means = LaunchMeans()
    launch_means.add(Dispatch("gemm", 1, duration_ns=1000, counters={"GRBM_GUI_ACTIVE": 16000}))
    launch_means.add(Dispatch("gemm", 1, duration_ns=9000, counters={"TCC_HIT_sum": 1}))
    assert derive(launch_means, "rocprofv3", named("gfx942")).metrics["clock_ghz"] == 2


def test_joining_kernels_adds_counts_and_weights_rates():
    short = Dispatch("a", 1, duration_ns=1, counters={"x__y.sum": 1, "MfmaUtil": 0, "launch__grid_size": 9})
    long = Dispatch("b", 2, duration_ns=3, counters={"x__y.sum": 2, "MfmaUtil": 80, "launch__grid_size": 5})
    assert join([short, long]).counters == {"x__y.sum": 3, "MfmaUtil": 60, "launch__grid_size": 5}


@pytest.mark.parametrize(("vendor", "tool", "card"), [(amd, "rocprofv3", "MI355X"), (nvidia, "ncu", "H100")])
@given(data=st.data())
def test_any_counts_give_each_metric_a_sane_value_or_a_reason(vendor, tool, card, data):
    names = [name for names in vendor.counter_sets("gfx950").values() for name in names]
    names += ["GRBM_GUI_ACTIVE", *nvidia.ALWAYS]
    counters = {name: data.draw(st.integers(0, 10**7) | st.floats(0, 1e17)) for name in names}
    found = derived(counters, card=card, tool=tool)
    assert list(found.metrics) == list(METRICS)
    for name, value in found.metrics.items():
        assert name in found.withheld if value is None else 0 <= value < math.inf
