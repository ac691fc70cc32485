// Hopper's warpgroup matrix instructions (wgmma): four warps multiply tiles in shared memory,
// asynchronously, into registers.
#pragma once

#include <cstdint>
#include <cuda/tma.cuh>
#include <type_traits>

namespace flopwatch::cuda {

// A byte of fp8. Only tensor cores read it, so it needs no arithmetic.
enum class e4m3 : uint8_t {};

inline constexpr int kWarpgroup = 128;  // threads
inline constexpr int kWgmmaRows = 64;

// Comes before a batch of wgmma, and orders it after other uses of its registers.
__device__ inline void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most `kPending` committed batches still run.
template <int kPending>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Follows wgmma_wait. The compiler believes that a wgmma has its result at once, and without this
// could read the sums above the wait.
template <int kCount>
__device__ void wgmma_settle(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// PTX wants each accumulator register spelled out: N / 2 of them for N columns.
#define FW_NAMES_8 "%0, %1, %2, %3"
#define FW_NAMES_16 FW_NAMES_8 ", %4, %5, %6, %7"
#define FW_NAMES_24 FW_NAMES_16 ", %8, %9, %10, %11"
#define FW_NAMES_32 FW_NAMES_24 ", %12, %13, %14, %15"
#define FW_NAMES_40 FW_NAMES_32 ", %16, %17, %18, %19"
#define FW_NAMES_48 FW_NAMES_40 ", %20, %21, %22, %23"
#define FW_NAMES_56 FW_NAMES_48 ", %24, %25, %26, %27"
#define FW_NAMES_64 FW_NAMES_56 ", %28, %29, %30, %31"
#define FW_NAMES_72 FW_NAMES_64 ", %32, %33, %34, %35"
#define FW_NAMES_80 FW_NAMES_72 ", %36, %37, %38, %39"
#define FW_NAMES_88 FW_NAMES_80 ", %40, %41, %42, %43"
#define FW_NAMES_96 FW_NAMES_88 ", %44, %45, %46, %47"
#define FW_NAMES_104 FW_NAMES_96 ", %48, %49, %50, %51"
#define FW_NAMES_112 FW_NAMES_104 ", %52, %53, %54, %55"
#define FW_NAMES_120 FW_NAMES_112 ", %56, %57, %58, %59"
#define FW_NAMES_128 FW_NAMES_120 ", %60, %61, %62, %63"
#define FW_NAMES_144 FW_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define FW_NAMES_160 FW_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define FW_NAMES_176 FW_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define FW_NAMES_192 FW_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define FW_NAMES_208 FW_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define FW_NAMES_224 FW_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define FW_NAMES_240 FW_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define FW_NAMES_256 FW_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define FW_SUMS_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define FW_SUMS_8(i) FW_SUMS_4(i), FW_SUMS_4(i + 4)
#define FW_OPERANDS_8 FW_SUMS_4(0)
#define FW_OPERANDS_16 FW_OPERANDS_8, FW_SUMS_4(4)
#define FW_OPERANDS_24 FW_OPERANDS_16, FW_SUMS_4(8)
#define FW_OPERANDS_32 FW_OPERANDS_24, FW_SUMS_4(12)
#define FW_OPERANDS_40 FW_OPERANDS_32, FW_SUMS_4(16)
#define FW_OPERANDS_48 FW_OPERANDS_40, FW_SUMS_4(20)
#define FW_OPERANDS_56 FW_OPERANDS_48, FW_SUMS_4(24)
#define FW_OPERANDS_64 FW_OPERANDS_56, FW_SUMS_4(28)
#define FW_OPERANDS_72 FW_OPERANDS_64, FW_SUMS_4(32)
#define FW_OPERANDS_80 FW_OPERANDS_72, FW_SUMS_4(36)
#define FW_OPERANDS_88 FW_OPERANDS_80, FW_SUMS_4(40)
#define FW_OPERANDS_96 FW_OPERANDS_88, FW_SUMS_4(44)
#define FW_OPERANDS_104 FW_OPERANDS_96, FW_SUMS_4(48)
#define FW_OPERANDS_112 FW_OPERANDS_104, FW_SUMS_4(52)
#define FW_OPERANDS_120 FW_OPERANDS_112, FW_SUMS_4(56)
#define FW_OPERANDS_128 FW_OPERANDS_120, FW_SUMS_4(60)
#define FW_OPERANDS_144 FW_OPERANDS_128, FW_SUMS_8(64)
#define FW_OPERANDS_160 FW_OPERANDS_144, FW_SUMS_8(72)
#define FW_OPERANDS_176 FW_OPERANDS_160, FW_SUMS_8(80)
#define FW_OPERANDS_192 FW_OPERANDS_176, FW_SUMS_8(88)
#define FW_OPERANDS_208 FW_OPERANDS_192, FW_SUMS_8(96)
#define FW_OPERANDS_224 FW_OPERANDS_208, FW_SUMS_8(104)
#define FW_OPERANDS_240 FW_OPERANDS_224, FW_SUMS_8(112)
#define FW_OPERANDS_256 FW_OPERANDS_240, FW_SUMS_8(120)
#define FW_WGMMA(N, TYPES, TILES, ADD, TAIL)                                  \
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, " ADD                    \
               ", 0;\n"                                                       \
               "wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" FW_NAMES_##N \
               "}, " TILES ", add, 1, 1" TAIL ";\n}"                          \
               : FW_OPERANDS_##N                                              \
               : "l"(a), "l"(b), "r"(int(add)))
