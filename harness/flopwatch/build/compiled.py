"""Builds a variant from one C++, CUDA or HIP source file."""

import os
import re
import shlex
import sysconfig
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from flopwatch.backends.base import Compiler
from flopwatch.build.artifact import Artifact
from flopwatch.build.binary import (
    PYTHON_ABI,
    compiler_variables,
    failed_build,
    inspect_module,
    read_dependencies,
)
from flopwatch.build.cache import CacheSlot, digest
from flopwatch.build.command import CommandRunner
from flopwatch.build.dynamic_lds import mark_dynamic_lds
from flopwatch.build.recipe import Recipe
from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.formatting import format_value
from flopwatch.core.paths import bundled, cache_dir
from flopwatch.core.redact import child_environment

_SOURCE_ERROR = re.compile(r"[:(]\d+[:)].*\berror\b")


def _multiarch_includes(python: Path) -> list[str]:
    """An include folder for Debian's per-arch pyconfig.h, which a compiler with its own sysroot misses.

    It holds a link to that one folder, since the rest of /usr/include would hide the sysroot's headers.
    """
    multiarch = sysconfig.get_config_var("MULTIARCH")
    if not multiarch or not (per_arch := python.parent / multiarch / python.name).is_dir():
        return []
    folder = cache_dir("python-headers") / digest(per_arch)
    (folder / multiarch).mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / multiarch / python.name).symlink_to(per_arch)
    return [str(folder)]


def python_includes() -> list[str]:
    import pybind11

    python = sysconfig.get_path("include")
    if not (Path(python) / "Python.h").is_file():
        raise EnvironmentFailure(
            f"Python.h is not in {python}: install Python's headers (apt install python3-dev)",
            code="no_compiler",
        )
    return [python, *_multiarch_includes(Path(python)), pybind11.get_include()]


def _launcher(source: str, kernel: str) -> str:
    """A file that makes a Python module of a source's bare kernel."""
    text = (
        f'#include <flopwatch/bare_kernel.h>\n#include "{source}"\n#line 1 "variant.toml, key entry"\n'
        f"PyMODINIT_FUNC PyInit_bare_kernel() {{ return flopwatch::bare::make_module(&{kernel}); }}\n"
    )
    path = cache_dir("launchers") / f"{digest(text)}.cpp"
    with FileLock(f"{path}.lock"):
        if not path.is_file():
            path.write_text(text)
    return str(path)


def build_compiled(recipe: Recipe, compiler: Compiler, runner: CommandRunner) -> Artifact:
    variant, manifest = recipe.variant, recipe.variant.manifest
    assert manifest.source is not None
    stock = bundled("kernels") / "include"
    includes = [recipe.expand(folder) for folder in manifest.include_dirs]
    flags = [
        *(f"-I{folder}" for folder in (*includes, stock, *python_includes())),
        *(f"-D{name}={format_value(value)}" for name, value in sorted(recipe.values.items())),
        *map(recipe.expand, manifest.flags),
    ]
    # It runs in the variant's folder on relative paths, so that __FILE__ is the same in every checkout.
    source = os.path.join(".", recipe.expand(manifest.source))  # noqa: PTH118
    if manifest.grid:
        source, flags = _launcher(source, manifest.entry), [*flags, "-I."]
    elif manifest.build_only:
        flags += compiler.implicit_headers
    command = compiler.command(source, recipe.arch, flags)
    environment = child_environment() | recipe.environment()
    place = os.path.relpath(variant.folder, variant.tree)
    key = (
        command,
        place,
        compiler.identity(recipe.arch),
        PYTHON_ABI,
        manifest.env,
        compiler_variables(environment),
        *["build only"] * manifest.build_only,
    )
    searched = [variant.folder, *((variant.folder / folder).resolve() for folder in includes)]
    slot = CacheSlot(key, variant.tree, searched)
    if cached := slot.find():
        return cached

    with tempfile.TemporaryDirectory(prefix="flopwatch-build-") as scratch:
        module, dependencies = Path(scratch) / "kernel.so", Path(scratch) / "kernel.d"
        started_ns = time.time_ns()
        status, output = runner.run(
            [*command, "-MD", "-MF", str(dependencies), "-o", str(module)],
            variant.folder,
            environment | {"TMPDIR": scratch},
        )
        log = f"$ {shlex.join(command)}\n{output}"
        read = read_dependencies(dependencies, variant.folder)
        if status == 0 and module.is_file():
            artifact = inspect_module(module, log, compiler, recipe.arch, imported=not manifest.build_only)
            mark_dynamic_lds(artifact.kernels, read)
        else:
            artifact = failed_build(
                output, compiler, f"the compiler ended with status {status} and no module"
            )
            artifact.log = f"$ {shlex.join(command)}\n{artifact.log}"
        # A mistake in the source will be there next time; a missing file or a killed compiler may not.
        deterministic = artifact.status == "ok" or (
            bool(_SOURCE_ERROR.search(output)) and "fatal error" not in output
        )
        return slot.store(artifact, read, started_ns, reusable=deterministic and bool(read))
