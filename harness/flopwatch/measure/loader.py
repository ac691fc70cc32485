"""Imports built variants, each as a side of its own."""

import importlib.machinery
import importlib.util
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from flopwatch.backends.runtime import Runtime
from flopwatch.build.binary import keep_apart
from flopwatch.build.target import Target, make_jit_folder
from flopwatch.core.errors import suggest
from flopwatch.measure.binding import Kernel, signature_of
from flopwatch.measure.sides import HARNESS, Side


class LoadFailure(Exception):
    """The build cannot be imported, or lacks its entry."""


_imported: set[Path] = set()


def _execute(name: str, path: Path) -> ModuleType:
    if path.suffix != ".py" and path in _imported:
        # The system would give a second side the same library, with the first side's variables in it.
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix="copy-", suffix=".so") as copy:
            shutil.copyfile(path, copy.name)
            return _execute(name, Path(copy.name))
    _imported.add(path)
    loaders = importlib.machinery
    kind = loaders.SourceFileLoader if path.suffix == ".py" else loaders.ExtensionFileLoader
    spec = importlib.util.spec_from_file_location(name, path, loader=kind(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_jit_folders: set[Path] = set()


def _watch_jit_modules(folder: Path) -> None:
    """Gives each module that is compiled there at run time symbols of its own, before it is imported."""
    loader: Any = importlib.machinery.ExtensionFileLoader
    create = loader.create_module

    def create_module(self: Any, spec: Any) -> Any:
        if not _jit_folders.isdisjoint(Path(spec.origin).parents):
            keep_apart([Path(spec.origin)], [])
        return create(self, spec)

    if not _jit_folders:
        loader.create_module = create_module
    _jit_folders.add(folder)


class LoadedBuild:
    """An imported build, on its side. `stand_ins` take the place of the modules that an adapter imports."""

    def __init__(self, target: Target, stand_ins: Mapping[str, Any] = {}) -> None:
        HARNESS.enter()
        make_jit_folder(target)
        folders = [*target.search_path, *filter(None, [target.jit_folder])]
        self.side = Side(target.places, folders, target.environment)
        self.side.enter()
        if target.jit_folder:
            _watch_jit_modules(target.jit_folder)
        search = [str(folder) for folder in target.search_path]
        # Under one name, importing a second build would return the first.
        package = ModuleType(f"flopwatch_build{self.side.number}")
        package.__path__ = search[:1]
        sys.modules[package.__name__] = package
        # Only now do its folders come first: later, a profile.py there would hide Python's from torch.
        sys.path[:0] = search
        try:
            with torch.enable_grad():
                for name, path in target.modules.items():
                    module = stand_ins.get(name) or _execute(f"{package.__name__}.{name}", path)
                    self.side.modules[name] = sys.modules[name] = module
                self.module = _execute(f"{package.__name__}.{target.module}", target.path)
        finally:
            for folder in filter(sys.path.__contains__, search):
                sys.path.remove(folder)
            sys.path += search

    def find(self, name: str, key: str) -> Callable[..., Any]:
        found: Callable[..., Any] | None = getattr(self.module, name, None)
        if found is None or not callable(found):
            names = [name for name, value in vars(self.module).items() if callable(value) and name[0] != "_"]
            raise LoadFailure(f"key '{key}': the module has no function '{name}': {suggest(name, names)}")
        return found

    def on_its_side(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, which leaves the harness active when it returns."""

        def call(*arguments: Any, **options: Any) -> Any:
            self.side.enter()
            try:
                return function(*arguments, **options)
            finally:
                HARNESS.enter()

        return call


_builds: dict[tuple[object, ...], LoadedBuild] = {}


def _loaded(target: Target) -> LoadedBuild:
    identity = (
        target.path,
        target.places,
        target.search_path,
        *target.environment.items(),
        *target.modules.items(),
    )
    if identity not in _builds:
        try:
            _builds[identity] = LoadedBuild(target)
        except Exception as error:
            raise LoadFailure(f"importing it failed: {type(error).__name__}: {error}") from error
        finally:
            HARNESS.enter()
    return _builds[identity]


def load(target: Target) -> Callable[..., Any]:
    """Imports a build, and returns its entry."""
    build = _loaded(target)
    return build.on_its_side(partial(build.find(target.entry, "entry"), **target.keywords))


def load_kernel(target: Target, runtime: Runtime) -> Kernel:
    """The entry, with all that it takes to call it on this device. Its `Binding` enters its side."""
    build = _loaded(target)
    found = build.find(target.entry, "entry")
    entry = partial(found, **target.keywords) if target.keywords else found
    return Kernel(
        target.name,
        runtime.adapt(entry, next(iter(target.modules.values()), target.path)),
        target.version,
        call=target.call,
        packers={
            w: build.on_its_side(build.find(name, "prepare")) for w, name in target.call.prepare.items()
        },
        signature=signature_of(found, target.entry),
        side=build.side,
    )