#define FW_DEFINE_WGMMA(N, TILES, ADD)                                         \
  template <class In>                                                          \
  __device__ void wgmma(float (&d)[N / 2], uint64_t a, uint64_t b, bool add) { \
    if constexpr (std::is_same_v<In, e4m3>)                                    \
      FW_WGMMA(N, "k32.f32.e4m3.e4m3", TILES, ADD, "");                        \
    else                                                                       \
      FW_WGMMA(N, "k16.f32.bf16.bf16", TILES, ADD, ", 0, 0");                  \
  }

// d = a @ b.T over 32 bytes of K, plus the old d if `add`.
FW_DEFINE_WGMMA(8, "%4, %5", "%6")
FW_DEFINE_WGMMA(16, "%8, %9", "%10")
FW_DEFINE_WGMMA(24, "%12, %13", "%14")
FW_DEFINE_WGMMA(32, "%16, %17", "%18")
FW_DEFINE_WGMMA(40, "%20, %21", "%22")
FW_DEFINE_WGMMA(48, "%24, %25", "%26")
FW_DEFINE_WGMMA(56, "%28, %29", "%30")
FW_DEFINE_WGMMA(64, "%32, %33", "%34")
FW_DEFINE_WGMMA(72, "%36, %37", "%38")
FW_DEFINE_WGMMA(80, "%40, %41", "%42")
FW_DEFINE_WGMMA(88, "%44, %45", "%46")
FW_DEFINE_WGMMA(96, "%48, %49", "%50")
FW_DEFINE_WGMMA(104, "%52, %53", "%54")
FW_DEFINE_WGMMA(112, "%56, %57", "%58")
FW_DEFINE_WGMMA(120, "%60, %61", "%62")
FW_DEFINE_WGMMA(128, "%64, %65", "%66")
FW_DEFINE_WGMMA(144, "%72, %73", "%74")
FW_DEFINE_WGMMA(160, "%80, %81", "%82")
FW_DEFINE_WGMMA(176, "%88, %89", "%90")
FW_DEFINE_WGMMA(192, "%96, %97", "%98")
FW_DEFINE_WGMMA(208, "%104, %105", "%106")
FW_DEFINE_WGMMA(224, "%112, %113", "%114")
FW_DEFINE_WGMMA(240, "%120, %121", "%122")
FW_DEFINE_WGMMA(256, "%128, %129", "%130")

// Describes a tile as TMA lays it out: eight-row groups 1024 bytes apart, swizzled by 128 bytes.
__device__ inline uint64_t wgmma_tile(uint32_t address) {
  constexpr uint64_t kLayout = 1ull << 62 | uint64_t(kBoxAlignment / 16) << 32 | 1ull << 16;
  return kLayout | (address & 0x3ffff) / 16;
}

// Starts sums = a @ b.T, plus the old sums if `add`, over one box's width of K. `a` and `b` are the
// shared-memory addresses of 64 and of 2 * kCount rows. Warp w gets rows 16w to 16w + 15, and
// sums[4j] to sums[4j + 3] are its 16x8 fragment at column 8j.
template <class In, int kCount>
__device__ void wgmma_box(float (&sums)[kCount], uint32_t a, uint32_t b, bool add) {
  const uint64_t tile_a = wgmma_tile(a), tile_b = wgmma_tile(b);
#pragma unroll
  for (int byte = 0; byte < kBoxBytes; byte += 32)
    wgmma<In>(sums, tile_a + byte / 16, tile_b + byte / 16, add || byte > 0);
}

}  // namespace flopwatch::cuda
