"""Hashes Python source with the modules and data files that it reads, without running it."""

import ast
import importlib.util
import os
import pathlib
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from flopwatch.build.cache import content_hash, digest

# Functions that read the file which their first argument, or the path before their dot, names.
_READERS = {"open", "read_text", "read_bytes", "load", "loadtxt", "fromfile", "read_csv"}
# Of these, `load` reads an open file or device memory, unless it is one of these modules'.
_LOAD_A_PATH = {"torch", "np", "numpy"}
# Ways to read or run something that the source does not name.
_UNFOLLOWED = {
    *("__file__", "__import__", "exec", "eval", "sys.path", "os.system", "os.popen", "os.listdir"),
    *("importlib", "runpy", "site", "pkgutil", "subprocess", "ctypes", "cffi", "glob", "configparser"),
    *("cpp_extension", "load_library", "sqlite3", "shelve"),
}
_PATH_WORDS = {
    *("__file__", "Path", "pathlib", "os", "path", "join", "dirname", "abspath", "realpath"),
    *("parent", "parents", "with_name", "with_suffix", "joinpath", "resolve", "absolute"),
}


@dataclass
class Program:
    """`files` maps each module and data file to its hash. Unless `complete`, it may read others."""

    files: dict[Path, str | None] = field(default_factory=dict)
    complete: bool = True

    @property
    def hash(self) -> str | None:
        first, *others = self.files.items()
        return digest(first[1], sorted(f"{p.name} {h}" for p, h in others)) if self.complete else None


def read_program(
    sources: Sequence[Path], folders: Sequence[Path], tree: Path, built: Collection[str] = ()
) -> Program:
    """Follows imports through `folders`, but not of `built` modules. Raises `SyntaxError` or `OSError`."""
    program, waiting = Program(), list(reversed(sources))
    while waiting:
        path = waiting.pop()
        if path in program.files:
            continue
        module = ast.parse(path.read_bytes(), path)
        program.files[path] = digest(ast.dump(module))
        for name, is_relative in _imports(module):
            if name in built:
                continue
            at = [path.parents[is_relative - 1]] if is_relative else folders
            found = [p for top in at for p in (*top.glob(f"{name}.py"), *top.glob(f"{name}/**/*.py"))]
            waiting += found
            compiled = any(p for top in at for glob in (".*so", "/**/*.so") for p in top.glob(name + glob))
            program.complete &= not compiled and bool(found or is_relative or _is_installed(name))
        for data in _data_files(module, path, tree):
            if data is None:
                program.complete = False
            elif data.suffix != ".py":
                program.files[data] = content_hash(data)
    return program


def _imports(module: ast.Module) -> Iterator[tuple[str, int]]:
    """Each top-level name that is imported, and its number of leading dots."""
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [node.module] if node.module else [a.name for a in node.names if a.name != "*"]
            yield from ((name.partition(".")[0], node.level) for name in names)


def _is_installed(name: str) -> bool:
    """Whether a package belongs to the environment, which a commit does not change. An editable one may."""
    if name in sys.stdlib_module_names or name == "flopwatch":
        return True
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
            return bool({"site-packages", "dist-packages"} & set(Path(place).parts))
    return False


def _data_files(node: ast.AST, source: Path, tree: Path) -> Iterator[Path | None]:
    """The files that the code reads or names, and None for each that cannot be told."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call) and (argument := _path_argument(node)):
        yield (path := _evaluate(argument, source))
        if path:
            return
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        named = (folder / node.value for folder in (source.parent, tree))
        yield from filter(os.path.isfile, named)
    elif _UNFOLLOWED & _words(node):
        yield None
    for child in children:
        yield from _data_files(child, source, tree)


def _words(node: ast.AST) -> set[str]:
    match node:
        case ast.Name(id=name):
            return {name} & {"__file__", "__import__", "exec", "eval"}
        case ast.Attribute(value=owner, attr=name):
            return {f"{getattr(owner, 'id', '')}.{name}", name} - {"eval", "exec"}
        case ast.alias(name=name):
            return set(name.split("."))
        case ast.ImportFrom(module=str(name), names=aliases):
            return {*name.split("."), *(f"{name}.{alias.name}" for alias in aliases)}
    return set()


def _path_argument(call: ast.Call) -> ast.expr | None:
    """What names the file, if the call reads one."""
    match call.func:
        case ast.Attribute(value=owner, attr="load") if getattr(owner, "id", "") not in _LOAD_A_PATH:
            return None
        case ast.Attribute(value=owner, attr="open" | "read_text" | "read_bytes"):
            return owner
        case ast.Attribute(attr=name) | ast.Name(id=name) if name in _READERS:
            return call.args[0] if call.args else call
    return None


def _evaluate(expression: ast.expr, source: Path) -> Path | None:
    """The file that an expression names, if it is only path arithmetic on `__file__` and constants."""
    words = {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(expression)}
    if not words - {None} <= _PATH_WORDS:
        return None
    names = {"__builtins__": {}, "__file__": str(source), "Path": Path, "pathlib": pathlib, "os": os}
    with suppress(Exception):
        path = Path(eval(ast.unparse(expression), names))
        return path if path.is_absolute() and path.is_file() and path.suffix != ".py" else None
    return None
