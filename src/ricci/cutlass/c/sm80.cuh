// Launches a kernel of CUTLASS's 2.x interface. It is named for a column-major D, and computes the transpose.

#pragma once

#include "common.cuh"
#include "cutlass/gemm/device/gemm_universal_base.h"
#include "cutlass/gemm/kernel/default_gemm_universal.h"
#include "cutlass/gemm/threadblock/threadblock_swizzle_streamk.h"
// These two rely on those above.
#include "cutlass/epilogue/threadblock/fusion/visitors.hpp"
#include "cutlass/gemm/kernel/default_gemm_universal_with_visitor.h"

namespace ricci::sm80 {

namespace fusion = cutlass::epilogue::threadblock;
using RowMajor = cute::Stride<int64_t, cute::_1, cute::_0>;

template <class Threads, class D>
struct Nodes {
  using Accumulator = fusion::VisitorAccFetch;
  template <class Operation, class... Visitors>
  using Tree = fusion::Sm80EVT<Operation, Visitors...>;
  template <template <class> class Function, class Result>
  using Compute = fusion::VisitorCompute<Function, Result, float, NEAREST>;
  template <int count>
  using Scalars = fusion::VisitorScalarBroadcast<float, Nowhere, count>;
  template <class Element>
  using PerRow = fusion::VisitorColBroadcast<Threads, Element, AlongM>;
  template <class Element>
  using PerColumn = fusion::VisitorRowBroadcast<Threads, Element, AlongN>;

  struct Source {
    using Visitor = fusion::VisitorAuxLoad<Threads, D, RowMajor>;
    static typename Visitor::Arguments arguments(const Call& call) {
      return {static_cast<D*>(call.c.data), D(0), {call.c.pitch, {}, {}}};
    }
  };
};

template <class Tile, class WarpTile, class D, int alignment, int scaling, bool has_bias, bool has_c>
struct Fused {
  using Threads = fusion::OutputTileThreadLayout<Tile, WarpTile, D, alignment, 1>;
  using Value = typename Formula<Nodes<Threads, D>, D, scaling, has_bias, has_c, true>::Whole;
  using Visitor = fusion::Sm80EVT<fusion::VisitorAuxStore<Threads, D, NEAREST, RowMajor>, typename Value::Visitor>;
  static typename Visitor::Arguments arguments(const Call& call) {
    return {Value::arguments(call), {static_cast<D*>(call.d.data), {call.d.pitch, {}, {}}}};
  }
};

template <class Operation, class Epilogue>
struct Launcher {
  using Gemm = cutlass::gemm::device::GemmUniversalBase<Operation>;

  static auto epilogue(const Call& call) {
    if constexpr (cute::is_same_v<Epilogue, Unfused>)
      return linear_combination<typename Operation::EpilogueOutputOp::Params>(call);
    else
      return Epilogue::arguments(call);
  }

  static typename Gemm::Arguments arguments(const Call& named) {
    const Call call = named.transposed();
    return {cutlass::gemm::GemmUniversalMode::kGemm, {call.m, call.n, call.k}, 1, epilogue(call),
            call.a.data, call.b.data, call.c.data, call.d.data, 0, 0, 0, 0,
            call.a.pitch, call.b.pitch, call.c.pitch, call.d.pitch};
  }

  static bool fits_device() { return can_run(cutlass::Kernel2<Operation>, sizeof(typename Operation::SharedStorage)); }

  static bool accepts(const Call& call) { return Gemm::can_implement(arguments(call)) == cutlass::Status::kSuccess; }

  static size_t workspace_bytes(const Call& call) { return Gemm::get_workspace_size(arguments(call)); }

  static bool run(const Call& call, void* workspace, void* stream) {
    return Gemm()(arguments(call), workspace, static_cast<cudaStream_t>(stream)) == cutlass::Status::kSuccess;
  }
};

template <class Operation, class Epilogue>
constexpr Kernel kernel() {
  using Own = Launcher<Operation, Epilogue>;
  return {Own::fits_device, Own::accepts, Own::workspace_bytes, Own::run};
}

}  // namespace ricci::sm80
