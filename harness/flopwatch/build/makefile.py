"""Builds a variant through its own Makefile, in a shadow tree, so the user's tree is unchanged."""

import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from flopwatch.backends.base import Compiler
from flopwatch.build.artifact import Artifact
from flopwatch.build.binary import (
    PYTHON_ABI,
    compiler_variables,
    failed_build,
    inspect_module,
    read_dependencies,
)
from flopwatch.build.cache import CacheSlot
from flopwatch.build.command import CommandRunner
from flopwatch.build.compiled import python_includes
from flopwatch.build.dynamic_lds import mark_dynamic_lds
from flopwatch.build.recipe import Recipe
from flopwatch.build.shadow_tree import ShadowTree
from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.redact import child_environment

_MAKE_READS = re.compile(r"(?:Reading makefile|Considering target file) ['`](.+?)'")
_FIXED_PROGRAM = re.compile(r"^(?:export +)?(\w+)\s*:?=\s*(/\S+)\s*$", re.MULTILINE)
_COMPILE_ERROR = re.compile(r"^\S+[:(]\d+\)?:(\d+:)? (fatal )?error\b", re.MULTILINE)
_WRITES = re.compile(r"""(?<!\S)(-o\s*|-MF\s*|tee\s+(?:-a\s+)?|[\d&]?>>?\s*)("[^"]+"|'[^']+'|[^\s;&|]+)""")
_PRODUCTS = (".so", ".o", ".d", ".log", ".pyc")


def build_makefile(recipe: Recipe, compiler: Compiler, runner: CommandRunner) -> Artifact:
    variant, manifest = recipe.variant, recipe.variant.manifest
    if shutil.which("make") is None:
        raise EnvironmentFailure("make is not on PATH: install it (apt install make)", code="no_compiler")
    with tempfile.TemporaryDirectory(prefix="flopwatch-make-") as temporary:
        scratch = Path(temporary).resolve()
        started_ns = time.time_ns()
        shadow = ShadowTree(variant.folder, variant.tree, scratch)
        folder = shadow.folder
        environment = _environment(recipe, compiler, shadow.root)
        variables = {
            "LOGDIR": str(scratch),
            **_compiler_overrides(folder, compiler, recipe.arch),
            **recipe.make_variables(shadow.root),
        }
        make = ["make", "--always-make", *(f"{key}={value}" for key, value in variables.items())]

        def portable(text: str) -> str:
            return (
                text.replace(f"{shadow.root}/", "").replace(str(scratch), "").replace(str(variant.tree), "")
            )

        # The dry run shows every variable's effect on the commands, wherever it was set.
        _, plan = runner.run([*make, "--dry-run"], folder, environment)
        key = (
            portable(_without_log_names(plan)),
            manifest.module,
            os.path.relpath(variant.folder, variant.tree),
            _programs(plan, environment["PATH"]),
            compiler.identity(recipe.arch),
            recipe.arch,
            PYTHON_ABI,
            {key: portable(value) for key, value in compiler_variables(environment).items()},
            manifest.env,
            *["build only"] * manifest.build_only,
        )
        slot = CacheSlot(key, variant.tree, [variant.folder])
        if cached := slot.find():
            return cached

        _, reads = runner.run([*make, "--dry-run", "--debug=v"], folder, environment)
        outputs = _clear_outputs(shadow, plan, manifest.modules)
        # GCC, also under nvcc, and Clang each list what they include when these are set.
        rules, headers = scratch / "gcc.d", scratch / "clang.headers"
        tracing = {
            "SUNPRO_DEPENDENCIES": str(rules),
            "CC_PRINT_HEADERS": "1",
            "CC_PRINT_HEADERS_FILE": str(headers),
        }
        status, output = runner.run(make, folder, environment | tracing | {"TMPDIR": str(scratch)})
        log = portable(f"$ {shlex.join(make)}\n{output}")
        # A compiler piped into tee fails with status 0.
        built = {
            name: _modules(name, [*outputs, *sorted(folder.rglob(f"{name}*"))]) for name in manifest.modules
        }
        missing = next((name for name, paths in built.items() if not paths), None)
        if missing or status != 0 or _COMPILE_ERROR.search(output):
            lacks = f" and no {missing}*.so: check the key 'module'" if missing else ""
            return failed_build(log, compiler, f"make ended with status {status}{lacks}")

        products = {*outputs, *(path for paths in built.values() for path in paths)}
        read = shadow.originals(_inputs(folder, rules, headers, f"{plan}\n{reads}", products))
        artifact, *others = (
            inspect_module(paths[0], log, compiler, recipe.arch, imported=not manifest.build_only)
            for paths in built.values()
        )
        for other in others:
            if other.status != "ok":
                return other
            artifact.others |= other.modules
            artifact.kernels += [kernel for kernel in other.kernels if kernel not in artifact.kernels]
        mark_dynamic_lds(artifact.kernels, read)
        return slot.store(artifact, read, started_ns, reusable=True)


