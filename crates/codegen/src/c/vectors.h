/* Vectors. One has NK_LANES lanes of 32 bits, in parts as wide as the compiler's own vectors. In
 * plain C, which NETKILN_PLAIN_C asks for, a part is one lane. Masks and lanes of 16 bits are held
 * in integer vectors, the first of each pair in the low half. */

#if NK_MICRO || defined NETKILN_PLAIN_C || \
    !(defined __clang__ || (defined __GNUC__ && __GNUC__ >= 9)) || \
    !defined __BYTE_ORDER__ || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#define NK_WIDTH 1
#elif NK_LANES >= 16 && defined __AVX512F__ && defined __AVX512BW__
#include <immintrin.h>
#define NK_WIDTH 16
#define NK_X86(name) _mm512_##name
typedef __m512i nk_x86;
#elif NK_LANES >= 8 && defined __AVX2__
#include <immintrin.h>
#define NK_WIDTH 8
#define NK_X86(name) _mm256_##name
typedef __m256i nk_x86;
#elif defined __SSE2__
#ifdef __FMA__
#include <immintrin.h>
#else
#include <emmintrin.h>
#endif
#define NK_WIDTH 4
#define NK_X86(name) _mm_##name
typedef __m128i nk_x86;
#elif defined __aarch64__ && defined __ARM_NEON
#include <arm_neon.h>
#define NK_WIDTH 4
#define NK_NEON
#elif defined __VSX__ || defined __wasm_simd128__ || defined __loongarch_sx
#define NK_WIDTH 4
#else
#define NK_WIDTH 1
#endif

/* NK_LIST(f) is f(i) for each lane i of a part. */
#define NK_FOUR(f, i) f(i), f(i + 1), f(i + 2), f(i + 3)
#if NK_WIDTH == 1
#define NK_LIST(f) f(0)
#elif NK_WIDTH == 4
#define NK_LIST(f) NK_FOUR(f, 0)
#elif NK_WIDTH == 8
#define NK_LIST(f) NK_FOUR(f, 0), NK_FOUR(f, 4)
#else
#define NK_LIST(f) NK_FOUR(f, 0), NK_FOUR(f, 4), NK_FOUR(f, 8), NK_FOUR(f, 12)
#endif

#if NK_WIDTH == 1
typedef float nk_pf;
typedef uint32_t nk_pu;
typedef int32_t nk_ps;
#if NK_MICRO
#define NK_VECTOR NK_INLINE
#else
#define NK_VECTOR NK_STATIC inline
#endif
#define NK_LANE(part, i) (part)
#define NK_MASK(holds) (0u - (uint32_t)(holds))
#define NK_BITS(part) nk_bits_f32(part)
#define NK_FLOATS(part) nk_from_bits_f32(part)
#define NK_CONVERT(part, To) ((To)(part))
#else
typedef float nk_pf __attribute__((vector_size(4 * NK_WIDTH)));
typedef uint32_t nk_pu __attribute__((vector_size(4 * NK_WIDTH)));
typedef int32_t nk_ps __attribute__((vector_size(4 * NK_WIDTH)));
#define NK_VECTOR NK_INLINE
#define NK_LANE(part, i) (part)[i]
#define NK_MASK(holds) ((nk_pu)(holds))
#define NK_BITS(part) ((nk_pu)(part))
#define NK_FLOATS(part) ((nk_pf)(part))
#define NK_CONVERT(part, To) __builtin_convertvector(part, To)
#endif

