"""A sweep: every wanted variant at every wanted shape, against its baselines."""

from collections import defaultdict
from collections.abc import Callable

from flopwatch.build import Artifact, build_all
from flopwatch.core.records import Result
from flopwatch.measure.executor import Executor
from flopwatch.measure.job import Measurement, Target
from flopwatch.measure.plan import Case, Wanted
from flopwatch.measure.protocol import Protocol
from flopwatch.measure.recorder import Recorder

Measured = Callable[[Case, Artifact, Result], None]


def sweep(
    executor: Executor,
    wanted: Wanted,
    protocol: Protocol | None,
    recorder: Recorder,
    measured: Measured | None = None,
) -> None:
    """Builds all first, so that no compiler runs during a timing. With no protocol it only checks.

    `measured` is called after each `ok` result.
    """
    cases = [Case.of(variant, shape, executor.backend, executor.device) for variant, shape in wanted]
    artifacts = build_all(
        (case.recipe for case in cases if not case.refusal), executor.backend, recorder.add_build
    )
    # Variants marked as baselines go first: only one that has passed at a shape is a partner there.
    order = {recipe: place for place, recipe in enumerate(dict.fromkeys(case.recipe for case in cases))}
    cases.sort(key=lambda case: (not case.variant.manifest.baseline, order[case.recipe]))
    rivals: dict[str, list[Target]] = defaultdict(list)
    alone_s: dict[tuple[str, str], float] = {}
    seen: set[str] = set()
    for case in cases:
        if case.refusal:
            recorder.add_result(case.recipe, case.shape, Measurement("unsupported", case.refusal))
            continue
        artifact = artifacts[case.recipe]
        if artifact.status != "ok":
            recorder.add_result(case.recipe, case.shape, Measurement(artifact.status, artifact.reason))
            continue
        problem = f"{case.variant.operation.name} {case.variant.problem(case.shape)}"
        is_baseline = case.variant.manifest.baseline
        partners = [] if is_baseline else rivals[problem]
        measurement = executor.measure(
            case.job(artifact, protocol, partners, library_alone=problem not in seen)
        )
        for baseline in measurement.baselines:
            if baseline.alone_time_s:
                alone_s[problem, baseline.name] = baseline.alone_time_s
            baseline.alone_time_s = alone_s.get((problem, baseline.name))
        result = recorder.add_result(case.recipe, case.shape, measurement)
        if result.status == "ok":
            seen.add(problem)
            if is_baseline:
                rivals[problem].append(case.target(artifact))
                _time_alone(executor, case, artifact, protocol, problem, alone_s)
            if measured:
                measured(case, artifact, result)


def _time_alone(
    executor: Executor,
    case: Case,
    artifact: Artifact,
    protocol: Protocol | None,
    problem: str,
    alone_s: dict[tuple[str, str], float],
) -> None:
    if protocol and protocol.timer == "paired":
        time_s = executor.measure(case.job(artifact, protocol, library=False)).time_s
        if time_s:
            alone_s[problem, case.variant.name] = time_s
