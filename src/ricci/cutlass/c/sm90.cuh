// Launches a kernel of CUTLASS's 3.x interface.

#pragma once

#include "common.cuh"
#include "cutlass/epilogue/collective/collective_builder.hpp"
#include "cutlass/gemm/collective/collective_builder.hpp"
#include "cutlass/gemm/device/gemm_universal_adapter.h"
#include "cutlass/gemm/kernel/gemm_universal.hpp"

namespace ricci::sm90 {

namespace fusion = cutlass::epilogue::fusion;

template <class Tile, class C>
struct Nodes {
  using Accumulator = fusion::Sm90AccFetch;
  template <class... Visitors>
  using Tree = fusion::Sm90EVT<Visitors...>;
  template <template <class> class Function, class Result>
  using Compute = fusion::Sm90Compute<Function, Result, float, NEAREST>;
  template <int count>
  using Scalars = fusion::Sm90ScalarBroadcast<float, Nowhere, count>;
  template <class Element>
  using PerRow = fusion::Sm90ColBroadcast<0, Tile, Element, float, AlongM, 1>;
  template <class Element>
  using PerColumn = fusion::Sm90RowBroadcast<0, Tile, Element, float, AlongN, 1>;

  struct Source {
    using Visitor = fusion::Sm90SrcFetch<C>;
    static typename Visitor::Arguments arguments(const Call&) { return {}; }
  };
};

template <class Tile, class C, class D, int scaling, bool has_bias, bool is_row_major>
using Fused = typename Formula<Nodes<Tile, C>, D, scaling, has_bias, !cute::is_void_v<C>, is_row_major>::Whole;

// Of the two strides of a matrix, one is a constant 1.
template <class Stride>
Stride stride_of(const Matrix& matrix) {
  Stride stride{};
  cute::get<cute::is_static_v<cute::tuple_element_t<0, Stride>> ? 1 : 0>(stride) = matrix.pitch;
  return stride;
}

template <class Arguments>
auto set_swizzle(Arguments& scheduler, int swizzle, int) -> decltype(void(scheduler.max_swizzle_size)) {
  scheduler.max_swizzle_size = swizzle;
}

template <class Arguments>
void set_swizzle(Arguments&, int, long) {}

template <class Operation, class Epilogue>
struct Launcher {
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Operation>;

  static typename Gemm::Arguments arguments(const Call& call) {
    typename Gemm::Arguments given;
    given.mode = cutlass::gemm::GemmUniversalMode::kGemm;
    given.problem_shape = {call.m, call.n, call.k, 1};
    given.mainloop.ptr_A = static_cast<decltype(given.mainloop.ptr_A)>(call.a.data);
    given.mainloop.ptr_B = static_cast<decltype(given.mainloop.ptr_B)>(call.b.data);
    given.epilogue.ptr_C = static_cast<decltype(given.epilogue.ptr_C)>(call.c.data);
    given.epilogue.ptr_D = static_cast<decltype(given.epilogue.ptr_D)>(call.d.data);
    given.mainloop.dA = stride_of<typename Operation::StrideA>(call.a);
    given.mainloop.dB = stride_of<typename Operation::StrideB>(call.b);
    given.epilogue.dC = stride_of<typename Operation::StrideC>(call.c);
    given.epilogue.dD = stride_of<typename Operation::StrideD>(call.d);
    // Float8's sums move to float32 after at least four instructions, and only at the end of a tile.
    constexpr int per_tile = cute::ceil_div(int(cute::size<2>(typename Operation::TileShape{})), 32);
    given.mainloop.mma_promotion_interval = cute::ceil_div(4, per_tile) * per_tile;
    if constexpr (cute::is_same_v<Epilogue, Unfused>)
      given.epilogue.thread = linear_combination<decltype(given.epilogue.thread)>(call);
    else
      given.epilogue.thread = Epilogue::arguments(call);
    cudaGetDevice(&given.hw_info.device_id);
    given.hw_info.sm_count = device_attribute(cudaDevAttrMultiProcessorCount);
    set_swizzle(given.scheduler, call.swizzle, 0);
    return given;
  }

  static bool fits_device() { return can_run(cutlass::device_kernel<Operation>, Operation::SharedStorageSize); }

  static bool accepts(const Call& call) { return Gemm::can_implement(arguments(call)) == cutlass::Status::kSuccess; }

  static size_t workspace_bytes(const Call& call) { return Gemm::get_workspace_size(arguments(call)); }

  static bool run(const Call& call, void* workspace, void* stream) {
    return Gemm().run(arguments(call), workspace, static_cast<cudaStream_t>(stream)) == cutlass::Status::kSuccess;
  }
};

template <class Operation, class Epilogue>
constexpr Kernel kernel() {
  using Own = Launcher<Operation, Epilogue>;
  return {Own::fits_device, Own::accepts, Own::workspace_bytes, Own::run};
}

}  // namespace ricci::sm90
