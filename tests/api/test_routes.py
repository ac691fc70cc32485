import csv
import io
import shlex
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient

from flopwatch.core.records import Commit, End
from flopwatch.store import open_store
from flopwatch_api.app import create_app
from tests.support.access import admin
from tests.support.history import HOSTILE, demo
from tests.support.records import day, line, make_result, make_run, sha, sweeps


class Api:
    def __init__(self, store):
        self.http = TestClient(create_app(store), base_url="http://127.0.0.1/api/v1", headers=admin(store))

    def get(self, route, expect=200, **params):
        response = self.http.get(route, params=params)
        assert response.status_code == expect, response.text
        return response.json()

    def items(self, route, **params):
        return self.get(route, **params)["items"]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def api(request, tmp_path_factory):
    """Over the demo history, which no test changes."""
    with ExitStack() as stack:
        if request.param == "sqlite":
            url = f"sqlite:///{tmp_path_factory.mktemp('api')}/demo.db"
        else:
            url = stack.enter_context(request.getfixturevalue("postgres_server").database())
        store = stack.enter_context(open_store(url))
        store.add(demo())
        yield Api(store)


@pytest.mark.parametrize(
    ("revision", "commit", "count"),
    [
        (sha(5), 5, 8),
        (sha(2)[:6].upper(), 2, 16),
        ("main", 5, 8),
        ("v1.0", 1, 16),
        ("feature/x", "side", 1),
        (sha(0), 0, 15),
    ],
)
def test_results_by_commit_prefix_branch_and_tag(api, revision, commit, count):
    items = api.items(f"/commits/{revision}/results")
    assert [item["commit"] for item in items] == [sha(commit)] * count
    assert not any(item["dirty"] or item["retraction"] for item in items)


def test_a_result_has_the_documented_fields(api):
    (item,) = api.items("/commits/main/results", variant="tiled", shape="4096X4096X4096")
    assert item["shape"] == {"m": 4096, "n": 4096, "k": 4096}
    assert (item["origin"], item["device"], item["baseline"]) == ("measured", "MI325X", "hipBLASLt")
    assert [item[name] for name in ("tflops", "baseline_tflops", "ratio")] == pytest.approx([400, 600, 2 / 3])
    assert item["ratio_low"] < item["ratio"] < item["ratio_high"]
    assert item["peak_share"] == pytest.approx(400 / 1307.4, rel=1e-3)


def test_all_adds_the_dirty_tree(api):
    items = api.items("/commits/main/results", all=True, variant="tiled", shape="4096x4096x4096")
    assert [item["id"] for item in items] == ["MI325X-5-1-4096", "dirty-tiled"]


def test_a_failure_has_a_reason_and_no_speed(api):
    (item,) = api.items("/results", status="failed")
    assert (item["status"], item["reason"], item["tflops"], item["ratio"]) == ("wrong", HOSTILE, None, None)


@pytest.mark.parametrize(
    "route",
    [
        "/commits",
        "/commits?branch=feature/x",
        f"/commits/{sha(1)}/results",
        "/results",
        "/results?at=v1.0",
        "/series",
        "/runs",
        "/runs/MI325X-1/results",
        "/builds",
        "/build-targets",
        "/leaderboard",
        "/compare?base=v1.0&head=main",
    ],
)
def test_pages_of_three_make_the_whole_list(api, route):
    whole = api.http.get(route).json()
    assert whole["next"] is None
    items, url = [], route + ("&" if "?" in route else "?") + "limit=3"
    while url:
        response = api.http.get(url)
        items += response.json()["items"]
        url = response.links.get("next", {}).get("url")
    assert len(items) > 3
    assert items == whole["items"]


def test_history_marks_changes_of_environment_across_pages(api):
    (series,) = api.items("/series", device="MI325X", variant="tiled", shape="4096x4096x4096")
    route = f"/series/{series['id']}/history"
    first = api.get(route, limit=3)
    points = first["items"] + api.items(route, cursor=first["next"])
    assert [round(point["rate"]) for point in points] == [400, 400, 500, 500, 500, 500]
    assert [point["changes"] for point in points] == [[], [], ["rocm: 7.0 → 7.1"], [], [], []]


