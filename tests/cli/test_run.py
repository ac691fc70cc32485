import json
import socket
import sqlite3

import pytest

from tests.support.variants import NATIVE_GEMM, PYTHON_GEMM, write_variant

QUICK = ("--shape", "32x48x16", "--budget", "0.01")
CONTRACT = {
    *("id", "run", "commit", "dirty", "origin", "protocol", "backend", "device", "variant", "op", "dtype"),
    *("out_dtype", "shape", "status", "reason", "time_s", "tflops", "baseline", "baseline_tflops", "ratio"),
    *("ratio_low", "ratio_high"),
}


def records(document, kind):
    with open(document["run_files"][0]) as file:  # noqa: PTH123
        return [record for record in map(json.loads, file) if record.get("record") == kind]


def stored(folder):
    with sqlite3.connect(folder / ".flopwatch/flopwatch.db") as database:
        return database.execute("select count(*) from results").fetchone()[0]


def test_a_sweep_measures_stores_and_compiles_nothing_the_second_time(cli, repo, tmp_path):
    write_variant(tmp_path, "native", NATIVE_GEMM, params={"REPEATS": [1, 2]})
    parent, head = repo.commit("first"), repo.commit("second")
    cli.env["FLOPWATCH_CACHE"] = str(tmp_path / ".git/cache")
    first, second = cli.json("run", *QUICK), cli.json("run", *QUICK)

    result = first["results"][0]
    assert result.keys() >= CONTRACT
    assert (result["variant"], result["status"], result["shape"]) == (
        "native[REPEATS=1]",
        "ok",
        {"m": 32, "n": 48, "k": 16},
    )
    assert (result["commit"], result["dirty"], result["origin"]) == (head, False, "measured")
    assert result["tflops"] == pytest.approx(2 * 32 * 48 * 16 / result["time_s"] / 1e12)
    assert result["ratio_low"] <= result["ratio"] <= result["ratio_high"]
    assert result["baseline"] in ("PyTorch BLAS", "NumPy BLAS")
    assert {each["baseline"] for each in second["results"]} == {result["baseline"]}

    (run,) = records(first, "run")
    assert (run["branch"], run["commits"][0]["parents"], run["host"]) == (
        "main",
        [parent],
        socket.gethostname(),
    )
    assert run["environment"].keys() >= {"torch", "python"}
    assert all(each["baselines"][0]["alone_time_s"] for each in records(first, "result"))
    assert [build["cached"] for each in (first, second) for build in records(each, "build")] == [
        False
    ] * 2 + [True] * 2
    assert stored(tmp_path) == 4
    assert repo.git("status", "--porcelain") == ""


def test_every_kind_of_failure_costs_its_own_result_only(cli, tmp_path):
    write_variant(tmp_path, "a-hangs", "import time\ndef gemm(a, b, c):\n    time.sleep(999)")
    crash = (
        PYTHON_GEMM + "    if len(a) == 8:\n        import os; print('bad address', flush=True); os.abort()"
    )
    write_variant(tmp_path, "b-crashes-at-one-shape", crash)
    write_variant(tmp_path, "c-unbuilt", "#include <Python.h>\nint x = ;\n")
    write_variant(tmp_path, "d-no-entry", entry="gem")
    write_variant(tmp_path, "e-no-library", "import not_installed")
    write_variant(tmp_path, "f-picky", multiple_of=[16, 1, 1])
    write_variant(tmp_path, "g-other-processor", archs=["sve9"])
    write_variant(tmp_path, "h-broken-manifest", entyr="gemm")
    document = cli.json("run", "--shape", 8, "--shape", 16, "--timeout", 5, "--budget", 0.01, status=1)
    outcomes = [(result["status"], result["reason"] or "") for result in document["results"]]
    expected = [
        *[("timed_out", "no answer in 5 s")] * 2,
        ("crashed", "SIGABRT (Aborted): bad address"),
        ("ok", ""),
        *[("build_failed", "kernel.cpp:2:9: error")] * 2,
        *[("build_failed", "did you mean 'gemm'?")] * 2,
        *[("build_failed", "No module named 'not_installed'")] * 2,
        ("unsupported", "m must be a multiple of 16"),
        ("ok", ""),
        *[("unsupported", "needs sve9")] * 2,
    ]
    for (status, reason), (wanted, words) in zip(outcomes, expected, strict=True):
        assert status == wanted, reason
        assert words in reason
    assert all((result["tflops"] is None) == (result["status"] != "ok") for result in document["results"])
    assert "unknown key 'entyr'" in document["problems"][0]
    assert {result["commit"] for result in document["results"]} == {None}
    assert stored(tmp_path) == len(expected)


