// Tiles in global memory, LDS and registers, and the moves between them. A tile's rows run along K.
#pragma once

#include <rocm/mfma.h>

namespace flopwatch::rocm {

FLOPWATCH_DEVICE unsigned lane_id() { return threadIdx.x % kWave; }
// Through a scalar register, so that what depends on it costs no VGPR and branches on it are uniform.
FLOPWATCH_DEVICE unsigned wave_id() { return __builtin_amdgcn_readfirstlane(threadIdx.x / kWave); }

// A window on a row-major matrix. It is the same for a whole wave, so it lives in scalar registers.
template <class T>
struct GlobalTile {
  T* corner;
  unsigned stride;

  FLOPWATCH_DEVICE GlobalTile from(unsigned row, unsigned col) const {
    return {corner + size_t(row) * stride + col, stride};
  }
  // A lane's own place: a 32-bit offset, which takes one VGPR where an address takes two.
  FLOPWATCH_DEVICE unsigned offset(unsigned row, unsigned byte) const {
    return row * stride * sizeof(T) + byte;
  }
  template <class V>
  FLOPWATCH_DEVICE V* at(unsigned row, unsigned byte) const {
    unsigned own = offset(row, byte);
    // Or the compiler would work out a whole address for each use ahead of the loop, and spill them.
    asm volatile("" : "+v"(own));
    return (V*)((char*)corner + own);
  }
};

enum class Layout { plain, swizzled };

template <class T, int rows, int cols, Layout layout>
struct alignas(16) SharedTile {
  using Element = T;
  static constexpr unsigned kRowBytes = cols * sizeof(T), kBytes = rows * kRowBytes;
  static_assert(kRowBytes == 64 || kRowBytes == 128 || kRowBytes == 256,
                "BLOCK_K must come to 64, 128 or 256 bytes");
  char bytes[kBytes];

  // Where in its row a byte is kept; its own inverse. The XOR gives the lanes of each hardware phase
  // different banks, with gfx942's 32 banks and with gfx950's 64. It repeats every 16 rows.
  static FLOPWATCH_DEVICE unsigned swizzle(unsigned row, unsigned byte) {
    if (layout == Layout::plain) return byte;
    return byte ^ ((kRowBytes == 64 ? row / 2 : row) % (kRowBytes / 16) * 16);
  }
  // `first` is a multiple of 16 rows. It is apart from `row` so that it folds into the instruction.
  template <class V>
  FLOPWATCH_DEVICE V& at(unsigned first, unsigned row, unsigned byte) {
    return *(V*)(bytes + first * kRowBytes + (row * kRowBytes + swizzle(row, byte)));
  }
};

// Calls move(pass, first, row, byte) for this thread's pieces of a tile. Neighbouring lanes take
// neighbouring pieces, so that a wave's loads coalesce.
template <class Shared, int threads, int piece_bytes>
FLOPWATCH_DEVICE void for_each_piece(auto move) {
  constexpr unsigned pieces = Shared::kRowBytes / piece_bytes, rows = threads / pieces;
  static_assert(Shared::kBytes % (threads * piece_bytes) == 0, "the tile is too small for its threads");
#pragma unroll
  for (unsigned pass = 0; pass < Shared::kBytes / (threads * piece_bytes); ++pass)
    move(pass, pass * rows / 16 * 16, pass * rows % 16 + threadIdx.x / pieces,
         threadIdx.x % pieces * piece_bytes);
}

// A shared tile on its way through the registers of all threads, a `Piece` at a time.
template <class Shared, int threads, class Piece = Chunk>
struct StagedTile {
  Piece pieces[Shared::kBytes / threads / sizeof(Piece)];

