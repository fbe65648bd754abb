// RICCI_FORMAT: 1
// BACKEND: c-mcpu
// COMPUTE_V1: - einstein_v2('c[N, M] +=! a[N, K] * b[K, M]', input_dict={'a': {'dtype': 'float32', 'shape': [12, 12]}, 'b': {'dtype': 'float32', 'shape': [12, 6]}}, extra_outputs=['c'])
// CODE_SHA256: 47b704054fda306597459a0d1faa8b409196421b0dea353cc67d34f67f194ca0

#include <stdbool.h>
#include <stdint.h>
#define INLINE static inline __attribute__((always_inline))
typedef int8_t i8x8 __attribute__((vector_size(8))), unaligned_i8x8 __attribute__((vector_size(8), aligned(1)));
typedef int16_t i16x8 __attribute__((vector_size(16))), unaligned_i16x8 __attribute__((vector_size(16), aligned(1)));
typedef int32_t i32x8 __attribute__((vector_size(32))), unaligned_i32x8 __attribute__((vector_size(32), aligned(1)));
typedef int64_t i64x8 __attribute__((vector_size(64))), unaligned_i64x8 __attribute__((vector_size(64), aligned(1)));
typedef uint8_t u8x8 __attribute__((vector_size(8))), unaligned_u8x8 __attribute__((vector_size(8), aligned(1)));
typedef uint16_t u16x8 __attribute__((vector_size(16))), unaligned_u16x8 __attribute__((vector_size(16), aligned(1)));
typedef uint32_t u32x8 __attribute__((vector_size(32))), unaligned_u32x8 __attribute__((vector_size(32), aligned(1)));
typedef uint64_t u64x8 __attribute__((vector_size(64))), unaligned_u64x8 __attribute__((vector_size(64), aligned(1)));
typedef float f32x8 __attribute__((vector_size(32))), unaligned_f32x8 __attribute__((vector_size(32), aligned(1)));
typedef double f64x8 __attribute__((vector_size(64))), unaligned_f64x8 __attribute__((vector_size(64), aligned(1)));
INLINE i32x8 splat_i32x8(int32_t a) { return (i32x8){a, a, a, a, a, a, a, a}; }
INLINE bool any_8(i32x8 a) { return (__builtin_ia32_movmskps256((f32x8)a)) != 0; }
INLINE f32x8 load_f32x8(const float* a, i32x8 b) { return (f32x8)__builtin_ia32_maskloadps256((const f32x8*)a, b); }
INLINE f32x8 splat_f32x8(float a) { return (f32x8){a, a, a, a, a, a, a, a}; }
INLINE f32x8 fma_f32x8(f32x8 a, f32x8 b, f32x8 c) { __asm__("vfmadd231ps %2, %1, %0" : "+x"(c) : "x"(a), "x"(b)); return c; }
INLINE void store_f32x8(float* a, i32x8 b, f32x8 c) { if (!any_8(~b)) *(unaligned_f32x8*)a = c; else { __builtin_ia32_maskstoreps256((f32x8*)a, b, (f32x8)c); } }

