// Random numbers from an fi_stream. Words and uniforms are the same on every target, and normals
// agree to rounding. Filling n values gives what n scalar draws would.
#ifndef FI_RANDOM_H
#define FI_RANDOM_H

#include "simd/math.h"
#include "simd/stream.h"

#define FI_LANE_VECTORS (FI_STREAM_LANES / LANES64)

// One word from each lane. In a hot loop, step a local copy of the lanes: it stays in registers.
FI_INLINE void fi_lanes_next(fi_lanes *lanes, vu64 words[FI_LANE_VECTORS]) {
    uint64_t counter = lanes->counter++;
    FI_UNROLL for (int part = 0; part < FI_LANE_VECTORS; part++) {
        int at = part * LANES64;
        vu64 b = vload_u64(lanes->b + at), c = vload_u64(lanes->c + at);
        vu64 word = vload_u64(lanes->a + at) + b + counter;
        vstore_u64(lanes->a + at, b ^ (b >> 11));
        vstore_u64(lanes->b + at, c + (c << 3));
        vstore_u64(lanes->c + at, (c << 24 | c >> 40) + word);
        words[part] = word;
    }
}

// The midpoint of one of 2^52 equal cells of (0, 1), chosen by a word's high bits.
FI_INLINE vf64 vuniform(vu64 words) {
    return (vf64)(words >> 12 | (vu64)vsplat(1)) - (1 - 0x1p-53);
}

// Box and Muller's normals are a radius times the cosine and the sine of an angle.
FI_INLINE vf64 vnormal_radius(vu64 words) { return vsqrt(-2 * vlog_ordinary(vuniform(words))); }

// The angle lies within an eighth of a turn of zero, and its word's two low bits reflect it into
// one of the four quadrants.
FI_INLINE void vnormal_turn(vf64 radius, vu64 words, vf64 *first, vf64 *second) {
    vf64 sine, cosine;
    vsincospi_small((vf64)(words >> 12 | (vu64)vsplat(0.5)) - 0.75 + 0x1p-54, &sine, &cosine);
    cosine = (vf64)((vu64)cosine ^ words << 63);
    vi64 swap = (vi64)((words >> 1 & 1) - 1);
    *first = radius * vselect(swap, cosine, sine);
    *second = radius * vselect(swap, sine, cosine);
}

// The next three fill whole blocks: `count` is a multiple of 8, and for normals of 16.
static inline void fi_lanes_bits(fi_lanes *lanes, uint64_t *out, size_t count) {
    fi_lanes local = *lanes;
    for (size_t at = 0; at < count; at += FI_STREAM_LANES) {
        vu64 words[FI_LANE_VECTORS];
        fi_lanes_next(&local, words);
        FI_UNROLL for (int part = 0; part < FI_LANE_VECTORS; part++) {
            vstore_u64(out + at + part * LANES64, words[part]);
        }
    }
    *lanes = local;
}

static inline void fi_lanes_uniform(fi_lanes *lanes, double *out, size_t count) {
    fi_lanes local = *lanes;
    for (size_t at = 0; at < count; at += FI_STREAM_LANES) {
        vu64 words[FI_LANE_VECTORS];
        fi_lanes_next(&local, words);
        FI_UNROLL for (int part = 0; part < FI_LANE_VECTORS; part++) {
            vstore(out + at + part * LANES64, vuniform(words[part]));
        }
    }
    *lanes = local;
}

