// Declares MSL's library in C++ for OpenCL, where `kernel`, `constant` and `half` mean what they do in MSL.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define device __global
#define threadgroup __local
#define thread __private
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;
#define VECTOR(T, lanes) typedef T T##lanes __attribute__((ext_vector_type(lanes)));
VECTOR(float, 2) VECTOR(float, 4) VECTOR(int, 2) VECTOR(int, 4) VECTOR(uint, 2) VECTOR(uint, 4) VECTOR(long, 2)
#define float2(a, b) (float2)(a, b)
#define float4(a, b, c, d) (float4)(a, b, c, d)
#define int2(a, b) (int2)(a, b)
#define int4(a, b, c, d) (int4)(a, b, c, d)
#define uint2(a, b) (uint2)(a, b)
#define uint4(a, b, c, d) (uint4)(a, b, c, d)
#define long2(a, b) (long2)(a, b)

namespace metal {
template <class To, class From> To as_type(From) { static_assert(sizeof(To) == sizeof(From)); }

enum class mem_flags { mem_device = 1, mem_threadgroup };
inline mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }
void threadgroup_barrier(mem_flags);
float simd_shuffle_xor(float, ushort);
int simd_shuffle_xor(int, ushort);
uint simd_shuffle_xor(uint, ushort);
uint2 simd_shuffle_xor(uint2, ushort);

float fmax(float, float), fmin(float, float);
float fabs(float), floor(float), ceil(float), rint(float), fma(float, float, float);
namespace precise {
float exp(float), exp2(float), log(float), log2(float), sqrt(float), rsqrt(float), sin(float), cos(float), tan(float);
float pow(float, float), fmod(float, float), atan2(float, float);
}

enum memory_order { memory_order_relaxed };
float atomic_fetch_add_explicit(device atomic_float*, float, memory_order);
uint atomic_fetch_add_explicit(device atomic_uint*, uint, memory_order);
#define ATOMICS(space) \
  int atomic_fetch_add_explicit(space atomic_int*, int, memory_order); \
  int atomic_fetch_max_explicit(space atomic_int*, int, memory_order); \
  int atomic_fetch_min_explicit(space atomic_int*, int, memory_order); \
  bool atomic_compare_exchange_weak_explicit(space atomic_uint*, thread uint*, uint, memory_order, memory_order);
ATOMICS(device) ATOMICS(threadgroup)
}