/* NK_EACH runs a statement for each part p. It is unrolled here, so that parts get registers. */
#define NK_PARTS (NK_LANES / NK_WIDTH)
#define NK_WITH(number, ...) { enum { p = number }; __VA_ARGS__; }
#if NK_PARTS == 1
typedef nk_pf nk_vf;
typedef nk_pu nk_vi;
#define NK_PART(x, p) (x)
#else
typedef struct { nk_pf part[NK_PARTS]; } nk_vf;
typedef struct { nk_pu part[NK_PARTS]; } nk_vi;
#define NK_PART(x, p) (x).part[p]
#endif
#if NK_PARTS == 1
#define NK_EACH(...) NK_WITH(0, __VA_ARGS__)
#elif NK_PARTS == 2
#define NK_EACH(...) NK_WITH(0, __VA_ARGS__) NK_WITH(1, __VA_ARGS__)
#elif NK_PARTS == 4
#define NK_EACH(...) \
  NK_WITH(0, __VA_ARGS__) NK_WITH(1, __VA_ARGS__) NK_WITH(2, __VA_ARGS__) NK_WITH(3, __VA_ARGS__)
#else
#define NK_EACH(...) for (int p = 0; p < NK_PARTS; p++) { __VA_ARGS__; }
#endif

/* Defines a function by each part of its result, from the parts of a, b and c. */
#define NK_MAP(R, name, parameters, ...) \
  NK_VECTOR R name parameters { R r; NK_EACH(NK_PART(r, p) = __VA_ARGS__) return r; }
#define NK_A NK_PART(a, p)
#define NK_B NK_PART(b, p)
#define NK_C NK_PART(c, p)
#define NK_MAP_I(name, ...) NK_MAP(nk_vi, name, (nk_vi a, nk_vi b), __VA_ARGS__)
#define NK_MAP_F(name, ...) NK_MAP(nk_vf, name, (nk_vf a, nk_vf b), __VA_ARGS__)
#define NK_PICK(mask, yes, no) (((mask) & (yes)) | (~(mask) & (no)))
/* Lane i of the part, as a lane of the whole vector. */
#define NK_NUMBER(i) (unsigned)(p * NK_WIDTH + i)

/* Defines a function of floats that has no vector form, by a scalar function. */
#define NK_BY_LANE(name) \
  NK_STATIC nk_vf nk_##name##_vf(nk_vf a) { \
    NK_EACH(for (int i = 0; i < NK_WIDTH; i++) \
              NK_LANE(NK_A, i) = nk_##name##_f32(NK_LANE(NK_A, i))) \
    return a; \
  }

#define NK_X(i) x
NK_MAP(nk_vi, nk_splat_vi, (uint32_t x), (nk_pu){NK_LIST(NK_X)})
NK_MAP(nk_vf, nk_splat_vf, (float x), (nk_pf){NK_LIST(NK_X)})
#define NK_ALTERNATE(i) (NK_NUMBER(i) % 2 ? odd : even)
NK_MAP(nk_vi, nk_alternate, (uint32_t even, uint32_t odd), (nk_pu){NK_LIST(NK_ALTERNATE)})
NK_INLINE uint32_t nk_first_vi(nk_vi a) { return NK_LANE(NK_PART(a, 0), 0); }
NK_INLINE float nk_first_vf(nk_vf a) { return NK_LANE(NK_PART(a, 0), 0); }
#define NK_LANE_OF(x, number) NK_LANE(NK_PART(x, (number) / NK_WIDTH), (number) % NK_WIDTH)
#define NK_SWAPPED(i) NK_LANE_OF(a, NK_NUMBER(i) ^ distance)
NK_MAP(nk_vi, nk_swap_vi, (nk_vi a, unsigned distance), (nk_pu){NK_LIST(NK_SWAPPED)})
NK_MAP(nk_vf, nk_swap_vf, (nk_vf a, unsigned distance), (nk_pf){NK_LIST(NK_SWAPPED)})

NK_MAP(nk_vi, nk_bits_vf, (nk_vf a), NK_BITS(NK_A))
NK_MAP(nk_vf, nk_from_bits_vf, (nk_vi a), NK_FLOATS(NK_A))
NK_MAP(nk_vf, nk_to_vf, (nk_vi a), NK_CONVERT((nk_ps)NK_A, nk_pf))

