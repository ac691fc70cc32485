"""The emulator's compiler driver: `driver.py CLANG HIPCC ARCH ARGUMENT...` takes hipcc's arguments."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from flopwatch.emulator.rewrite import rewrite

# Starts the line which says that the source is valid, and only the emulator cannot build it.
REFUSAL = "the emulator cannot model this source: "
_INCLUDE = Path(__file__).with_name("include")
_SOURCES = (".cpp", ".cc", ".cxx", ".cu", ".hip")
_WITH_VALUE = ("-o", "-x", "-MF", "-MT", "-mllvm", "-include", "-Xarch_device", "-Xarch_host")
_NOT_FOR_THE_HOST = re.compile(
    r"--offload|--amdgpu|--rocm|--hip|-R|-O|-x|-mllvm|-Xarch|-m.*(gpu|cumode|wavefront|fp-atomics)|-f(no-)?gpu"
    r"|-lamdhip64|-{1,2}save-temps|-ffast-math"
)
# Each access calls the emulator, at the width that the source gives it.
_INSTRUMENTED = [
    *(
        "-O1",
        "-gline-tables-only",
        "-fno-strict-aliasing",
        "-fno-optimize-sibling-calls",
        "-fno-builtin-memset",
    ),
    *("-fconvergent-functions", "-fno-threadsafe-statics", "-fsanitize=kernel-address"),
    *(
        f"-mllvm=-{option}"
        for option in (
            *("asan-instrumentation-with-call-threshold=0", "asan-kernel-mem-intrinsic-prefix"),
            *(
                "asan-stack=0",
                "asan-globals=0",
                "asan-opt-globals=0",
                "asan-opt-same-temp=0",
                "asan-opt-stack",
            ),
            *("disable-vector-combine", "disable-loop-idiom-all"),
        )
    ),
]


def _group(arguments: list[str]) -> list[list[str]]:
    words = iter(arguments)
    return [[word, next(words, "")] if word in _WITH_VALUE else [word] for word in words]


def _flat(options: list[list[str]], *without: str) -> list[str]:
    return [word for option in options if option[0] not in without for word in option]


def _translate(clang: str, arch: str, source: str, options: list[list[str]], target: Path) -> tuple[int, str]:
    macros = [f"-D__{arch}__", "-D__HIP_PLATFORM_AMD__", "-D__HIPCC__", "-DFLOPWATCH_EMULATOR"]
    header = [f"-I{_INCLUDE}", f"-I{_INCLUDE}/hip", "-include", "hip/hip_runtime.h"]
    command = [clang, "-E", "-w", *macros, *header, *_flat(options, "-o", "-c"), "-x", "c++", source]
    done = subprocess.run(command, capture_output=True, errors="surrogateescape", check=False)
    target.write_text(rewrite(done.stdout), errors="surrogateescape")
    return done.returncode, done.stderr


def _build(clang: str, arch: str, sources: list[str], options: list[list[str]]) -> tuple[int, str]:
    with tempfile.TemporaryDirectory() as scratch:
        translated = [Path(scratch) / f"{Path(source).stem}.ii" for source in sources]
        for source, target in zip(sources, translated, strict=True):
            status, said = _translate(clang, arch, source, options, target)
            if status:
                return status, said
        # The compiler's libstdc++ may be newer than the one that torch has loaded.
        fixed = [
            "-w",
            *_INSTRUMENTED,
            "-static-libstdc++",
            "-static-libgcc",
            "-Wl,--exclude-libs,ALL,--as-needed",
        ]
        command = [
            clang,
            *fixed,
            *map(str, translated),
            *_flat(options, "-MD", "-MMD", "-MF", "-MT", "-include"),
        ]
        done = subprocess.run(command, capture_output=True, errors="replace", check=False)
        return done.returncode, done.stderr


def main(clang: str, hipcc: str, arch: str, *arguments: str) -> int:
    grouped = _group(list(arguments))
    sources = [word for word, *_ in grouped if word.endswith(_SOURCES) and not word.startswith("-")]
    options = [
        option for option in grouped if option[0] not in sources and not _NOT_FOR_THE_HOST.match(option[0])
    ]
    status, said = _build(clang, arch, sources, options)
    if status:
        # If hipcc rejects the source too, the error is the source's; otherwise it is the emulator's limit.
        real = [hipcc, f"--offload-arch={arch}", "-fsyntax-only", *_flat(grouped, "-o", "-c", "-MD", "-MF")]
        checked = subprocess.run(real, capture_output=True, errors="replace", check=False)
        first = next((line for line in said.splitlines() if "error" in line), said.strip())
        said = checked.stderr if checked.returncode else f"{REFUSAL}{first}\n{said}"
    print(said, end="", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
