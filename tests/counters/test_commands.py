import pytest

from flopwatch.core.errors import InputError
from flopwatch.core.records import Profile
from flopwatch.counters.attachments import attach_path
from flopwatch.importers.profilers.attach import select_kernels, to_profile
from flopwatch.importers.profilers.summary import summarise
from flopwatch.store.queries.detail import get_attachment, get_result, load_profiles
from flopwatch.store.queries.profiled import newest_profiled
from tests.importers.conftest import CASES
from tests.support.counters import LIBRARY, long_csv
from tests.support.records import make_result, make_run

CONFLICTED = LIBRARY | {
    "SQ_VALU_MFMA_BUSY_CYCLES": 5e8,
    "SQ_LDS_BANK_CONFLICT": 45e7,
    "SQ_LDS_IDX_ACTIVE": 6e8,
}
TABLE = long_csv(("void at::native::fill()", LIBRARY), ("Cijk_Alik", LIBRARY), ("mine(\x1b[2J)", CONFLICTED))


@pytest.fixture
def table(tmp_path):
    (tmp_path / "by_hand.csv").write_text(TABLE)
    return tmp_path / "by_hand.csv"


def add(store, *, on=0, device="MI325X", profiled=False, **fields):
    run = make_run(on=on, device=device)
    result = make_result(run, **fields)
    store.add([run, result, *[Profile(id=result.id, result=result.id, tool="ncu", valid=True)] * profiled])
    return result.id


def test_counters_prints_the_contracts_fields_and_stores_nothing(cli, table):
    kernels = cli.json("counters", table, "--arch", "gfx942")["kernels"]
    assert [kernel["name"][:4] for kernel in kernels] == ["Cijk", "mine", "void"]
    assert (kernels[0]["dispatches"], kernels[0]["valid"], kernels[0]["counters"]) == (1, True, LIBRARY)
    assert (kernels[1]["metrics"]["lds_conflicts_per_access"], kernels[1]["metrics"]["l2_hit_pct"]) == (
        3,
        None,
    )
    assert "\x1b" not in cli("counters", table).stdout
    assert list(table.parent.iterdir()) == [table]


def test_counters_made_by_hand_are_stored_once_and_explained(cli, table, store, db_url):
    result = add(store)
    for extra in ([], ["--attach", table], ["--baseline", "hipblaslt", "--attach", table]):
        cli("counters", table, "--result", result, *extra, "--db", db_url)
    with store.read() as connection:
        (attachment,) = get_result(connection, result).attachments
        assert get_attachment(connection, attachment.id) == ("by_hand.csv", TABLE.encode())
    printed = cli("explain", "tiled", "--shape", "4096", "--db", db_url).stdout
    assert "1. LDS bank conflicts" in printed and "kernels/rocm/swizzled" in printed
    assert "19.5% (hipBLASLt: 84.5%)" in printed


def test_counters_are_not_stored_where_they_would_mislead(store, table):
    def refusal(result, summary, baseline=None, filtered=False):
        with store.read() as connection, pytest.raises(InputError) as caught:
            to_profile(summary, get_result(connection, result), baseline, filtered=filtered)
        return caught.value.message

    summary = summarise([table])
    assert "from H100" in refusal(add(store, device="H100"), summary)
    assert "from MI300X" in refusal(add(store), summarise([table], "MI300X"))
    assert "is wrong" in refusal(add(store, status="wrong"), summary)
    assert "no baseline 'AITER'" in refusal(add(store), summary, "AITER")
    assert "choose with --kernel" in refusal(add(store), select_kernels(summary, "i"), filtered=True)


def test_one_grid_is_stored_in_place_of_another_and_outliers_are_in_the_notes(cli, store, db_url):
    result, grids = add(store), CASES / "rocprofv3-two-grids.csv"
    refusal = cli.json("counters", grids, "--result", result, "--db", db_url, status=2)
    assert "choose with --workgroups from 16384, 256" in refusal["error"]["message"]
    cli("counters", grids, "--result", result, "--workgroups", "16384", "--db", db_url)
    cli("counters", grids, "--result", result, "--workgroups", "256", "--replace", "--db", db_url)
    with store.read() as connection:
        assert [each.counters for each in load_profiles(connection, [result])] == [{"SQ_WAVES": 1024}]
    (note,) = cli.json("counters", CASES / "rocprofv3-first-launch.csv")["notes"]
    assert "1 that took 5 ms" in note


def test_a_folder_is_attached_as_one_archive_and_a_huge_file_is_refused(tmp_path, table):
    first, again = attach_path("r", tmp_path), attach_path("r", tmp_path)
    assert first == again and first.name.endswith(".tar.gz")
    with table.open("r+b") as file:
        file.truncate(65 << 20)
    with pytest.raises(InputError, match="over the 64 MiB"):
        attach_path("r", table)


def test_explain_takes_the_newest_result_that_has_counters(store):
    add(store, on=0, profiled=True, variant="tiled[BLOCK=64]")
    with_counters = add(store, on=1, profiled=True, variant="tiled[BLOCK=64]")
    newest = add(store, on=2, variant="tiled[BLOCK=64]")
    with store.read() as connection:
        assert newest_profiled(connection, "tiled", None, "mi325x", None) == (with_counters, newest)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (("tilde", None, None), "did you mean 'tiled'"),
        (("tiled", None, None), "give --shape, one of 1024x1024x1024; 4096x4096x4096"),
        (("tiled", "512", None), "there is 1024x1024x1024"),
        (("tiled", "1024x1024x1024", None), "give --device, one of H100; MI325X"),
    ],
)
def test_explain_says_what_there_is_to_choose_from(store, asked, message):
    add(store), add(store, size=1024), add(store, size=1024, device="H100")
    with store.read() as connection, pytest.raises(InputError, match=message):
        newest_profiled(connection, *asked, None)
