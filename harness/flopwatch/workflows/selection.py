"""Finds a project's variants, and chooses the backend to run them on."""

from pathlib import Path

from flopwatch.backends import all_backends, get_backend
from flopwatch.backends.base import Backend
from flopwatch.core.console import warn
from flopwatch.core.project import Project
from flopwatch.variants.discovery import Catalogue, discover


def open_catalogue(kernels: Path | None) -> tuple[Project, Catalogue]:
    project = Project.find(kernels)
    return project, discover(project.kernels, project.tree)


def choose_backend(name: str | None, catalogue: Catalogue) -> Backend:
    """The one named; else the best that is present and has variants."""
    wanted = {variant.manifest.backend for variant in catalogue.variants}
    present = (backend for backend in all_backends() if backend.name in wanted and backend.present())
    return get_backend(name) if name else next(present, None) or get_backend(None)


def report_problems(catalogue: Catalogue) -> None:
    for problem in catalogue.problems:
        warn(f"error: {problem}")