NK_MAP(nk_vi, nk_neg_vi, (nk_vi a), 0u - NK_A)
NK_MAP(nk_vi, nk_not_vi, (nk_vi a), ~NK_A)
NK_MAP(nk_vi, nk_abs_vi, (nk_vi a), NK_PICK(NK_MASK((nk_ps)NK_A < 0), 0u - NK_A, NK_A))
NK_MAP_I(nk_add_vi, NK_A + NK_B)
NK_MAP_I(nk_sub_vi, NK_A - NK_B)
NK_MAP_I(nk_mul_vi, NK_A * NK_B)
NK_MAP_I(nk_and_vi, NK_A & NK_B)
NK_MAP_I(nk_or_vi, NK_A | NK_B)
NK_MAP_I(nk_xor_vi, NK_A ^ NK_B)
NK_MAP_I(nk_eq_vi, NK_MASK(NK_A == NK_B))
NK_MAP_I(nk_ne_vi, NK_MASK(NK_A != NK_B))
NK_MAP_I(nk_lt_vi, NK_MASK((nk_ps)NK_A < (nk_ps)NK_B))
NK_MAP_I(nk_le_vi, NK_MASK((nk_ps)NK_A <= (nk_ps)NK_B))
NK_MAP_I(nk_ltu_vi, NK_MASK(NK_A < NK_B))
NK_MAP_I(nk_leu_vi, NK_MASK(NK_A <= NK_B))
NK_MAP(nk_vi, nk_shl_vi, (nk_vi a, int count), NK_A << count)
NK_MAP(nk_vi, nk_shr_vi, (nk_vi a, int count), (nk_pu)((nk_ps)NK_A >> count))
NK_MAP(nk_vi, nk_shru_vi, (nk_vi a, int count), NK_A >> count)

NK_MAP(nk_vf, nk_neg_vf, (nk_vf a), -NK_A)
NK_MAP(nk_vf, nk_abs_vf, (nk_vf a), NK_FLOATS(NK_BITS(NK_A) & 0x7fffffffu))
NK_MAP_F(nk_add_vf, NK_A + NK_B)
NK_MAP_F(nk_sub_vf, NK_A - NK_B)
NK_MAP_F(nk_mul_vf, NK_A * NK_B)
NK_MAP_F(nk_div_vf, NK_A / NK_B)
NK_MAP_F(nk_and_vf, NK_FLOATS(NK_BITS(NK_A) & NK_BITS(NK_B)))
NK_MAP_F(nk_or_vf, NK_FLOATS(NK_BITS(NK_A) | NK_BITS(NK_B)))
NK_MAP_F(nk_xor_vf, NK_FLOATS(NK_BITS(NK_A) ^ NK_BITS(NK_B)))
NK_MAP(nk_vi, nk_eq_vf, (nk_vf a, nk_vf b), NK_MASK(NK_A == NK_B))
NK_MAP(nk_vi, nk_ne_vf, (nk_vf a, nk_vf b), NK_MASK(NK_A != NK_B))
NK_MAP(nk_vi, nk_lt_vf, (nk_vf a, nk_vf b), NK_MASK(NK_A < NK_B))
NK_MAP(nk_vi, nk_le_vf, (nk_vf a, nk_vf b), NK_MASK(NK_A <= NK_B))

#if NK_WIDTH == 8
NK_MAP(nk_vf, nk_select_vf, (nk_vi c, nk_vf a, nk_vf b), _mm256_blendv_ps(NK_B, NK_A, (nk_pf)NK_C))
#else
NK_MAP(nk_vf, nk_select_vf, (nk_vi c, nk_vf a, nk_vf b),
       NK_FLOATS(NK_PICK(NK_C, NK_BITS(NK_A), NK_BITS(NK_B))))
#endif
NK_MAP(nk_vi, nk_select_vi, (nk_vi c, nk_vi a, nk_vi b), NK_PICK(NK_C, NK_A, NK_B))

#if NK_WIDTH >= 8
#define NK_EXTREME(name, x86, below, low, high) \
  NK_MAP_I(name, (nk_pu)NK_X86(x86)((nk_x86)NK_A, (nk_x86)NK_B))