def test_history_of_any_figure(api):
    (series,) = api.items("/series", device="MI325X", variant="tiled", shape="1024x1024x1024")
    route = f"/series/{series['id']}"
    names = [figure["name"] for figure in api.items(f"{route}/figures")]
    assert {"metric:l2_hit_pct", "counter:SQ_WAVES", "build:spills", "telemetry:clock_mhz"} <= set(names)
    assert "metric:l1_hit_pct" not in names
    hits = api.items(f"{route}/history", figure="metric:l2_hit_pct")
    assert [point["value"] for point in hits] == [75, 74, 73, None, 71, 70]
    assert hits[0]["baseline_value"] == 80
    assert [p["value"] for p in api.items(f"{route}/history", figure="build:spills")] == [12, 12, 0, 0, 0, 0]
    assert "KIND:NAME" in api.get(f"{route}/history", 400, figure="spills")["error"]["message"]


def test_leaderboard_shows_ties_and_leaves_out_the_wrong(api):
    def ranks(**params):
        items = api.items("/leaderboard", device="MI325X", shape="4096x4096x4096", **params)
        return [(item["variant"], item["rank"], item["tied"]) for item in items]

    assert ranks(at="v1.0") == [
        ("twin", 1, True),
        ("tiled", 1, True),
        (HOSTILE, 3, False),
        ("naive", 4, False),
    ]
    assert ranks() == [("twin", 1, False), ("tiled", 2, False), ("naive", 3, False)]


def test_compare_commits_puts_changes_first(api):
    items = api.items("/compare", base=sha(3), head="main")
    assert [item["verdict"] for item in items] == ["broke", "slower", "slower"] + ["same"] * 5 + [
        "base_only"
    ] * 8
    assert items[1]["speedup_low"] < items[1]["speedup"] == pytest.approx(0.8)


def test_compare_a_dirty_run_variants_and_devices(api):
    dirty = api.items("/compare", base="main", head="dirty")[0]
    assert (dirty["verdict"], dirty["speedup"]) == ("faster", pytest.approx(1.4))
    variants = api.items("/compare", base_variant="naive", head_variant="twin", device="MI325X")
    assert [item["speedup"] for item in variants] == pytest.approx([50.1, 50.1])
    devices = api.items("/compare", base_device="MI325X", head_device="MI350X", variant="twin")
    assert [(item["basis"], item["speedup"]) for item in devices] == [("time", pytest.approx(1.5))] * 2
    assert "both" in api.get("/compare", 400, base_variant="twin")["error"]["message"]


def test_a_device_that_did_not_report_is_stale(api):
    found = {item["device"]: item for item in api.items("/devices")}
    assert [found["MI325X"][name] for name in ("state", "commits_behind", "failures")] == ["fresh", 0, 1]
    assert [found["MI350X"][name] for name in ("state", "commits_behind", "failures")] == ["stale", 2, 0]


def test_a_result_in_detail(api):
    detail = api.get("/results/MI325X-5-1-4096")
    assert len(detail["samples_s"]) == len(detail["baselines"][0]["samples_s"]) == 3
    assert detail["build"]["kernels"][0]["spills"] == 12
    assert detail["readings"] == api.items("/results/MI325X-5-1-4096/counters")
    assert [(r["name"], r["value"], r["baseline_value"], r["note"]) for r in detail["readings"]] == [
        ("l2_hit_pct", 75, 80, None),
        ("l1_hit_pct", None, None, "not collected"),
        ("SQ_WAVES", 64, 64, None),
    ]
    assert detail["repeat"].endswith("--only tiled --shape 4096x4096x4096 --protocol paired --cache cold")
    assert HOSTILE in shlex.split(api.get("/results/MI325X-5-3-4096")["repeat"])


def test_an_attachment_is_a_download_whatever_its_name(api):
    response = api.http.get("/attachments/trace")
    assert response.content == b"\0trace"
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''a%22%0D%0A.att"


