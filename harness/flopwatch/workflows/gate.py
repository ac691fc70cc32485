"""Times the working tree against a base revision in one process, and applies the project's gate."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from flopwatch.analysis.build_changes import spills_more
from flopwatch.analysis.gate import judged, status_verdict
from flopwatch.analysis.gate_markdown import code
from flopwatch.core.console import warn
from flopwatch.core.errors import FlopwatchError, InputError
from flopwatch.core.formatting import format_shape, short_sha
from flopwatch.core.project import Project
from flopwatch.core.records import Shape, Status
from flopwatch.core.redact import redact
from flopwatch.core.result_view import view_result
from flopwatch.core.revisions import main_tip, merge_base
from flopwatch.measure.ab_timing import Pairing, PairOutcome, compare_pairs
from flopwatch.measure.executor import Executor
from flopwatch.measure.plan import Case, Wanted, choose_shapes
from flopwatch.measure.protocol import Protocol
from flopwatch.measure.recorder import Recorder
from flopwatch.measure.sweep import sweep
from flopwatch.schemas.gate import Report, Row
from flopwatch.variants.discovery import Catalogue
from flopwatch.variants.variant import Variant
from flopwatch.workflows.build import base_variants
from flopwatch.workflows.github import PullRequest
from flopwatch.workflows.recording import device_run, recording
from flopwatch.workflows.report import gate_policy


@contextmanager
def commenting(wanted: bool) -> Iterator[Callable[[str], None]]:
    """Gives the function that posts the comment. An error is posted too, so that no old verdict stays up."""
    post = PullRequest().comment if wanted else lambda _: None
    try:
        yield post
    except FlopwatchError as error:
        try:
            post(f"### flopwatch: nothing was measured\n\n{code(redact(error.message), 2000)}")
        except FlopwatchError as failure:
            warn(failure.message)
        raise


def gate_working_tree(
    project: Project,
    catalogue: Catalogue,
    revision: str | None,
    executor: Executor,
    protocol: Protocol,
    only: Sequence[str] | None,
    shapes: Sequence[str],
) -> Report:
    """`revision` is what the tree will be merged into: by default, the main branch."""
    if catalogue.problems:
        raise InputError("; ".join(catalogue.problems), code="bad_manifest")
    policy, repository, backend = gate_policy(project), project.require_repository(), executor.backend.name
    head, tip = (
        repository.require("HEAD"),
        main_tip(project) if revision is None else repository.require(revision),
    )
    base = head if repository.ask("merge-base", tip, head) == head else merge_base(repository, tip, head)
    wanted = choose_shapes(catalogue.select(backend, only), shapes, project.settings)
    with (
        base_variants(project, base, only) as variants,
        recording(device_run(project, "compare", executor, protocol), [], len(wanted)) as recorder,
    ):
        olds = [variant for variant in variants if variant.manifest.backend == backend]
        base_wanted = choose_shapes(olds, shapes, project.settings) if olds else []
        rows = _time_against_base(executor, protocol, recorder, wanted, base, base_wanted)
    return judged(project.name, base, head, rows, policy)


def _time_against_base(
    executor: Executor,
    protocol: Protocol,
    recorder: Recorder,
    wanted: Wanted,
    base: str,
    base_wanted: Wanted,
) -> list[Row]:
    """A row for each variant and shape of either side. One with no working base is timed alone."""
    olds = {_key(variant.name, shape): (variant, shape) for variant, shape in base_wanted}
    news = {_key(variant.name, shape): (variant, shape) for variant, shape in wanted}
    pairings = [Pairing(olds[key][0], *news[key], short_sha(base)) for key in news if key in olds]
    outcomes = {
        _key(outcome.pairing.candidate.name, outcome.pairing.shape): outcome
        for outcome in compare_pairs(executor, pairings, protocol, recorder)
    }
    alone = [news[key] for key in news if key not in outcomes or outcomes[key].failed == "reference"]
    sweep(executor, alone, protocol, recorder)
    views = {
        _key(result.variant, result.shape): view_result(recorder.run, result) for result in recorder.results
    }

    def base_status(key: tuple[str, str]) -> Status | None:
        if key not in olds:
            return None
        outcome = outcomes.get(key)
        if outcome and outcome.failed == "reference":
            return outcome.status
        if Case.of(*olds[key], executor.backend, executor.device).refusal:
            return "unsupported"
        return outcome.reference.status if outcome and outcome.reference else "ok"

    rows = []
    for key, (variant, shape) in (olds | news).items():
        row, outcome, view = _row(variant, shape, executor, protocol), outcomes.get(key), views.get(key)
        row.head_rate = view.rate if view else None
        if outcome and not outcome.failed:
            row.base_rate = view.baseline_rate if view else None
            rows.append(_with_outcome(row, outcome))
            continue
        head = view or outcome
        if verdict := status_verdict(base_status(key), head.status if head else None):
            row.verdict, row.note = verdict, head.reason if head else None
            rows.append(row)
    return rows


def _key(variant: str, shape: Shape) -> tuple[str, str]:
    return variant, format_shape(shape)


def _row(variant: Variant, shape: Shape, executor: Executor, protocol: Protocol) -> Row:
    return Row(
        variant=variant.name,
        device=executor.device.name,
        op=variant.operation.name,
        dtype=variant.manifest.dtype,
        shape=shape,
        protocol=protocol.name,
        unit=variant.operation.unit,
        verdict="same",
    )


def _with_outcome(row: Row, outcome: PairOutcome) -> Row:
    assert outcome.reference and outcome.candidate and outcome.verdict
    row.speedup, row.speedup_low, row.speedup_high = outcome.ratio, outcome.ratio_low, outcome.ratio_high
    row.identical, row.note = outcome.identical, ", ".join(outcome.flags) or None
    row.spills = spills_more(outcome.reference.kernels, outcome.candidate.kernels)
    row.verdict = "unsure" if outcome.verdict == "undecided" else outcome.verdict
    if row.spills and row.verdict == "same":
        row.verdict = "spills"
    return row
