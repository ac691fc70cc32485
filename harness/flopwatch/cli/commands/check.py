from typing import Annotated

import typer

from flopwatch.backends.base import Backend
from flopwatch.cli import options
from flopwatch.cli.output import emit_json, print_table, say
from flopwatch.cli.tables import exit_status
from flopwatch.core.errors import InputError
from flopwatch.core.formatting import format_number, format_shape
from flopwatch.core.records import Result
from flopwatch.core.result_view import view_result
from flopwatch.emulator import plan
from flopwatch.emulator.backend import ARCHS, Emulator
from flopwatch.measure.executor import DEFAULT_TIMEOUT_S, Executor
from flopwatch.measure.plan import choose_shapes
from flopwatch.measure.recorder import Recorder
from flopwatch.workflows.check import check_in_emulator, check_on_device
from flopwatch.workflows.destination import Destination
from flopwatch.workflows.selection import choose_backend, open_catalogue, report_problems

_COUNTS = {
    "bank conflicts": "lds_conflicts",
    "per access": "lds_conflicts_per_access",
    "transactions a wave": "global_transactions_per_wave",
    "line use %": "global_line_use_pct",
}


def _print(recorder: Recorder, *, emulated: bool) -> None:
    counts = _COUNTS if emulated else {}

    def row(result: Result) -> list[object]:
        found = (result.telemetry.get(key) for key in counts.values())
        numbers = [None if value is None else f"{value:.10g}" for value in found]
        return [
            result.variant,
            format_shape(result.shape),
            result.status,
            format_number(result.error, 2),
            *numbers,
        ]

    assert recorder.run.device is not None
    say(f"\nChecked on {recorder.run.device.name}")
    columns = ["variant", "shape", "status", "error/tolerance", *counts]
    print_table(columns, map(row, recorder.results), right=columns[3:])
    for result in recorder.results:
        if result.reason:
            say(f"{result.variant} at {format_shape(result.shape)}: {result.reason}")


def command(
    emulate: Annotated[
        bool, typer.Option("--emulate", help="Run HIP source on the CPU, with no GPU.")
    ] = False,
    arch: options.ArchOption = None,
    allow_unsupported: Annotated[
        bool, typer.Option("--allow-unsupported", help="Exit with 0 even if no variant can be checked here.")
    ] = False,
    kernels: options.KernelsOption = None,
    backend: options.BackendOption = None,
    only: options.OnlyOption = None,
    shape: options.ShapeOption = None,
    timeout: options.TimeoutOption = DEFAULT_TIMEOUT_S,
    device: options.DeviceOption = 0,
    db: options.DbOption = None,
    as_json: options.JsonOption = False,
) -> int:
    """Check that the variants are right, on the device or in the emulator, and time nothing."""
    if arch and not emulate:
        raise InputError("a device is checked as the arch that it is: drop --arch, or add --emulate")
    if emulate and backend not in (None, "rocm"):
        raise InputError(f"the emulator runs the rocm variants only: drop --backend {backend}")
    project, catalogue = open_catalogue(kernels)
    if emulate:
        wanted = plan.emulated_shapes(catalogue.select("rocm", only), shape or [], project.settings)
        backends: list[Backend] = [Emulator(name) for name in dict.fromkeys(arch or ARCHS)]
    else:
        backends = [choose_backend(backend, catalogue)]
        wanted = choose_shapes(catalogue.select(backends[0].name, only), shape or [], project.settings)
    report_problems(catalogue)
    recorders = []
    for chosen in backends:
        with Executor(chosen, device, timeout) as executor:
            if emulate:
                recorder = check_in_emulator(executor, project, wanted, asked=bool(shape))
            else:
                recorder = check_on_device(executor, project, wanted, Destination(db))
        recorders.append(recorder)
        if not as_json:
            _print(recorder, emulated=emulate)
    results = [
        view_result(recorder.run, result).model_dump() | {"error": result.error, "counts": result.telemetry}
        for recorder in recorders
        for result in recorder.results
    ]
    if as_json:
        files = [recorder.path for recorder in recorders]
        emit_json({"results": results, "problems": catalogue.problems, "run_files": files})
    status = exit_status([result.status for each in recorders for result in each.results], catalogue.problems)
    return 0 if status == 3 and allow_unsupported else status
