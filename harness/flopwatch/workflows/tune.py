"""`flopwatch tune`: builds a variant's [tune] choices, searches them at each shape, and keeps the best."""

from collections.abc import Sequence

from flopwatch.build import build_all
from flopwatch.core.console import warn
from flopwatch.core.formatting import format_shape
from flopwatch.core.project import Project
from flopwatch.core.records import Run, Shape
from flopwatch.costmodel.prune import ruled_out
from flopwatch.measure.executor import Executor
from flopwatch.measure.plan import Case
from flopwatch.measure.protocol import Protocol
from flopwatch.measure.tuning import Journal, Tuner, TuningResult
from flopwatch.variants.tuned import store_tuning
from flopwatch.variants.variant import Variant, combinations, format_choice
from flopwatch.workflows.destination import Destination
from flopwatch.workflows.recording import device_run, recording


def tune(
    executor: Executor,
    project: Project,
    variant: Variant,
    shapes: Sequence[Shape],
    protocol: Protocol,
    destination: Destination,
    *,
    exhaustive: bool,
    write: bool,
) -> tuple[Run, list[tuple[Shape, TuningResult]]]:
    """With `write`, the best choices go into the variant's tuned.json."""
    destination.check()
    searches = []
    incumbents = [Case.of(variant, shape, executor.backend, executor.device) for shape in shapes]
    for case in incumbents:
        if case.refusal:
            warn(f"{format_shape(case.shape)} is left out: {case.refusal}")
    spaces = [(case, *_candidates(case, executor, exhaustive)) for case in incumbents if not case.refusal]
    recipes = {case.recipe: None for incumbent, cases, _ in spaces for case in (incumbent, *cases)}
    warn(f"building {len(recipes)} choices")
    artifacts = build_all(recipes, executor.backend)
    run = device_run(project, "tune", executor, protocol)
    with recording(run, [destination]) as recorder:
        tuner, journals = Tuner(executor, protocol, recorder, artifacts, warn), []
        for incumbent, cases, dropped in spaces:
            warn(f"tuning {format_shape(incumbent.shape)}")
            journals.append(Journal(variant.name, executor.device.name, incumbent.shape, protocol.name))
            search = tuner.search(incumbent, cases, journals[-1], exhaustive=exhaustive)
            search.dropped |= dropped
            if write and search.choice is not None:
                store_tuning(variant, executor.device.name, incumbent.shape, search.choice)
            searches.append((incumbent.shape, search))
    for journal in journals:
        journal.path.unlink(missing_ok=True)
    return run, searches


def _candidates(incumbent: Case, executor: Executor, exhaustive: bool) -> tuple[list[Case], dict[str, str]]:
    """The choices to race, and why the others are not."""
    variant = incumbent.variant
    cases = [
        Case.of(variant, incumbent.shape, executor.backend, executor.device, choice)
        for choice in combinations(variant.manifest.tune)
    ]
    problem = variant.problem(incumbent.shape)
    dropped = {
        format_choice(case.recipe.tuning): why
        for case in cases
        if not exhaustive and (why := ruled_out(executor.device, problem, case.recipe.values))
    }
    return [case for case in cases if format_choice(case.recipe.tuning) not in dropped], dropped
