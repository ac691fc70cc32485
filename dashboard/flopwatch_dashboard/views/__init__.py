"""One module for each view, found by name, which is also its URL. It defines `VIEW` and `render`."""

import importlib
import pkgutil
from dataclasses import dataclass
from functools import cache
from types import ModuleType


@dataclass(frozen=True)
class View:
    """`order` places it in the menu. One that is not `listed` is reached by links only.

    One that is `standalone` belongs to no project: its `render` takes the client, and needs no results.
    `item` names the view that shows one of a list, to which an address with an `id` is sent on.
    """

    title: str
    order: int
    listed: bool = True
    standalone: bool = False
    item: str | None = None


@cache
def pages() -> dict[str, ModuleType]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    found = [(name, importlib.import_module(f"{__name__}.{name}")) for name in names]
    return dict(sorted(found, key=lambda pair: pair[1].VIEW.order))
