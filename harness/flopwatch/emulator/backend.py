"""The emulator as a backend. `flopwatch run` cannot select it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flopwatch.backends.base import Backend
from flopwatch.backends.rocm.compiler import Hipcc
from flopwatch.core.errors import InputError, suggest
from flopwatch.emulator.compiler import EmulatingCompiler

if TYPE_CHECKING:
    from flopwatch.backends.runtime import Runtime

ARCHS = ("gfx942", "gfx950")


class Emulator(Backend):
    name = "rocm"
    is_gpu = False

    def __init__(self, arch: str) -> None:
        if arch not in ARCHS:
            raise InputError(
                f"the emulator has no arch '{arch}': {suggest(arch, ARCHS)}", code="unknown_arch"
            )
        self._arch = arch
        self._compiler = EmulatingCompiler(Hipcc.find())
        self._library = self._compiler.library()
        self._symbolizer = self._compiler.hipcc.llvm_program("llvm-symbolizer")

    def present(self) -> bool:
        return True

    def knows_arch(self, arch: str) -> bool:
        return arch == self._arch

    def default_archs(self) -> list[str]:
        return [self._arch]

    def compiler(self) -> EmulatingCompiler:
        return self._compiler

    def runtime(self, device_index: int) -> Runtime:
        from flopwatch.emulator.runtime import EmulatedRuntime

        return EmulatedRuntime(self._arch, self._library, self._symbolizer)
