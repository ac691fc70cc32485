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
from flopwatch.importers.profilers.summary import summarise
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
    ],
    ids=["crlf", "cr", "bom", "utf-16", "gzip", "no last newline", "blank lines", "preamble"],
)
def test_a_table_reads_the_same_however_it_was_saved(read, saved):
    assert read(saved) == read(TABLE)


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
    assert (summary.dispatches, summary.device.name) == ({"gemm": 1}, "MI325X")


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
        ([TABLE.replace("16907434", "1,2", 1)], "line 4: it has 11 cells"),
        ([rocprof_json(LIBRARY)[:-9]], "JSON is cut off"),
        (['{"rocprofiler-sdk-tool": [{}]}'], "not laid out as"),
        ([b"SQLite format 3\0" + bytes(500)], "not a whole rocpd"),
        ([DETAILS.replace("1,234.5", "1.234,5")], "another locale"),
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


def test_ten_times_the_rows_take_no_more_memory(tmp_path):
    peaks = []
    for count in (500, 5000):
        (tmp_path / "big.csv").write_text(long_csv(*[("gemm", {"SQ_INSTS_LDS": 1})] * count))
        tracemalloc.start()
        assert summarise([tmp_path / "big.csv"]).dispatches == {"gemm": count}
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
