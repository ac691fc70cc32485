// Eight waves, two on each SIMD, take turns: while one multiplies a slice, the other reads its next.
//
// Waves 0 to 3 lead. Waves 4 to 7 pass one extra barrier first, and so stay one phase behind:
//
//     leading    | read 0 | multiply 0 | read 1     | multiply 1 | read 2     |
//     trailing   |        | read 0     | multiply 0 | read 1     | multiply 1 |
//
// A stage is free just as the leading waves begin the next step. So they do all the loading, which
// gives each load a whole step in which to land.
#pragma once

#include <rocm/block.h>

namespace flopwatch::rocm {

// The tile's first step is already on its way into `even`. The sums are a parameter, since clang 21
// keeps them in scratch memory if they are returned.
template <class B, class Stage>
FLOPWATCH_DEVICE void pingpong_loop(const B& block, unsigned depth, Stage& even, Stage& odd,
                                    typename B::Sums& sums) {
  const bool leading = wave_id() < 4;
  const auto step = [&](Stage& now, Stage& next, unsigned k) __attribute__((always_inline)) {
#pragma unroll
    for (int index = 0; index < B::kSlices; ++index) {
      if (index == 0 && leading && k + B::kK < depth)
        block.template load_direct<B::kThreads / 2>(next, k + B::kK);
      const typename B::Slice slice(now, index);
      wait_for_lds();
      barrier();

      __builtin_amdgcn_s_setprio(1);
      sums.add_product(slice.a, slice.b);
      __builtin_amdgcn_s_setprio(0);
      if (index == B::kSlices - 1) wait_for_loads();
      barrier();
    }
  };

  wait_for_loads();
  barrier();
  if (!leading) barrier();
  B::alternate(even, odd, depth, step);
  if (leading) barrier();
}

}  // namespace flopwatch::rocm
