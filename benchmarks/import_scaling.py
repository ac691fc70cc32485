"""Imports a file of each text format with 3,000 rows and with 30,000, each into a new SQLite database.

    python benchmarks/import_scaling.py

The CPU time leaves out the start of Python. The exit status is 1 if ten times the rows take over 12 times it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROWS = (3_000, 30_000)
BLAS = "[0]:transA,transB,batch_count,m,n,k,a_type,b_type,d_type,rotating_buffer,hipblaslt-Gflops,us\n"
# The start of each file, and a row, in which {0} is a size that no other row has.
FORMATS = {
    "table": ("kernel,m,n,k,time_us,stddev\n", "tiled,{0},64,64,9.5,0.1\n"),
    "AITER": ("gfx,cu_num,M,N,K,kernelId,us,kernelName,errRatio\n", "gfx942,304,{0},64,64,7,9.5,tiled,0.0\n"),
    "CUTLASS": (
        "Provider,OperationKind,Operation,Disposition,Status,m,n,k,A,B,D,stages,Runtime,GFLOPs\n",
        "CUTLASS,gemm,tiled,passed,success,{0},64,64,bf16:row,bf16:column,bf16:column,4,0.25,500\n",
    ),
    "wide": ("M,N,K,cuBLAS (TFLOPS),Triton (TFLOPS)\n", "{0},64,64,9.5,8.5\n"),
    "hipblaslt-bench": ("", BLAS + "    T,N,1,{0},64,64,bf16_r,bf16_r,bf16_r,512,500,9.5\n"),
    "TunableOp": ("Validator,PT_VERSION,2.7.0\n", "GemmTunableOp_Half_NN,nn_{0}_64_64,Default,0.25\n"),
    "ckProfiler": (
        "",
        "Best Perf for datatype = f16 M = {0} N = 64 K = 64 : 0.25 ms, 5 TFlops, 7 GB/s, Xdl\n",
    ),
}
IMPORT = """
import pathlib, sys, time
from flopwatch.importers import Options
from flopwatch.workflows.import_files import import_files
def run(name):
    path = pathlib.Path(sys.argv[1], name)
    return import_files([path], Options("demo", device="MI300X"), f"sqlite:///{path}.db").imported
run("warm-up")
started = time.process_time()
print(run("measured"), time.process_time() - started)
"""


def cpu_seconds(start: str, row: str, count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in (("warm-up", 1), ("measured", count)):
            Path(folder, name).write_text(start + "".join(map(row.format, range(1, rows + 1))))
        imported, seconds = subprocess.check_output(
            [sys.executable, "-c", IMPORT, folder], cwd=folder
        ).split()
    assert int(imported) == count
    return float(seconds)


def main() -> int:
    worst = 0.0
    for name, (start, row) in FORMATS.items():
        small, large = (cpu_seconds(start, row, count) for count in ROWS)
        print(f"{name}: {small:.2f} and {large:.1f} CPU seconds, {large / small:.1f} times", flush=True)
        worst = max(worst, large / small)
    return int(worst > 12)


if __name__ == "__main__":
    sys.exit(main())
