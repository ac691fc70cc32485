"""The files in ci/ are linted, and their commands run as they are written, on the CPU and in the emulator."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from flopwatch.client import Client
from flopwatch.core.project import Project
from flopwatch.findings.review import review
from flopwatch.fleet import calls
from flopwatch.fleet.config import read_config
from flopwatch.store import open_store
from flopwatch_api.guard import Policy
from tests.support.access import make_token
from tests.support.databases import free_port
from tests.support.fleet import ROOT, end, served, until
from tests.support.records import make_result, make_run
from tests.support.variants import write_variant

CI = ROOT / "ci"
BIN = Path(sys.executable).parent
PATH = os.pathsep.join(map(str, [BIN, BIN.parent / "linters/bin", CI / "host", os.environ["PATH"]]))


def run(command, folder, status=0, **variables):
    environment = os.environ | {"PATH": PATH} | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_the_workflows_and_scripts_pass_their_linters():
    assert shutil.which("actionlint", path=PATH), "run scripts/install-test-tools"
    run(["actionlint", "-config-file", CI / "github/actionlint.yaml", *CI.glob("github/*.yml")], ROOT)
    run(["shellcheck", CI / "host/nightly.sh", CI / "slurm/nightly.sbatch"], ROOT)


def test_what_is_installed_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    pages = [*CI.glob("github/*.yml"), ROOT / "docs/nightly.md", ROOT / "docs/fleet.md"]
    named = [re.findall(r"flopwatch\[([\w,]+)\] @ ", page.read_text()) for page in pages]
    assert all(named)
    assert {extra for found in named for extra in ",".join(found).split(",")} <= set(extras)


def workflow(name, job_name, folder, scratch, status=0, **variables):
    """Runs a job's every step but the installation, as GitHub's bash does, and returns the job's summary."""
    job = yaml.safe_load((CI / "github" / name).read_text())["jobs"][job_name]
    variables |= {"RUNNER_TEMP": scratch, "GITHUB_STEP_SUMMARY": scratch / "summary.md"}
    for step in job["steps"]:
        if "run" in step and step["name"] != "Install":
            declared = {*job["env"], *step.get("env", ()), "RUNNER_TEMP", "GITHUB_STEP_SUMMARY"}
            given = {name: value for name, value in variables.items() if name in declared}
            run(["bash", "-eo", "pipefail", "-c", step["run"]], folder, status, **given)
    return (scratch / "summary.md").read_text()


@pytest.fixture
def server(repo, tmp_path_factory):
    write_variant(repo.root, "mm")
    repo.commit("start", {"flopwatch.toml": 'name = "demo"\nshapes = ["16"]\n'})
    with open_store(f"sqlite:///{tmp_path_factory.mktemp('server')}/db") as store, served(store) as url:
        yield {"FLOPWATCH_SERVER": url, "FLOPWATCH_TOKEN": make_token(store, "upload")}


def swept(server):
    with Client(server["FLOPWATCH_SERVER"]) as client:
        return sorted(
            (result.protocol.split("/")[0], result.commit, result.status) for result in client.latest()
        )


def test_the_nightly_workflow(repo, server, tmp_path_factory):
    summary = workflow(
        "nightly.yml",
        "sweep",
        repo.root,
        tmp_path_factory.mktemp("job"),
        BACKEND="cpu",
        DEVICE="cpu",
        **server,
    )
    head = repo.git("rev-parse", "HEAD")
    assert swept(server) == [("paired", head, "ok"), ("sustained", head, "ok")]
    assert len(re.findall(r"^    mm +fp32 +16x16x16 +ok ", summary, re.MULTILINE)) == 2
    assert not list(repo.root.rglob("*.db"))


