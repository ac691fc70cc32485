import pytest

from flopwatch.analysis.gate import judged
from flopwatch.analysis.gate_markdown import render
from flopwatch.client import Client
from flopwatch.core.project import Project
from flopwatch.core.records import Build, End, KernelResources, new_id
from flopwatch.schemas.gate import Policy, Row
from flopwatch.service.detection import detect_regressions
from flopwatch.service.local import LocalService
from flopwatch.store import open_store
from flopwatch.workflows.destination import Destination
from flopwatch.workflows.report import gate_report
from tests.support.access import make_token
from tests.support.fleet import served
from tests.support.records import make_result, make_run


@pytest.fixture
def sweep(repo, cli, tmp_path_factory):
    """Commits, and stores these speeds or statuses as that commit's sweep."""
    cli.env["FLOPWATCH_DB"] = f"sqlite:///{tmp_path_factory.mktemp('db')}/results.db"
    repo.write({"flopwatch.toml": 'name = "demo"\n'})

    def commit(code=None, spills=0, spread=0.01, run_fields=None, card=None, killed=False, **speeds):
        sha = repo.commit("change", {new_id(): ""})
        run = make_run(declared=list(speeds), **Project.find(repo.root).provenance(), **run_fields or {})
        run.device.card = card
        records = [run, *[End(run=run.id, finished_at=run.started_at)] * (not killed)]
        for variant, speed in speeds.items():
            kernels = [KernelResources(name="k", spills=spills)]
            built = {"backend": "rocm", "status": "ok", "code_hash": code or sha, "kernels": kernels}
            build = Build(id=new_id(), run=run.id, variant=variant, **built)
            outcome = (
                {"status": speed} if isinstance(speed, str) else {"tflops": speed or 1, "spread": spread}
            )
            records += [build, make_result(run, variant=variant, build=build.id, **outcome)] * bool(speed)
        with open_store(cli.env["FLOPWATCH_DB"]) as store:
            store.add(records)
        return sha

    return commit


def test_a_second_push_does_not_hide_the_regression(repo, cli, sweep):
    base = sweep(a=1000)
    repo.git("switch", "-qc", "topic")
    pushes = [sweep(a=800), sweep(a=800)]
    repo.git("switch", "-q", "main")
    sweep(a=700)
    for push in pushes:
        report = cli.json("report", push, status=1)
        assert (report["base"], report["rows"][0]["speedup"]) == (base, pytest.approx(0.8))
        assert "**20% slower" in report["markdown"]


def test_each_kind_of_change_and_the_policy(repo, cli, sweep):
    sweep(a=500, b=500, c=500, d=500, e=500, f="wrong")
    repo.commit("not swept")
    repo.git("switch", "-qc", "topic")
    sweep(a=480, b="wrong", d=None, e=600, f="wrong", g=100, spills=3)
    rows = cli.json("report", status=1)["rows"]
    assert {row["variant"]: (row["verdict"], row["trips"]) for row in rows} == {
        "a": ("slower", True),
        "b": ("broke", True),
        "c": ("missing", False),
        "d": ("unmeasured", False),
        "e": ("faster", False),
        "f": ("failing", False),
        "g": ("added", False),
    }
    repo.write({"flopwatch.toml": 'name = "demo"\n[gate]\nslower_pct = 5\nignore = ["b*"]\n'})
    passed = cli("report").stdout
    assert "the gate passes" in passed and "an earlier commit stands in" in passed
    repo.write({"flopwatch.toml": 'name = "demo"\n[gate]\nfail_on = ["spills"]\n'})
    assert {row["variant"] for row in cli.json("report", status=1)["rows"] if row["trips"]} == set("abef")
    repo.write({"flopwatch.toml": "[gate]\nslower = 5\n"})
    assert "did you mean 'slower_pct'" in cli("report", status=2).stderr


def test_a_difference_within_its_interval_does_not_trip_the_gate(cli, sweep):
    sweep(a=500)
    sweep(a=400, spread=0.5)
    assert "unsure: 20% slower" in cli("report").stdout


def test_with_nothing_to_compare_the_gate_does_not_pass(repo, cli, sweep, tmp_path_factory):
    base = repo.commit("not swept")
    sweep(a=500)
    assert f"flopwatch run --commits {base[:12]}" in cli("report", status=3).stderr
    repo.commit("not swept either")
    assert "has no stored results" in cli("report", status=3).stderr
    cli.folder = tmp_path_factory.mktemp("shallow")
    repo.git("clone", "-q", "--depth=1", repo.root.as_uri(), cli.folder)
    assert "git fetch --unshallow" in cli("report", status=2).stderr


def test_users_text_stays_text_and_a_long_report_fits_a_comment():
    fields = {"device": "d", "op": "gemm", "dtype": None, "shape": {"n": 1}, "protocol": None, "unit": "GB/s"}
    row = Row(variant="a`|@all\n<b>", verdict="broke", note="x" * 999, **fields)
    text = render(judged("demo", "a", "b", [row] * 2000, Policy()))
    assert "| `` a`\N{BROKEN BAR}@all <b> `` |" in text
    assert len(text) < 65_536 and "more: `flopwatch report --json`" in text


