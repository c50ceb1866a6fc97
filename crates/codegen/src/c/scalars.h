/* Scalars. Integers and addresses are held unsigned, so that they wrap. Memory is reached through
 * memcpy, which needs no alignment, and holds an address in 64 bits on every machine. */

#if defined __clang__
#pragma STDC FP_CONTRACT OFF
#elif defined __GNUC__
/* Some of the maths computes its own rounding errors, so only what is marked may be fused. */
#pragma GCC optimize("fp-contract=off")
#elif !defined _MSC_VER
#pragma STDC FP_CONTRACT OFF
#endif

#if NK_MICRO && defined __GNUC__ && !defined __clang__
/* Two of these move instructions until the registers run out. The last packs bytes at a loss. */
#pragma GCC optimize("no-schedule-insns,no-tree-reassoc,no-store-merging")
#endif

#if !NK_MICRO
#include <fenv.h>
#endif
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined __FAST_MATH__ || defined __ASSOCIATIVE_MATH__ || \
    (defined __FINITE_MATH_ONLY__ && __FINITE_MATH_ONLY__)
#error "This file needs IEEE arithmetic. Compile it without -ffast-math or its parts."
#endif
#if FLT_EVAL_METHOD < 0 || FLT_EVAL_METHOD == 1 || FLT_EVAL_METHOD == 2
#error "This file needs floats without excess precision. On 32-bit x86, use -msse2 -mfpmath=sse."
#endif
_Static_assert(CHAR_BIT == 8 && UINT_MAX == 0xffffffff && ULLONG_MAX == 0xffffffffffffffff,
               "This file needs an int of 32 bits and a long long of 64.");
_Static_assert(sizeof(void *) <= 8, "This file needs addresses of at most 64 bits.");
_Static_assert(FLT_MANT_DIG == 24 && DBL_MANT_DIG == 53, "This file needs IEEE floats.");
_Static_assert((int32_t)0xfffffffcu >> 1 == -2, "This file needs two's complement shifts.");

#ifdef __GNUC__
#define NK_STATIC static __attribute__((unused))
#define NK_APART NK_STATIC __attribute__((noinline))
#define NK_INLINE static inline __attribute__((always_inline, unused))
#define NK_RARELY(holds) __builtin_expect(holds, 0)
#define nk_prefetch(at) __builtin_prefetch(nk_pointer(at))
#else
#define NK_STATIC static
#define NK_APART static
#define NK_INLINE static inline
#define NK_RARELY(holds) (holds)
#define nk_prefetch(at) ((void)(at))
#endif

/* An address or a size. A microcontroller's all fit 31 bits. */
#if NK_MICRO
typedef uintptr_t nk_index;
typedef intptr_t nk_signed;
#else
typedef uint64_t nk_index;
typedef int64_t nk_signed;
#endif

#define nk_pointer(at) ((void *)(uintptr_t)(at))
#define nk_address(pointer) ((nk_index)(uintptr_t)(pointer))

