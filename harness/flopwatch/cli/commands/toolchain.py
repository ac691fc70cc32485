from typing import Annotated

import typer

from flopwatch.backends.rocm import toolchain
from flopwatch.backends.rocm.compiler import Hipcc
from flopwatch.cli import options
from flopwatch.cli.output import answer
from flopwatch.core.console import warn
from flopwatch.core.errors import EnvironmentFailure, InputError

app = typer.Typer(help="A compiler for machines that have no GPU.", rich_markup_mode=None)
NameArgument = Annotated[str, typer.Argument(metavar="BACKEND", help="rocm")]


def _require_rocm(name: str) -> None:
    if name != "rocm":
        raise InputError(
            f"there is no toolchain '{name}', only rocm: for nvcc, install the CUDA toolkit",
            code="unknown_backend",
        )


def _describe(hipcc: Hipcc) -> dict[str, str]:
    return {"path": str(hipcc.home), "hipcc": hipcc.program, "version": hipcc.version}


@app.command()
def install(name: NameArgument, as_json: options.JsonOption = False) -> None:
    """Install a HIP compiler and ROCm's headers in the user's cache (2.2 GB). It needs no root."""
    _require_rocm(name)
    hipcc = Hipcc(str(toolchain.install(warn)))
    answer(as_json, _describe(hipcc), f"{hipcc.version} is installed: {hipcc.program}")


@app.command()
def path(name: NameArgument, as_json: options.JsonOption = False) -> None:
    """Print the toolchain's folder, which serves as ROCM_PATH for a Makefile."""
    _require_rocm(name)
    hipcc = toolchain.installed()
    if hipcc is None:
        raise EnvironmentFailure(
            "the toolchain is not installed: run flopwatch toolchain install rocm", code="no_compiler"
        )
    answer(as_json, _describe(Hipcc(str(hipcc))), str(toolchain.home()))
