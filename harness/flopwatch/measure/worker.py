"""The worker process: opens the device, then runs the jobs of one build until it is killed."""

import platform
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

import torch

from flopwatch import __version__
from flopwatch.backends.runtime import Runtime
from flopwatch.build.python import DryRun
from flopwatch.core.errors import FlopwatchError, first_line
from flopwatch.core.records import CHECKER
from flopwatch.measure import checker
from flopwatch.measure.binding import BindingMismatch
from flopwatch.measure.compile_time import reporting_compile_time
from flopwatch.measure.dry_run import dry_run
from flopwatch.measure.job import Compiling, Measurement, Progress, Search, Tuned, WorkerJob
from flopwatch.measure.loader import LoadFailure, load_kernel
from flopwatch.measure.sides import HARNESS, keep_loaded_packages, read_project_from
from flopwatch.measure.trial import try_kernel
from flopwatch.measure.tuned_baseline import find_tuned
from flopwatch.ops import load_operation
from flopwatch.ops.base import Operation
from flopwatch.ops.gemm import Gemm


def describe(runtime: Runtime) -> dict[str, str]:
    common = {"flopwatch": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    return common | {"linux": platform.release(), CHECKER: checker.VERSION} | runtime.environment()


def _operation(source: Path | None) -> Operation:
    return load_operation(source) if source else Gemm()


def _failure(error: Exception) -> Measurement:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return Measurement("unsupported", "it does not fit in the device's memory")
    if isinstance(error, BindingMismatch):
        return Measurement("build_failed", str(error))
    if isinstance(error, NotImplementedError):
        return Measurement("unsupported", str(error) or "its entry raised NotImplementedError")
    if isinstance(error, TypeError):  # pybind11 ends its message with every argument's contents.
        error.args = (str(error).partition("Invoked with:")[0].strip(),)
    traceback.print_exception(error)
    said = first_line(error) if isinstance(error, RuntimeError) else " ".join(str(error).split())
    return Measurement("crashed", f"{type(error).__name__}: {said[:1000]}")


def run_job(job: WorkerJob, runtime: Runtime) -> Measurement:
    try:
        # A build starts with the switches of the moment when it is loaded.
        with torch.no_grad():
            subject, *baselines = (load_kernel(each, runtime) for each in (job.subject, *job.baselines))
            return try_kernel(
                runtime,
                _operation(job.operation),
                job.problem,
                subject,
                job.protocol,
                baselines=baselines,
                library=job.library,
                tuned=job.tuned,
                main=job.main,
                other_baselines=job.other_baselines,
                alone=job.alone,
                screening=job.screening,
                seed=job.seed,
            )
    except LoadFailure as failure:
        return Measurement("build_failed", str(failure))
    except Exception as error:
        return _failure(error)
    finally:
        HARNESS.enter()


def _answer(job: WorkerJob, runtime: Runtime, connection: Connection) -> Measurement:
    read_project_from(job.subject.places)
    if not any(target.jit_folder for target in (job.subject, *job.baselines)):
        return run_job(job, runtime)
    with reporting_compile_time(lambda seconds: connection.send(Compiling(seconds))):
        return run_job(job, runtime)


def _search(search: Search, runtime: Runtime, connection: Connection) -> Tuned | Measurement | None:
    try:
        return find_tuned(
            runtime,
            _operation(search.operation),
            search.problem,
            search.protocol,
            skip=search.skip,
            progress=lambda solution: connection.send(Progress(solution)),
        )
    except Exception as error:
        return _failure(error)


def serve(connection: Connection) -> None:
    keep_loaded_packages()
    opening = connection.recv()
    if isinstance(opening, DryRun):
        connection.send(dry_run(opening))
        return
    backend, device_index = opening
    try:
        runtime = backend.runtime(device_index)
        connection.send((runtime.device, describe(runtime), runtime.boards()))
    except FlopwatchError as error:
        connection.send(error)
        return
    if connection.recv():
        # The device's lock. It stays open, and so held, for as long as this process lives.
        recv_handle(connection)
    while True:
        request = connection.recv()
        searching = isinstance(request, Search)
        connection.send(
            _search(request, runtime, connection) if searching else _answer(request, runtime, connection)
        )
        runtime.release()