// In three passes, because short loops let the processor overlap more of their turns.
static inline void fi_lanes_normal(fi_lanes *lanes, double *out, size_t count) {
    enum { STRETCH = 16 * FI_NORMAL_BLOCK };
    uint64_t words[STRETCH] __attribute__((aligned(64)));
    for (size_t start = 0; start < count; start += STRETCH) {
        size_t length = count - start < STRETCH ? count - start : STRETCH;
        double *to = out + start;
        fi_lanes_bits(lanes, words, length);
        for (size_t block = 0; block < length; block += FI_NORMAL_BLOCK)
            for (size_t at = block; at < block + FI_STREAM_LANES; at += LANES64)
                vstore(to + at, vnormal_radius(vload_u64(words + at)));
        for (size_t block = 0; block < length; block += FI_NORMAL_BLOCK)
            for (size_t at = block; at < block + FI_STREAM_LANES; at += LANES64) {
                vf64 first, second;
                vnormal_turn(vload(to + at), vload_u64(words + at + FI_STREAM_LANES), &first,
                             &second);
                vstore(to + at, first);
                vstore(to + at + FI_STREAM_LANES, second);
            }
    }
}

// Stream number `index` of a key. Each lane's three words are SplitMix64 outputs, one sequence per
// key word, and twelve steps then mix them as numpy's SFC64 does.
static inline void fi_stream_seed(fi_stream *stream, const uint64_t *key, uint64_t index) {
    *stream = (fi_stream){.lanes.counter = 1};
    uint64_t *rows[FI_KEY_WORDS] = {stream->lanes.a, stream->lanes.b, stream->lanes.c};
    for (int row = 0; row < FI_KEY_WORDS; row++)
        for (int lane = 0; lane < FI_STREAM_LANES; lane++) {
            uint64_t z = key[row] + (index * FI_STREAM_LANES + lane + 1) * 0x9e3779b97f4a7c15u;
            z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
            z = (z ^ z >> 27) * 0x94d049bb133111ebu;
            rows[row][lane] = z ^ z >> 31;
        }
    uint64_t discarded[12 * FI_STREAM_LANES];
    fi_lanes_bits(&stream->lanes, discarded, 12 * FI_STREAM_LANES);
}

static inline uint64_t fi_next_bits(fi_stream *stream) {
    if (!stream->words_left) {
        fi_lanes_bits(&stream->lanes, stream->words, FI_STREAM_LANES);
        stream->words_left = FI_STREAM_LANES;
    }
    return stream->words[FI_STREAM_LANES - stream->words_left--];
}

static inline double fi_next_uniform(fi_stream *stream) {
    return (double)(int64_t)(fi_next_bits(stream) >> 11 | 1) * 0x1p-53;
}

static inline double fi_next_normal(fi_stream *stream) {
    if (!stream->normals_left) {
        fi_lanes_normal(&stream->lanes, stream->normals, FI_NORMAL_BLOCK);
        stream->normals_left = FI_NORMAL_BLOCK;
    }
    return stream->normals[FI_NORMAL_BLOCK - stream->normals_left--];
}

// An integer in [0, bound), without bias (Lemire, 2019). The bound is positive.
static inline uint64_t fi_next_below(fi_stream *stream, uint64_t bound) {
    for (;;) {
        unsigned __int128 product = (unsigned __int128)fi_next_bits(stream) * bound;
        if (FI_LIKELY((uint64_t)product >= bound) || (uint64_t)product >= -bound % bound)
            return (uint64_t)(product >> 64);
    }
}

// What is left in the buffer, then whole blocks, then the rest through the buffer.
#define FI_DEFINE_FILL(kind, type, left, block)                                                    \
    static inline void fi_fill_##kind(fi_stream *stream, type *out, size_t count) {                \
        size_t at = 0;                                                                             \
        while (at < count && stream->left)                                                         \
            out[at++] = fi_next_##kind(stream);                                                    \
        size_t whole = (count - at) / block * block;                                               \
        if (whole)                                                                                 \
            fi_lanes_##kind(&stream->lanes, out + at, whole);                                      \
        for (at += whole; at < count; at++)                                                        \
            out[at] = fi_next_##kind(stream);                                                      \
    }

FI_DEFINE_FILL(bits, uint64_t, words_left, FI_STREAM_LANES)
FI_DEFINE_FILL(uniform, double, words_left, FI_STREAM_LANES)
FI_DEFINE_FILL(normal, double, normals_left, FI_NORMAL_BLOCK)

#endif
