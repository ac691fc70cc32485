"""The Hopper kernels' arithmetic of tiles, and their choice by shape, which are plain C++."""

import ctypes
import itertools
import math
import subprocess
from collections import Counter, namedtuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.rungs import KERNELS

SOURCE = """
#include <cuda/hopper/plan.h>
#include <cuda/split/plan.h>
using namespace flopwatch::cuda;
using namespace hopper;
constexpr Machine kH200{{0, 132, 66, 39, 30, 22, 17, 15, 15}, 2431, 60 << 20};
constexpr Machine kSmall{{0, 16, 8, 5, 4, 3, 2, 2, 0}, 300, 6 << 20};
constexpr Candidate kCandidates[] = {{{128, 256, 1, 2, true, true}}, {{128, 176, 1, 2, true, true}}};
constexpr int kWidths[] = {8, 16, 32, 64, 96, 128, 192};
extern "C" {
int tile_row(int rows, int cols, int band, int i) { return TileOrder{rows, cols, band}[i].row; }
int tile_col(int rows, int cols, int band, int i) { return TileOrder{rows, cols, band}[i].col; }
int start(int own, int size, int extent, int unit) { return start_inside(own, size, extent, unit); }
int workers(int tiles, int available) { return balanced_workers(tiles, available); }

// Each of the next three fills `out`, and returns how many numbers it wrote.
int pieces(int* out, int tiles, int steps) {
  int count = 0, schedules = 0;
  each_schedule(kCandidates[0].tiling, {128, tiles * 512, steps * 128}, kH200, [&](Schedule s, double) {
    const StreamK& w = s.stream_k;
    for (int worker = 0; w.is_shared() && worker < w.grid(); ++worker) {
      if (w.first(worker).steps == 0 || worker >= w.workers) count = -(1 << 30);
      for (Piece p = w.first(worker); p.steps && count >= 0; p = w.next(worker, p))
        for (int x : {schedules, worker, p.tile, p.start, p.steps, w.slot(worker, p.tile),
                      w.first_helper(p.tile), w.last_helper(p.tile), w.peers})
          out[count++] = x;
    }
    ++schedules;
  });
  return count;
}
int partition(int* out, int m, int n, int k, int small) {
  const Extent extent{m, n, 2ll * k};
  const auto [c, cycles] = split::best_plan(extent, small ? kSmall : kH200, kWidths, {});
  if (cycles == kNever) return 0;
  const int blocks = c.clusters_down(extent) * c.clusters_across(extent) * c.cluster_size();
  const int bytes = std::max(c.epilogue_bytes(), c.stages * c.stage_bytes() + c.overrun_bytes());
  int count = 0;
  for (int x : {int(c.swapped), c.width, c.tile_m, c.tile_n, c.splits, c.cluster_m, c.cluster_n, c.stages,
                blocks, bytes, c.band, int(c.clusters_down(extent))})
    out[count++] = x;
  return count;
}
int choice(int* out, int m, int n, int k) {
  const Plan plan = best_plan(kCandidates, {m, n, 2 * k}, kH200);
  out[0] = plan.cycles < split::best_plan({m, n, 2 * k}, kH200, kWidths, {}).cycles;
  out[1] = kCandidates[plan.candidate].tiling.block_n;
  out[2] = plan.schedule.stream_k.is_shared();
  out[3] = out[2] && plan.schedule.stream_k.has_owners();
  return 4;
}
}
"""
Piece = namedtuple("Piece", "schedule worker tile start steps slot first_helper last_helper peers")
Cut = namedtuple(
    "Cut", "swapped width tile_m tile_n splits cluster_m cluster_n stages blocks bytes band down"
)
Choice = namedtuple("Choice", "persistent block_n stream_k owned")
OUT = (ctypes.c_int * 400_000)()
SIZES = st.integers(0, 17).flatmap(lambda bits: st.integers(1, 1 << bits))


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    library = tmp_path_factory.mktemp("plan") / "plan.so"
    command = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{KERNELS / 'include'}", "-xc++", "-"]
    subprocess.run([*command, "-o", library], input=SOURCE, text=True, check=True)
    return ctypes.CDLL(library)


def records(kind, function, *arguments):
    count, size = function(OUT, *arguments), len(kind._fields)
    assert count >= 0
    return [kind(*OUT[first : first + size]) for first in range(0, count, size)]


def walk(plan, rows, cols, band):
    order = rows, cols, band
    return [(plan.tile_row(*order, i), plan.tile_col(*order, i)) for i in range(rows * cols)]


@given(rows=st.integers(1, 40), cols=st.integers(1, 40), band=st.integers(1, 20))
def test_the_order_visits_each_tile_once(plan, rows, cols, band):
    assert sorted(walk(plan, rows, cols, band)) == list(itertools.product(range(rows), range(cols)))


def test_a_band_starts_in_the_column_where_the_last_ended(plan):
    assert walk(plan, 3, 2, 2) == [(0, 0), (1, 0), (0, 1), (1, 1), (2, 1), (2, 0)]


