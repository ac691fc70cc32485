"""A worker: opens the device, then does the jobs of one build until it is killed."""

import platform
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

import torch

from flopwatch import __version__
from flopwatch.backends.runtime import Runtime
from flopwatch.core.errors import FlopwatchError, first_line
from flopwatch.measure.job import Job, Measurement, Target
from flopwatch.measure.loader import LoadFailure, load
from flopwatch.measure.trial import try_kernel
from flopwatch.ops import load_operation
from flopwatch.ops.base import Library
from flopwatch.ops.gemm import Gemm


def describe(runtime: Runtime) -> dict[str, str]:
    common = {"flopwatch": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    return common | {"linux": platform.release()} | runtime.environment()


def do(job: Job, runtime: Runtime) -> Measurement:
    def kernel(target: Target) -> Library:
        entry = load(target, takes_turns=bool(job.rivals))
        return Library(target.name, runtime.adapt(entry, target.path), target.version)

    try:
        subject, *rivals = map(kernel, (job.subject, *job.rivals))
    except LoadFailure as failure:
        return Measurement("build_failed", str(failure))
    try:
        with torch.no_grad():
            return try_kernel(
                runtime,
                load_operation(job.operation) if job.operation else Gemm(),
                job.problem,
                subject,
                job.protocol,
                rivals=rivals,
                library=job.library,
                library_alone=job.library_alone,
                screening=job.screening,
            )
    except (torch.OutOfMemoryError, MemoryError):
        return Measurement("unsupported", "it does not fit in the device's memory")
    except NotImplementedError as refusal:
        return Measurement("unsupported", str(refusal) or "its entry raised NotImplementedError")
    except Exception as error:
        traceback.print_exc()
        said = first_line(error) if isinstance(error, RuntimeError) else " ".join(str(error).split())
        return Measurement("crashed", f"{type(error).__name__}: {said[:1000]}")


def serve(connection: Connection) -> None:
    backend, device_index = connection.recv()
    try:
        runtime = backend.runtime(device_index)
        connection.send((runtime.device, describe(runtime), runtime.device_count))
    except FlopwatchError as error:
        connection.send(error)
        return
    if connection.recv():
        # The device's lock. It stays open, and so held, for as long as this process lives.
        recv_handle(connection)
    while True:
        measurement = do(connection.recv(), runtime)
        connection.send(measurement)
        runtime.release()
