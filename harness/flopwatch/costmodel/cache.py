"""How often a GEMM's loads hit L2, when workgroups are dealt round-robin to chiplets with an L2 each."""

from collections import OrderedDict
from dataclasses import dataclass
from functools import lru_cache

# The hit rate has settled long before this.
_MOST_ROUNDS = 48


@dataclass(frozen=True)
class Grid:
    """Tiles of C. A panel is all of K for one row of tiles (of A) or one column (of B)."""

    rows: int
    columns: int
    a_panel_bytes: int
    b_panel_bytes: int
    group: int
    xcd_remap: bool

    def tile(self, workgroup: int, chiplets: int) -> tuple[int, int]:
        """The row and column of the tile that a workgroup computes."""
        index = workgroup
        if self.xcd_remap:
            share, extra = divmod(self.rows * self.columns, chiplets)
            turn, chiplet = divmod(workgroup, chiplets)
            index = chiplet * share + min(chiplet, extra) + turn
        band, within = divmod(index, self.group * self.columns)
        column, row = divmod(within, min(self.group, self.rows - band * self.group))
        return band * self.group + row, column


@lru_cache(4096)
def miss_share(grid: Grid, chiplets: int, together: int, l2_bytes: int) -> float:
    """The share of loaded bytes that miss, with `together` workgroups at a time on each chiplet.

    Those workgroups move along K in step, so they fetch a panel once between them. A panel is still
    there for a later round only if L2 has held all that was read since.
    """
    requested = missed = 0
    for chiplet in range(chiplets):
        its_workgroups = range(chiplet, grid.rows * grid.columns, chiplets)[: _MOST_ROUNDS * together]
        held: OrderedDict[tuple[str, int], int] = OrderedDict()
        for first in range(0, len(its_workgroups), together):
            tiles = [grid.tile(workgroup, chiplets) for workgroup in its_workgroups[first : first + together]]
            panels = {("a", row): grid.a_panel_bytes for row, _ in tiles}
            panels |= {("b", column): grid.b_panel_bytes for _, column in tiles}
            requested += len(tiles) * (grid.a_panel_bytes + grid.b_panel_bytes)
            missed += sum(size for panel, size in panels.items() if panel not in held)
            for panel, size in panels.items():
                held[panel] = size
                held.move_to_end(panel)
            # A round reads its panels interleaved, so if they overflow L2 none is left whole.
            excess = sum(held.values()) - l2_bytes
            if sum(panels.values()) > l2_bytes:
                held.clear()
            while held and excess > 0:
                excess -= held.popitem(last=False)[1]
    return missed / requested