@given(extent=st.integers(1, 2000), size=st.sampled_from([64, 144, 208, 256]), unit=st.sampled_from([16, 64]))
def test_tiles_moved_inside_store_each_element_once(plan, extent, size, unit):
    stored = []
    for own in range(0, extent + size, size):  # a cluster's last block may lie wholly outside
        start = plan.start(own, size, extent, unit)
        assert start >= 0 and start + size < max(extent, size) + unit
        for patch in range(start, start + size, unit):
            if patch >= own:
                stored += range(patch, min(patch + unit, start + size, extent))
    assert stored == list(range(extent))


@given(tiles=st.integers(1, 10_000), available=st.integers(1, 132))
def test_the_grid_is_the_smallest_that_needs_no_further_round(plan, tiles, available):
    rounds = math.ceil(tiles / available)
    assert plan.workers(tiles, available) == next(n for n in itertools.count(1) if n * rounds >= tiles)


@given(tiles=st.integers(1, 200), steps=st.integers(1, 300))
def test_stream_k_does_each_step_once_and_a_tile_awaits_just_its_helpers(plan, tiles, steps):
    everything = records(Piece, plan.pieces, tiles, steps)
    # With only one or two of the 66 workers idle, each would have too many tiles to help.
    assert everything or tiles % 66 in (0, 64, 65) or steps < 200
    for _, group in itertools.groupby(everything, lambda piece: piece.schedule):
        pieces = sorted(group, key=lambda piece: (piece.tile, piece.start))
        by_tile = [list(its) for _, its in itertools.groupby(pieces, lambda piece: piece.tile)]
        assert [its[0].tile for its in by_tile] == list(range(tiles))
        for its in by_tile:
            done = [piece.start + step * piece.peers for piece in its for step in range(piece.steps)]
            assert sorted(done) == list(range(steps))
            first, workers = its[0], [piece.worker for piece in its]
            awaited = list(range(first.first_helper, first.last_helper + 1))
            if first.peers > 1:
                assert workers == awaited and len(awaited) <= 8
            elif first.tile >= tiles - tiles % 66:
                assert workers[1:] == awaited and len(awaited) <= 32 and first.worker > awaited[-1]
        shared = [piece for piece in pieces if piece.tile >= tiles - tiles % 66]
        slots = Counter(piece.slot for piece in shared if piece.start > 0 or piece.peers > 1)
        assert set(slots.values()) == {1} and set(slots) <= set(range(66))


@given(m=SIZES, n=SIZES, k=SIZES, small=st.booleans())
def test_every_shape_has_a_partition_that_the_kernel_can_run(plan, m, n, k, small):
    (cut,) = records(Cut, plan.partition, m, n, k, small)
    left, right = (cut.tile_n, cut.tile_m) if cut.swapped else (cut.tile_m, cut.tile_n)
    assert left <= 192 and right <= cut.width
    assert cut.tile_m % (8 * cut.cluster_n) == cut.tile_n % (8 * cut.cluster_m) == 0
    assert cut.splits * cut.cluster_m * cut.cluster_n <= (7 if small else 8)
    assert cut.splits <= math.ceil(k / 64)
    assert cut.stages >= 2 and cut.bytes <= 226 * 1024
    assert cut.down % cut.band == 0


def test_a_shape_beyond_the_grid_has_no_partition(plan):
    assert records(Cut, plan.partition, 1, 192 * 65535, 64, False)
    assert not records(Cut, plan.partition, 1, 2**31 - 1, 64, False)


@pytest.mark.parametrize("shape", [(1, 6144, 4096), (16, 3584, 18944), (8, 512, 8192)])
def test_a_small_m_is_swapped_and_spread_over_the_device_in_one_wave(plan, shape):
    (cut,), (on_small,) = (records(Cut, plan.partition, *shape, small) for small in (False, True))
    assert cut.swapped and 64 <= cut.blocks <= 132
    assert on_small.tile_n / on_small.splits > cut.tile_n / cut.splits


def test_single_blocks_walk_a_tall_c_in_bands_so_that_neighbours_share_both_operands(plan):
    (cut,) = records(Cut, plan.partition, 1024, 1024, 1024, False)
    assert cut.blocks > 100 and 1 < cut.band < cut.down


def test_k_is_split_where_c_alone_cannot_fill_the_device(plan):
    assert records(Cut, plan.partition, 8, 256, 8192, False)[0].splits >= 4
    assert records(Cut, plan.partition, 8, 16384, 1024, False)[0].splits == 1


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((4096, 4096, 4096), Choice(True, 256, False, False)),
        ((4096, 2112, 4096), Choice(True, 176, False, False)),
        ((2176, 8192, 8192), Choice(True, 256, True, True)),
        ((512, 704, 32768), Choice(True, 176, True, False)),
    ],
)
def test_a_large_shape_gets_the_tile_and_the_sharing_that_fill_its_last_round(plan, shape, expected):
    assert records(Choice, plan.choice, *shape) == [expected]


def test_a_small_shape_is_left_to_the_split_k_kernel(plan):
    assert not records(Choice, plan.choice, 1024, 1024, 1024)[0].persistent
