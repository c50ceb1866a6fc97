/* What a microcontroller's int8 layers need: products of bytes, and scaling without floats. */

#if defined __BYTE_ORDER__ && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "A microcontroller's file needs a little-endian machine. Build for another --target."
#endif

/* nk_quad adds the products of the four signed bytes of two words. */
#if defined __ARM_FEATURE_SIMD32 && defined __GNUC__ && (defined __clang__ || __GNUC__ >= 10) && \
    !defined NETKILN_PLAIN_C
#include <arm_acle.h>
/* Compilers do not fold the rotation into the intrinsic. */
NK_INLINE int32_t nk_odd_bytes(uint32_t word) {
  int32_t pair;
  __asm__("sxtb16 %0, %1, ror #8" : "=r"(pair) : "r"(word));
  return pair;
}
NK_INLINE uint32_t nk_quad(uint32_t a, uint32_t b, uint32_t sum) {
  int32_t even = __smlad(__sxtb16((int32_t)a), __sxtb16((int32_t)b), (int32_t)sum);
  return (uint32_t)__smlad(nk_odd_bytes(a), nk_odd_bytes(b), even);
}
#else
NK_INLINE uint32_t nk_quad(uint32_t a, uint32_t b, uint32_t sum) {
#define NK_BYTES(shift) (uint32_t)((int8_t)(a >> shift) * (int8_t)(b >> shift))
  return sum + NK_BYTES(0) + NK_BYTES(8) + NK_BYTES(16) + NK_BYTES(24);
}
#endif
NK_MAP(nk_vi, nk_dot_quads, (nk_vi a, nk_vi b, nk_vi c), nk_quad(NK_A, NK_B, NK_C))

/* nk_dot_across adds the products of sixteen signed bytes to the first lane. */
#if defined __ARM_FEATURE_MVE && !defined NETKILN_PLAIN_C
#include <arm_mve.h>
typedef int8x16_t nk_sixteen;
#define nk_load_sixteen(at) vldrbq_s8(nk_pointer(at))
NK_INLINE nk_vi nk_dot_across(nk_sixteen a, nk_sixteen b, nk_vi c) {
  c.part[0] = (uint32_t)vmladavaq_s8((int32_t)c.part[0], a, b);
  return c;
}
#else
typedef nk_vi nk_sixteen;
#define nk_load_sixteen nk_load_all_i32
NK_INLINE nk_vi nk_dot_across(nk_sixteen a, nk_sixteen b, nk_vi c) {
  NK_EACH(c.part[0] = nk_quad(NK_A, NK_B, c.part[0]))
  return c;
}
#endif

/* n over two to the power of count, which is from 1 to 63. Ties go to even. */
NK_INLINE uint64_t nk_shift_rounding(uint64_t n, unsigned count) {
  return (n + (1ull << (count - 1)) - 1 + (n >> count & 1)) >> count;
}

/* n with the 24 significant bits that a float would keep. */
NK_STATIC uint64_t nk_as_float(uint64_t n) {
  unsigned extra = 0;
  if (n >> 24 == 0) return n;
#ifdef __GNUC__
  extra = 40 - (unsigned)__builtin_clzll(n);
#else
  while (n >> extra >> 24) extra++;
#endif
  return nk_shift_rounding(n, extra) << extra;
}

/* Rounds where floats would: x itself, its product with the scale, and then to an integer. */
NK_APART int32_t nk_scale_exactly(int32_t x, uint32_t scale) {
  uint32_t exponent = scale >> 23 & 0xff, mantissa = (scale & 0x7fffff) | 0x800000;
  if (x == 0 || exponent < 150 - 57 || (scale & 0x7fffffff) > 0x7f800000) return 0;
  uint64_t size = nk_as_float(nk_as_float(nk_abs_i32((uint32_t)x)) * mantissa);
  if (exponent < 150) size = nk_shift_rounding(size, 150 - exponent);
  int32_t limited = size < 1 << 20 ? (int32_t)size : 1 << 20;
  return (x < 0) == (scale >> 31) ? limited : -limited;
}

/* The scale is its mantissa of 31 bits, over two to the power of 32 plus its shift. A shift above
 * 125 stands for a scale that is negative, a half or more, or no number. */
NK_INLINE uint32_t nk_mantissa(uint32_t scale) { return (scale << 8 | 1u << 31) >> 1; }
NK_INLINE uint32_t nk_scale_shift(uint32_t scale) { return 125 - (scale >> 23); }

NK_INLINE uint64_t nk_long_product(uint32_t x, uint32_t factor) {
#if defined __GNUC__ && defined __arm__
  __asm__("" : "+r"(factor)); /* If GCC knew it to be positive, it would not use smull. */
#endif
  return (uint64_t)((int64_t)(int32_t)x * (int32_t)factor);
}

/* The next two round as floats do, since they leave to nk_scale_exactly whatever is nearer to a tie
 * than their own error and that of floats together. This one suits small scales. */
NK_APART int32_t nk_scale_by_shifting(uint32_t x, uint32_t scale) {
  uint32_t shift = nk_scale_shift(scale);
  if (shift - 31 <= 125 - 31) return 0;
  if (shift < 31 && shift > 0) {
    uint32_t upper = (uint32_t)(nk_long_product(x, nk_mantissa(scale)) >> 32);
    uint32_t margin = 2 + (nk_abs_i32(upper) >> 22), sum = upper + (1u << shift >> 1) + margin;
    if ((sum & ((1u << shift) - 1)) > 2 * margin) return (int32_t)sum >> shift;
  }
  return nk_scale_exactly((int32_t)x, scale);
}

/* A usual scale becomes a fraction of 32 bits, which is exact up to a shift of 7. A few more cost
 * less than the margin, wherever the result is small enough to escape the limits. */
NK_INLINE uint32_t nk_requantize_i32(uint32_t x, float scale, uint32_t low, uint32_t high) {
  uint32_t bits = nk_bits_f32(scale), shift = nk_scale_shift(bits), is_small = high - low < 512;
  uint32_t margin = is_small ? 1 << 24 : 1 << 26, nearest;
  uint64_t sum = 0;
  if (!NK_RARELY(shift > (is_small ? 12u : 7u))) {
    sum = nk_long_product(x, nk_mantissa(bits) >> shift) + ((1u << 31) + margin);
  }
  nearest = (uint32_t)(sum >> 32);
  if (NK_RARELY((uint32_t)sum < 2 * margin)) nearest = (uint32_t)nk_scale_by_shifting(x, bits);
  return nk_min_i32(nk_max_i32(nearest - low, 0), high - low) + low;
}
NK_MAP(nk_vi, nk_requantize_vi, (nk_vi a, nk_vf b, nk_vi low, nk_vi high),
       nk_requantize_i32(NK_A, NK_B, NK_PART(low, p), NK_PART(high, p)))
