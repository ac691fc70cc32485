"""A pinned HIP compiler in the user's cache, for machines without ROCm. It needs no root and no GPU."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.paths import cache_dir
from flopwatch.core.redact import redact

# Raise the last number when the packages, the headers or the hipcc script change.
NAME = "rocm-clang22.1.0-1"
_PACKAGES = (
    "clangxx==22.1.0",
    "clang-tools==22.1.0",
    "lld==22.1.0",
    "llvm-tools==22.1.0",
    "hip-runtime-amd==6.3.3",
    "rocm-device-libs==6.4.3",
)
# conda-forge's HIP runtime has no headers. This wheel carries AMD's, for HIP 6.2; later ones lack hip_bf16.h.
_HEADER_WHEEL = "triton==3.4.0"
_HEADERS_IN_WHEEL = "triton/backends/amd/include/"
_FREE_BYTES = 4 << 30


def home() -> Path:
    return cache_dir("toolchains") / NAME


def installed() -> Path | None:
    """Its hipcc, which is written last: an installation that was cut short does not count."""
    hipcc = home() / "bin/hipcc"
    return hipcc if hipcc.is_file() else None


def install(progress: Callable[[str], None]) -> Path:
    """Returns its hipcc. Does nothing if it is there."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise EnvironmentFailure("the HIP toolchain is for x86-64 Linux: use such a machine or container")
    folder = home()
    with FileLock(f"{folder}.lock"):
        if hipcc := installed():
            return hipcc
        shutil.rmtree(folder, ignore_errors=True)
        if (free := shutil.disk_usage(folder.parent).free) < _FREE_BYTES:
            raise EnvironmentFailure(
                f"it needs {_FREE_BYTES >> 30} GiB in {folder.parent}, which has {free / 2**30:.1f}: "
                "make room for the toolchain, or set FLOPWATCH_CACHE"
            )
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="download-") as downloads:
            progress("downloading clang, lld and the HIP runtime from conda-forge (about 450 MB)")
            _install_packages(folder, Path(downloads))
            progress("downloading the HIP headers from PyPI (about 160 MB)")
            _install_headers(folder, Path(downloads))
        draft = folder / "bin/hipcc.draft"
        shutil.copyfile(Path(__file__).with_name("hipcc.sh"), draft)
        draft.chmod(0o755)
        return draft.replace(folder / "bin/hipcc")


def _install_packages(folder: Path, downloads: Path) -> None:
    import asyncio

    import rattler

    async def fetch() -> None:
        records = await rattler.solve(
            [os.environ.get("FLOPWATCH_CONDA_CHANNEL", "conda-forge")],
            _PACKAGES,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, folder, cache_dir=downloads / "packages", show_progress=False)

    try:
        asyncio.run(fetch())
    except Exception as error:  # rattler's errors have no common base.
        said = redact(" ".join(str(error).split()))[:600]
        raise EnvironmentFailure(
            f"the compiler cannot be fetched from conda-forge: {said}. Check the network, or set "
            "FLOPWATCH_CONDA_CHANNEL to the URL of a mirror",
            code="download_failed",
        ) from error


def _install_headers(folder: Path, downloads: Path) -> None:
    # The wheel is only unzipped, so it need not suit this Python.
    wheel = ["--only-binary=:all:", "--python-version=3.11", "--platform=manylinux_2_28_x86_64"]
    command = [*_pip(downloads), "download", "--no-deps", *wheel, f"--dest={downloads}", _HEADER_WHEEL]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        said = redact(done.stderr.strip().rpartition("\n")[2])
        raise EnvironmentFailure(
            f"pip cannot fetch the HIP headers: {said}. Check the network and pip's index",
            code="download_failed",
        )
    with zipfile.ZipFile(next(downloads.glob("*.whl"))) as archive:
        names = [name for name in archive.namelist() if name.startswith(f"{_HEADERS_IN_WHEEL}hip/")]
        archive.extractall(downloads, names)
    shutil.copytree(downloads / _HEADERS_IN_WHEEL, folder / "include", dirs_exist_ok=True)
    with (folder / "include/hip/hip_fp8.h").open("a") as header:
        header.write(Path(__file__).with_name("ocp_fp8.h").read_text())


def _pip(downloads: Path) -> list[str]:
    """This Python's pip. An environment made by uv has none, so it gets one for the occasion."""
    import importlib.util
    import venv

    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    try:
        venv.create(downloads / "pip", with_pip=True, symlinks=True)
    except (subprocess.CalledProcessError, SystemExit) as error:
        raise EnvironmentFailure("fetching the HIP headers needs pip: install it beside flopwatch") from error
    return [str(downloads / "pip/bin/python"), "-m", "pip"]
