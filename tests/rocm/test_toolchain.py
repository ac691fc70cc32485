"""`flopwatch toolchain`, and finding a ROCm. The mirrors are folders that the tests write."""

import hashlib
import subprocess

import pytest

from flopwatch.backends.rocm import toolchain
from flopwatch.backends.rocm.compiler import Hipcc
from flopwatch.backends.rocm.packages import Apt
from flopwatch.core.errors import EnvironmentFailure


def publish(mirror, suite, version):
    """Adds a suite with one package, whose one file holds its version. Returns the package."""
    tree, package = mirror.parent / suite, mirror / f"pool/libhip-dev_{version}_amd64.deb"
    index = mirror / f"dists/{suite}/main/binary-amd64/Packages"
    for folder in (tree / "DEBIAN", package.parent, index.parent):
        folder.mkdir(parents=True, exist_ok=True)
    control = (
        f"Package: libhip-dev\nVersion: {version}\nArchitecture: amd64\nDepends: libhip7 (>= 1), libc6\n"
    )
    (tree / "DEBIAN/control").write_text(control)
    (tree / "version").write_text(version)
    subprocess.run(["dpkg-deb", "--nocheck", "--build", tree, package], check=True, capture_output=True)

    def checksum(path):
        return hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_size

    index.write_text(
        control + "Filename: pool/{}\nSHA256: {}\nSize: {}\n".format(package.name, *checksum(package))
    )
    (mirror / f"dists/{suite}/Release").write_text(
        f"Suite: {suite}\nDate: Mon, 01 Jan 2024 00:00:00 UTC\nValid-Until: Mon, 08 Jan 2024 00:00:00 UTC\n"
        f"NotAutomatic: {'yes' if suite == 'experimental' else 'no'}\nComponents: main\n"
        "SHA256:\n {} {} main/binary-amd64/Packages\n".format(*checksum(index))
    )
    return package


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOPWATCH_DEBIAN_MIRROR", (tmp_path / "mirror").as_uri())
    return tmp_path / "mirror"


@pytest.mark.parametrize(("sid", "experimental"), [("7.9-1", "7.10-1~exp1"), ("7.10-1", "7.10-1~exp1")])
def test_the_newest_version_is_taken_from_whichever_suite_has_it(mirror, tmp_path, sid, experimental):
    publish(mirror, "sid", sid)
    publish(mirror, "experimental", experimental)
    apt = Apt(tmp_path / "a folder")
    apt.update()
    assert apt.unpack("libhip-dev", tmp_path / "root") == ["libhip7", "libc6"]
    assert (tmp_path / "root/version").read_text() == (sid if sid == "7.10-1" else experimental)


def test_a_package_that_is_damaged_or_gone_is_refused(mirror, tmp_path):
    publish(mirror, "sid", "6")
    package = publish(mirror, "experimental", "7")
    package.write_bytes(package.read_bytes().replace(b"100644", b"100664", 1))
    apt = Apt(tmp_path / "apt")
    apt.update()
    for name, cause in (("libhip-dev", "Hash Sum mismatch"), ("librocrand-dev", "Unable to locate")):
        with pytest.raises(EnvironmentFailure, match=f"{cause}.*FLOPWATCH_DEBIAN_MIRROR"):
            apt.unpack(name, tmp_path / "root")
    assert not (tmp_path / "root").exists()


def test_an_installation_that_fails_says_why_and_does_not_count(cli, tmp_path):
    for platform in ("noarch", "linux-64"):
        (tmp_path / "channel" / platform).mkdir(parents=True)
        (tmp_path / "channel" / platform / "repodata.json").write_text('{"packages": {}}')
    cli.env = {"FLOPWATCH_CACHE": str(tmp_path), "FLOPWATCH_CONDA_CHANNEL": (tmp_path / "channel").as_uri()}
    error = cli.json("toolchain", "install", "rocm", status=3)["error"]
    assert error["code"] == "download_failed" and "clangxx" in error["message"]
    assert "toolchain install rocm" in cli.json("toolchain", "path", "rocm", status=3)["error"]["message"]
    cli.env["FLOPWATCH_DEBIAN_MIRROR"] = "debian mirror"
    assert "dists/" in cli.json("toolchain", "install", "rocm", status=2)["error"]["message"]


@pytest.mark.skipif(not toolchain.installed(), reason="run flopwatch toolchain install rocm")
def test_the_installed_hipcc_serves_a_makefile_written_for_rocm_7(cli, tmp_path):
    hipcc = cli.json("toolchain", "install", "rocm")["hipcc"]
    assert hipcc == f"{cli('toolchain', 'path', 'rocm').stdout.strip()}/bin/hipcc"
    (tmp_path / "a.cpp").write_text(
        "#include <hip/hip_runtime.h>\n#include <hip_fp8.h>\n#include <rocrand_kernel.h>\n#include <omp.h>\n"
        "static_assert(HIP_VERSION_MAJOR >= 7);\n"
        "__global__ void twice(__hip_fp8x4_e4m3* x) { *x = __hip_fp8x4_e4m3(2.f * float4(*x)); }\n"
        "int main() { return omp_get_max_threads() < 1; }\n"
    )
    for arguments in (["-c", "a.cpp", "-o", "a.o"], ["a.o", "-o", "a"]):
        subprocess.run([hipcc, "--offload-arch=gfx950", "-fopenmp", *arguments], cwd=tmp_path, check=True)
    assert b"amdhsa--gfx950" in (tmp_path / "a").read_bytes()


def test_where_hipcc_is_a_wheels_launcher_hipconfig_names_the_rocm_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("ROCM_PATH", raising=False)
    (tmp_path / "hipcc").touch()
    (tmp_path / "hipconfig").write_text('#!/bin/sh\n[ "$1" = --rocmpath ] && printf /site/_rocm_sdk_devel\n')
    (tmp_path / "hipconfig").chmod(0o755)
    assert Hipcc(str(tmp_path / "hipcc")).make_environment("gfx942")["ROCM_PATH"] == "/site/_rocm_sdk_devel"
