// Stands in for an instance's code: the formula, plainly, on the host's memory.

#include <cmath>
#include <cstring>

#include "kernel.h"

enum Fault { RIGHT, WRONG, CRASHES, OTHER_DEVICE };

inline double read(const void* data, int type, int64_t at) {
  if (type == RICCI_CUTLASS_FLOAT32) return static_cast<const float*>(data)[at];
  if (type == RICCI_CUTLASS_INT32) return static_cast<const int32_t*>(data)[at];
  if (type == RICCI_CUTLASS_INT8) return static_cast<const int8_t*>(data)[at];
  if (type == RICCI_CUTLASS_FLOAT8_E4M3FN) {
    const int bits = static_cast<const uint8_t*>(data)[at], exponent = bits >> 3 & 15;
    return (bits & 128 ? -1 : 1) * std::ldexp((bits & 7) + (exponent ? 8 : 0), (exponent ? exponent : 1) - 10);
  }
  const uint32_t bits = uint32_t(static_cast<const uint16_t*>(data)[at]) << 16;  // bfloat16
  float value;
  return std::memcpy(&value, &bits, 4), value;
}

inline void write(void* data, int type, int64_t at, double value) {
  const float single = float(value);
  uint32_t bits;
  std::memcpy(&bits, &single, 4);
  if (type == RICCI_CUTLASS_FLOAT32) static_cast<float*>(data)[at] = single;
  if (type == RICCI_CUTLASS_INT32) static_cast<int32_t*>(data)[at] = int32_t(value);
  if (type == RICCI_CUTLASS_BFLOAT16) static_cast<uint16_t*>(data)[at] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline int64_t offset(const ricci::Matrix& matrix, bool is_row, int row, int column) {
  return is_row ? row * matrix.pitch + column : column * matrix.pitch + row;
}

template <int ab, int c, int d, bool row_a, bool row_b, bool row_d, int scaling, size_t workspace, Fault fault>
struct HostKernel {
  static bool fits_device() { return fault != OTHER_DEVICE; }
  static bool accepts(const ricci::Call& p) { return p.k != 56; }
  static size_t workspace_bytes(const ricci::Call&) { return workspace; }

  static bool run(const ricci::Call& p, void* scratch, void*) {
    if (fault == CRASHES) __builtin_trap();
    if (workspace) std::memset(scratch, 0, workspace);
    const bool per_row = scaling == RICCI_CUTLASS_SCALING_ROW;
    for (int m = 0; m < p.m; ++m)
      for (int n = 0; n < p.n; ++n) {
        double sum = 0;
        for (int k = fault == WRONG; k < p.k; ++k)
          sum += read(p.a.data, ab, offset(p.a, row_a, m, k)) * read(p.b.data, ab, offset(p.b, row_b, k, n));
        sum *= p.alpha * (scaling ? double(p.scale_a[m * per_row]) * p.scale_b[n * per_row] : 1);
        if (p.bias) sum += read(p.bias, d, row_d ? n : m);
        if (p.beta) sum += p.beta * read(p.c.data, c, offset(p.c, row_d, m, n));
        write(p.d.data, d, offset(p.d, row_d, m, n), sum);
      }
    return true;
  }

  static constexpr ricci::Kernel kernel{fits_device, accepts, workspace_bytes, run};
};
