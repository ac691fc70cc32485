"""A HIP compiler in the user's cache, for machines without ROCm. It needs no root and no GPU."""

import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from flopwatch.backends.rocm.packages import Apt, install_conda
from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.paths import cache_dir

# The LLVM that ROCm 7.0 and 7.1 are built on. clang 22.1 rejects HipKittens' attention.
_CLANG = "20.1.8"
# Raise the last number when the packages or the hipcc script change.
NAME = f"rocm-clang{_CLANG}-1"
_CONDA_PACKAGES = (
    *(f"{name}=={_CLANG}" for name in ("clangxx", "clang-tools", "lld", "llvm-tools", "llvm-openmp")),
    # Older than the headers, but Debian's runtime does not load under a glibc before 2.38.
    "hip-runtime-amd==6.3.3",
    "rocm-device-libs==6.4.3",
)
# By name and not by version, since Debian keeps only the newest.
_HEADER_PACKAGES = ("libamdhip64-dev", "librocrand-dev", "libhiprand-dev", "libhipblas-common-dev")
_SMOKE_TEST = "".join(
    f"#include <{header}.h>\n"
    for header in ("hip/hip_bf16", "hip/hip_fp8", "hiprand/hiprand_kernel", "hipblaslt/hipblaslt")
)
_FREE_BYTES = 4 << 30


def home() -> Path:
    return cache_dir("toolchains") / NAME


def installed() -> Path | None:
    """The toolchain's hipcc. It is written last, so an interrupted installation gives None."""
    hipcc = home() / "bin/hipcc"
    return hipcc if hipcc.is_file() else None


def install(progress: Callable[[str], None]) -> Path:
    """Installs the toolchain unless it is there, and returns its hipcc."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise EnvironmentFailure("the HIP toolchain is for x86-64 Linux: use such a machine or container")
    folder = home()
    with FileLock(f"{folder}.lock"):
        if hipcc := installed():
            return hipcc
        shutil.rmtree(folder, ignore_errors=True)
        if (free := shutil.disk_usage(folder.parent).free) < _FREE_BYTES:
            raise EnvironmentFailure(
                f"the toolchain needs {_FREE_BYTES >> 30} GiB in {folder.parent}, which has "
                f"{free / 2**30:.1f}: make room, or set FLOPWATCH_CACHE"
            )
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="download-") as downloads:
            apt = Apt(Path(downloads))
            progress("downloading clang, lld and the HIP runtime from conda-forge (about 460 MB)")
            install_conda(_CONDA_PACKAGES, folder)
            progress("downloading ROCm's headers and hipBLASLt from Debian (about 270 MB)")
            apt.update()
            _install_debian(apt, Path(downloads, "root"), folder)
        draft = folder / "bin/hipcc.draft"
        shutil.copyfile(Path(__file__).with_name("hipcc.sh"), draft)
        draft.chmod(0o755)
        _check_headers(draft)
        return draft.replace(folder / "bin/hipcc")


def _install_debian(apt: Apt, root: Path, folder: Path) -> None:
    for name in _HEADER_PACKAGES:
        apt.unpack(name, root)
    # The library's package is named after its ABI version.
    for name in apt.unpack("libhipblaslt-dev", root):
        if name.startswith("libhipblaslt"):
            apt.unpack(name, root)
    for part in ("include", "share"):
        shutil.copytree(root / "usr" / part, folder / part, dirs_exist_ok=True, ignore_dangling_symlinks=True)
    for library in root.glob("usr/lib/*/libhipblaslt.so*"):
        library.rename(folder / "lib" / library.name)


def _check_headers(hipcc: Path) -> None:
    command = [str(hipcc), "--offload-arch=gfx950", "-fsyntax-only", "-x", "hip", "-"]
    done = subprocess.run(command, input=_SMOKE_TEST, capture_output=True, errors="replace", check=False)
    if done.returncode:
        error = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr.strip())
        raise EnvironmentFailure(
            f"clang {_CLANG} cannot compile Debian's current ROCm headers: {error}. Upgrade flopwatch, or "
            "set FLOPWATCH_DEBIAN_MIRROR to an earlier day of https://snapshot.debian.org/archive/debian/"
        )
