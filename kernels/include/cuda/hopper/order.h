// The order in which a grid visits the tiles of c. Plain C++, so that it is tested without a GPU.
#pragma once

#ifdef __CUDACC__
#define FW_HOST_DEVICE __host__ __device__
#else
#define FW_HOST_DEVICE
#endif

namespace flopwatch::cuda::hopper {

struct Position {
  int row, col;
};

// Walks bands of `band` rows column by column, each band in the opposite direction to the last.
// Tiles that run at the same time then form a block, and share rows of a and b in L2.
struct TileOrder {
  int rows, cols, band;

  FW_HOST_DEVICE constexpr int count() const { return rows * cols; }

  FW_HOST_DEVICE constexpr Position operator[](int index) const {
    const unsigned which = unsigned(index) / (band * cols), within = index - which * band * cols;
    const int top = which * band;
    const unsigned height = rows - top < band ? rows - top : band;
    const int col = within / height;
    return {top + int(within % height), which % 2 ? cols - 1 - col : col};
  }
};

// Where to start computing the `size` rows or columns that begin at `start`, in a dimension of
// `extent`. TMA fills what lies past an edge with zeros, but far more slowly than it loads, so a
// tile that hangs over is moved back by whole `unit`s. What it then covers twice is not stored.
FW_HOST_DEVICE constexpr int start_inside(int start, int size, int extent, int unit) {
  const int over = start + size - extent, back = over < start ? over : start;
  return back > 0 ? start - back / unit * unit : start;
}

// The fewest workers that finish `tiles` in as few rounds as `available` would. The rest would only
// break up the blocks of TileOrder: 512 tiles take four rounds on 132 workers, and on 128.
constexpr int balanced_workers(int tiles, int available) {
  const int rounds = (tiles + available - 1) / available;
  return (tiles + rounds - 1) / rounds;
}

}  // namespace flopwatch::cuda::hopper
