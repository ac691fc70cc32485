from flopwatch.backends import all_backends, backend_of_arch, get_backend
from flopwatch.backends.base import Backend
from flopwatch.build import build_all
from flopwatch.build.plan import recipes_for
from flopwatch.cli import options
from flopwatch.cli.build_tables import print_builds
from flopwatch.cli.output import emit_json
from flopwatch.cli.tables import exit_status
from flopwatch.core.console import warn
from flopwatch.core.errors import EnvironmentFailure, InputError
from flopwatch.measure.plan import choose_shapes
from flopwatch.measure.recorder import new_run
from flopwatch.variants.variant import Variant
from flopwatch.workflows.destination import Destination
from flopwatch.workflows.recording import recording
from flopwatch.workflows.selection import open_catalogue, report_problems


def _asked(archs: list[str], name: str | None) -> dict[Backend, list[str]]:
    targets: dict[Backend, list[str]] = {}
    for arch in dict.fromkeys(archs):
        backend = backend_of_arch(arch)
        if name and get_backend(name) is not backend:
            raise InputError(
                f"{arch} is an arch of the {backend.name} backend, not of {name}: drop --backend"
            )
        targets.setdefault(backend, []).append(arch)
    return targets


def _possible(variants: list[Variant]) -> dict[Backend, list[str]]:
    """The default archs of each backend that has variants and a compiler."""
    targets: dict[Backend, list[str]] = {}
    lacking = []
    for backend in all_backends():
        own = [variant for variant in variants if variant.manifest.backend == backend.name]
        try:
            if not all(variant.is_python for variant in own):
                backend.compiler()
        except EnvironmentFailure as failure:
            lacking.append((backend, failure))
        else:
            targets |= {backend: backend.default_archs()} if own else {}
    if not targets:
        raise lacking[0][1]
    for backend, cause in lacking:
        warn(f"the {backend.name} variants are left out: {cause.message}")
    return targets


def command(
    kernels: options.KernelsOption = None,
    backend: options.BackendOption = None,
    only: options.OnlyOption = None,
    arch: options.ArchOption = None,
    shape: options.ShapeOption = None,
    db: options.DbOption = None,
    as_json: options.JsonOption = False,
) -> int:
    """Compile the variants, with no GPU, and report and store what the compiler gave each kernel."""
    project, catalogue = open_catalogue(kernels)
    name = get_backend(backend).name if backend else None
    targets = _asked(arch, name) if arch else _possible(catalogue.select(name, only))
    variants = catalogue.select(next(iter(targets)).name if len(targets) == 1 else None, only)
    recipes = {}
    for chosen, archs in targets.items():
        own = [variant for variant in variants if variant.manifest.backend == chosen.name]
        wanted = choose_shapes(own, shape or [], project.settings.shapes) if own else []
        recipes[chosen] = [recipe for target in archs for recipe in recipes_for(wanted, target)]
    report_problems(catalogue)
    Destination(db).check()
    with recording(new_run(project, "build"), [Destination(db)]) as recorder:
        for chosen, batch in recipes.items():
            build_all(batch, chosen, recorder.add_build)
    builds = [recorder.builds[recipe] for batch in recipes.values() for recipe in batch]
    if as_json:
        shown = [
            build.model_dump(exclude={"record", "log" if build.status == "ok" else ""}) for build in builds
        ]
        emit_json({"builds": shown, "problems": catalogue.problems, "run_files": [recorder.path]})
    else:
        print_builds(builds)
    return exit_status([build.status for build in builds], catalogue.problems)
