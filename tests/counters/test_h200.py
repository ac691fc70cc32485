"""What `flopwatch run --counters all` recorded on an H200, at a small M and at a partial wave."""

from pathlib import Path

import pytest

from flopwatch.analysis.counters.explain import explain
from flopwatch.core import runfile
from flopwatch.core.records import Result
from flopwatch.store import open_store
from flopwatch.store.queries.detail import get_result

RUN_FILE = Path(__file__).parents[1] / "fixtures" / "h200-skinny-and-partial-wave.jsonl.gz"
SKINNY, ROUTER, PARTIAL = (16, 2880, 4096), (16, 256, 7168), (768, 8704, 4096)


@pytest.fixture(scope="module")
def limits(tmp_path_factory):
    records = list(runfile.read(RUN_FILE, pytest.fail))
    with open_store(f"sqlite:///{tmp_path_factory.mktemp('h200')}/results.db") as store:
        store.add(records)
        with store.read() as connection:
            return {
                (each.variant, tuple(map(each.shape.get, "mnk"))): explain(
                    get_result(connection, each.id)
                ).limits
                for each in records
                if isinstance(each, Result)
            }


@pytest.mark.parametrize(
    ("variant", "shape", "title", "rung"),
    [
        ("overlapped", SKINNY, "Too few SMs read the operands", "split-k"),
        ("swapped", ROUTER, "Too few SMs read the operands", "split-k"),
        ("split-k", ROUTER, "Launch overhead", "early-start"),
        ("early-start", SKINNY, "Global loads, at the memory's bandwidth", None),
        ("specialised", PARTIAL, "A partial last wave", "stream-k"),
        ("overlapped", PARTIAL, "A partial last wave", "stream-k"),
        ("stream-k", PARTIAL, "Math", "hopper"),
    ],
)
def test_the_first_limit_leads_to_the_rung_that_lifts_it(limits, variant, shape, title, rung):
    first = limits[variant, shape][0]
    assert (first.title, first.rung) == (title, rung)


def test_a_tall_tile_at_a_small_m_is_told_that_its_math_is_padding(limits):
    assert [limit.rung for limit in limits["overlapped", SKINNY] if limit.cause == "math"] == ["swapped"]


def test_a_kernel_that_streams_its_weights_is_not_told_to_reuse_them(limits):
    assert not {"tensor-core", "multicast"} & {limit.rung for limit in limits["split-k", SKINNY]}
