import gzip
import resource
import sqlite3
import tracemalloc
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from flopwatch.core.errors import InputError
from flopwatch.importers import table_reader
from flopwatch.importers.profilers.summary import summarise
from tests.importers.conftest import CASES, resaved
from tests.support.counters import LIBRARY, LIBRARY_NS, long_csv, rocprof_json, write_rocpd

TABLE = long_csv(("gemm<a, b>(float*, int)", LIBRARY), ("gemm<a, b>(float*, int)", LIBRARY))
WIDE = (
    "Index,KernelName,grd,wgr,SQ_WAVES,DispatchNs,BeginNs,EndNs\n0,k,512,256,8,1,2,9\n1,k,512,256,8,9,10,19\n"
)
AGENTS = "Logical_Node_Id,Agent_Type,Name,Device_Id,Cu_Count,Num_Xcc\n2,GPU,gfx942,29861,304,8\n"
DETAILS = (
    '"ID","Process ID","Kernel Name","Grid Size","Metric Name","Metric Unit","Metric Value"\n'
    '"0","7","k","(2, 3, 1)","Duration","usecond","1,234.5"\n'
    '"0","7","k","(2, 3, 1)","SM Frequency","cycle/nsecond","1.5"\n'
    '"0","7","k","(2, 3, 1)","Memory Throughput","%","20"\n'
    '"0","7","k","(2, 3, 1)","Memory Throughput","Gbyte/s","2"\n'
    '"0","7","k","(2, 3, 1)","L2 Hit Rate","%","n/a"\n'
)
RAW = (
    '"ID","Process ID","Kernel Name","dram__bytes_read.sum","gpu__time_duration.sum"\n'
    '"","","","Mbyte","ms"\n"0","7","k","2.5","1.5"\n==PROF== Disconnected from process 7\n'
)


