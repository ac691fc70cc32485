"""A protocol: the versioned method of timing. Results of two protocols are never compared."""

from dataclasses import dataclass

from flopwatch.backends.base import Backend
from flopwatch.core.errors import InputError, suggest

# A change to a timer that can move a number makes a new version, whose series start anew. The old version
# stays, so that its series can go on and its findings be confirmed.
VERSIONS = {"paired": (1, 2, 3), "sustained": (2, 3)}
# The newest version that each backend has. A timer with no version that low uses its lowest.
_NEWEST = {"cpu": 1, "cuda": 3, "rocm": 3}
CACHES = ("cold", "hot")


@dataclass(frozen=True)
class Protocol:
    """`budget_s` bounds the sampling of one comparison; it changes the interval, not the level.

    With no `version` it is the timer's first: `of` gives the one for a backend.
    """

    timer: str = "paired"
    cache: str = "cold"
    budget_s: float | None = None
    version: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "version", self.version or VERSIONS[self.timer][0])
        if self.cache not in CACHES:
            raise InputError(f"unknown cache state '{self.cache}': {suggest(self.cache, CACHES)}")
        if self.budget_s is not None and not 0 < self.budget_s < float("inf"):
            raise InputError(f"the time budget must be a positive number of seconds, not {self.budget_s}")

    @classmethod
    def of(
        cls, backend: Backend, timer: str = "paired", cache: str | None = None, budget_s: float | None = None
    ) -> "Protocol":
        """`timer` may name its version, as `paired/v1` does."""
        known = {name: (name, max(versions[0], _NEWEST[backend.name])) for name, versions in VERSIONS.items()}
        for name, versions in VERSIONS.items():
            known |= {f"{name}/v{v}": (name, v) for v in versions if v <= known[name][1]}
        if timer not in known:
            raise InputError(f"unknown protocol '{timer}': {suggest(timer, list(known))}")
        name, version = known[timer]
        return cls(name, cache or backend.default_cache, budget_s, version)

    @classmethod
    def named(cls, name: str) -> "Protocol":
        """The protocol of a stored run, to measure the same way again."""
        known = [cls(t, cache, version=v) for t in VERSIONS for v in VERSIONS[t] for cache in CACHES]
        for protocol in known:
            if protocol.name == name:
                return protocol
        names = ", ".join(protocol.name for protocol in known)
        raise InputError(f"this flopwatch measures by {names}, not by {name}")

    @property
    def name(self) -> str:
        return f"{self.timer}/{self.cache}/normal/v{self.version}"

    @property
    def refined(self) -> bool:
        """Whether pairs allow for what a GPU's events add. For its power limit, see `core.load.idles`."""
        return self.timer == "paired" and self.version >= 2

    @property
    def min_idle(self) -> bool:
        """Whether a GPU idles between short launches as little as it can, and for both kernels alike."""
        return self.timer == "sustained" and self.version >= 3

    @property
    def checks_timed_launches(self) -> bool:
        """Whether timed launches are checked: only where a cache flush follows each check."""
        return self.timer == "paired" and self.cache == "cold" and self.version >= 3

    @property
    def fenced_events(self) -> bool:
        """Whether HIP's events make a system-scope release, as they do by default."""
        return self.version < 3
