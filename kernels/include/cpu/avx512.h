// AVX-512 as the packed GEMM needs it: 32 registers of 16 floats.
#pragma once

#include <immintrin.h>

#include <cstddef>

namespace flopwatch::cpu {

struct Avx512 {
  using Vector = __m512;
  using Mask = __mmask16;
  static constexpr int kWidth = 16, kRegisters = 32;

  static Mask first(int lanes) { return (1u << lanes) - 1; }
  static Vector broadcast(const float* p) { return _mm512_set1_ps(*p); }
  static Vector load(const float* p) { return _mm512_loadu_ps(p); }
  static Vector load(const float* p, Mask mask) { return _mm512_maskz_loadu_ps(mask, p); }
  static void store(float* p, Vector v) { _mm512_storeu_ps(p, v); }
  static void store(float* p, Vector v, Mask mask) { _mm512_mask_storeu_ps(p, mask, v); }
  static Vector multiply_add(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
  static float sum(Vector v) { return _mm512_reduce_add_ps(v); }

  // Groups of four floats that lie `stride` apart, one in each 128-bit lane.
  static Vector load_quads(const float* p, std::size_t stride) {
    Vector v = _mm512_broadcast_f32x4(_mm_loadu_ps(p));
    v = _mm512_mask_broadcast_f32x4(v, 0x00f0, _mm_loadu_ps(p + stride));
    v = _mm512_mask_broadcast_f32x4(v, 0x0f00, _mm_loadu_ps(p + 2 * stride));
    return _mm512_mask_broadcast_f32x4(v, 0xf000, _mm_loadu_ps(p + 3 * stride));
  }

  // SHUFPS: in each lane, two floats of `a` and then two of `b`.
  template <int kPicks>
  static Vector shuffle(Vector a, Vector b) {
    return _mm512_shuffle_ps(a, b, kPicks);
  }
};

}  // namespace flopwatch::cpu
