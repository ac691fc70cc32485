"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
DbOption = Annotated[
    str | None,
    typer.Option(
        "--db",
        envvar="FLOPWATCH_DB",
        metavar="URL",
        help="SQLAlchemy URL. Default: a SQLite file under .flopwatch/.",
    ),
]
KernelsOption = Annotated[
    Path | None,
    typer.Option("--kernels", metavar="DIR", help="Default: the project's kernels/, else the stock kernels."),
]
BackendOption = Annotated[
    str | None, typer.Option("--backend", metavar="B", help="rocm, cuda or cpu. Default: the best present.")
]
OnlyOption = Annotated[
    list[str] | None, typer.Option("--only", metavar="GLOB", help="Variants by name or tag:TAG; repeatable.")
]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="MxNxK", help="A shape, or a suite such as squares or llm; repeatable."),
]
ArchOption = Annotated[
    list[str] | None, typer.Option("--arch", metavar="A", help="Such as gfx942 or sm_90; repeatable.")
]
TimeoutOption = Annotated[
    float,
    typer.Option("--timeout", metavar="SECONDS", help="For one variant at one shape, its build aside."),
]
DeviceOption = Annotated[
    int, typer.Option("--device", metavar="N", min=0, help="The GPU, counted among the visible ones.")
]
ProtocolOption = Annotated[
    str,
    typer.Option(
        "--protocol",
        metavar="P",
        help="paired, to find changes; or sustained, for the speed that a long job sees. "
        "paired/v1 continues a GPU's series of that version.",
    ),
]
CacheOption = Annotated[
    str | None,
    typer.Option("--cache", metavar="STATE", help="cold or hot. Default: cold on a GPU, hot on a CPU."),
]
BudgetOption = Annotated[
    float | None,
    typer.Option("--budget", metavar="SECONDS", help="The most time to spend sampling one comparison."),
]