  FLOPWATCH_DEVICE void load(GlobalTile<const typename Shared::Element> source) {
    for_each_piece<Shared, threads, sizeof(Piece)>([&](auto pass, auto first, auto row, auto byte) {
      pieces[pass] = *source.from(first, 0).template at<const Piece>(row, byte);
    });
  }
  FLOPWATCH_DEVICE void store(Shared& tile) const {
    for_each_piece<Shared, threads, sizeof(Piece)>([&](auto pass, auto first, auto row, auto byte) {
      tile.template at<Piece>(first, row, byte) = pieces[pass];
    });
  }
};

// Starts to copy a wave's pieces, each at `base` + its lane's `offset`, side by side into LDS at `to`.
//
// This is assembly so that the compiler does not track the load: only wait_for_loads waits for it.
// Given the builtin, clang 19 and 20 (ROCm 6.4 to 7.1) put s_waitcnt vmcnt(0) before the next read of
// any stage, so nothing overlaps. The s_mov covers two hazards that the compiler cannot see here: it
// is the wait state due after a write of m0, and keeps the load off an SGPR that a VALU has just written.
inline constexpr int kDirectBytes = kCdna4 ? 16 : 4;
FLOPWATCH_DEVICE void start_direct_load(const void* base, unsigned offset, char* to) {
#if defined(FLOPWATCH_EMULATOR)
  __builtin_amdgcn_global_load_lds((const char*)base + offset, to, kDirectBytes, 0, 0);
#elif defined(__HIP_DEVICE_COMPILE__)
  const void* copy;
  asm volatile(
      "s_mov_b64 %0, %1\n"
#ifdef __gfx950__
      "global_load_lds_dwordx4 %2, %0"
#else
      "global_load_lds_dword %2, %0"
#endif
      : "=&s"(copy)
      : "s"(base), "v"(offset), "{m0}"((__attribute__((address_space(3))) char*)to)
      : "memory");
#endif
}

// Starts to copy a tile straight into LDS; see wait_for_loads. The hardware writes a wave's pieces
// side by side, so the swizzle is applied to the addresses that are read.
// With `clamped`, only `rows` of the source exist, and the tile's other rows get their last piece.
template <int threads, bool clamped = false, class Shared>
FLOPWATCH_DEVICE void load_direct(Shared& tile, GlobalTile<const typename Shared::Element> source,
                                  unsigned rows = 0) {
  char* const share = tile.bytes + wave_id() * kWave * kDirectBytes;
  unsigned pitch = source.offset(1, 0);
  // Or the compiler would keep each clamped offset in a VGPR of its own.
  if constexpr (clamped) asm volatile("" : "+s"(pitch));
  for_each_piece<Shared, threads, kDirectBytes>([&](auto pass, auto first, auto row, auto byte) {
    const unsigned offset = source.offset(row, Shared::swizzle(row, byte));
    char* const to = share + pass * threads * kDirectBytes;
    if constexpr (clamped) {
      const unsigned last = source.offset(rows - 1, Shared::kRowBytes - kDirectBytes);
      start_direct_load(source.corner, min(offset + first * pitch, last), to);
    } else {
      start_direct_load(source.from(first, 0).corner, offset, to);
    }
  });
}

// One K slice of a wave's rows, as the matrix unit takes it.
template <class T, int rows>
struct RegisterTile {
  Fragment<T> fragments[rows / 16];

  template <class Shared>
  FLOPWATCH_DEVICE void load(Shared& tile, unsigned first, unsigned slice) {
    const unsigned row = first + lane_id() % 16,
                   byte = slice * Fragment<T>::kSliceBytes + lane_id() / 16 * 16;
#pragma unroll
    for (int i = 0; i < rows / 16; ++i)
#pragma unroll
      for (int j = 0; j < Fragment<T>::kChunks; ++j)
        fragments[i].chunks[j] = tile.template at<Chunk>(16 * i, row, byte + 64 * j);
  }
};

// A wave's part of C, in fp32.
template <int rows, int cols>
struct Accumulator {
  Vector<float, 4> sums[rows / 16][cols / 16] = {};

  // With b as the first operand, a lane's four sums lie side by side in a row of C.
  template <class T>
  FLOPWATCH_DEVICE void add_product(const RegisterTile<T, rows>& a, const RegisterTile<T, cols>& b) {
#pragma unroll
    for (int i = 0; i < rows / 16; ++i)
#pragma unroll
      for (int j = 0; j < cols / 16; ++j) sums[i][j] = mfma(b.fragments[j], a.fragments[i], sums[i][j]);
  }
  template <class Out>
  FLOPWATCH_DEVICE void store(GlobalTile<Out> c) const {
    using Four = Vector<Out, 4>;
#pragma unroll
    for (int i = 0; i < rows / 16; ++i)
#pragma unroll
      for (int j = 0; j < cols / 16; ++j)
        *c.from(16 * i, 16 * j).template at<Four>(lane_id() % 16, lane_id() / 16 * sizeof(Four)) =
            __builtin_convertvector(sums[i][j], Four);
  }
};

// Keeps the compiler from moving any instruction across this point.
FLOPWATCH_DEVICE void fence_schedule() {
  asm volatile("" ::: "memory");
  __builtin_amdgcn_sched_barrier(0);
}
// s_waitcnt vmcnt(0): this wave's direct loads have landed. Other waves learn it at a barrier.
FLOPWATCH_DEVICE void wait_for_loads() {
  fence_schedule();
  __builtin_amdgcn_s_waitcnt(0x0f70);
}
// s_waitcnt lgkmcnt(0): this wave's LDS reads and writes are done.
FLOPWATCH_DEVICE void wait_for_lds() {
  asm volatile("" ::: "memory");
  __builtin_amdgcn_s_waitcnt(0xc07f);
}
// Unlike __syncthreads it waits for no memory operation, so direct loads stay in flight across it.
FLOPWATCH_DEVICE void barrier() {
  fence_schedule();
  __builtin_amdgcn_s_barrier();
  fence_schedule();
}

}  // namespace flopwatch::rocm
