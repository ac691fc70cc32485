"""The work of `flopwatch run`: a run for each tree and card."""

import importlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from flopwatch.build import build_all
from flopwatch.cli.recording import catch_up, recording
from flopwatch.cli.selection import report_problems
from flopwatch.core.console import warn
from flopwatch.core.errors import InputError
from flopwatch.core.project import Project
from flopwatch.core.records import Profile
from flopwatch.core.result_view import ResultView, view_result
from flopwatch.findings.revisions import each_commit
from flopwatch.measure.executor import Executor
from flopwatch.measure.multi_gpu import on_each, share_out
from flopwatch.measure.plan import Case, Wanted, choose_shapes
from flopwatch.measure.protocol import Protocol
from flopwatch.measure.recorder import Recorder, new_run
from flopwatch.measure.sweep import sweep
from flopwatch.schemas.findings import Finding
from flopwatch.variants.discovery import Catalogue, discover


@dataclass
class Sweeper:
    """Gathers what its sweeps make in `results`, `profiles`, `problems` and `run_files`."""

    executors: Sequence[Executor]
    protocol: Protocol
    db: str | None
    only: Sequence[str] | None = None
    shapes: Sequence[str] = ()
    store: bool = True
    counters: str | None = None
    note: str | None = None
    server: str | None = None
    results: list[ResultView] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    run_files: list[Path] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def sweep_commits(self, project: Project, shas: Sequence[str]) -> None:
        """A commit from before a variant existed is passed over, unless all are."""
        for then in each_commit(project, shas):
            try:
                self.sweep(then, discover(then.kernels, then.tree))
            except InputError as error:
                last = then.exported_commit == shas[-1]
                if error.code not in ("no_variants", "bad_manifest") or (last and not self.results):
                    raise
                warn(f"{then.exported_commit} is passed over: {error.message}")

    def confirm(self, project: Project, budget_s: float) -> list[Finding]:
        """On one card of each model, which share the budget."""
        models = {executor.device.name: executor for executor in reversed(self.executors)}
        share_s = budget_s / len(models)
        return [
            finding for executor in models.values() for finding in self._confirm(project, executor, share_s)
        ]

    def _confirm(self, project: Project, executor: Executor, budget_s: float) -> list[Finding]:
        if self.server:
            from flopwatch.cli import uploading

            return uploading.confirm(project, executor, self.server, budget_s)
        from flopwatch.cli import investigating

        return investigating.confirm(project, executor, self.db, budget_s)

    def sweep(self, project: Project, catalogue: Catalogue) -> None:
        backend = self.executors[0].backend
        wanted = choose_shapes(
            catalogue.select(backend.name, self.only), self.shapes, project.settings.shapes
        )
        report_problems(catalogue)
        self.problems += catalogue.problems
        if self.store and not self.run_files:
            catch_up(self.db)
            # Needed at the end, and free now, while the worker is still importing torch.
            importlib.import_module("flopwatch.analysis.findings")
        shares = share_out(wanted, [executor.device.name for executor in self.executors])
        busy = [(executor, share) for executor, share in zip(self.executors, shares, strict=True) if share]
        if len(busy) > 1:
            # Once, here: else each card would compile the same kernels at the same time.
            cases = [Case.of(*each, backend, executor.device) for executor, share in busy for each in share]
            build_all((case.recipe for case in cases if not case.refusal), backend)
        declared = [variant.name for variant in catalogue.select(backend.name)]
        recorders, tasks = [], []
        with ExitStack() as stack:
            for executor, share in busy:
                details = {"device": executor.device, "environment": executor.environment, "note": self.note}
                run = new_run(project, "sweep", protocol=self.protocol.name, declared=declared, **details)
                opened = recording(run, self.db, len(share), store=self.store, server=self.server)
                recorders.append(stack.enter_context(opened))
                self.run_files.append(recorders[-1].path)
                tasks.append(partial(self._measure, executor, share, recorders[-1]))
            on_each(tasks)
        self.results += [view_result(each.run, result) for each in recorders for result in each.results]

    def _measure(self, executor: Executor, wanted: Wanted, recorder: Recorder) -> None:
        if self.counters is None:
            sweep(executor, wanted, self.protocol, recorder)
            return
        from flopwatch.counters.collect import Collector

        collector = Collector(executor, self.protocol, self.counters, warn)
        sweep(executor, wanted, self.protocol, recorder, collector.add)
        self.profiles += collector.collect(recorder.write)
