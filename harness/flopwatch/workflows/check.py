"""`flopwatch check`: checks variants on a device or in the emulator, and times nothing."""

from flopwatch.build import Recipe
from flopwatch.core.project import Project
from flopwatch.emulator import plan
from flopwatch.measure.executor import Executor
from flopwatch.measure.job import Measurement
from flopwatch.measure.plan import Wanted
from flopwatch.measure.recorder import Recorder
from flopwatch.measure.sweep import sweep
from flopwatch.workflows.destination import Destination
from flopwatch.workflows.recording import device_run, recording


def check_on_device(
    executor: Executor, project: Project, wanted: Wanted, destination: Destination
) -> Recorder:
    destination.check()
    with recording(device_run(project, "check", executor, None), [destination], len(wanted)) as recorder:
        sweep(executor, wanted, None, recorder)
    return recorder


def check_in_emulator(executor: Executor, project: Project, wanted: Wanted, *, asked: bool) -> Recorder:
    """`asked` says that the user named the shapes. The results are not a device's, so they are not stored."""
    with recording(device_run(project, "check", executor, None), (), len(wanted)) as recorder:
        (arch,) = executor.backend.default_archs()
        possible = []
        for variant, shape in wanted:
            if reason := plan.refusal(variant, shape, asked=asked):
                recorder.add_result(
                    Recipe.of(variant, arch, shape), shape, Measurement("unsupported", reason)
                )
            else:
                possible.append((variant, shape))
        sweep(executor, possible, None, recorder)
    return recorder
