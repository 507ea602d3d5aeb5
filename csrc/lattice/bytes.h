// Operations on vectors of bytes that the vector extensions cannot express.
#ifndef FI_LATTICE_BYTES_H
#define FI_LATTICE_BYTES_H

#include "simd/vector.h"

// Sixteen bytes, repeated across the vector for `byte_lookup`.
FI_INLINE vi8 byte_table(const int8_t *entries) {
#if defined(FI_AVX2)
    return (vi8)_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)entries));
#else
    vi8 table;
    for (int part = 0; part < LANES8 / 16; part++)
        memcpy((char *)&table + 16 * part, entries, 16);
    return table;
#endif
}

// table[index], for indices from 0 to 15.
FI_INLINE vi8 byte_lookup(vi8 table, vi8 index) {
#if defined(FI_AVX512)
    return (vi8)_mm512_shuffle_epi8((__m512i)table, (__m512i)index);
#elif defined(FI_AVX2)
    return (vi8)_mm256_shuffle_epi8((__m256i)table, (__m256i)index);
#elif defined(FI_NEON)
    return (vi8)vqtbl1q_s8((int8x16_t)table, (uint8x16_t)index);
#else
    vi8 found = {0};
    FI_UNROLL for (int entry = 0; entry < 16; entry++) found |=
        (index == (int8_t)entry) & table[entry];
    return found;
#endif
}

// `negative` where the sign's byte is, else `other`.
FI_INLINE vi8 byte_by_sign(vi8 sign, vi8 negative, vi8 other) {
#if defined(FI_AVX2)
    return (vi8)_mm256_blendv_epi8((__m256i)other, (__m256i)negative, (__m256i)sign);
#else
    return ((sign < 0) & negative) | ((sign >= 0) & other);
#endif
}

// value times sign, for signs of -1, 0 and 1.
FI_INLINE vi8 byte_times_sign(vi8 value, vi8 sign) {
#if defined(FI_AVX2)
    return (vi8)_mm256_sign_epi8((__m256i)value, (__m256i)sign);
#else
    return ((sign > 0) & value) - ((sign < 0) & value);
#endif
}

// The sum of each eight unsigned bytes.
FI_INLINE vu64 byte_sums(vu8 bytes) {
#if defined(FI_AVX512)
    return (vu64)_mm512_sad_epu8((__m512i)bytes, (__m512i){0});
#elif defined(FI_AVX2)
    return (vu64)_mm256_sad_epu8((__m256i)bytes, (__m256i){0});
#elif defined(FI_SSE2)
    return (vu64)_mm_sad_epu8((__m128i)bytes, (__m128i){0});
#else
    vu32 pairs = (vu32)(((vu16)bytes & 0xff) + ((vu16)bytes >> 8));
    vu64 quads = (vu64)((pairs & 0xffff) + (pairs >> 16));
    return (quads & 0xffffffff) + (quads >> 32);
#endif
}

// Bit k is set where byte k of the mask is.
FI_INLINE uint64_t byte_mask_bits(vi8 mask) {
#if defined(FI_AVX512)
    return _mm512_movepi8_mask((__m512i)mask);
#elif defined(FI_AVX2)
    return (uint32_t)_mm256_movemask_epi8((__m256i)mask);
#elif defined(FI_SSE2)
    return (uint16_t)_mm_movemask_epi8((__m128i)mask);
#else
    vu64 bytes = byte_sums((vu8)((vu64)mask & 0x8040201008040201u));
    uint64_t bits = 0;
    FI_UNROLL for (int part = 0; part < LANES64; part++) bits |= bytes[part] << 8 * part;
    return bits;
#endif
}

#endif
