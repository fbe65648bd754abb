// As much of MSL as Ricci's kernels use, after CUDA's header. Address spaces are left to spaces.h.
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;
VECTORS(long, long) VECTORS(ulong, ulong)
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

namespace metal {
struct half {
  ushort bits;
  half() = default;
  explicit half(float value) : bits(ptx::cvt_rn_f16_f32(value)) {}
  explicit operator float() const { return ptx::cvt_f32_f16(bits); }
};

template <class To, class From> static To as_type(From from) { return __builtin_bit_cast(To, from); }

enum class mem_flags { mem_device = 1, mem_threadgroup };
inline mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }
static void threadgroup_barrier(mem_flags) { stand_in_barrier(); }

// Any other type is ambiguous, as bool and the 64-bit ones are absent from Metal's.
#define SHUFFLE(T) static T simd_shuffle_xor(T value, ushort distance) { return swap_lanes(value, distance); }
SHUFFLE(float) SHUFFLE(int) SHUFFLE(uint) SHUFFLE(uint2)

namespace precise {
#define PRECISE(name) template <class... T> static float name(T... operands) { return name##f(operands...); }
PRECISE(exp) PRECISE(exp2) PRECISE(log) PRECISE(log2) PRECISE(pow) PRECISE(sqrt) PRECISE(fmod)
PRECISE(sin) PRECISE(cos) PRECISE(tan) PRECISE(atan2)
static float rsqrt(float x) { return rsqrtf(x); }
}  // namespace precise

template <class T> struct atomic { T value; };
typedef atomic<int> atomic_int;
typedef atomic<uint> atomic_uint;
typedef atomic<float> atomic_float;
enum memory_order { memory_order_relaxed };
#define FETCH(name, update) \
  template <class T> static T atomic_fetch_##name##_explicit(atomic<T>* word, T value, memory_order) { \
    return update(&word->value, value); \
  }
FETCH(add, atomicAdd) FETCH(max, atomicMax) FETCH(min, atomicMin)

// Two calls in three fail for no reason, as a weak exchange may.
static bool atomic_compare_exchange_weak_explicit(atomic_uint* word, uint* expected, uint value, memory_order, memory_order) {
  static unsigned calls;
  const bool succeeds = ++calls % 3 == 0 && word->value == *expected;
  succeeds ? word->value = value : *expected = word->value;
  return succeeds;
}
}  // namespace metal

#define fabs fabsf
#define fmax fmaxf
#define fmin fminf
#define floor floorf
#define ceil ceilf
#define rint rintf
#define fma fmaf
#define float2(...) make_float2(__VA_ARGS__)
#define float4(...) make_float4(__VA_ARGS__)
#define int2(...) make_int2(__VA_ARGS__)
#define int4(...) make_int4(__VA_ARGS__)
#define uint2(...) make_uint2(__VA_ARGS__)
#define uint4(...) make_uint4(__VA_ARGS__)
#define long2(...) make_long2(__VA_ARGS__)
#define kernel static
#define device
#define threadgroup
#define constant const
