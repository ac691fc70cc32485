// What a kernel is given.
#pragma once

namespace flopwatch::rocm {

constexpr unsigned ceil_div(unsigned x, unsigned y) { return (x + y - 1) / y; }

// c = a @ b.T, with a as (m, k), b as (n, k) and c as (m, n), all row-major.
template <class In, class Out>
struct Operands {
  const In* a;
  const In* b;
  Out* c;
  unsigned m, n, k;
};

}  // namespace flopwatch::rocm