def test_the_nightly_gate_passes_the_first_night_and_trips_on_a_broken_kernel(repo, tmp_path_factory):
    repo.commit("start", {"flopwatch.toml": 'name = "demo"\n'})
    url = f"sqlite:///{tmp_path_factory.mktemp('server')}/db"
    with open_store(url) as store, served(store, Policy(open_reads=False)) as url:
        server = {"FLOPWATCH_SERVER": url, "FLOPWATCH_TOKEN": make_token(store, "read")}
        for status, outcome in enumerate([{"tflops": 500}, {"status": "wrong"}]):
            repo.commit(f"night {status}")
            night = make_run(**Project.find(repo.root).provenance())
            store.add([night, make_result(night, **outcome)])
            review(store)
            summary = workflow(
                "nightly.yml", "report", repo.root, tmp_path_factory.mktemp("job"), status, **server
            )
    assert "gives wrong results" in summary and "\n### flopwatch: 1 of 1 results fail the gate" in summary


def test_the_slurm_script_and_the_timers_script_that_it_runs(repo, server, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    repo.git("clone", "-q", ".", home / "clone")
    newer = repo.commit("later")
    (home / ".config/flopwatch").mkdir(parents=True)
    (home / ".config/flopwatch/environment").write_text("".join(f"{k}={v}\n" for k, v in server.items()))
    run(
        [CI / "slurm/nightly.sbatch", home / "clone", "--backend", "cpu", "--budget", "0.05"], home, HOME=home
    )
    assert swept(server) == [("paired", newer, "ok"), ("sustained", newer, "ok")]
    assert commands("host/flopwatch-nightly.service", home)[0][0] == "nightly.sh"


def test_the_pull_request_workflow(repo, cli, tmp_path_factory):
    cli("new", "mine", "--backend", "rocm")
    base = repo.commit("start")
    (source,) = (path for path in repo.root.glob("kernels/rocm/mine/*") if path.suffix != ".toml")
    source.write_text(source.read_text() + "\n__global__ void added(float* out) { out[threadIdx.x] = 1; }\n")
    repo.commit("add a kernel")
    summary = workflow(
        "pull-request.yml", "check", repo.root, tmp_path_factory.mktemp("job"), ARCH="gfx942", BASE=base
    )
    assert re.search(r"^    \+mine +gfx942 +ok +added +\d", summary, re.MULTILINE), summary
    assert re.search(r"^    mine +\d+x\d+x\d+ +ok ", summary, re.MULTILINE), summary


def commands(unit, state):
    lines = re.findall(r"^ExecStart(?:Pre)?=(.*)", (CI / unit).read_text(), re.MULTILINE)
    moved = {
        "/opt/flopwatch/bin/": "",
        "/var/lib/flopwatch": str(state),
        "/etc/flopwatch": str(state),
        "%i": "0",
    }
    return [shlex.split(re.sub("|".join(moved), lambda found: moved[found[0]], line)) for line in lines]


def test_the_servers_units_and_a_runners(postgres_url, tmp_path):
    (tmp_path / "backups").mkdir()
    upgrade, serve = commands("server/flopwatch-server.service", tmp_path)
    assert all(
        f"127.0.0.1:{port}" in (CI / "server/Caddyfile").read_text() for port in (serve[-3], serve[-1])
    )
    serve[-3], serve[-1] = str(free_port()), "0"
    url = f"http://127.0.0.1:{serve[-3]}"
    run(upgrade, tmp_path, FLOPWATCH_DB=postgres_url)
    with open_store(postgres_url) as store:
        token = make_token(store)

    example = CI / "runner/runner.toml"
    (tmp_path / "runner.toml").write_text(
        example.read_text().replace(read_config(example).server, url).replace("rocm", "cpu")
    )
    environment = os.environ | {"PATH": PATH, "FLOPWATCH_DB": postgres_url}
    process = subprocess.Popen(
        [*serve, "--no-dashboard"], cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    )
    try:
        until(process.stdout.readline)
        (runner,) = commands("runner/flopwatch-runner@.service", tmp_path)
        run([*runner, "--drain"], tmp_path, FLOPWATCH_TOKEN=token)
        with Client(url, token) as client:
            assert [each.projects for each in calls.runners(client)] == [["my-kernels"]]
        for command in commands("server/flopwatch-backup.service", tmp_path):
            run(command, tmp_path, FLOPWATCH_DB=postgres_url)
    finally:
        end(process)
    assert len(list(tmp_path.glob("backups/flopwatch-*.db"))) == 1