def _modules(name: str, paths: list[Path]) -> list[Path]:
    # Where python3-config is missing, a Makefile's module gets no suffix at all.
    return [path for path in paths if re.fullmatch(rf"{name}(\.(.+\.)?so)?", path.name) and path.is_file()]


def _clear_outputs(shadow: ShadowTree, plan: str, names: list[str]) -> list[Path]:
    """Removes stale outputs of an earlier make, and returns the paths that compilers will write."""
    outputs = []
    for how, target in _WRITES.findall(plan):
        path = Path(os.path.normpath(shadow.folder / target.strip("\"'")))
        if len(path.name) < 256:
            shadow.prepare(path, stale=how.startswith("-o"))
            outputs += [path] if how.startswith("-o") else []
    for name in names:
        for stale in _modules(name, list(shadow.folder.rglob(f"{name}*"))):
            stale.unlink()
    # One with a fixed, absolute path is the user's own file, and not ours to move into the cache.
    return [path for path in outputs if not shadow.originals([path]) & {path}]


def _inputs(folder: Path, rules: Path, headers: Path, plan: str, outputs: set[Path]) -> list[Path]:
    """The files that the build read. It may list more than that."""
    # A Makefile that writes its own dependency files hides the headers from GCC's tracing.
    included = [path for file in (rules, *folder.rglob("*.d")) for path in read_dependencies(file, folder)]
    if headers.is_file():
        included += [folder / line for line in headers.read_text(errors="surrogateescape").splitlines()]
    named = [folder / word for word in set(_words(plan)) if len(word) < 256]
    guessed = [*named, *([] if included else folder.iterdir())]
    kept = (path for path in guessed if path not in outputs and not path.name.endswith(_PRODUCTS))
    return [*included, *kept, *folder.glob("*akefile")]


def _words(plan: str) -> Iterator[str]:
    yield from _MAKE_READS.findall(plan)
    for line in plan.splitlines():
        try:
            yield from shlex.split(line)
        except ValueError:
            yield from line.split()


def _programs(plan: str, search_path: str) -> list[tuple[str, int]]:
    found = (shutil.which(line.split()[0], path=search_path) for line in plan.splitlines() if line.split())
    return sorted({(path, Path(path).stat().st_mtime_ns) for path in found if path})


def _compiler_overrides(folder: Path, compiler: Compiler, arch: str) -> dict[str, str]:
    """Overrides for variables that hard-code a compiler's path, as in HIPCXX = /opt/rocm/bin/hipcc."""
    text = "\n".join(path.read_text(errors="replace") for path in folder.glob("*akefile"))
    return {
        variable: other
        for variable, program in _FIXED_PROGRAM.findall(text)
        if (other := compiler.instead_of(Path(program), arch))
    }


def _without_log_names(plan: str) -> str:
    # Makefiles put the time of day into the name of their log.
    return re.sub(r"\|\s*tee\b[^\n;&|]*|^mkdir -p [^\n;&|]*", "", plan, flags=re.MULTILINE)


def _environment(recipe: Recipe, compiler: Compiler, root: Path) -> dict[str, str]:
    environment = {
        name: value
        for name, value in child_environment().items()
        if name not in ("MAKEFLAGS", "MAKELEVEL", "MFLAGS")
    }
    environment |= compiler.make_environment(recipe.arch)
    # `python3 -m pybind11` and `python3-config` must describe the Python that will import the module.
    pythons = [str(Path(sys.executable).parent), str(Path(sys.base_prefix) / "bin")]
    path = environment.get("PATH", os.defpath)
    environment["PATH"] = os.pathsep.join(
        [pythons[0], *([] if sys.base_prefix == "/usr" else pythons[1:]), path]
    )
    environment["CPATH"] = os.pathsep.join(filter(None, [environment.get("CPATH"), *python_includes()]))
    return environment | recipe.environment(root)
