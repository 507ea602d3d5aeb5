// Vectors as wide as the target's registers, on the vector extensions of GCC and Clang.
//
// Operators work lane by lane and accept a scalar on either side. A comparison gives a mask: an
// integer vector of all-ones or all-zeros lanes. Names ending in f are for float32. Nothing here
// needs aligned memory. The compiler never fuses a * b + c by itself: write vfma.
#ifndef FI_VECTOR_H
#define FI_VECTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// The sanitizer build sets FI_VECTOR_BYTES, to run the widest kernels on any CPU.
#ifndef FI_VECTOR_BYTES
#if defined(__AVX512F__)
#define FI_AVX512 1
#define FI_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define FI_AVX2 1
#define FI_VECTOR_BYTES 32
#elif defined(__SSE2__)
#define FI_SSE2 1
#define FI_VECTOR_BYTES 16
#elif defined(__aarch64__)
#define FI_NEON 1
#define FI_VECTOR_BYTES 16
#else
#define FI_VECTOR_BYTES 16
#endif
#endif

#if defined(FI_AVX512) || defined(FI_AVX2)
#include <immintrin.h>
#elif defined(FI_SSE2)
#include <emmintrin.h>
#elif defined(FI_NEON)
#include <arm_neon.h>
#endif

// Whether vfma rounds once.
#if defined(FI_AVX512) || defined(FI_AVX2) || defined(FI_NEON)
#define FI_HAS_FMA 1
#else
#define FI_HAS_FMA 0
#endif

#if defined(FI_AVX512)
#define FI_X86(operation) _mm512_##operation
#elif defined(FI_AVX2)
#define FI_X86(operation) _mm256_##operation
#elif defined(FI_SSE2)
#define FI_X86(operation) _mm_##operation
#endif

#define FI_INLINE static inline __attribute__((always_inline))
#define FI_UNROLL _Pragma("GCC unroll 64")

#if FI_VECTOR_BYTES == 64
#define LANES64 8
#define LANES32 16
#elif FI_VECTOR_BYTES == 32
#define LANES64 4
#define LANES32 8
#else
#define LANES64 2
#define LANES32 4
#endif
#define LANES16 (FI_VECTOR_BYTES / 2)
#define LANES8 FI_VECTOR_BYTES

#define FI_VECTOR_OF(scalar) __attribute__((vector_size(FI_VECTOR_BYTES))) scalar
typedef FI_VECTOR_OF(double) vf64;
typedef FI_VECTOR_OF(float) vf32;
typedef FI_VECTOR_OF(int64_t) vi64;
typedef FI_VECTOR_OF(uint64_t) vu64;
typedef FI_VECTOR_OF(int32_t) vi32;
typedef FI_VECTOR_OF(uint32_t) vu32;
typedef FI_VECTOR_OF(int16_t) vi16;
typedef FI_VECTOR_OF(uint16_t) vu16;
typedef FI_VECTOR_OF(int8_t) vi8;
typedef FI_VECTOR_OF(uint8_t) vu8;

// vload, vstore and vsplat for one lane type. Subtracting zero keeps the sign of -0.0.
#define FI_DEFINE_MEMORY(suffix, vector, scalar)                                                   \
    typedef vector vector##_unaligned __attribute__((aligned(sizeof(scalar))));                    \
    FI_INLINE vector vload##suffix(const scalar *from) {                                           \
        return *(const vector##_unaligned *)from;                                                  \
    }                                                                                              \
    FI_INLINE void vstore##suffix(scalar *to, vector value) { *(vector##_unaligned *)to = value; } \
    FI_INLINE vector vsplat##suffix(scalar value) { return value - (vector){0}; }

FI_DEFINE_MEMORY(, vf64, double)
FI_DEFINE_MEMORY(f, vf32, float)
FI_DEFINE_MEMORY(_i64, vi64, int64_t)
FI_DEFINE_MEMORY(_u64, vu64, uint64_t)
FI_DEFINE_MEMORY(_i32, vi32, int32_t)
FI_DEFINE_MEMORY(_u32, vu32, uint32_t)
FI_DEFINE_MEMORY(_i16, vi16, int16_t)
FI_DEFINE_MEMORY(_u16, vu16, uint16_t)
FI_DEFINE_MEMORY(_i8, vi8, int8_t)
FI_DEFINE_MEMORY(_u8, vu8, uint8_t)

