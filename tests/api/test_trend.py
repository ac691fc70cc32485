"""/trend and /trend/series, against a plain calculation, and as results arrive, move and are retracted."""

import random
from statistics import geometric_mean

import pytest
from fastapi.testclient import TestClient

import flopwatch
from flopwatch.core.errors import InputError
from flopwatch.service.local import LocalService
from flopwatch.store import open_store
from flopwatch_api.app import create_app
from tests.support.fleet import served
from tests.support.history import demo
from tests.support.records import line, make_result, make_run, sha, sweeps

COMMITS = line(12)


def sweep(at, speeds, device="MI325X", **fields):
    """`speeds` gives each variant's, or None for a failure."""
    run = make_run(at, COMMITS[: at + 1], **{"on": at, "device": device} | fields)
    failed = {"status": "wrong", "reason": "made up"}
    return [run, *(make_result(run, s, variant=v, **({} if s else failed)) for v, s in speeds.items())]


def items(store, route="/trend", **params):
    """Oldest first for /trend. It is read in pages of 5."""
    http, found, cursor = TestClient(create_app(store), base_url="http://127.0.0.1/api/v1"), [], ""
    while cursor is not None:
        page = http.get(route, params=params | {"limit": 5, "cursor": cursor}).json()
        found, cursor = found + page["items"], page["next"]
    return found[::-1] if route == "/trend" else found


def indices(store, **params):
    return pytest.approx([item["index"] for item in items(store, **params)])


def test_the_index_is_a_chain_of_geometric_means_under_any_filter(store):
    dice, speeds = random.Random(3), {}
    for at in dice.sample(range(12), 12):
        for device in dice.sample(["MI325X", "MI350X"], dice.choice([1, 2, 2])):
            its = {v: dice.uniform(100, 900) * (dice.random() > 0.2) for v in dice.sample("abcd", 3)}
            store.add(sweep(at, its, device, branch=None if at < 11 else "main"))
            speeds |= {(at, device, variant): speed for variant, speed in its.items() if speed}
    for analysed in (False, True):
        if analysed:
            LocalService(store).analyse()
        for wanted in ({}, {"device": "MI350X"}, {"variant": "b"}, {"device": "MI325X", "variant": "c"}):
            expected, index, before = [], 1, {}
            for at in range(12):
                now = {k[1:]: s for k, s in speeds.items() if k[0] == at and set(wanted.values()) <= set(k)}
                if now:
                    index *= geometric_mean([now[key] / before[key] for key in now if key in before] or [1])
                    ratio, before = geometric_mean(now.values()) / 600, now
                    expected.append((sha(at), pytest.approx(index), pytest.approx(ratio), len(now)))
            found = items(store, **wanted)
            assert [(p["commit"], p["index"], p["ratio"], p["series"]) for p in found] == expected


def test_ingest_and_retraction_keep_it_current(store):
    service = LocalService(store)
    service.ingest([*sweep(0, {"a": 100}), *sweep(2, {"a": 50, "b": 900})], [])
    assert indices(store) == [1, 0.5]
    service.ingest(sweep(1, {"a": 200}, on=3, branch=None), [])
    assert indices(store) == [1, 2, 0.5]
    service.ingest(again := sweep(2, {"a": 80}, on=4), [])
    service.ingest(sweep(2, {"a": 10}, on=5, dirty=True), [])
    assert indices(store) == [1, 2, 0.8]
    service.retract([again[1].id], "made up")
    assert indices(store) == [1, 2, 0.5]
    assert indices(store, at=sha(1)) == [1, 2]
    # A commit at which everything failed does not hide the drop across it.
    service.ingest([*sweep(3, {"a": None}, on=6), *sweep(4, {"a": 25}, on=7)], [])
    assert indices(store) == [1, 2, 0.5, 0.25]


def test_series_come_largest_drop_first_and_can_be_searched(store):
    nights = [
        {"steady": 100, "early": 100, "late": 100, "broken": 100, "Faster": 100, "gone": 100},
        {"steady": 100, "early": 85, "late": 200, "broken": 100, "Faster": 100, "gone": 95},
        {"steady": 101, "early": 85, "late": 120, "broken": None, "Faster": 150},
    ]
    store.add(record for at, speeds in enumerate(nights) for record in sweep(at, speeds))
    store.add(sweep(2, {"uncommitted": 5}, dirty=True))
    found = items(store, "/trend/series")
    assert [(s["variant"], s["change"], s["window_change"], s["commits_behind"]) for s in found] == [
        pytest.approx(row)
        for row in [
            ("late", 0.6, 1.2, 0),
            ("early", 1, 0.85, 0),
            ("gone", 0.95, 0.95, 1),
            ("broken", None, None, 0),
            ("Faster", 1.5, 1.5, 0),
            ("steady", 1.01, 1.01, 0),
            ("uncommitted", None, None, None),
        ]
    ]
    assert found[3]["speeds"] == pytest.approx([100, 100, None])
    (early,) = items(store, "/trend/series", search="mi325 EARLY 4096x", last=2)
    assert early["window_change"] == pytest.approx(1)


def test_the_command_and_the_data_frame_read_a_database_and_a_server_alike(cli, tmp_path):
    url = f"sqlite:///{tmp_path}/history.db"
    with open_store(url) as store, served(store) as server:
        store.add([*demo(), *sweeps([100, 50], project="other")])
        frames = [flopwatch.load_history(each, project="other") for each in (server, tmp_path / "history.db")]
        told = cli.json("trend", "--project", "other", "--server", server)
    assert frames[0].equals(frames[1])
    assert (list(frames[0].commit), list(frames[0].tflops)) == ([sha(0), sha(1)], pytest.approx([100, 50]))
    assert [point["index"] for point in told["trends"][0]["points"]] == pytest.approx([1, 0.5])
    drawn = cli("trend", "--project", "other", "--db", url).stdout
    assert "1.000 │███   \n" in drawn and "-50.0%" in drawn
    with pytest.raises(InputError, match="no database file"):
        flopwatch.load_history(tmp_path / "typo.db")
