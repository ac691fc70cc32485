"""A build's code hash: all that the variant reads, and how it is called. None where that cannot be known."""

import hashlib
import os
import re
import struct
from pathlib import Path
from typing import Any

from flopwatch.build.artifact import Artifact
from flopwatch.build.cache import content_hash, digest
from flopwatch.build.dynamic_lds import COMMENT
from flopwatch.build.python_source import read_program
from flopwatch.build.recipe import Recipe
from flopwatch.core.code_identity import VERSION
from flopwatch.core.paths import bundled

# Keys that choose what is built and where it runs. Every other key says how it is called.
_NOT_THE_CALL = {
    *("format", "name", "description", "tags", "baseline", "archs", "multiple_of", "shapes", "supports"),
    *("source", "module", "make", "flags", "include_dirs", "params", "tune", "env"),
    *("renamed_from", "adapter", "accepts"),
}
# Device code is hashed kernel by kernel. Unwinding tables follow from the code.
_NOT_HOST_CODE = re.compile(r"\.hip_?[fF]at|\.nv_?[fF]at|__nv_|\.eh_frame")
# What compilers derive from a source's path or a temporary folder's name.
_PATH_DERIVED = re.compile(
    rb"(?<=flopwatch-make-)\w{8}|(?:_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}(?:_\w+?_[0-9a-f]{8}(?:_\d+)?)?"
    rb"|(?:__hip_\w+_|\.intern\.|\.static\.)[0-9a-f]{8,16}"
)
_OPENS_FILES = re.compile(r"\b(f?open(at|64)?|dlopen|popen|(hip|cu)ModuleLoad)\s*\(|\bi?fstream\b(?!>)")
_RELOCATION = struct.Struct("<QIIq")
_ALLOCATED = 2


def code_hash(recipe: Recipe, artifact: Artifact) -> str | None:
    variant = recipe.variant
    code = [] if variant.is_python else [_compiled_code(artifact, variant.tree)]
    if variant.is_python or variant.manifest.adapter:
        code.append(artifact.code_hash)
    operation = _operation(recipe)
    if None in code or operation is None:
        return None
    call = variant.manifest.model_dump(exclude=_NOT_THE_CALL, exclude_defaults=True)
    named = (Path(variant.folder, value) for value in recipe.environment().values())
    data = [content_hash(path) for path in named if os.path.isfile(path)]  # noqa: PTH113
    return digest(*code, operation, call, recipe.values, recipe.environment(Path("/")), data) + VERSION


def _operation(recipe: Recipe) -> object:
    """A stock operation counts by its call alone, so that an upgrade of flopwatch changes no hash."""
    operation = recipe.variant.operation
    if operation.source is None or operation.source.parent == bundled("kernels") / "ops":
        return operation.name, sorted(operation.options)
    return read_program([operation.source], [], recipe.variant.tree).hash


def _compiled_code(artifact: Artifact, tree: Path) -> str | None:
    own = (tree / name for name in artifact.sources if "site-packages" not in name and name[-3:] != ".py")
    if any(_OPENS_FILES.search(COMMENT.sub(" ", path.read_text(errors="replace"))) for path in own):
        return None
    host = [_host_code(path, tree) for path in artifact.modules.values()]
    device = [kernel.code_hash for kernel in artifact.kernels]
    return digest(*host, sorted(map(str, device))) if all(host) and all(device) else None


def _host_code(module: Path, tree: Path) -> str | None:
    """Hashes code, data and what each address is linked to. None if it links to a library of the project."""
    from elftools.elf.elffile import ELFFile

    hashed = hashlib.sha256()
    with module.open("rb") as file:
        elf: Any = ELFFile(file)
        if not elf.get_section_by_name(".dynsym"):
            return None
        names = elf.get_section_by_name(".dynstr").data()
        if re.search(rb"\$\{?ORIGIN|flopwatch-make-|" + re.escape(os.fsencode(tree)) + rb"(?!/\.)", names):
            return None
        symbols = list(struct.iter_unpack("<I20x", elf.get_section_by_name(".dynsym").data()))
        for section in elf.iter_sections():
            if not section["sh_flags"] & _ALLOCATED or _NOT_HOST_CODE.match(section.name):
                continue
            if section["sh_type"] == "SHT_PROGBITS":
                hashed.update(_PATH_DERIVED.sub(b"", section.data()))
            elif section["sh_type"] == "SHT_RELA":
                for place, _, symbol, addend in sorted(_RELOCATION.iter_unpack(section.data())):
                    (start,) = symbols[symbol]
                    name = _PATH_DERIVED.sub(b"", names[start : names.index(0, start)])
                    hashed.update(b"%d %s %d" % (place, name, addend))
    return hashed.hexdigest()