// The operations that differ between instruction sets, for a float vector and its mask type.
#if defined(FI_X86)
#define FI_SQRT(kind, a) a = FI_X86(sqrt_##kind)(a)
#define FI_MIN(suffix, kind, a, b) FI_X86(min_##kind)(a, b)
#define FI_MAX(suffix, kind, a, b) FI_X86(max_##kind)(a, b)
#else
#define FI_SQRT(kind, a)                                                                           \
    FI_UNROLL for (size_t lane = 0; lane < sizeof a / sizeof a[0]; lane++) a[lane] =               \
        __builtin_sqrt(a[lane])
#define FI_MIN(suffix, kind, a, b) vselect##suffix(a < b, a, b)
#define FI_MAX(suffix, kind, a, b) vselect##suffix(a > b, a, b)
#endif

#if defined(FI_AVX512) || defined(FI_AVX2)
#define FI_FMA(kind, a, b, c) FI_X86(fmadd_##kind)(a, b, c)
#elif defined(FI_NEON)
#define FI_FMA_pd vfmaq_f64
#define FI_FMA_ps vfmaq_f32
#define FI_FMA(kind, a, b, c) FI_FMA_##kind(c, a, b)
#else
#define FI_FMA(kind, a, b, c) (a * b + c)
#endif

#if defined(FI_AVX2)
#define FI_SELECT(kind, vector, mask_type, mask, a, b) _mm256_blendv_##kind(b, a, (vector)mask)
#else
#define FI_SELECT(kind, vector, mask_type, mask, a, b)                                             \
    (vector)((mask & (mask_type)a) | (~mask & (mask_type)b))
#endif

#if defined(FI_AVX512)
#define FI_LOAD_FIRST(suffix, kind, from, count, result)                                           \
    result = _mm512_maskz_loadu_##kind((1u << count) - 1, from)
#define FI_STORE_FIRST(kind, to, count, value)                                                     \
    _mm512_mask_storeu_##kind(to, (1u << count) - 1, value)
#else
#if defined(FI_AVX2)
#define FI_LOAD_FIRST(suffix, kind, from, count, result)                                           \
    result = _mm256_maskload_##kind(from, (__m256i)vfirst##suffix(count))
#else
#define FI_LOAD_FIRST(suffix, kind, from, count, result)                                           \
    FI_UNROLL for (size_t lane = 0; lane < sizeof result / sizeof *from; lane++) if (lane < count) \
        result[lane] = from[lane]
#endif
// Lane by lane, because AVX2's masked store takes dozens of cycles on AMD.
#define FI_STORE_FIRST(kind, to, count, value)                                                     \
    FI_UNROLL for (size_t lane = 0; lane < sizeof value / sizeof *to; lane++) if (lane < count)    \
        to[lane] = value[lane]
#endif

// FI_LANE_LIST(lanes, f, x) is f(0, x), f(1, x), ...: the positions for FI_SHUFFLE.
#define FI_LIST_2(f, x) f(0, x), f(1, x)
#define FI_LIST_4(f, x) FI_LIST_2(f, x), f(2, x), f(3, x)
#define FI_LIST_8(f, x) FI_LIST_4(f, x), f(4, x), f(5, x), f(6, x), f(7, x)
#define FI_LIST_16(f, x)                                                                           \
    FI_LIST_8(f, x), f(8, x), f(9, x), f(10, x), f(11, x), f(12, x), f(13, x), f(14, x), f(15, x)
#define FI_LIST_OF(count, f, x) FI_LIST_##count(f, x)
#define FI_LANE_LIST(lanes, f, x) FI_LIST_OF(lanes, f, x)

// GCC has had __builtin_shufflevector only since version 12.
#if defined(__clang__)
#define FI_SHUFFLE(mask_type, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define FI_SHUFFLE(mask_type, a, b, ...) __builtin_shuffle(a, b, (mask_type){__VA_ARGS__})
#endif

#define FI_PARTNER(lane, distance) ((lane) ^ (distance))
#define FI_FOLD_STEP(mask_type, lanes, a, combined, distance)                                      \
    if (distance < lanes) {                                                                        \
        __typeof__(a) other =                                                                      \
            FI_SHUFFLE(mask_type, a, a, FI_LANE_LIST(lanes, FI_PARTNER, distance % lanes));        \
        a = combined;                                                                              \
    }
