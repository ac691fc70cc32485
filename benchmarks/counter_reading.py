"""Reads a rocprofv3 counter CSV of 50 MB and one of 500 MB, each in a process of its own.

    python benchmarks/counter_reading.py

The exit status is 1 unless time grows in line with size, and memory stays within a tenth.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

HEADER = (
    '"Correlation_Id","Dispatch_Id","Agent_Id","Queue_Id","Process_Id","Thread_Id","Grid_Size","Kernel_Id",'
    '"Kernel_Name","Workgroup_Size","LDS_Block_Size","Scratch_Size","VGPR_Count","Accum_VGPR_Count",'
    '"SGPR_Count","Counter_Name","Counter_Value","Start_Timestamp","End_Timestamp"\n'
)
COUNTERS = ("SQ_INSTS_LDS", "SQ_LDS_BANK_CONFLICT", "SQ_LDS_IDX_ACTIVE", "TCC_HIT_sum", "TCC_MISS_sum")
READ = """
import json, pathlib, resource, sys, time
from flopwatch.importers.profilers.summary import summarise
started = time.process_time()
dispatches = sum(kernel.dispatches for kernel in summarise([pathlib.Path(sys.argv[1])]).kernels())
peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps([time.process_time() - started, peak_mb, dispatches]))
"""


def write(path: Path, megabytes: int) -> int:
    """Returns the number of dispatches, which are of 40 kernels."""
    number = 0
    with path.open("w") as file:
        size = file.write(HEADER)
        while size < megabytes * 1e6:
            number += 1
            name = f"void kernel<{number % 40}, float, std::array<char*, 3ul> >(float*, float const*, int)"
            launch = f'{number},{number},"Agent 2",1,7,7,262144,{number % 40},"{name}",256,0,0,64,0,32'
            start = 8_543_927_506_022_887 + 10_000 * number
            for place, counter in enumerate(COUNTERS, start=1):
                size += file.write(f'{launch},"{counter}",{number * place:f},{start},{start + 9000}\n')
    return number


def main() -> int:
    figures = []
    with tempfile.TemporaryDirectory() as scratch:
        for megabytes in (50, 500):
            path = Path(scratch, "counter_collection.csv")
            written = write(path, megabytes)
            seconds, peak_mb, read = json.loads(subprocess.check_output([sys.executable, "-c", READ, path]))
            assert read == written
            print(f"{megabytes} MB, {read:,} dispatches: {seconds:.1f} CPU seconds, peak {peak_mb:.1f} MiB")
            figures.append((seconds, peak_mb))
    time_ratio, memory_ratio = (large / small for small, large in zip(*figures, strict=True))
    print(f"10 times the size: {time_ratio:.1f} times the time, {memory_ratio:.2f} times the memory")
    return int(time_ratio > 13 or memory_ratio > 1.1)


if __name__ == "__main__":
    sys.exit(main())