def test_csv_holds_the_same_rows_and_no_formula(api):
    response = api.http.get("/commits/main/results", headers={"Accept": "text/csv"})
    assert response.text == api.http.get("/commits/main/results?format=csv").text
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert [row["id"] for row in rows] == [item["id"] for item in api.items("/commits/main/results")]
    assert {row["variant"] for row in rows} == {"naive", "tiled", "twin", "'" + HOSTILE}
    assert {row["shape"] for row in rows} == {"1024x1024x1024", "4096x4096x4096"}
    assert api.http.get("/results?variant=none&format=csv").text.startswith("id,run,")


@pytest.mark.parametrize(
    ("route", "status", "code"),
    [
        ("/commits/fffffff/results", 404, "not_found"),
        ("/commits/%00/results", 404, "not_found"),
        ("/commits/main/results?project=dmeo", 404, "not_found"),
        ("/commits?branch=nope", 404, "not_found"),
        ("/runs/nope/results", 404, "not_found"),
        ("/results/nope", 404, "not_found"),
        ("/nope", 404, "not_found"),
        ("/runs?cursor=WzFd", 400, "bad_cursor"),
        ("/runs?cursor=%C3%A9", 400, "bad_cursor"),
        ("/runs?limit=0", 422, "bad_input"),
    ],
)
def test_every_error_has_one_form(api, route, status, code):
    response = api.http.get(route)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)


def test_an_ambiguous_prefix_lists_its_candidates(store):
    shas = ["abc1" + "0" * 36, "abc2" + "0" * 36]
    store.add(make_run(commits=[Commit(sha=each)], commit=each) for each in shas)
    message = Api(store).get("/commits/abc/results", 400)["error"]["message"]
    assert all(each in message for each in shas)


def test_a_commit_of_two_projects_needs_one_named(store):
    store.add([*sweeps([1], project="one"), *sweeps([2], project="two")])
    api = Api(store)
    assert "Name the project" in api.get(f"/commits/{sha(0)}/results", 400)["error"]["message"]
    assert [round(item["tflops"]) for item in api.items(f"/commits/{sha(0)}/results", project="two")] == [2]


def test_a_commit_measured_again_shows_the_later_result(store):
    again = make_run(0, on=3)
    store.add([again, make_result(again, 2), *sweeps([1])])
    assert [round(item["tflops"]) for item in Api(store).items("/commits/main/results")] == [2]


def test_a_deleted_variant_is_retired_and_unranked(store):
    first, second = make_run(0, line(1)), make_run(1, line(2), on=1, declared=["tiled", "unselected"])
    store.add([first, make_result(first, 900, variant="gone"), second, make_result(second)])
    api = Api(store)
    assert {item["variant"]: item["retired"] for item in api.items("/results")} == {
        "gone": True,
        "tiled": False,
    }
    assert [item["variant"] for item in api.items("/leaderboard")] == ["tiled"]
    assert api.items("/devices")[0]["missing"] == ["unselected"]


def test_only_a_finished_sweep_with_a_result_is_fresh(store):
    run, api = make_run(0, started_at=datetime.now(UTC)), Api(store)
    states = []
    for record in (make_result(run, status="crashed"), End(run=run.id, finished_at=day(1)), make_result(run)):
        store.add([run, record])
        states.append(api.items("/devices")[0]["state"])
    assert states == ["unfinished", "empty", "fresh"]


def test_filling_in_an_old_commit_does_not_make_a_device_look_behind(store):
    tip, old = make_run(2, line(3), on=1), make_run(0, line(1), on=2, branch=None)
    store.add([tip, make_result(tip), old, make_result(old)])
    (device,) = Api(store).items("/devices")
    assert (device["run"]["id"], device["commits_behind"]) == (tip.id, 0)


def test_the_bundled_examples_load(store):
    api = Api(store)
    assert api.items("/examples")
    assert api.http.post("/examples").json()["imported"] > 0
    assert api.http.post("/examples").json()["imported"] == 0
    assert {group["origin"] for group in api.items("/groups")} == {"measured"}
