import string
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flopwatch.core.console import plain
from flopwatch.core.errors import InputError
from flopwatch.core.git import Repository
from flopwatch.core.project import Project
from flopwatch.core.redact import format_command, redact
from flopwatch.core.remotes import web_address
from tests.support.variants import write_variant


@pytest.mark.parametrize(
    ("remote", "forge"),
    [
        ("git@github.com:team/gemms.git", "https://github.com/team/gemms"),
        ("https://user:secret@git.example.org/group/team/gemms", "https://git.example.org/group/team/gemms"),
        ("ssh://git@git.example.org:2222/team/gemms.git", "https://git.example.org/team/gemms"),
        ("https://me@corp.example:TOKEN@git.example.org/a/gemms", "https://git.example.org/a/gemms"),
        ("https://me:TO/K@N@git.example.org/a/gemms.git?token=TOKEN", "https://git.example.org/a/gemms"),
        ("https://git.example.org:8443/team/gemms.git/", "https://git.example.org:8443/team/gemms"),
        ("http://forge:3000/team/gemms.git", "http://forge:3000/team/gemms"),
        ("git@git.example.org:22/gemms.git", "https://git.example.org/22/gemms"),
        ("work:team/gemms.git", None),
        ("/srv/git.d/gemms.git", None),
    ],
)
def test_the_name_and_the_forge_come_from_the_remote(repo, tmp_path, remote, forge):
    write_variant(tmp_path, "one")
    repo.commit("first")
    repo.git("remote", "add", "upstream", remote)
    fields = Project.find(tmp_path / "kernels").provenance()
    assert (fields["project"], fields["forge_url"]) == ("gemms", forge)


@given(st.text(string.printable.strip(), min_size=1), st.sampled_from(["https://", "http://", "ssh://"]))
def test_no_password_reaches_the_web_address(password, scheme):
    assert web_address(f"{scheme}me:{password}@example.org/a/b.git").endswith("://example.org/a/b")


def test_two_projects_of_one_repository_have_two_names_and_one_alone_keeps_its_name(repo, tmp_path):
    def add(folder):
        write_variant(tmp_path / folder, "one")
        repo.commit("a project", {f"{folder}/flopwatch.toml": ""})

    def name(folder):
        return Project.find(tmp_path / folder / "kernels").name

    repo.git("remote", "add", "origin", "git@example.org:team/gemms.git")
    add("a/bench")
    assert name("a/bench") == "gemms"
    add("b/bench")
    assert (name("a/bench"), name("b/bench")) == ("gemms/a/bench", "gemms/b/bench")
    repo.commit("name it", {"b/bench/flopwatch.toml": 'name = "other"'})
    assert (name("a/bench"), name("b/bench")) == ("gemms", "other")


def test_folders_with_a_variant_of_one_name_are_two_projects(repo, tmp_path):
    def names(*folders):
        repo.commit("variants")
        return [Project.find(tmp_path / folder / "kernels").name for folder in folders]

    repo.git("remote", "add", "origin", "git@example.org:team/gemms.git")
    write_variant(tmp_path / "a", "one")
    write_variant(tmp_path / "b", "two")
    write_variant(tmp_path / "c", "one", backend="cuda")
    assert names("a", "b", "c") == ["gemms"] * 3
    write_variant(tmp_path / "b", "one")
    write_variant(tmp_path, "one")
    assert names("a", "b", "c", ".") == ["gemms/a/kernels", "gemms/b/kernels", "gemms", "gemms"]


def test_no_character_that_reorders_a_line_reaches_the_terminal():
    reordering = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")
    text = "".join(c for c in map(chr, range(0x3000)) if unicodedata.bidirectional(c) in reordering)
    assert plain(f"é{text}") == "é" + "?" * len(reordering)


def test_flopwatch_toml_names_the_project_and_its_mistakes_are_named(tmp_path):
    write_variant(tmp_path, "one")
    assert Project.find(tmp_path / "kernels").name == tmp_path.name
    (tmp_path / "flopwatch.toml").write_text('name = "ours"')
    assert Project.find(tmp_path / "kernels").name == "ours"
    (tmp_path / "flopwatch.toml").write_text('nmae = "ours"')
    with pytest.raises(InputError, match=r"flopwatch\.toml: unknown key 'nmae': did you mean 'name'"):
        Project.find(tmp_path / "kernels")


def test_the_stock_kernels_stand_in_just_when_discovery_finds_no_manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hidden = write_variant(tmp_path, ".old")
    assert Project.find().kernels != tmp_path / "kernels"
    (tmp_path / "kernels/linked").symlink_to(hidden.rename(tmp_path / "elsewhere"))
    assert Project.find().kernels == tmp_path / "kernels"


def test_a_shallow_clone_does_not_pass_its_edge_off_as_a_root(repo, tmp_path):
    first = repo.commit("first")
    repo.commit("second")
    assert Repository(tmp_path).ancestry("HEAD")[-1].parents == []
    repo.git("clone", "-q", "--depth=1", f"file://{tmp_path}", "shallow")
    shallow = Repository(tmp_path / "shallow")
    assert [commit.parents for commit in shallow.ancestry("HEAD")] == [None]
    with pytest.raises(InputError, match="git fetch --unshallow"):
        shallow.require(first)


def test_secrets_are_left_out_of_commands_and_logs(monkeypatch):
    monkeypatch.setenv("FLOPWATCH_TOKEN", "fw_abcdefgh")
    assert (
        format_command(["run", "--db=postgresql://u:p@h/d", "--token", "t", "--only", "a b"])
        == "flopwatch run --only 'a b'"
    )
    assert redact("fw_abcdefgh at https://u:p@host/x") == "*** at https://***@host/x"
    assert (
        redact("https://me@corp:a/b@host/x https://host:80/x@v1") == "https://***@host/x https://host:80/x@v1"
    )


def test_a_secret_is_hidden_whatever_its_name_and_paths_stay(monkeypatch, tmp_path):
    values = {
        "GH_PAT": "ghp_0123456789ab",
        "DEPLOY": "BEGIN A PRIVATE KEY\n/QUJDREVGR0hJSktM",
        "ROOT": str(tmp_path),
    }
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    assert redact(f"ghp_0123456789ab, /QUJDREVGR0hJSktM in {tmp_path}") == f"***, *** in {tmp_path}"
