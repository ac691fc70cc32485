"""Operations: GEMM is built in, and any other is one file, `ops/NAME.py` in the kernels folder."""

import importlib.util
import sys
from functools import cache
from pathlib import Path

from flopwatch.core.errors import InputError, suggest
from flopwatch.core.paths import bundled
from flopwatch.ops.base import Operation
from flopwatch.ops.gemm import Gemm


def find_operation(name: str, kernels: Path | None = None) -> Operation:
    """Looks in `kernels` and the folders above it, then among the stock operations."""
    if name == Gemm.name:
        return Gemm()
    near = [kernels, *kernels.parents[:2]] if kernels else []
    folders = [folder / "ops" for folder in (*near, bundled("kernels"))]
    files = {path.stem: path for folder in reversed(folders) for path in folder.glob("*.py")}
    if name not in files:
        raise InputError(
            f"unknown operation '{name}': {suggest(name, [Gemm.name, *files])} "
            f"(or define it in ops/{name}.py in the kernels folder)"
        )
    return load_operation(files[name])


@cache
def load_operation(path: Path) -> Operation:
    spec = importlib.util.spec_from_loader(f"flopwatch_op_{abs(hash(path))}", None)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        classes = [
            value
            for value in vars(module).values()
            if isinstance(value, type) and issubclass(value, Operation) and value.__module__ == spec.name
        ]
        if len(classes) != 1:
            raise TypeError(f"it defines {len(classes)} subclasses of flopwatch.Operation, not one")
        operation = classes[0]()
        if not operation.dimensions or not operation.suites:
            raise TypeError("its class must set `dimensions` and `suites`")
    except Exception as error:
        raise InputError(f"{path} is not a working operation: {type(error).__name__}: {error}") from error
    operation.name, operation.source = path.stem, path
    return operation
