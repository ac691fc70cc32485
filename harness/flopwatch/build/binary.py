"""Reads a compiler's dependency files and built modules, for direct and Makefile builds alike."""

import re
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from flopwatch.backends.base import BadModule, Compiler
from flopwatch.build.artifact import Artifact
from flopwatch.build.command import clip_log, first_error

PYTHON_ABI = str(sysconfig.get_config_var("EXT_SUFFIX"))
_COMPILER_VARIABLES = re.compile(
    r"CPATH|C(PLUS)?_INCLUDE_PATH|LIBRARY_PATH|NVCC_\w+|HIPCC_\w+|ROCM_PATH|HIP_PATH"
)
_DEPENDENCY = re.compile(r"(?:\\[ #]|[^\s\\]|\\(?!\n))+")


def compiler_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that affect a compiler without showing in its command line."""
    return {name: value for name, value in environment.items() if _COMPILER_VARIABLES.fullmatch(name)}


def read_dependencies(path: Path, folder: Path) -> list[Path]:
    """The prerequisites in a file of make rules, as compilers write them."""
    text = path.read_text(errors="surrogateescape") if path.is_file() else ""
    # nvcc puts a space before the colon, so the targets are cut off line by line.
    rules = text.replace("\\\n", " ").splitlines()
    words = (word for rule in rules for word in _DEPENDENCY.findall(f"{rule} ".partition(": ")[2]))
    names = {re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words}
    return [found for name in names if (found := folder / name).is_file()]


def failed_build(log: str, compiler: Compiler, fallback: str) -> Artifact:
    refusal = compiler.refusal(log)
    return Artifact(
        status="unsupported" if refusal else "build_failed",
        reason=refusal or first_error(log) or fallback,
        log=clip_log(log),
        compiler=compiler.version,
    )


def inspect_module(module: Path, log: str, compiler: Compiler, arch: str, *, imported: bool) -> Artifact:
    """Reads a built module: its name, and its kernels' resources. Unless `imported`, any ELF file will do."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with module.open("rb") as file:
            elf = ELFFile(file)
            sections = {section.name: section for section in elf.iter_sections()}
            symbols = sections[".dynstr"].data() if ".dynstr" in sections else b""
        name = re.search(rb"\0PyInit_(\w+)\0", symbols)
        if name is None and imported:
            raise BadModule(
                "it defines no Python module: add PYBIND11_MODULE(kernel, m) { m.def(...); }, or in the "
                "manifest give a bare kernel's 'grid' and 'block', or set build_only"
            )
        kernels = compiler.inspect(module, log, arch)
    except (BadModule, ELFError) as error:
        reason = f"{module.name} is not usable: {error}"
        return Artifact(status="build_failed", reason=reason, log=clip_log(log), compiler=compiler.version)
    return Artifact(
        status="ok",
        log=clip_log(log),
        path=module,
        module=name[1].decode() if name else module.name,
        compiler=compiler.version,
        kernels=kernels,
    )
