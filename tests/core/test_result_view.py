"""A result's derived figures, fresh and from the store."""

import csv
import io
import json

import pytest

from flopwatch.core.csvtext import to_csv
from flopwatch.core.records import Baseline
from flopwatch.core.result_view import view_result
from flopwatch.schemas import StoredResult
from flopwatch.store import open_store
from flopwatch.store.queries.results import load, result_seq
from tests.support.records import make_result, make_run


def test_every_baseline_is_listed_and_the_best_ratio_is_to_the_fastest(tmp_path):
    run = make_run()
    result = make_result(run, 500, baseline=400)
    for name, tflops in (("tuned", 625), ("triton", 250)):
        result.baselines.append(Baseline(name=name, time_s=result.flops / tflops / 1e12, ratio=500 / tflops))
    with open_store(f"sqlite:///{tmp_path}/results.db") as store:
        store.add([run, result])
        with store.read() as connection:
            (stored,) = load(connection, [result_seq(connection, result.id)], StoredResult)
    for view in (view_result(run, result), stored):
        assert (view.baseline, view.ratio, view.best_ratio) == ("hipBLASLt", 1.25, 0.8)
        listed = [(each.name, round(each.rate), each.ratio) for each in view.baselines]
        assert listed == [("hipBLASLt", 400, 1.25), ("tuned", 625, 0.8), ("triton", 250, 2)]
    (row,) = csv.DictReader(io.StringIO(to_csv([stored])))
    assert (row["best_ratio"], json.loads(row["baselines"])[1]["name"]) == ("0.8", "tuned")


def test_a_failed_result_has_no_ratio_to_any_baseline():
    run = make_run()
    view = view_result(run, make_result(run).model_copy(update={"status": "wrong"}))
    assert (view.best_ratio, view.roofline_share, view.baselines[0].ratio) == (None, None, None)


def test_the_roofline_is_the_lower_of_the_two_roofs_and_needs_both():
    run = make_run()
    # An MI325X does 1307.4 TFLOP/s and moves 6 TB/s. A square of 96 does 32 FLOPs a byte: 192 TFLOP/s.
    large, small = (view_result(run, make_result(run, 48, size=size)) for size in (4096, 96))
    assert large.roofline_share == large.peak_share == pytest.approx(48 / 1307.4, rel=1e-3)
    assert small.roofline_share == pytest.approx(0.25)
    run.device.peak_bytes_per_s = None
    assert view_result(run, make_result(run)).roofline_share is None


@pytest.mark.parametrize(
    ("protocol", "size", "load"),
    [
        ("paired/cold/normal/v3", 4096, "rested"),
        ("paired/hot/normal/v3", 16384, "rested"),
        ("paired/cold/normal/v3", 32768, "under load"),
        ("paired/cold/normal/v2", 4096, "rested"),
        ("paired/cold/normal/v2", 8192, "under load"),
        ("paired/cold/normal/v1", 4096, "under load"),
        ("sustained/cold/normal/v3", 4096, "under load"),
    ],
)
def test_a_gpus_speed_says_whether_the_card_was_rested(protocol, size, load):
    run = make_run(protocol=protocol)
    assert view_result(run, make_result(run, size=size)).load == load


def test_only_a_speed_that_was_measured_on_a_gpu_has_a_load():
    failed, imported, on_a_cpu = make_run(), make_run(origin="imported"), make_run()
    on_a_cpu.device = on_a_cpu.device.model_copy(update={"backend": "cpu"})
    assert view_result(failed, make_result(failed, status="wrong")).load is None
    assert [view_result(run, make_result(run)).load for run in (imported, on_a_cpu)] == [None, None]
