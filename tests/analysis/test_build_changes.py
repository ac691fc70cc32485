import pytest

from flopwatch.analysis.build_changes import compare_builds
from flopwatch.core.records import Build, KernelResources
from flopwatch.schemas.gate import Policy

STRICT = Policy(fail_on=["spills", "broke"])


def builds(state, code_hash="a"):
    """None for no build, a status, or the spills of each kernel."""
    spills = state if isinstance(state, dict) else {}
    kernels = [KernelResources(name=name, spills=count) for name, count in spills.items()]
    status = state if isinstance(state, str) else "ok"
    return [
        Build(
            id="b", run="r", variant="v", backend="rocm", status=status, kernels=kernels, code_hash=code_hash
        )
    ] * bool(state)


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        ({"a": 0}, {"a": 0}, "same"),
        ({"a": 0}, {"a": 22}, "spills"),
        ({"a": 10}, {"a": 22}, "spills"),
        ({"a": 22}, {"a": 10}, "changed"),
        ({"a": 0, "b": 50}, {"a": 5, "b": 0}, "spills"),
        ({"a<1>": 9}, {"a<2>": 9}, "same"),
        ({"a": 0}, {"a": 0, "b": 3}, "spills"),
        ({"a": 9}, {"a": 9, "b": 0}, "changed"),
        (None, {"a": 22}, "added"),
        (None, "build_failed", "broke"),
        ({"a": 0}, "build_failed", "broke"),
        ("build_failed", "build_failed", "failing"),
        ("build_failed", {"a": 0}, "mended"),
        ({"a": 0}, None, "missing"),
        ({"a": 0}, "unsupported", "missing"),
        (None, "unsupported", "unsupported"),
    ],
)
def test_verdicts_and_the_gate(base, head, verdict):
    (change,) = compare_builds(builds(base), builds(head), STRICT)
    assert (change.verdict, change.trips) == (verdict, verdict in STRICT.fail_on)
    assert not compare_builds(builds(base), builds(head), STRICT.model_copy(update={"ignore": ["v*"]}))[
        0
    ].trips


def test_code_that_has_no_hash_is_not_called_the_same():
    (change,) = compare_builds(builds({"a": 0}, None), builds({"a": 0}, None), STRICT)
    assert (change.verdict, change.trips) == ("changed", False)
