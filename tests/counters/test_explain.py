import pytest
from fastapi.testclient import TestClient

from flopwatch.analysis.counters import remedies
from flopwatch.analysis.counters.catalogue import METRICS
from flopwatch.analysis.counters.explain import explain
from flopwatch.core.paths import bundled
from flopwatch.core.records import Build, KernelResources, Profile, new_id
from flopwatch.store import open_store
from flopwatch.store.queries.detail import get_result
from flopwatch_api.app import create_app
from tests.support.records import make_result, make_run

HEALTHY = {
    **{"mfma_util_pct": 80, "valu_util_pct": 10, "lds_util_pct": 35, "load_util_pct": 15, "wait_pct": 40},
    **{"lds_conflicts_per_access": 0, "coalescing_pct": 25, "l1_accesses_per_load": 16, "scratch_bytes": 0},
    **{"memory_pct": 10, "read_bytes": 2.5e8, "write_bytes": 0.5e8, "workgroups": 608, "occupancy_pct": 12},
}
STALLED = {"mfma_util_pct": 20, "lds_util_pct": 10}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with open_store(f"sqlite:///{tmp_path_factory.mktemp('explain')}/results.db") as store:
        yield store


def profile_of(result, metrics, baseline=None, **fields):
    fields = {"valid": True} | fields
    return Profile(
        id=new_id(), result=result.id, baseline=baseline, tool="rocprofv3", metrics=metrics, **fields
    )


def explained(store, metrics, *, kernels=(), valid=True, **fields):
    run = make_run()
    build = Build(id=new_id(), run=run.id, variant="tiled", backend="rocm", status="ok", kernels=kernels)
    result = make_result(run, build=build.id, **fields)
    ours = profile_of(result, metrics, valid=valid, reason=None if valid else "SQ_WAVES is 0")
    store.add([run, build, result, *([ours, profile_of(result, HEALTHY, "hipBLASLt")] if metrics else [])])
    with store.read() as connection:
        return explain(get_result(connection, result.id))


@pytest.mark.parametrize(
    ("change", "cause", "rung"),
    [
        ({}, "math", "pingpong"),
        ({"mfma_util_pct": 0, "valu_util_pct": 85}, "math", "mfma"),
        (STALLED | {"lds_util_pct": 90, "lds_conflicts_per_access": 3}, "bank_conflicts", "swizzled"),
        (STALLED | {"lds_util_pct": 90}, "lds_to_registers", "pingpong"),
        (STALLED | {"load_util_pct": 90, "l1_accesses_per_load": 64}, "uncoalesced_loads", "vectorised"),
        (STALLED | {"wait_pct": 85}, "global_loads", "double-buffered"),
        (STALLED | {"wait_pct": 85, "scratch_bytes": 400}, "spills", "direct"),
        (STALLED | {"memory_pct": 85, "read_bytes": 2e9}, "l2_reuse", "chiplet"),
        (STALLED | {"memory_pct": 85, "read_bytes": 0.6e8}, "global_loads", None),
        (STALLED | {"workgroups": 64}, "too_few_tiles", "split-k"),
        ({"mfma_util_pct": 55, "workgroups": 400}, "too_few_tiles", "adaptive"),
    ],
)
def test_each_cause_comes_first_with_evidence_and_its_rung(database, change, cause, rung):
    first = explained(database, HEALTHY | change).limits[0]
    assert (first.cause, first.rung) == (cause, rung)
    assert any("(hipBLASLt: " in line or "workgroups for 304" in line for line in first.evidence)


def test_a_build_of_many_kernels_gets_one_note(database):
    kernels = [KernelResources(name=f"k{n}", vgprs=32 * n, occupancy=2, spills=n // 8) for n in range(1, 9)]
    (note,) = explained(database, HEALTHY, kernels=kernels).notes
    assert "8 kernels have 32 to 256 VGPRs, with spills in 1." in note


def test_low_occupancy_and_amds_25_pct_coalescing_are_no_faults(database):
    causes = [limit.cause for limit in explained(database, HEALTHY).limits]
    assert not {"uncoalesced_loads", "too_few_tiles", "bank_conflicts", "spills"} & set(causes)


def test_math_on_padding_is_set_apart_from_the_problems_own(database):
    padded, useful = (
        limit
        for limit in explained(database, HEALTHY | {"mfma_flops": 4 * 2 * 4096**3}).limits
        if limit.cause == "math"
    )
    assert (padded.rung, useful.rung) == ("skinny", "pingpong") and "4.0 times" in padded.evidence[0]
    assert padded.share == pytest.approx(3 * useful.share)


def test_one_set_of_counters_shows_its_own_limits_and_no_others(database):
    explanation = explained(database, {"lds_util_pct": 50, "lds_conflicts_per_access": 7})
    assert [limit.cause for limit in explanation.limits] == ["bank_conflicts"]
    assert "Without mfma_util_pct" in explanation.notes[0]


def test_a_tiny_problem_is_launch_overhead_even_without_counters(database):
    explanation = explained(database, {}, size=128, tflops=1)
    assert [limit.cause for limit in explanation.limits] == ["launch_overhead"]
    assert "flopwatch profile" in explanation.notes[0] and not explanation.metrics


def test_a_collection_that_is_not_valid_explains_nothing(database):
    explanation = explained(database, HEALTHY, valid=False)
    assert not explanation.limits and "SQ_WAVES is 0" in explanation.notes[0]
    assert {row.value for row in explanation.metrics} == {None}


def test_a_wrong_result_has_no_speed_to_explain(database):
    explanation = explained(database, HEALTHY, status="wrong", reason="it drops a K step")
    assert "drops a K step" in explanation.summary
    assert not explanation.limits and explanation.roofline is None


def test_occupancy_is_the_compilers_and_no_metric_holds_the_profilers_registers(database):
    kernels = [KernelResources(name="gemm", vgprs=256, occupancy=2, lds_bytes=65536)]
    assert "256 VGPRs, 2 waves a SIMD" in explained(database, HEALTHY, kernels=kernels).notes[0]
    assert not [name for name in METRICS if "gpr" in name]


def test_the_roofline_takes_counted_bytes_where_there_are_any(database):
    ours, theirs = explained(database, HEALTHY | {"read_bytes": 2e9 - 0.5e8}, tflops=200).roofline.points
    assert (ours.side, theirs.side, ours.bytes_from) == ("memory", "compute", "counters")
    assert ours.share_of_roof == pytest.approx(200 / (6.0 * 2 * 4096**3 / 2e9))
    assert explained(database, {}).roofline.points[0].flops_per_byte == pytest.approx(4096 / 3)


def test_every_remedy_names_stock_rungs():
    special = [value for value in vars(remedies).values() if isinstance(value, remedies.Remedy)]
    assert all(set(remedy.rungs) == {"rocm", "cuda"} for remedy in remedies.REMEDIES.values())
    for remedy in (*remedies.REMEDIES.values(), *special):
        for backend in remedy.rungs:
            assert (bundled("kernels") / backend / remedy.rungs[backend] / "variant.toml").is_file()


def test_the_api_gives_the_same_explanation(database):
    explanation = explained(database, HEALTHY)
    with TestClient(create_app(database)) as api:
        answer = api.get(f"/api/v1/results/{explanation.result.id}/explanation")
        assert answer.json() == explanation.model_dump(mode="json")
        assert api.get("/api/v1/results/none/explanation").status_code == 404
