"""The host's C++ compiler."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from flopwatch.backends.base import Compiler
from flopwatch.backends.cpu import processor
from flopwatch.backends.programs import ask_program, find_program
from flopwatch.core.errors import EnvironmentFailure


@dataclass(frozen=True)
class HostCompiler(Compiler):
    program: tuple[str, ...]

    @classmethod
    def find(cls) -> "HostCompiler":
        asked = shlex.split(os.environ.get("CXX", ""))
        for name in asked[:1] or ["g++", "clang++", "c++"]:
            if path := find_program(name):
                return cls((path, *asked[1:]))
        cause = (
            f"CXX names the compiler '{asked[0]}', which is not there" if asked else "no C++ compiler found"
        )
        raise EnvironmentFailure(
            f"{cause}: install one (apt install g++), or set CXX to its path", code="no_compiler"
        )

    @property
    def version(self) -> str:
        return ask_program(*self.program, "--version").partition("\n")[0]

    def identity(self, arch: str) -> str:
        # -march=native means something else on each processor that shares a cache.
        return f"{self.version} {processor.model()} {sorted(processor.features())}"

    def command(self, source: str, arch: str, flags: Sequence[str]) -> list[str]:
        fixed = ["-O3", "-std=c++20", "-march=native", "-fopenmp", "-fPIC", "-shared", "-fvisibility=hidden"]
        return [*self.program, *fixed, source, *flags]