#define FI_FOLD_LANES(mask_type, lanes, a, combined)                                               \
    FI_FOLD_STEP(mask_type, lanes, a, combined, 8)                                                 \
    FI_FOLD_STEP(mask_type, lanes, a, combined, 4)                                                 \
    FI_FOLD_STEP(mask_type, lanes, a, combined, 2)                                                 \
    FI_FOLD_STEP(mask_type, lanes, a, combined, 1)

// vselect(mask, a, b)        a where the mask is set, else b
// vfma(a, b, c)              a * b + c
// vmin, vmax                 b where either is NaN
// vabs, vcopysign, vsqrt
// vfirst(count)              the mask of the first `count` lanes
// vload_first, vstore_first  touch only `count` <= lanes elements; the other lanes load as zero
// vsum, vlargest             across the lanes
#define FI_DEFINE_FLOAT(suffix, kind, vector, scalar, mask_type, lanes)                            \
    FI_INLINE vector vselect##suffix(mask_type mask, vector a, vector b) {                         \
        return FI_SELECT(kind, vector, mask_type, mask, a, b);                                     \
    }                                                                                              \
    FI_INLINE vector vfma##suffix(vector a, vector b, vector c) { return FI_FMA(kind, a, b, c); }  \
    FI_INLINE vector vmin##suffix(vector a, vector b) { return FI_MIN(suffix, kind, a, b); }       \
    FI_INLINE vector vmax##suffix(vector a, vector b) { return FI_MAX(suffix, kind, a, b); }       \
    FI_INLINE vector vabs##suffix(vector a) {                                                      \
        return (vector)((mask_type)a & ~(mask_type)vsplat##suffix(-0.0));                          \
    }                                                                                              \
    FI_INLINE vector vcopysign##suffix(vector magnitude, vector sign) {                            \
        return (vector)((mask_type)vabs##suffix(magnitude) |                                       \
                        ((mask_type)sign & (mask_type)vsplat##suffix(-0.0)));                      \
    }                                                                                              \
    FI_INLINE vector vsqrt##suffix(vector a) {                                                     \
        FI_SQRT(kind, a);                                                                          \
        return a;                                                                                  \
    }                                                                                              \
    FI_INLINE mask_type vfirst##suffix(size_t count) {                                             \
        mask_type positions = {0};                                                                 \
        FI_UNROLL for (int lane = 0; lane < lanes; lane++) positions[lane] = lane;                 \
        return positions < (__typeof__(positions[0]))count;                                        \
    }                                                                                              \
    FI_INLINE vector vload_first##suffix(const scalar *from, size_t count) {                       \
        vector result = {0};                                                                       \
        FI_LOAD_FIRST(suffix, kind, from, count, result);                                          \
        return result;                                                                             \
    }                                                                                              \
    FI_INLINE void vstore_first##suffix(scalar *to, size_t count, vector value) {                  \
        FI_STORE_FIRST(kind, to, count, value);                                                    \
    }                                                                                              \
    FI_INLINE scalar vsum##suffix(vector a) {                                                      \
        FI_FOLD_LANES(mask_type, lanes, a, a + other);                                             \
        return a[0];                                                                               \
    }                                                                                              \
    FI_INLINE scalar vlargest##suffix(vector a) {                                                  \
        FI_FOLD_LANES(mask_type, lanes, a, vmax##suffix(a, other));                                \
        return a[0];                                                                               \
    }

FI_DEFINE_FLOAT(, pd, vf64, double, vi64, LANES64)
FI_DEFINE_FLOAT(f, ps, vf32, float, vi32, LANES32)

// Whether any lane of a mask is set. Cast a mask of another lane width to vi64.
FI_INLINE bool vany(vi64 mask) {
#if defined(FI_AVX512)
    return _mm512_test_epi64_mask((__m512i)mask, (__m512i)mask) != 0;
#elif defined(FI_AVX2)
    return _mm256_movemask_epi8((__m256i)mask) != 0;
#elif defined(FI_SSE2)
    return _mm_movemask_epi8((__m128i)mask) != 0;
#else
    int64_t any = 0;
    FI_UNROLL for (int lane = 0; lane < LANES64; lane++) any |= mask[lane];
    return any != 0;
#endif
}

FI_INLINE bool vall(vi64 mask) { return !vany(~mask); }

#endif
