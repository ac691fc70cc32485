// AVX2 with FMA as the packed GEMM needs it: 16 registers of 8 floats. See avx512.h for the words.
#pragma once

#include <immintrin.h>

#include <cstddef>

namespace flopwatch::cpu {

struct Avx2 {
  using Vector = __m256;
  using Mask = __m256i;
  static constexpr int kWidth = 8, kRegisters = 16;

  static Mask first(int lanes) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
  static Vector broadcast(const float* p) { return _mm256_set1_ps(*p); }
  static Vector load(const float* p) { return _mm256_loadu_ps(p); }
  static Vector load(const float* p, Mask mask) { return _mm256_maskload_ps(p, mask); }
  static void store(float* p, Vector v) { _mm256_storeu_ps(p, v); }
  static void store(float* p, Vector v, Mask mask) { _mm256_maskstore_ps(p, mask, v); }
  static Vector multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
  static float sum(Vector v) {
    const __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    const __m128 quarter = half + _mm_movehl_ps(half, half);
    return quarter[0] + quarter[1];
  }
  static Vector load_quads(const float* p, std::size_t stride) {
    return _mm256_loadu2_m128(p + stride, p);
  }

  template <int kPicks>
  static Vector shuffle(Vector a, Vector b) {
    return _mm256_shuffle_ps(a, b, kPicks);
  }
};

}  // namespace flopwatch::cpu