def test_rows_of_two_protocols_can_be_told_apart():
    fields = {"device": "d", "op": "gemm", "dtype": None, "shape": {"n": 1}, "unit": "GB/s"}
    rows = [Row(variant="a", verdict="broke", protocol=name, **fields) for name in ("paired", "sustained")]
    assert "| `d sustained` |" in render(judged("demo", "a", "b", rows, Policy()))
    assert "| `d` |" in render(judged("demo", "a", "b", rows[:1], Policy()))


def test_a_server_reports_triages_and_retracts_as_its_database_does(repo, cli, sweep):
    sweep(a=500, b=500)
    repo.commit("not swept")
    sweep(a=400, b="wrong")
    repo.write({"flopwatch.toml": 'name = "demo"\n[gate]\nslower_pct = 30\n'})
    report = cli.json("report", status=1)
    db = cli.env.pop("FLOPWATCH_DB")
    with open_store(db) as store, served(store) as url:
        detect_regressions(store)
        cli.env |= {"FLOPWATCH_SERVER": url, "FLOPWATCH_TOKEN": make_token(store, "triage")}
        assert cli.json("report", "--server", url, status=1, env={"FLOPWATCH_DB": "sqlite://"}) == report
        assert cli.json("report", "HEAD^", status=3)["error"]["code"] == "nothing_measured"
        (found,) = cli.json("findings", "list", "--kind", "wrong")["findings"]
        triaged = cli.json("findings", "triage", found["id"][:5], "accepted", "--note", "known")
        assert (triaged["finding"]["state"], triaged["finding"]["note"]) == ("accepted", "known")
        assert cli.json("findings", "show", found["id"], "--db", db)["finding"]["state"] == "accepted"
        result = triaged["finding"]["changes"][0]["bad"]["result"]
        assert cli.json("retract", result, "--reason", "a bad card")["retracted"] == [result]
        with Client(url) as client:
            again = cli.json("retract", client.result(result).result.run, "--reason", "a bad card")
        assert (len(again["retracted"]), again["already_retracted"]) == (1, 1)
    assert not list(repo.root.rglob("*.db"))


def judge(repo, cli, **options):
    return gate_report(Project.find(repo.root), "HEAD", None, Destination(cli.env["FLOPWATCH_DB"]), **options)


@pytest.mark.parametrize(
    ("speed", "code", "verdict", "identical"),
    [(480, "x.v2", "same", True), (125, "x.v2", "slower", True), (480, "x", "slower", False)],
)
def test_identical_code_excuses_a_small_change_only(repo, cli, sweep, speed, code, verdict, identical):
    parent = sweep(a=500, code=code)
    sweep(a=speed, code="x.v2")
    report = judge(repo, cli)
    assert (report.base, report.rows[0].verdict, report.rows[0].identical) == (parent, verdict, identical)
    assert report.passed == (verdict == "same")


@pytest.mark.parametrize("killed", [False, True])
def test_a_killed_sweep_fails_the_gate_and_a_chosen_subset_does_not(repo, cli, sweep, killed):
    sweep(a=500, b=500)
    sweep(a=500, b=None, killed=killed)
    assert ("did not finish, and lacks results of b" in cli("report", status=killed).stdout) == killed


@pytest.mark.parametrize(("card", "verdict"), [("one", "slower"), ("another", "same")])
def test_the_gate_allows_for_another_card(repo, cli, sweep, card, verdict):
    sweep(a=500, spread=0.0001, card="one")
    sweep(a=491.5, spread=0.0001, card=card)
    assert judge(repo, cli).rows[0].verdict == verdict


def test_a_device_whose_protocol_was_upgraded_fails_the_gate_until_its_base_is_measured(repo, cli, sweep):
    base = sweep(a=500)
    with open_store(cli.env["FLOPWATCH_DB"]) as store:
        for protocol in ("paired/cold/normal/v1", "paired/cold/normal/v2"):
            run = make_run(device="MI350X", protocol=protocol, **Project.find(repo.root).provenance())
            notes = LocalService(store).ingest([run, make_result(run)], []).notes
            if protocol.endswith("1"):
                sweep(a=500)
    report = judge(repo, cli)
    assert not report.passed and f"flopwatch run --commits {base[:12]}" in report.problems[0]
    assert f"flopwatch run --commits {base[:12]}" in notes[0]


def test_a_creep_that_passes_commit_by_commit_fails_against_a_release_and_the_best_level(repo, cli, sweep):
    for number, speed in enumerate((500, 560, 500, 500, 495, 490, 485, 480)):
        sweep(a=speed, spread=0.001)
        repo.git("tag", f"v{number}")
    assert judge(repo, cli).passed
    rows = cli.json("report", "--against", "v3", "--against", "best", status=1)["rows"]
    assert {row["against"]: round(row["speedup"], 3) for row in rows if row["trips"]} == {
        "v3": 0.96,
        "best": 0.96,
    }
