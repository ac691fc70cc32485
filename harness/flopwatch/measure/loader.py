"""Imports built variants, keeping apart modules that have the same name."""

import importlib.machinery
import importlib.util
import itertools
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from flopwatch.backends.runtime import Runtime
from flopwatch.core.errors import suggest
from flopwatch.measure.binding import Kernel, signature_of
from flopwatch.measure.job import Target

_numbers = itertools.count(1)


class LoadFailure(Exception):
    """The build cannot be imported, or lacks its entry."""


def _execute(name: str, path: Path) -> ModuleType:
    loaders = importlib.machinery
    kind = loaders.SourceFileLoader if path.suffix == ".py" else loaders.ExtensionFileLoader
    spec = importlib.util.spec_from_file_location(name, path, loader=kind(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Build:
    """A module with its variables, search path and helper modules. One build is active at a time."""

    active: ClassVar["_Build | None"] = None

    def __init__(self, target: Target) -> None:
        self._target = target
        self._folders = [str(folder) for folder in target.search_path]
        self._helpers: dict[str, ModuleType] = {}
        self.enter()
        self._seen = set(sys.modules)
        self.module = self._import()

    def _import(self) -> ModuleType:
        # Under one name, importing a second build would return the first.
        package = ModuleType(f"flopwatch_build{next(_numbers)}")
        package.__path__ = self._folders[:1]
        sys.modules[package.__name__] = package
        # Only now do its folders come first: later, a profile.py there would hide Python's from torch.
        sys.path[:0] = self._folders
        writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            for name, path in self._target.modules.items():
                self._helpers[name] = sys.modules[name] = _execute(f"{package.__name__}.{name}", path)
            return _execute(f"{package.__name__}.{self._target.module}", self._target.path)
        finally:
            self._leave_path()
            sys.dont_write_bytecode = writes

    def _leave_path(self) -> None:
        for folder in self._folders:
            if folder in sys.path:
                sys.path.remove(folder)

    def enter(self) -> None:
        if _Build.active is self:
            return
        unload()
        _Build.active = self
        self._hidden = {name: os.environ.get(name) for name in self._target.environment}
        os.environ.update(self._target.environment)
        sys.path += self._folders
        sys.modules.update(self._helpers)
        self._module_count = len(sys.modules)

    def leave(self) -> None:
        if len(sys.modules) != self._module_count:
            added = sys.modules.keys() - self._seen
            self._helpers |= {name: sys.modules[name] for name in added if self._is_helper(name)}
            self._seen |= added
        for name in self._helpers:
            sys.modules.pop(name, None)
        self._leave_path()
        for name, value in self._hidden.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    def _is_helper(self, name: str) -> bool:
        """Whether a module was found on the build's search path, and not in a virtual environment there."""
        attributes = getattr(sys.modules[name], "__dict__", {})
        place = Path(attributes.get("__file__") or next(iter(attributes.get("__path__", ())), "/"))
        return any(
            place.is_relative_to(folder) and str(place.relative_to(folder)).startswith(name.partition(".")[0])
            for folder in self._folders
        )


_builds: dict[tuple[object, ...], _Build] = {}


def _find(target: Target, name: str, key: str) -> tuple[_Build, Callable[..., Any]]:
    identity = (target.path, target.search_path, *target.environment.items(), *target.modules.items())
    if identity not in _builds:
        try:
            _builds[identity] = _Build(target)
        except Exception as error:
            raise LoadFailure(f"importing it failed: {type(error).__name__}: {error}") from error
    build = _builds[identity]
    build.enter()
    found: Callable[..., Any] | None = getattr(build.module, name, None)
    if found is None or not callable(found):
        names = [name for name, value in vars(build.module).items() if callable(value) and name[0] != "_"]
        raise LoadFailure(f"key '{key}': the module has no function '{name}': {suggest(name, names)}")
    return build, found


def _activating(build: _Build, function: Callable[..., Any]) -> Callable[..., Any]:
    def activate_and_call(*arguments: Any, **options: Any) -> Any:
        build.enter()
        return function(*arguments, **options)

    return activate_and_call


def load(target: Target, *, shares_process: bool = False) -> Callable[..., Any]:
    """Imports a build and returns its entry. If it `shares_process` with others, each call activates it."""
    build, found = _find(target, target.entry, "entry")
    entry = partial(found, **target.keywords) if target.keywords else found
    return _activating(build, entry) if shares_process else entry


def load_kernel(target: Target, runtime: Runtime, *, shares_process: bool = False) -> Kernel:
    """The entry, with all that it takes to call it on this device."""
    entry = load(target, shares_process=shares_process)
    return Kernel(
        target.name,
        runtime.adapt(entry, next(iter(target.modules.values()), target.path)),
        target.version,
        call=target.call,
        packers={w: _activating(*_find(target, name, "prepare")) for w, name in target.call.prepare.items()},
        signature=signature_of(_find(target, target.entry, "entry")[1], target.entry),
    )


def unload() -> None:
    """Deactivates the last build: its variables, search path and helper modules."""
    if _Build.active:
        _Build.active.leave()
    _Build.active = None