#else
#define NK_EXTREME(name, x86, below, low, high) \
  NK_VECTOR nk_vi name(nk_vi a, nk_vi b) { return nk_select_vi(below(low, high), a, b); }
#endif
NK_EXTREME(nk_min_vi, min_epi32, nk_lt_vi, a, b)
NK_EXTREME(nk_max_vi, max_epi32, nk_lt_vi, b, a)
NK_EXTREME(nk_minu_vi, min_epu32, nk_ltu_vi, a, b)
NK_EXTREME(nk_maxu_vi, max_epu32, nk_ltu_vi, b, a)

#define NK_ROUNDING(name, part) NK_MAP(nk_vf, nk_##name##_vf, (nk_vf a), part)
#if NK_WIDTH >= 8
#if NK_WIDTH == 8
#define NK_X86_ROUND _mm256_round_ps
#else
#define NK_X86_ROUND _mm512_roundscale_ps
/* Without optimization this is a macro, whose own mask draws a warning. */
#pragma GCC diagnostic ignored "-Woverflow"
#endif
NK_ROUNDING(round, NK_X86_ROUND(NK_A, _MM_FROUND_TO_NEAREST_INT))
NK_ROUNDING(floor, NK_X86_ROUND(NK_A, _MM_FROUND_TO_NEG_INF))
NK_ROUNDING(ceil, NK_X86_ROUND(NK_A, _MM_FROUND_TO_POS_INF))
NK_ROUNDING(trunc, NK_X86_ROUND(NK_A, _MM_FROUND_TO_ZERO))
#elif defined NK_NEON
NK_ROUNDING(round, vrndnq_f32(NK_A))
NK_ROUNDING(floor, vrndmq_f32(NK_A))
NK_ROUNDING(ceil, vrndpq_f32(NK_A))
NK_ROUNDING(trunc, vrndq_f32(NK_A))
#else
NK_BY_LANE(round)
NK_BY_LANE(floor)
NK_BY_LANE(ceil)
NK_BY_LANE(trunc)
#endif

#ifdef NK_X86
NK_MAP_F(nk_min_vf, NK_X86(min_ps)(NK_A, NK_B))
NK_MAP_F(nk_max_vf, NK_X86(max_ps)(NK_A, NK_B))
NK_MAP(nk_vf, nk_sqrt_vf, (nk_vf a), NK_X86(sqrt_ps)(NK_A))
NK_MAP(nk_vi, nk_to_vi, (nk_vf a), (nk_pu)NK_X86(cvttps_epi32)(NK_A))
NK_MAP(nk_vi, nk_nearest_vf, (nk_vf a), (nk_pu)NK_X86(cvtps_epi32)(NK_A))
NK_MAP(nk_vi, nk_dot_pairs, (nk_vi a, nk_vi b, nk_vi c),
       NK_C + (nk_pu)NK_X86(madd_epi16)((nk_x86)NK_A, (nk_x86)NK_B))
#elif defined NK_NEON
NK_MAP_F(nk_min_vf, vminq_f32(NK_A, NK_B))
NK_MAP_F(nk_max_vf, vmaxq_f32(NK_A, NK_B))
NK_MAP(nk_vf, nk_sqrt_vf, (nk_vf a), vsqrtq_f32(NK_A))
NK_MAP(nk_vi, nk_to_vi, (nk_vf a), (nk_pu)vcvtq_s32_f32(NK_A))
NK_MAP(nk_vi, nk_nearest_vf, (nk_vf a), (nk_pu)vcvtnq_s32_f32(NK_A))
NK_MAP(nk_vi, nk_dot_pairs, (nk_vi a, nk_vi b, nk_vi c),
       NK_C + (nk_pu)vpaddq_s32(
                  vmull_s16(vget_low_s16((int16x8_t)NK_A), vget_low_s16((int16x8_t)NK_B)),
                  vmull_high_s16((int16x8_t)NK_A, (int16x8_t)NK_B)))
