// Adds a kernel for small M, which streams b from memory once and packs none of it. Other shapes go
// to the packed kernel. Both use the widest vectors that the processor has.
#include <cpu/entry.h>
#include <cpu/streamed_gemm.h>

#ifdef __AVX512F__
#include <cpu/avx512.h>
using Simd = flopwatch::cpu::Avx512;
constexpr flopwatch::cpu::Blocking kBlocking{6, 4, 384, 512};
#else
#include <cpu/avx2.h>
using Simd = flopwatch::cpu::Avx2;
constexpr flopwatch::cpu::Blocking kBlocking{4, 3, 192, 512};
#endif

using namespace flopwatch::cpu;

// A tile has four columns, and as many rows as leave a register for each row and one for b.
using Streamed = StreamedGemm<Simd, (Simd::kRegisters - 1) / 5, 4, BLOCK_K, MOST_ROWS>;

void multiply(const Operands& g) {
  if (Streamed::takes(g.m))
    Streamed::multiply(g);
  else
    PackedGemm<Simd, kBlocking>::multiply(g);
}

PYBIND11_MODULE(streamed, m) { define_gemm(m, multiply); }