@pytest.fixture
def read(tmp_path):
    def kernels(*contents, arch=None):
        paths = [tmp_path / f"{number}.txt" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return summarise(paths, arch).kernels()

    return kernels


def test_csv_json_and_rocpd_of_one_run_agree(read, tmp_path):
    write_rocpd(tmp_path / "odd ?name#.db", LIBRARY)
    from_rocpd, traced_only = summarise([tmp_path / "odd ?name#.db"]).kernels()
    (from_csv,), (from_json,) = read(long_csv(("gemm", LIBRARY)), AGENTS), read(rocprof_json(LIBRARY))
    for kernel in (from_rocpd, from_csv, from_json):
        assert (kernel.name, kernel.dispatches, kernel.counters) == ("gemm", 1, LIBRARY)
        assert (kernel.metrics["duration_ns"], kernel.metrics["workgroups"]) == (LIBRARY_NS, 304)
        assert kernel.metrics["compute_pct"] == pytest.approx(69.9, abs=0.05)
    assert (traced_only.name, traced_only.counters) == ("fill", {})


@pytest.mark.parametrize(
    "saved",
    [
        TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        "\ufeff" + TABLE,
        TABLE.encode("utf-16"),
        gzip.compress(TABLE.encode()),
        TABLE.rstrip(),
        TABLE + "\n\n,,,\n",
        "the program's own output\n" + TABLE,
        resaved(TABLE, ";", decimal_commas=True),
        resaved(TABLE, "\t").encode("utf-16-le"),
        resaved(TABLE, "|"),
        TABLE.replace("16907434", '"16,907,434"'),
    ],
    ids=range(12),
)
def test_a_table_reads_the_same_however_it_was_saved(read, saved):
    assert read(saved) == read(TABLE)


def case(name):
    return summarise([CASES / name], None if name.startswith("ncu") else "MI300X").kernels()


def test_launches_on_two_grids_are_two_entries(read):
    assert [
        (k.dispatches, k.metrics["workgroups"], k.metrics["duration_ns"], k.counters["SQ_WAVES"], k.note)
        for k in case("rocprofv3-two-grids.csv")
    ] == [(2, 16384, 400_000, 65536, None), (2, 256, 10_000, 1024, None)]
    turned = DETAILS + DETAILS.partition("\n")[2].replace("(2, 3, 1)", "(3, 2, 1)").replace('"0",', '"1",')
    assert [kernel.launch.grid for kernel in read(turned)] == [(2, 3, 1), (3, 2, 1)]


def test_a_slow_first_launch_and_an_impossible_clock_are_left_out_and_named():
    (slow,), (fast,) = case("rocprofv3-first-launch.csv"), case("rocprofv3-cycle-outlier.csv")
    assert (slow.dispatches, slow.metrics["duration_ns"]) == (6, 100_000)
    assert slow.note == "outliers left out, of 6 launches: 1 that took 5 ms"
    assert (fast.counters["GRBM_GUI_ACTIVE"], fast.metrics["clock_ghz"]) == (1_200_000, 1.5)
    assert "1 whose cycles imply 3.75 GHz" in fast.note


@pytest.mark.parametrize(
    ("launches", "duration_ns", "clock_ghz", "left_out"),
    [
        ([(100, 2), (120, 2), (140, 2)], 120, 2, None),
        ([(900, 2), (100, 2)], 100, 2, "1 that took 900 ns"),
        ([(100, 2)] * 3 + [(400, 2)] * 3, 100, 2, "3 that took 400 ns"),
        ([(100, 2), (100, 2), (100, 2.25)], 100, 2, "1 whose cycles imply 2.25 GHz"),
        ([(100, 2), (100, 2.25), (100, 2.25)], 100, None, None),
    ],
    ids=["noise", "first of two", "two sizes on one grid", "just over the highest", "mostly over it"],
)
def test_which_launches_are_outliers(read, launches, duration_ns, clock_ghz, left_out):
    rows = [f"{at},k,{ns * ghz * 8},1,{1 + ns}\n" for at, (ns, ghz) in enumerate(launches)]
    (kernel,) = read("Index,KernelName,GRBM_GUI_ACTIVE,BeginNs,EndNs\n" + "".join(rows), arch="MI300X")
    assert (kernel.metrics["duration_ns"], kernel.metrics["clock_ghz"]) == (duration_ns, clock_ghz)
    assert (kernel.note and kernel.note.partition(": ")[2]) == left_out


def test_a_dispatch_with_no_waves_is_found_under_the_summed_name_too():
    (kernel,) = case("rocprofv3-zero-waves-sum.csv")
    assert not kernel.valid and "SQ_WAVES_sum is 0" in kernel.reason


@pytest.mark.parametrize("name", ["rocprofv3-semicolons.csv", "rocprofv3-tabs.tsv"])
def test_other_delimiters(name):
    (kernel,) = case(name)
    found = (kernel.dispatches, kernel.metrics["duration_ns"], kernel.metrics["workgroups"], kernel.counters)
    assert found == (3, 100_000, 4096, {"SQ_WAVES": 16384})


def test_nsight_compute_in_another_locale(read):
    (kernel,) = case("ncu-dot-thousands.csv")
    figures = [kernel.metrics[name] for name in ("duration_ns", "read_bytes", "write_bytes")]
    assert figures == [12_480, 524_288, 262_144]
    for ours, theirs in (("1,234.5", "1.234,5"), ("1,234", "1.234")):
        german = DETAILS.replace("1,234.5", theirs).replace('"1.5"', '"1,5"')
        assert read(german) == read(DETAILS.replace("1,234.5", ours))


def test_passes_are_merged_and_repeats_are_counted(read):
    hits, misses = (
        long_csv(*[("k", {name: value})] * 3) for name, value in (("TCC_HIT", 3), ("TCC_MISS", 1))
    )
    (merged,), (repeated,) = read(hits, misses), read(hits, hits)
    assert (merged.dispatches, merged.metrics["l2_hit_pct"], repeated.dispatches) == (3, 75, 6)


def test_a_folder_is_searched_and_read_in_one_format(tmp_path):
    (tmp_path / "pmc_1/host").mkdir(parents=True)
    (tmp_path / "pmc_1/host/7_counter_collection.csv").write_text(long_csv(("gemm", LIBRARY)))
    (tmp_path / "pmc_1/host/7_results.json").write_text(rocprof_json(LIBRARY))
    (tmp_path / "pmc_1/host/7_agent_info.csv").write_text(AGENTS)
    summary = summarise([tmp_path])
    assert ([k.dispatches for k in summary.kernels()], summary.device.name) == ([1], "MI325X")


def test_nsight_computes_units_become_base_units(read):
    (details,), (raw,) = read(DETAILS), read(RAW)
    assert details.counters == {
        "Duration": 1_234_500,
        "SM Frequency": 1.5e9,
        "Memory Throughput": 20,
        "Memory Throughput (rate)": 2e9,
    }
    assert (details.metrics["workgroups"], details.metrics["l2_hit_pct"]) == (6, None)
    assert (raw.metrics["read_bytes"], raw.metrics["duration_ns"]) == (2.5e6, 1.5e6)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([""], "it is empty"),
        (["a,b\n1,2\n"], "not a profiler's file"),
        ([TABLE.partition("\n")[0] + "\n"], "holds no dispatch"),
        ([TABLE[:-30]], "cut off at line 9"),
        ([TABLE[:-5]], "cut off at line 9"),
        ([gzip.compress(TABLE.encode())[:-20]], "cut off"),
        ([TABLE.replace("16907434", "many", 1)], "line 4: a cell is not the number"),
        ([TABLE.replace("16907434", "1,2", 1)], "line 4: the row has 11 cells"),
        ([rocprof_json(LIBRARY)[:-9]], "JSON is cut off"),
        (['{"rocprofiler-sdk-tool": [{}]}'], "not laid out as"),
        ([b"SQLite format 3\0" + bytes(500)], "not a whole rocpd"),
        ([WIDE.replace(",", ";").replace(";8;", ";1,024;")], "'1,024' on line 2 .* --decimal"),
        ([DETAILS[:-3]], "cut off at line 6"),
        (["==ERROR== ERR_NVGPUCTRPERM - no permission\n"], "the profiler failed: ERR_NVGPUCTRPERM"),
        ([b"NVR\0\1\2"], "ncu -i FILE"),
        ([TABLE, RAW], "both AMD's and NVIDIA's"),
        ([AGENTS, AGENTS.replace("29861", "29857")], "different GPUs"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, contents, message):
    with pytest.raises(InputError, match=message):
        read(*contents)


def test_a_missing_file_and_a_foreign_database_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: No such file"):
        summarise([tmp_path / "gone.csv"])
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE t(x)")
    with pytest.raises(InputError, match="no such table"):
        summarise([tmp_path / "other.db"])


def test_ten_times_the_rows_take_no_more_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(table_reader, "SAMPLE_BYTES", 4096)
    peaks = []
    for count in (2000, 20_000):
        (tmp_path / "big.csv").write_text(long_csv(*[("gemm", {"SQ_INSTS_LDS": 1})] * count))
        tracemalloc.start()
        assert [*summarise([tmp_path / "big.csv"]).dispatches.values()] == [count]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 20_000


@contextmanager
def memory_cap(extra_bytes):
    before = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + extra_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


SPLICES = st.binary(max_size=4) | st.sampled_from(
    [
        b"",
        b",",
        b'"',
        b"\n",
        b"-",
        b"0",
        b"nan",
        b"inf",
        b"1e999999999",
        b"1e-999999999",
        b"9" * 400,
        b"[",
        b"null",
    ]
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), SPLICES), min_size=1, max_size=3)


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    write_rocpd(folder / "seed.db", LIBRARY)
    texts = {"long": TABLE, "wide": WIDE, "agents": AGENTS, "details": DETAILS, "raw": RAW}
    contents = {name: text.encode() for name, text in (texts | {"json": rocprof_json(LIBRARY)}).items()}
    return folder, contents | {
        "rocpd": (folder / "seed.db").read_bytes(),
        "gzip": gzip.compress(contents["long"], mtime=0),
    }


@pytest.mark.timeout(120)
@pytest.mark.parametrize("kind", ["long", "wide", "agents", "details", "raw", "json", "rocpd", "gzip"])
@settings(max_examples=150)
@given(edits=EDITS)
def test_a_damaged_file_gives_a_clear_error_or_a_result(seeds, kind, edits):
    folder, contents = seeds
    content = contents[kind]
    for place, length, splice in edits:
        at = int(place * len(content))
        content = content[:at] + splice + content[at + (len(splice) if kind == "rocpd" else length) :]
    (folder / "damaged").write_bytes(content)
    with memory_cap(256 << 20):
        try:
            kernels = summarise([folder / "damaged"]).kernels()
        except InputError as error:
            assert "damaged" in error.message or "different GPUs" in error.message
        else:
            assert b":NaN" not in to_json(kernels) and b"Infinity" not in to_json(kernels)
