// What the launchers of both architectures share: the epilogue's tree, and the device's checks.

#pragma once

#include <cuda_runtime.h>

#include "cute/tensor.hpp"
#include "cutlass/cutlass.h"
#include "cutlass/functional.h"
#include "cutlass/numeric_conversion.h"
#include "cutlass/numeric_types.h"
#include "kernel.h"

namespace ricci {

using AlongM = cute::Stride<cute::_1, cute::_0, cute::_0>;
using AlongN = cute::Stride<cute::_0, cute::_1, cute::_0>;
using Nowhere = cute::Stride<cute::_0, cute::_0, cute::_0>;
constexpr auto NEAREST = cutlass::FloatRoundStyle::round_to_nearest;

template <class D>
using Bias = cute::conditional_t<sizeof(D) == 2, D, float>;

// A part of an epilogue is one of CUTLASS's visitors, with the way to its arguments from a call.
// `Nodes` gives an architecture's own visitors.

template <class Nodes>
struct Sums {
  using Visitor = typename Nodes::Accumulator;
  static typename Visitor::Arguments arguments(const Call&) { return {}; }
};

template <class Nodes, template <class> class Function, class Result, class... Parts>
struct Applied {
  using Visitor = typename Nodes::template Tree<typename Nodes::template Compute<Function, Result>,
                                                typename Parts::Visitor...>;
  static typename Visitor::Arguments arguments(const Call& call) { return {Parts::arguments(call)..., {}}; }
};

template <class Nodes, float Call::*number>
struct Number {
  using Visitor = typename Nodes::template Scalars<1>;
  static typename Visitor::Arguments arguments(const Call& call) { return {{call.*number}}; }
};

template <class Nodes>
struct TensorScales {
  using Visitor = typename Nodes::template Scalars<3>;
  static typename Visitor::Arguments arguments(const Call& call) {
    return {{1, 1, call.alpha}, {call.scale_a, call.scale_b, nullptr}};
  }
};

template <class Broadcast, class Element, auto Call::*address>
struct Vector {
  using Visitor = Broadcast;
  static typename Visitor::Arguments arguments(const Call& call) {
    return {static_cast<const Element*>(call.*address), Element(0)};
  }
};

template <class Nodes, class A, class B>
using Product = Applied<Nodes, cutlass::multiplies, float, A, B>;

// alpha * scale_a * scale_b * sums + bias + beta * C, rounded once.
template <class Nodes, class D, int scaling, bool has_bias, bool has_c, bool is_row_major>
struct Formula {
  using ScaleA = Vector<typename Nodes::template PerRow<float>, float, &Call::scale_a>;
  using ScaleB = Vector<typename Nodes::template PerColumn<float>, float, &Call::scale_b>;
  using Factor =
      cute::conditional_t<scaling == RICCI_CUTLASS_SCALING_TENSOR, TensorScales<Nodes>, Number<Nodes, &Call::alpha>>;
  using Scaled = cute::conditional_t<scaling == RICCI_CUTLASS_SCALING_ROW,
                                     Product<Nodes, ScaleA, Product<Nodes, ScaleB, Sums<Nodes>>>, Sums<Nodes>>;
  using Offset = Vector<cute::conditional_t<is_row_major, typename Nodes::template PerColumn<Bias<D>>,
                                            typename Nodes::template PerRow<Bias<D>>>,
                        Bias<D>, &Call::bias>;
  template <class Result>
  using WithoutC =
      cute::conditional_t<has_bias, Applied<Nodes, cutlass::homogeneous_multiply_add, Result, Factor, Scaled, Offset>,
                          Applied<Nodes, cutlass::multiplies, Result, Factor, Scaled>>;
  using WithC = Applied<Nodes, cutlass::homogeneous_multiply_add, D, Number<Nodes, &Call::beta>,
                        typename Nodes::Source, WithoutC<float>>;
  using Whole = cute::conditional_t<has_c, WithC, WithoutC<D>>;
};

// For an instance with CUTLASS's own linear combination.
struct Unfused {};

template <class Parameters>
Parameters linear_combination(const Call& call) {
  Parameters parameters;
  parameters.alpha = decltype(parameters.alpha)(call.alpha);
  parameters.beta = decltype(parameters.beta)(call.beta);
  return parameters;
}

inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0, value = 0;
  if (cudaGetDevice(&device) || cudaDeviceGetAttribute(&value, attribute, device)) cudaGetLastError();
  return value;
}

template <class Function>
bool can_run(Function* kernel, size_t shared_bytes) {
  cudaFuncAttributes attributes;
  if (cudaFuncGetAttributes(&attributes, kernel)) return cudaGetLastError(), false;  // no code for this device
  return shared_bytes <= size_t(device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
}

}  // namespace ricci
