"""`flopwatch profile`: times a variant, collects its counters and its baseline's, and explains them."""

from flopwatch.analysis.counters.explain import explain
from flopwatch.core.project import Project
from flopwatch.core.records import Profile
from flopwatch.counters.collect import Collector
from flopwatch.measure.executor import Executor
from flopwatch.measure.plan import Wanted
from flopwatch.measure.protocol import Protocol
from flopwatch.measure.recorder import Recorder
from flopwatch.measure.sweep import sweep
from flopwatch.schemas.explanation import Explanation
from flopwatch.workflows.destination import Destination
from flopwatch.workflows.recording import device_run, recording


def profile(
    executor: Executor,
    project: Project,
    wanted: Wanted,
    protocol: Protocol,
    collector: Collector,
    destination: Destination,
) -> tuple[Recorder, list[Profile], list[Explanation]]:
    destination.check()
    with recording(
        device_run(project, "profile", executor, protocol), [destination], len(wanted)
    ) as recorder:
        sweep(executor, wanted, protocol, recorder, collector.add, project.settings)
        profiles = collector.collect(recorder.write)
    with destination.open() as service:
        return recorder, profiles, [explain(service.result(result.id)) for result in recorder.results]
