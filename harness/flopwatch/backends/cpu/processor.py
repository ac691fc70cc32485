"""The CPU's model, instruction sets, cores and load, from /proc and /sys."""

import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

_CPUS = Path("/sys/devices/system/cpu")
# Instruction sets, best first: the features that each needs, and fp32 FLOPs a core can do in a cycle.
_LEVELS = {"avx512": ({"avx512f", "avx512vl", "avx512dq"}, 64), "avx2": ({"avx2", "fma"}, 32)}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


@cache
def _info() -> dict[str, str]:
    first = _read(Path("/proc/cpuinfo")).partition("\n\n")[0]
    return {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())
    }


def features() -> set[str]:
    return set((_info().get("flags") or _info().get("Features", "")).split())


def archs() -> list[str]:
    """The instruction sets that it runs, best first."""
    return [*(name for name, (needs, _) in _LEVELS.items() if needs <= features()), platform.machine()]


def model() -> str:
    name = re.sub(r"\((R|TM)\)", "", _info().get("model name") or platform.machine())
    return " ".join(name.split())


def threads() -> int:
    """OMP_NUM_THREADS; else one for each physical core that this process may use, within its quota."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    allowed = os.sched_getaffinity(0)
    cores = len({_read(_CPUS / f"cpu{n}/topology/thread_siblings_list") or n for n in allowed})
    quota, _, period = _read(Path("/sys/fs/cgroup/cpu.max")).partition(" ")
    return max(1, min(cores, int(quota) // int(period))) if quota.isdecimal() else cores


def peak_tflops() -> float | None:
    """The nominal fp32 peak of the threads in use: two FMA units, at the highest clock that Linux reports."""
    khz = _read(_CPUS / "cpu0/cpufreq/cpuinfo_max_freq")
    mhz = int(khz) / 1e3 if khz.isdecimal() else float(_info().get("cpu MHz", 0))
    level = _LEVELS.get(archs()[0])
    return round(threads() * mhz * level[1] / 1e6, 4) if level and mhz else None


def last_level_cache_bytes() -> int:
    sizes = [_read(path) for path in _CPUS.glob("cpu0/cache/index*/size")]
    return max((int(size[:-1]) * 1024 for size in sizes if size.endswith("K")), default=32 << 20)


def available_bytes() -> int:
    match = re.search(r"MemAvailable:\s+(\d+) kB", _read(Path("/proc/meminfo")))
    free = int(match[1]) * 1024 if match else os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _read(Path("/sys/fs/cgroup/memory.max"))
    return min(free, int(limit)) if limit.isdecimal() else free


def in_reach() -> set[int]:
    """The processors that any thread of this process may use. OMP_PROC_BIND gives each thread only one."""
    allowed: set[int] = set()
    for task in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            allowed |= os.sched_getaffinity(int(task.name))
    return allowed


def busy_s() -> dict[int, float]:
    """Seconds of work done so far, by anyone, on each processor."""
    rows = re.findall(r"^cpu(\d+) (\d+) (\d+) (\d+)", _read(Path("/proc/stat")), re.MULTILINE)
    return {int(number): sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") for number, *ticks in rows}
