// What the registry knows of an instance's code. It needs neither CUDA nor CUTLASS.

#pragma once

#include <utility>

#include "ricci_cutlass.h"

namespace ricci {

struct Matrix {
  void* data;
  int64_t pitch;  // elements between rows, or between columns, as the instance's layout has it
};

// A problem that has passed the checks, as the instance sees it. The bias runs along D's contiguous axis.
struct Call {
  int m, n, k;
  Matrix a, b, c, d;
  float alpha, beta;
  const float *scale_a, *scale_b;
  const void* bias;
  int swizzle;

  Call transposed() const {
    Call other = *this;
    std::swap(other.m, other.n);
    std::swap(other.a, other.b);
    std::swap(other.scale_a, other.scale_b);
    return other;
  }
};

struct Kernel {
  bool (*fits_device)();
  bool (*accepts)(const Call&);  // by CUTLASS's own checks
  size_t (*workspace_bytes)(const Call&);
  bool (*run)(const Call&, void* workspace, void* stream);
};

}  // namespace ricci