#define NK_SAME_BITS(To, name, From) \
  NK_INLINE To name(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
NK_SAME_BITS(uint32_t, nk_bits_f32, float)
NK_SAME_BITS(uint64_t, nk_bits_f64, double)
NK_SAME_BITS(float, nk_from_bits_f32, uint32_t)
NK_SAME_BITS(double, nk_from_bits_f64, uint64_t)

#define NK_BINARY(R, name, T, result) NK_INLINE R name(T a, T b) { return (R)(result); }

#define NK_INTEGER(t, U, S) \
  NK_INLINE U nk_neg_##t(U a) { return 0u - a; } \
  NK_INLINE U nk_not_##t(U a) { return ~a; } \
  NK_INLINE U nk_abs_##t(U a) { return (S)a < 0 ? 0u - a : a; } \
  NK_BINARY(U, nk_div_##t, U, (S)a / (S)b) \
  NK_BINARY(U, nk_rem_##t, U, (S)a % (S)b) \
  NK_BINARY(U, nk_divu_##t, U, a / b) \
  NK_BINARY(U, nk_remu_##t, U, a % b) \
  NK_BINARY(U, nk_min_##t, U, (S)a < (S)b ? (S)a : (S)b) \
  NK_BINARY(U, nk_max_##t, U, (S)a > (S)b ? (S)a : (S)b) \
  NK_BINARY(U, nk_minu_##t, U, a < b ? a : b) \
  NK_BINARY(U, nk_maxu_##t, U, a > b ? a : b) \
  NK_BINARY(U, nk_shl_##t, U, a << (b & (8 * sizeof a - 1))) \
  NK_BINARY(U, nk_shr_##t, U, (S)a >> (b & (8 * sizeof a - 1))) \
  NK_BINARY(U, nk_shru_##t, U, a >> (b & (8 * sizeof a - 1))) \
  NK_BINARY(uint32_t, nk_eq_##t, U, a == b) \
  NK_BINARY(uint32_t, nk_ne_##t, U, a != b) \
  NK_BINARY(uint32_t, nk_lt_##t, U, (S)a < (S)b) \
  NK_BINARY(uint32_t, nk_le_##t, U, (S)a <= (S)b) \
  NK_BINARY(uint32_t, nk_ltu_##t, U, a < b) \
  NK_BINARY(uint32_t, nk_leu_##t, U, a <= b)
NK_INTEGER(i32, uint32_t, int32_t)
NK_INTEGER(i64, uint64_t, int64_t)
NK_INTEGER(index, nk_index, nk_signed)

/* libm's function for a type is `libm(name)`. No call of it may set errno. */
#define NK_FLOAT(t, F, libm) \
  NK_INLINE F nk_neg_##t(F a) { return -a; } \
  NK_INLINE F nk_abs_##t(F a) { return libm(fabs)(a); } \
  NK_INLINE F nk_sqrt_##t(F a) { return a < 0 ? (F)NAN : libm(sqrt)(a); } \
  NK_INLINE F nk_floor_##t(F a) { return libm(floor)(a); } \
  NK_INLINE F nk_ceil_##t(F a) { return libm(ceil)(a); } \
  NK_INLINE F nk_round_##t(F a) { return libm(rint)(a); } \
  NK_INLINE F nk_trunc_##t(F a) { return libm(trunc)(a); } \
  NK_INLINE F nk_mul_add_##t(F a, F b, F c) { \
    return NK_FAST_FMA_##t ? libm(fma)(a, b, c) : a * b + c; \
  } \
  NK_INLINE uint32_t nk_to_i32_##t(F a) { \
    return libm(fabs)(a) < (F)0x1p31 ? (uint32_t)(int32_t)a : 1u << 31; \
  } \
  NK_INLINE uint64_t nk_to_i64_##t(F a) { \
    return libm(fabs)(a) < (F)0x1p63 ? (uint64_t)(int64_t)a : 1ull << 63; \
  } \
  NK_INLINE nk_index nk_to_index_##t(F a) { return (nk_index)nk_to_i64_##t(a); } \
  NK_BINARY(F, nk_div_##t, F, a / b) \
  NK_BINARY(F, nk_min_##t, F, a < b ? a : b) \
  NK_BINARY(F, nk_max_##t, F, a > b ? a : b) \
  NK_BINARY(F, nk_and_##t, F, nk_from_bits_##t(nk_bits_##t(a) & nk_bits_##t(b))) \
  NK_BINARY(F, nk_or_##t, F, nk_from_bits_##t(nk_bits_##t(a) | nk_bits_##t(b))) \
  NK_BINARY(F, nk_xor_##t, F, nk_from_bits_##t(nk_bits_##t(a) ^ nk_bits_##t(b))) \
  NK_BINARY(uint32_t, nk_eq_##t, F, a == b) \
  NK_BINARY(uint32_t, nk_ne_##t, F, a != b) \
  NK_BINARY(uint32_t, nk_lt_##t, F, a < b) \
  NK_BINARY(uint32_t, nk_le_##t, F, a <= b)
#if defined FP_FAST_FMAF || defined __FP_FAST_FMAF || defined __FMA__ || defined __aarch64__
#define NK_FAST_FMA_f32 1
#else
#define NK_FAST_FMA_f32 0
#endif
#if defined FP_FAST_FMA || defined __FMA__ || defined __aarch64__
#define NK_FAST_FMA_f64 1
#else
#define NK_FAST_FMA_f64 0
#endif
#define NK_SINGLE(name) name##f
#define NK_DOUBLE(name) name
NK_FLOAT(f32, float, NK_SINGLE)
NK_FLOAT(f64, double, NK_DOUBLE)

/* These keep every bit of the product. A double holds that of two floats exactly. */
#define nk_fused_f64 fma
#if NK_MICRO && !NK_FAST_FMA_f32
/* Dekker's method needs no double. It finds the product's error from the halves of each factor. */
NK_STATIC float nk_fused_f32(float a, float b, float c) {
  float shrink = fabsf(c) > FLT_MAX / 8 ? 0.25f : 1, part = b * shrink, product = a * part;
  float a_high = nk_from_bits_f32(nk_bits_f32(a) & ~0xfffu), a_low = a - a_high;
  float b_high = nk_from_bits_f32(nk_bits_f32(part) & ~0xfffu), b_low = part - b_high;
  float error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
  return (product + c * shrink + (fabsf(error) < INFINITY ? error : -0.0f)) / shrink;
}
#else
NK_INLINE float nk_fused_f32(float a, float b, float c) {
  return NK_FAST_FMA_f32 ? fmaf(a, b, c) : (float)((double)a * b + c);
}
#endif

NK_INLINE uint32_t nk_nearest_f32(float a) { return nk_to_i32_f32(rintf(a)); }

NK_STATIC float nk_from_half(uint32_t half) {
  uint32_t sign = (half & 0x8000) << 16, rest = half & 0x7fff;
  if (rest < 0x400) return nk_from_bits_f32(sign | nk_bits_f32((float)rest * 0x1p-24f));
  return nk_from_bits_f32(sign | ((rest << 13) + (rest < 0x7c00 ? 0x38000000 : 0x70000000)));
}

NK_STATIC uint32_t nk_to_half(float x) {
  uint32_t sign = nk_bits_f32(x) >> 16 & 0x8000, rest = nk_bits_f32(x) & 0x7fffffff;
  if (rest > 0x7f800000) return sign | 0x7e00 | (rest >> 13 & 0x3ff);
  if (rest >= 0x47800000) return sign | 0x7c00;
  /* Adding a half leaves a denormal's rounded bits at the end of the sum. */
  if (rest < 0x38800000) return sign | (nk_bits_f32(nk_from_bits_f32(rest) + 0.5f) - 0x3f000000);
  return sign | (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13;
}

NK_INLINE int nk_is_big_endian(void) {
  const uint16_t one = 1;
  unsigned char first;
  memcpy(&first, &one, 1);
  return !first;
}

/* The constants are little-endian on every machine. All other memory is in the machine's order. */
NK_INLINE int nk_is_reversed(nk_index at) {
  return nk_is_big_endian() && at - nk_address(&nk_constants) < sizeof nk_constants;
}

NK_STATIC void nk_reverse(void *bytes, size_t count) {
  for (unsigned char *low = bytes, *high = low + count - 1; low < high; low++, high--) {
    unsigned char byte = *low;
    *low = *high;
    *high = byte;
  }
}

/* Where a core cannot load a word from any address, memcpy is a call. */
#if NK_MICRO && defined __GNUC__ && !defined __ARM_FEATURE_UNALIGNED
#define NK_LOAD(Kept, kept, at) \
  typedef Kept __attribute__((may_alias)) Aligned; \
  typedef Kept __attribute__((may_alias, aligned(1))) Unaligned; \
  kept = NK_RARELY(at % sizeof kept) ? *(volatile Unaligned *)nk_pointer(at) \
                                     : *(Aligned *)nk_pointer(at)
#else
#define NK_LOAD(Kept, kept, at) memcpy(&kept, nk_pointer(at), sizeof kept)
#endif

/* An element is kept as `Kept`, and computed with as `T`. */
#define NK_ELEMENT(e, T, Kept, widen, narrow) \
  NK_INLINE T nk_load_##e(nk_index at) { \
    Kept kept; \
    NK_LOAD(Kept, kept, at); \
    if (nk_is_reversed(at)) nk_reverse(&kept, sizeof kept); \
    return widen(kept); \
  } \
  NK_INLINE void nk_store_##e(nk_index at, T x) { \
    Kept kept = (Kept)narrow(x); \
    memcpy(nk_pointer(at), &kept, sizeof kept); \
  }
NK_ELEMENT(i8, uint32_t, int8_t, (uint32_t), +)
NK_ELEMENT(u8, uint32_t, uint8_t, (uint32_t), +)
NK_ELEMENT(i16, uint32_t, int16_t, (uint32_t), +)
NK_ELEMENT(u16, uint32_t, uint16_t, (uint32_t), +)
NK_ELEMENT(i32, uint32_t, uint32_t, +, +)
NK_ELEMENT(i64, uint64_t, uint64_t, +, +)
NK_ELEMENT(index, nk_index, uint64_t, (nk_index), +)
NK_ELEMENT(f16, float, uint16_t, nk_from_half, nk_to_half)
NK_ELEMENT(f32, float, float, +, +)
NK_ELEMENT(f64, double, double, +, +)

/* Two 16-bit elements, with the first in the low half. */
NK_INLINE uint32_t nk_pair(uint32_t first, uint32_t second) {
  return (first & 0xffff) | second << 16;
}

NK_INLINE uint32_t nk_load_pair(nk_index at) {
  return nk_is_big_endian() ? nk_pair(nk_load_u16(at), nk_load_u16(at + 2)) : nk_load_i32(at);
}

/* Without atomic instructions, a host's parallel_for is not used, and one thread does all. */
#if !NK_MICRO && !defined __STDC_NO_ATOMICS__
#include <stdatomic.h>
#endif
#if defined ATOMIC_INT_LOCK_FREE && ATOMIC_INT_LOCK_FREE == 2
#define NK_HAS_ATOMICS 1
#define NK_WORD(at) ((atomic_uint *)nk_pointer(at))
NK_INLINE uint32_t nk_atomic_load(nk_index at) { return atomic_load(NK_WORD(at)); }
NK_INLINE void nk_atomic_store(nk_index at, uint32_t x) { atomic_store(NK_WORD(at), x); }
NK_INLINE uint32_t nk_atomic_add(nk_index at, uint32_t x) {
  return atomic_fetch_add(NK_WORD(at), x);
}
NK_INLINE uint32_t nk_atomic_swap(nk_index at, unsigned expected, uint32_t x) {
  atomic_compare_exchange_strong(NK_WORD(at), &expected, x);
  return expected;
}
#else
#define NK_HAS_ATOMICS 0
#define nk_atomic_load nk_load_i32
#define nk_atomic_store nk_store_i32
NK_INLINE uint32_t nk_atomic_add(nk_index at, uint32_t x) {
  uint32_t before = nk_load_i32(at);
  nk_store_i32(at, before + x);
  return before;
}
NK_INLINE uint32_t nk_atomic_swap(nk_index at, uint32_t expected, uint32_t x) {
  uint32_t before = nk_load_i32(at);
  if (before == expected) nk_store_i32(at, x);
  return before;
}
#endif

/* A call rounds to nearest. On x86, where denormals are slow, it also flushes them. */
#if defined __GNUC__ && defined __SSE2_MATH__
NK_INLINE uint64_t nk_enter_float_mode(void) {
  uint64_t before = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(0x9fc0);
  return before;
}
NK_INLINE void nk_leave_float_mode(uint64_t before) { __builtin_ia32_ldmxcsr((unsigned)before); }
#elif !NK_MICRO && defined FE_TONEAREST && defined FE_UPWARD
NK_INLINE uint64_t nk_enter_float_mode(void) {
  int before = fegetround();
  fesetround(FE_TONEAREST);
  return (uint64_t)before;
}
NK_INLINE void nk_leave_float_mode(uint64_t before) { fesetround((int)before); }
#else
NK_INLINE uint64_t nk_enter_float_mode(void) { return 0; }
NK_INLINE void nk_leave_float_mode(uint64_t before) { (void)before; }
#endif

/* The functions that cross to a host's threads have the types that the header gives them. */
typedef void nk_task(void *, int32_t);
typedef void nk_parallel_for(void *, nk_task *, void *, int32_t);
