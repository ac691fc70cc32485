"""Vendor-specific code. Each backend is a package here that defines `BACKEND`.

A backend imports its compiler and runtime only when asked for them: torch's import waits for this one.
"""

import importlib
import pkgutil

from flopwatch.backends.base import Backend
from flopwatch.core.errors import InputError, suggest


def all_backends() -> list[Backend]:
    """Every backend, GPUs before the CPU."""
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]
    backends = [importlib.import_module(f"{__name__}.{name}").BACKEND for name in names]
    return sorted(backends, key=lambda backend: not backend.is_gpu)


def get_backend(name: str | None) -> Backend:
    """The backend of that name; with none, the best whose hardware is present."""
    backends = {backend.name: backend for backend in all_backends()}
    if name is None:
        return next(backend for backend in backends.values() if backend.present())
    if name.lower() not in backends:
        raise InputError(f"unknown backend '{name}': {suggest(name, backends)}", code="unknown_backend")
    return backends[name.lower()]


def backend_of_arch(arch: str) -> Backend:
    backends = all_backends()
    for backend in backends:
        if backend.knows_arch(arch):
            return backend
    known = [arch for backend in backends for arch in backend.default_archs()]
    raise InputError(f"unknown arch '{arch}': {suggest(arch, known)}", code="unknown_arch")