#else
NK_VECTOR nk_vf nk_min_vf(nk_vf a, nk_vf b) { return nk_select_vf(nk_lt_vf(a, b), a, b); }
NK_VECTOR nk_vf nk_max_vf(nk_vf a, nk_vf b) { return nk_select_vf(nk_lt_vf(b, a), a, b); }
NK_BY_LANE(sqrt)
NK_MAP(nk_vi, nk_to_vi_within, (nk_vf a), (nk_pu)NK_CONVERT(NK_A, nk_ps))
NK_VECTOR nk_vi nk_to_vi(nk_vf a) {
  nk_vi fits = nk_lt_vf(nk_abs_vf(a), nk_splat_vf(0x1p31f));
  return nk_to_vi_within(nk_select_vf(fits, a, nk_splat_vf(-0x1p31f)));
}
NK_VECTOR nk_vi nk_nearest_vf(nk_vf a) { return nk_to_vi(nk_round_vf(a)); }
#define NK_HIGH(part) (nk_pu)((nk_ps)(part) >> 16)
NK_MAP(nk_vi, nk_dot_pairs, (nk_vi a, nk_vi b, nk_vi c),
       NK_C + NK_HIGH(NK_A << 16) * NK_HIGH(NK_B << 16) + NK_HIGH(NK_A) * NK_HIGH(NK_B))
#endif

/* nk_fused keeps the whole product, whatever that costs. nk_mul_add does so where it is fast. */
#define NK_MAP_3(name, ...) NK_MAP(nk_vf, name, (nk_vf a, nk_vf b, nk_vf c), __VA_ARGS__)
#define NK_FUSED(i) nk_fused_f32(NK_LANE(NK_A, i), NK_LANE(NK_B, i), NK_LANE(NK_C, i))
#if defined NK_X86 && (defined __FMA__ || NK_WIDTH == 16)
NK_MAP_3(nk_fused_vf, NK_X86(fmadd_ps)(NK_A, NK_B, NK_C))
#elif defined NK_NEON
NK_MAP_3(nk_fused_vf, vfmaq_f32(NK_C, NK_A, NK_B))
#elif NK_FAST_FMA_f32 || NK_WIDTH == 1
NK_MAP_3(nk_fused_vf, (nk_pf){NK_LIST(NK_FUSED)})
#else
typedef double nk_pd __attribute__((vector_size(8 * NK_WIDTH)));
#define NK_DOUBLES(part) NK_CONVERT(part, nk_pd)
NK_MAP_3(nk_fused_vf, NK_CONVERT(NK_DOUBLES(NK_A) * NK_DOUBLES(NK_B) + NK_DOUBLES(NK_C), nk_pf))
#endif
#if NK_FAST_FMA_f32
#define nk_mul_add_vf nk_fused_vf
#else
NK_MAP_3(nk_mul_add_vf, NK_A * NK_B + NK_C)
#endif

/* Each element has loads and stores of a vector's first lanes, and a load with a stride. */
#define NK_LANE_BY_LANE(e, V, T, bytes) \
  NK_STATIC V nk_gather_##e(nk_index at, nk_index stride, nk_index count) { \
    T lanes[NK_LANES] = {0}; \
    V x; \
    for (unsigned i = 0; i < NK_LANES && i < count; i++) lanes[i] = nk_load_##e(at + i * stride); \
    memcpy(&x, lanes, sizeof x); \
    return x; \
  } \
  NK_STATIC void nk_scatter_##e(nk_index at, V x, nk_index count) { \
    T lanes[NK_LANES]; \
    memcpy(lanes, &x, sizeof x); \
    for (unsigned i = 0; i < NK_LANES && i < count; i++) nk_store_##e(at + i * bytes, lanes[i]); \
  }
