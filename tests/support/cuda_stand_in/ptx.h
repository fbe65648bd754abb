// PTX instructions, written from their descriptions. `asm("a.b.c ...")` becomes a call of `ptx::a_b_c`.
namespace ptx {
// A binary float of 16 bits with so many stored digits, to the nearest, ties to even.
static unsigned to_16_bits(float value, int digits) {
  const int bias = (1 << (14 - digits)) - 1;
  const unsigned infinity = 0x7FFF >> digits << digits, sign = __float_as_uint(value) >> 31 << 15;
  if (value != value) return 0x7FFF;
  if (value == 0 || value * 0 != 0) return sign | (value == 0 ? 0 : infinity);
  const int exponent = max(__builtin_ilogb(value), 1 - bias);
  const unsigned steps = (unsigned)rint(__builtin_ldexp(fabs(value), digits - exponent));
  return sign | min(infinity, ((exponent + bias - 1) << digits) + steps);
}

static float cvt_f32_f16(unsigned short a) {
  const int exponent = a >> 10 & 31, digits = a & 1023;
  const float special = digits ? __builtin_nanf("") : __builtin_inff();
  const float finite = __builtin_ldexpf(exponent ? 1024 + digits : digits, max(exponent, 1) - 25);
  return __builtin_copysignf(exponent == 31 ? special : finite, a >> 15 ? -1 : 1);
}

static unsigned short cvt_rn_f16_f32(float a) { return to_16_bits(a, 10); }
static unsigned short cvt_rn_bf16_f32(float a) { return to_16_bits(a, 7); }
static unsigned cvt_rn_f16x2_f32(float a, float b) { return to_16_bits(a, 10) << 16 | to_16_bits(b, 10); }
static unsigned cvt_rn_bf16x2_f32(float a, float b) { return to_16_bits(a, 7) << 16 | to_16_bits(b, 7); }
static float max_NaN_f32(float a, float b) { return a != a || b != b ? a + b : a == 0 && b == 0 ? a + b : max(a, b); }
static float min_NaN_f32(float a, float b) { return -max_NaN_f32(-a, -b); }
static float flushed(float a) { return fabsf(a) < 0x1p-126f ? __builtin_copysignf(0, a) : a; }
static float ex2_approx_f32(float a) { return exp2f(a); }
static float ex2_approx_ftz_f32(float a) { return flushed(exp2f(flushed(a))); }
static float rcp_approx_f32(float a) { return 1 / a; }
static float rcp_approx_ftz_f32(float a) { return flushed(1 / flushed(a)); }
static float div_full_f32(float a, float b) { return a / b; }
}  // namespace ptx