def test_the_table_names_device_protocol_interval_and_share_of_peak(cli, tmp_path):
    write_variant(tmp_path, "plain", "print('chatter')" + PYTHON_GEMM)
    done = cli("run", *QUICK, "--protocol", "sustained", "--cache", "cold")
    assert "protocol sustained/cold/normal/v2" in done.stdout
    assert all(word in done.stdout for word in ("TFLOP/s", "95% interval", "of peak", "32x48x16"))
    assert "chatter" not in done.stdout
    assert "[1/1] plain 32x48x16" in done.stderr


def test_a_variant_marked_as_a_baseline_is_timed_beside_the_others(cli, tmp_path):
    write_variant(tmp_path, "mine")
    write_variant(tmp_path, "vendor", baseline=True)
    write_variant(tmp_path, "wrong-vendor", "def gemm(a, b, c): pass", baseline=True)
    mine = records(cli.json("run", *QUICK, status=1), "result")[-1]
    assert (mine["variant"], [baseline["name"] for baseline in mine["baselines"]][1:]) == ("mine", ["vendor"])
    assert mine["baselines"][1]["alone_time_s"] > 0


def test_an_edited_or_new_kernel_makes_the_run_dirty(cli, repo, tmp_path):
    repo.commit("empty")
    write_variant(tmp_path, "new")
    assert cli.json("run", *QUICK)["results"][0]["dirty"] is True


def test_kernels_and_builds_see_no_secret_and_no_file_keeps_one(cli, tmp_path):
    write_variant(
        tmp_path,
        "curious",
        "import os\ndef gemm(a, b, c):\n    raise ValueError(sorted(k for k in os.environ if 'FLOPW' in k))",
    )
    secrets = {"FLOPWATCH_TOKEN": "fw_very_secret", "FLOPWATCH_DB": f"sqlite:///{tmp_path}/private.db"}
    document = cli.json("run", *QUICK, "--db", secrets["FLOPWATCH_DB"], env=secrets, status=1)
    assert not any(name in document["results"][0]["reason"] for name in secrets)
    assert records(document, "run")[0]["command"] == "flopwatch run --shape 32x48x16 --budget 0.01 --json"


@pytest.mark.parametrize(
    ("arguments", "env", "status", "words"),
    [
        (["--shape", "12x13"], {}, 2, "unknown shape '12x13'"),
        (["--backend", "cpuu"], {}, 2, "did you mean 'cpu'?"),
        (["--db", "nonsense"], {}, 2, "URL"),
        (["--protocol", "pared"], {}, 2, "did you mean 'paired'?"),
        (["--timeout", "0"], {}, 2, "--timeout"),
        (["--kernels", "nowhere"], {}, 2, "is not a folder"),
        (["--only", "nativ"], {}, 2, "did you mean 'native'?"),
        (["--frobnicate"], {}, 2, "--frobnicate"),
        ([], {"CXX": "/no/such/g++"}, 3, "install one"),
        (["--backend", "cuda"], {"CUDA_VISIBLE_DEVICES": ""}, 3, "no NVIDIA GPU"),
    ],
)
def test_bad_input_gets_one_line(cli, tmp_path, arguments, env, status, words):
    write_variant(tmp_path, "native", NATIVE_GEMM)
    write_variant(tmp_path, "gpu", backend="cuda")
    done = cli("run", *arguments, "--json", env={"CUDA_VISIBLE_DEVICES": ""} | env, status=status)
    assert words in json.loads(done.stdout)["error"]["message"]
    assert len(done.stderr.splitlines()) == 1


def test_nothing_measured_is_status_3(cli, tmp_path):
    write_variant(tmp_path, "stepped", multiple_of={"k": 7})
    assert "multiple of 7" in cli.json("run", *QUICK, status=3)["results"][0]["reason"]


def test_a_range_of_commits_is_swept_oldest_first_from_where_the_variant_exists(cli, repo, tmp_path):
    start = repo.commit("start")
    repo.commit("no kernel yet")
    write_variant(tmp_path, "mine")
    first = repo.commit("right")
    write_variant(tmp_path, "mine", "def gemm(a, b, c): pass")
    second = repo.commit("wrong")
    write_variant(tmp_path, "mine", "not committed")
    results = cli.json("run", *QUICK, "--commits", f"{start}..", status=1)["results"]
    assert [(r["commit"], r["dirty"], r["status"]) for r in results] == [
        (first, False, "ok"),
        (second, False, "wrong"),
    ]
