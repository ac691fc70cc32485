"""What `benchmarks/crippled_kernels.py` and a sweep with counters recorded on an H100."""

import re
from pathlib import Path

import pytest

from flopwatch.analysis.counters.dispatch import NCU, FileInfo, join
from flopwatch.analysis.counters.explain import explain
from flopwatch.analysis.counters.hardware import named
from flopwatch.analysis.counters.launch_means import LaunchMeans
from flopwatch.analysis.counters.metrics import derive
from flopwatch.core import runfile
from flopwatch.core.paths import bundled
from flopwatch.core.records import Profile, Result
from flopwatch.counters.launch_plan import LaunchPlan, pick_launches
from flopwatch.importers.profilers import read_dispatches
from flopwatch.store import open_store
from flopwatch.store.queries.detail import get_result

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUN_FILES = [FIXTURES / "h100-crippled.jsonl.gz", bundled("examples") / "h100-sweep.jsonl.gz"]


@pytest.fixture(scope="module")
def explanations(tmp_path_factory):
    """Of each variant that has counters."""
    records = [record for path in RUN_FILES for record in runfile.read(path, pytest.fail)]
    profiled = {record.result for record in records if isinstance(record, Profile)}
    with open_store(f"sqlite:///{tmp_path_factory.mktemp('h100')}/results.db") as store:
        store.add(records)
        with store.read() as connection:
            return {
                record.variant: explain(get_result(connection, record.id))
                for record in records
                if isinstance(record, Result) and record.id in profiled
            }


def test_the_profilers_own_file_gives_each_launchs_metrics():
    plan = LaunchPlan(None, 0, (None,) * 6, cold=True, repeats=1, starts_profiler=True)
    launches = pick_launches(read_dispatches(FIXTURES / "h100-crippled-ncu.csv.gz", FileInfo()), plan)

    def metrics(launch):
        launch_means = LaunchMeans()
        launch_means.add(join(launch[0]))
        return derive(launch_means, NCU, named("H100"), len(launch[0])).metrics

    unswizzled, library, spilling, scattered, few, _ = map(metrics, launches)
    assert unswizzled["mfma_flops"] == library["mfma_flops"] == 2 * 4096**3
    # Eight rows in the same banks take eight turns.
    assert 6.5 < unswizzled["lds_conflicts_per_access"] <= 7.1 and library["lds_conflicts_per_access"] < 0.05
    assert spilling["scratch_traffic_pct"] > 50 and unswizzled["scratch_traffic_pct"] == 0
    # Two bytes of each sector of 32.
    assert scattered["coalescing_pct"] == pytest.approx(100 / 16, abs=0.5)
    assert (few["workgroups"], few["busy_units_pct"]) == (32, pytest.approx(100 * 32 / 132, abs=1))


@pytest.mark.parametrize(
    ("cause", "sound"),
    [
        ("bank_conflicts", "tensor-core"),
        ("uncoalesced_loads", "tiled"),
        ("spills", "tensor-core"),
        ("too_few_tiles", "tensor-core"),
    ],
)
def test_a_crippled_kernels_fault_is_named_first_and_not_at_all_for_its_sound_twin(
    explanations, cause, sound
):
    first = explanations[cause].limits[0]
    assert first.cause == cause
    assert explanations[cause].summary.endswith(f"loses most to cuBLASLt on: {first.title}.")
    assert cause not in [limit.cause for limit in explanations[sound].limits]


@pytest.mark.parametrize("rung", ["wgmma", "specialised", "persistent"])
def test_a_rung_that_waits_for_tma_is_sent_to_the_rung_that_ends_the_wait(explanations, rung):
    explanation = explanations[rung]
    assert explanation.summary.endswith("Likely limit: Math. It loses most to cuBLASLt on: Global loads.")
    causes = {(limit.cause, limit.rung) for limit in explanation.limits}
    assert ("global_loads", "multicast") in causes and "uncoalesced_loads" not in dict(causes)


def test_a_rung_that_matches_the_library_has_no_loss_to_explain(explanations):
    assert explanations["multicast"].summary.endswith("Likely limit: Math.")
    assert "multicast" not in [limit.rung for limit in explanations["multicast"].limits]


def test_half_idle_tensor_cores_are_no_limit_and_an_h100_is_explained_in_nvidias_words(explanations):
    explanation = explanations["tensor-core"]
    assert (explanation.limits[0].title, explanation.limits[0].rung) == (
        "Shared memory to registers",
        "wgmma",
    )
    assert not any(limit.cause == "math" or limit.rung == "tensor-core" for limit in explanation.limits)
    texts = [
        explanation.summary,
        *explanation.notes,
        *(row.label + row.reading for row in explanation.metrics),
    ]
    texts += [f"{limit.remedy} {limit.evidence}" for limit in explanation.limits]
    assert re.findall("LDS|VGPR|vgpr|MFMA|CUs|SIMD|chiplet|[Ww]ave|[Ww]orkgroup", " ".join(texts)) == []


def test_occupancy_is_only_a_bound_where_the_launch_sizes_lds(explanations):
    assert "at most 3 warps" in explanations["overlapped"].notes[0]
    assert "at most" not in explanations["tiled"].notes[0]