__attribute__((noinline)) static void task(const float* restrict p0, const float* restrict p1, float* restrict p2, int64_t block) {
  const i32x8 t0 = __builtin_convertvector(((i32x8){0, 1, 2, 3, 4, 5, 6, 7}) < splat_i32x8(6), i32x8);
  const f32x8 t1 = load_f32x8(p1 + 0LL, t0);
  const f32x8 t2 = load_f32x8(p1 + 6LL, t0);
  const f32x8 t3 = load_f32x8(p1 + 12LL, t0);
  const f32x8 t4 = load_f32x8(p1 + 18LL, t0);
  const f32x8 t5 = load_f32x8(p1 + 24LL, t0);
  const f32x8 t6 = load_f32x8(p1 + 30LL, t0);
  const f32x8 t7 = load_f32x8(p1 + 36LL, t0);
  const f32x8 t8 = load_f32x8(p1 + 42LL, t0);
  const f32x8 t9 = load_f32x8(p1 + 48LL, t0);
  const f32x8 t10 = load_f32x8(p1 + 54LL, t0);
  const f32x8 t11 = load_f32x8(p1 + 60LL, t0);
  const f32x8 t12 = load_f32x8(p1 + 66LL, t0);
  for (int64_t k0 = 0LL; k0 < 6LL; ++k0) {
    const f32x8 t13 = splat_f32x8(0.0f);
    const int64_t t14 = (k0 * 24LL);
    const float t15 = p0[(t14 + 11LL)];
    const float t16 = p0[(t14 + 10LL)];
    const float t17 = p0[(t14 + 9LL)];
    const float t18 = p0[(t14 + 8LL)];
    const float t19 = p0[(t14 + 7LL)];
    const float t20 = p0[(t14 + 6LL)];
    const float t21 = p0[(t14 + 5LL)];
    const float t22 = p0[(t14 + 4LL)];
    const float t23 = p0[(t14 + 3LL)];
    const float t24 = p0[(t14 + 2LL)];
    const float t25 = p0[(t14 + 1LL)];
    const float t26 = p0[t14];
    const f32x8 t27 = fma_f32x8(splat_f32x8(t24), t3, fma_f32x8(splat_f32x8(t25), t2, (splat_f32x8(t26) * t1)));
    const f32x8 t28 = fma_f32x8(splat_f32x8(t21), t6, fma_f32x8(splat_f32x8(t22), t5, fma_f32x8(splat_f32x8(t23), t4, t27)));
    const f32x8 t29 = fma_f32x8(splat_f32x8(t18), t9, fma_f32x8(splat_f32x8(t19), t8, fma_f32x8(splat_f32x8(t20), t7, t28)));
    const f32x8 t30 = fma_f32x8(splat_f32x8(t15), t12, fma_f32x8(splat_f32x8(t16), t11, fma_f32x8(splat_f32x8(t17), t10, t29)));
    const f32x8 v1 = (t13 + t30);
    const float t31 = p0[(t14 + 23LL)];
    const float t32 = p0[(t14 + 22LL)];
    const float t33 = p0[(t14 + 21LL)];
    const float t34 = p0[(t14 + 20LL)];
    const float t35 = p0[(t14 + 19LL)];
    const float t36 = p0[(t14 + 18LL)];
    const float t37 = p0[(t14 + 17LL)];
    const float t38 = p0[(t14 + 16LL)];
    const float t39 = p0[(t14 + 15LL)];
    const float t40 = p0[(t14 + 14LL)];
    const float t41 = p0[(t14 + 13LL)];
    const float t42 = p0[(t14 + 12LL)];
    const f32x8 t43 = fma_f32x8(splat_f32x8(t40), t3, fma_f32x8(splat_f32x8(t41), t2, (splat_f32x8(t42) * t1)));
    const f32x8 t44 = fma_f32x8(splat_f32x8(t37), t6, fma_f32x8(splat_f32x8(t38), t5, fma_f32x8(splat_f32x8(t39), t4, t43)));
    const f32x8 t45 = fma_f32x8(splat_f32x8(t34), t9, fma_f32x8(splat_f32x8(t35), t8, fma_f32x8(splat_f32x8(t36), t7, t44)));
    const f32x8 t46 = fma_f32x8(splat_f32x8(t31), t12, fma_f32x8(splat_f32x8(t32), t11, fma_f32x8(splat_f32x8(t33), t10, t45)));
    const f32x8 v2 = (t13 + t46);
    const int64_t t47 = (k0 * 12LL);
    store_f32x8(p2 + t47, t0, v1);
    store_f32x8(p2 + (t47 + 6LL), t0, v2);
  }
}

typedef union { void* pointer; int32_t int32; int64_t int64; float float32; double float64; } slot;
INLINE void run(const slot* a, char* scratch, int64_t block) { task(a[0].pointer, a[1].pointer, a[2].pointer, block); }
#ifdef RICCI_BLOCKS
void RICCI_BLOCKS(const void* a, char* scratch, int64_t first, int64_t stop) {
  for (int64_t block = first; block < stop; ++block) run(a, scratch, block);
}
#else
#ifdef _OPENMP
int omp_get_thread_num(void);
#endif
void ricci_kernel(const slot* a) {
  const int64_t blocks = a[3].int64, threads = a[3 + 1].int64;
  char* const scratch = a[3 + 2].pointer;
#ifdef _OPENMP
  if (threads > 1) {
    #pragma omp parallel num_threads(threads)
    {
      char* const own = scratch + omp_get_thread_num() * 0LL;
      #pragma omp for schedule(static) nowait
      for (int64_t block = 0; block < blocks; ++block) run(a, own, block);
    }
    return;
  }
#endif
  for (int64_t block = 0; block < blocks; ++block) run(a, scratch, block);
}
#endif
