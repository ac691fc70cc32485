import ctypes
import subprocess
from pathlib import Path

import pytest

from flopwatch.emulator.compiler import EmulatingCompiler
from flopwatch.emulator.library import EmulatorLibrary
from tests.support.rocm import find_hipcc


@pytest.fixture(scope="module")
def emulate(request, tmp_path_factory):
    """Calls a C function of the .hip file named after the test file, and returns the emulator's report."""
    compiler = EmulatingCompiler(find_hipcc())
    source = Path(request.module.__file__.replace("test_", "")).with_suffix(".hip").name
    module = tmp_path_factory.mktemp("emulated") / "module.so"
    subprocess.run(
        [*compiler.command(str(Path(__file__).with_name(source)), "gfx950", []), "-o", module], check=True
    )
    libraries = {arch: EmulatorLibrary(compiler.library(), arch) for arch in ("gfx942", "gfx950")}
    loaded = ctypes.CDLL(str(module))

    def call(function, *arguments, arch="gfx950"):
        arrays = [argument for argument in arguments if hasattr(argument, "nbytes")]
        libraries[arch].begin([(array.ctypes.data, array.ctypes.data + array.nbytes) for array in arrays])
        getattr(loaded, function)(*(getattr(argument, "ctypes", argument) for argument in arguments))
        return libraries[arch].end()

    return call