NK_LANE_BY_LANE(i8, nk_vi, uint32_t, 1)
NK_LANE_BY_LANE(u8, nk_vi, uint32_t, 1)
NK_LANE_BY_LANE(i16, nk_vi, uint32_t, 2)
NK_LANE_BY_LANE(u16, nk_vi, uint32_t, 2)
NK_LANE_BY_LANE(i32, nk_vi, uint32_t, 4)
NK_LANE_BY_LANE(f16, nk_vf, float, 2)
NK_LANE_BY_LANE(f32, nk_vf, float, 4)

#if NK_PARTS == 1
#define NK_STRIDED(i) nk_load_f32(at + NK_NUMBER(i) * stride)
NK_MAP(nk_vf, nk_load_strided, (nk_index at, nk_index stride), (nk_pf){NK_LIST(NK_STRIDED)})
#else
#define nk_load_strided(at, stride) nk_gather_f32(at, stride, NK_LANES)
#endif

#if NK_WIDTH == 8 && NK_PARTS == 1
NK_INLINE nk_x86 nk_lanes_below(nk_index count) {
  return (nk_x86)((nk_ps){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}
#define nk_load_some(at, count) _mm256_maskload_ps(nk_pointer(at), nk_lanes_below(count))
#define nk_store_some(at, x, count) _mm256_maskstore_ps(nk_pointer(at), nk_lanes_below(count), x)
#else
#define nk_load_some(at, count) nk_gather_f32(at, 4, count)
#define nk_store_some nk_scatter_f32
#endif

/* Whole vectors. The address of part p's elements is NK_AT(their size). */
#define NK_AT(bytes) (at + (unsigned)p * (NK_WIDTH * (bytes)))
#if NK_WIDTH == 1
#define NK_WHOLE(e, V, Part, Kept) \
  NK_MAP(V, nk_load_all_##e, (nk_index at), nk_load_##e(NK_AT(sizeof(Kept)))) \
  NK_VECTOR void nk_store_all_##e(nk_index at, V a) { \
    NK_EACH(nk_store_##e(NK_AT(sizeof(Kept)), NK_A)) \
  }
#define NK_WIDENED(e, Kept, x86) NK_WHOLE(e, nk_vi, nk_pu, Kept)
NK_MAP(nk_vi, nk_load_pairs_i16, (nk_index at), nk_load_pair(NK_AT(4)))
NK_MAP(nk_vi, nk_load_pairs_i8, (nk_index at),
       nk_pair(nk_load_i8(NK_AT(2)), nk_load_i8(NK_AT(2) + 1)))
#else
#define NK_IN_MEMORY(name, Kept, count) \
  typedef Kept name __attribute__((vector_size(sizeof(Kept) * (count)), aligned(1), may_alias));
#define NK_KEPT(e, bytes) (*(nk_kept_##e *)nk_pointer(NK_AT(bytes)))
#define NK_STORE_ALL(e, V, Kept) \
  NK_IN_MEMORY(nk_kept_##e, Kept, NK_WIDTH) \
  NK_VECTOR void nk_store_all_##e(nk_index at, V a) { \
    NK_EACH(NK_KEPT(e, sizeof(Kept)) = NK_CONVERT(NK_A, nk_kept_##e)) \
  }
#define NK_WHOLE(e, V, Part, Kept) \
  NK_STORE_ALL(e, V, Kept) \
  NK_MAP(V, nk_load_all_##e, (nk_index at), NK_CONVERT(NK_KEPT(e, sizeof(Kept)), Part))
#define nk_load_pairs_i16 nk_load_all_i32
NK_IN_MEMORY(nk_kept_pairs, int8_t, 2 * NK_WIDTH)
#if NK_WIDTH >= 8
/* GCC would widen in several steps. */
#if NK_WIDTH == 8
#define NK_X86_BYTES_1(at) _mm_loadl_epi64(nk_pointer(at))
#define NK_X86_BYTES_2(at) _mm_loadu_si128(nk_pointer(at))
#else
#define NK_X86_BYTES_1(at) _mm_loadu_si128(nk_pointer(at))
#define NK_X86_BYTES_2(at) _mm256_loadu_si256(nk_pointer(at))
#endif
#define NK_WIDENED(e, Kept, x86) \
  NK_STORE_ALL(e, nk_vi, Kept) \
  NK_MAP(nk_vi, nk_load_all_##e, (nk_index at), (nk_pu)x86)
NK_MAP(nk_vi, nk_load_pairs_i8, (nk_index at),
       (nk_pu)NK_X86(cvtepi8_epi16)(NK_X86_BYTES_2(NK_AT(2))))
#else
#define NK_WIDENED(e, Kept, x86) NK_WHOLE(e, nk_vi, nk_pu, Kept)
typedef int16_t nk_pairs __attribute__((vector_size(4 * NK_WIDTH)));
NK_MAP(nk_vi, nk_load_pairs_i8, (nk_index at), (nk_pu)NK_CONVERT(NK_KEPT(pairs, 2), nk_pairs))
#endif
#endif
NK_WHOLE(f32, nk_vf, nk_pf, float)
NK_WHOLE(i32, nk_vi, nk_pu, uint32_t)
NK_WIDENED(i8, int8_t, NK_X86(cvtepi8_epi32)(NK_X86_BYTES_1(NK_AT(1))))
NK_WIDENED(u8, uint8_t, NK_X86(cvtepu8_epi32)(NK_X86_BYTES_1(NK_AT(1))))
NK_WIDENED(i16, int16_t, NK_X86(cvtepi16_epi32)(NK_X86_BYTES_2(NK_AT(2))))
NK_WIDENED(u16, uint16_t, NK_X86(cvtepu16_epi32)(NK_X86_BYTES_2(NK_AT(2))))

#if NK_WIDTH >= 8 && defined __F16C__
NK_MAP(nk_vf, nk_load_all_f16, (nk_index at), NK_X86(cvtph_ps)(NK_X86_BYTES_2(NK_AT(2))))
#else
#define nk_load_all_f16(at) nk_gather_f16(at, 2, NK_LANES)
#endif
#define nk_store_all_f16(at, x) nk_scatter_f16(at, x, NK_LANES)

/* Lanes of 16 bits. */
NK_MAP_I(nk_pair_vi, (NK_A & 0xffffu) | NK_B << 16)
NK_MAP(nk_vi, nk_shl_pairs, (nk_vi a, int count), (NK_A << count) & ~(0xffffu << count & ~0xffffu))
NK_VECTOR nk_vi nk_shr_pairs(nk_vi a, int count) {
  return nk_pair_vi(nk_shr_vi(nk_shl_vi(a, 16), 16 + count), nk_shr_vi(a, 16 + count));
}

#if NK_MICRO
NK_MAP_I(nk_add_neighbours, (p < 2 ? a : b).part[p % 2 * 2] + (p < 2 ? a : b).part[p % 2 * 2 + 1])
#else
NK_STATIC nk_vi nk_add_neighbours(nk_vi a, nk_vi b) {
  uint32_t lanes[2 * NK_LANES];
  memcpy(lanes, &a, sizeof a);
  memcpy(lanes + NK_LANES, &b, sizeof b);
  for (int i = 0; i < NK_LANES; i++) lanes[i] = lanes[2 * i] + lanes[2 * i + 1];
  memcpy(&a, lanes, sizeof a);
  return a;
}
#endif

NK_STATIC nk_vi nk_lookup(nk_vi table, nk_vi indices) {
  uint32_t entries[NK_LANES], lanes[NK_LANES];
  memcpy(entries, &table, sizeof table);
  memcpy(lanes, &indices, sizeof indices);
  for (unsigned i = 0; i < NK_LANES; i++) {
    uint32_t picked = 0;
    for (unsigned shift = 0; shift < 32; shift += 8) {
      uint32_t index = lanes[i] >> shift & 15;
      picked |= (entries[(i / 4 * 4 + index / 4) % NK_LANES] >> index % 4 * 8 & 255) << shift;
    }
    lanes[i] = picked;
  }
  memcpy(&indices, lanes, sizeof indices);
  return indices;
}
