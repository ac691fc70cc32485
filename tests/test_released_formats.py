"""What users stored with a release opens whole. The fixtures were written by the releases themselves."""

import gzip
import json
from pathlib import Path

import pytest

from flopwatch.client import Client
from flopwatch.core import runfile
from flopwatch.core.errors import InputError
from flopwatch.core.project import Project
from flopwatch.core.tomlfile import validate
from flopwatch.schemas.gate import Policy
from flopwatch.service.local import LocalService
from flopwatch.store import open_store, schema_version, tokens
from flopwatch.store.backup import restore
from flopwatch.store.export import export
from flopwatch.variants.discovery import discover
from flopwatch.variants.tuned import tuning_for
from tests.support.access import make_token
from tests.support.fleet import served

FIXTURES = Path(__file__).parent / "fixtures"
FIRST_RUN_FILE = FIXTURES / "run-file-1.jsonl"
FIRST_SERIES = "46b97e9cd9679e3c1677"


def each_fixture(pattern):
    return pytest.mark.parametrize("path", sorted(FIXTURES.glob(pattern)), ids=lambda path: path.name)


def cut_to(old, new):
    """`new` without the keys that `old` lacks, since a later release may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: cut_to(value, new.get(key)) for key, value in old.items()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [cut_to(*pair) for pair in zip(old, new, strict=True)]
    return new


def assert_holds(store, run_file):
    """Every field of every record that the release wrote, under the same series."""
    written = [json.loads(line) for line in run_file.read_bytes().splitlines()[1:]]
    with store.read() as connection:
        assert cut_to(written, [json.loads(runfile.encode(each)) for each in export(connection)]) == written
    assert [series.id for series in LocalService(store).series()] == [FIRST_SERIES]


def test_the_present_formats_have_fixtures():
    """To add one, see tests/fixtures/make.py. Those that are there never change."""
    assert (FIXTURES / f"run-file-{runfile.FORMAT}.jsonl").exists()
    assert (FIXTURES / f"database-{schema_version.known_versions()[-1]}.db.gz").exists()


@each_fixture("run-file-*")
def test_a_run_file_of_every_format_is_stored(store, path):
    assert store.add(runfile.read(path, pytest.fail)).rejected == []
    assert_holds(store, path)


def test_a_server_of_a_later_format_takes_an_older_runners_upload(store, monkeypatch):
    monkeypatch.setattr(runfile, "FORMAT", runfile.FORMAT + 1)
    with served(store) as url, Client(url, make_token(store)) as client:
        assert client.upload(FIRST_RUN_FILE.read_bytes()).rejected == []
    assert_holds(store, FIRST_RUN_FILE)


@pytest.mark.parametrize("number", [runfile.FORMAT + 1, 0, "1", None])
def test_a_format_that_no_release_so_far_wrote_is_refused(number):
    header = json.dumps({"flopwatch": "run file", "format": number}).encode()
    with pytest.raises(InputError, match="upgrade flopwatch"):
        list(runfile.decode([header], "the file", pytest.fail))


@each_fixture("database-*")
def test_a_database_of_every_revision_opens_on_sqlite_and_postgresql(postgres_url, tmp_path, path):
    old = tmp_path / "old.db"
    old.write_bytes(gzip.decompress(path.read_bytes()))
    restore(old, postgres_url)
    for url in (f"sqlite:///{old}", postgres_url):
        with open_store(url, upgrade=True) as store:
            assert_holds(store, FIRST_RUN_FILE)
            with store.read() as connection:
                assert [token.scopes for token in tokens.list_tokens(connection)] == [["upload"]]


@each_fixture("project-*")
def test_manifests_settings_and_tunings_are_read_as_their_release_read_them(path):
    project = Project.find(path / "kernels")
    catalogue = discover(project.kernels)
    variants = {variant.name: variant for variant in catalogue.variants}
    then = json.loads((path / "read-as.json").read_text())
    now = {name: variant.manifest.model_dump(mode="json") for name, variant in variants.items()}
    assert (catalogue.problems, now.keys(), cut_to(then, now)) == ([], then.keys(), then)
    assert tuning_for(variants["tiles[BLOCK=64]"], "MI325X", dict.fromkeys("mnk", 64)) == {"GROUP": 2}
    assert (project.name, validate(Policy, project.settings.gate, "gate").slower_pct) == ("released", 3)
