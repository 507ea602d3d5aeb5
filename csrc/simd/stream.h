// The state of a random stream: plain data, kept in a row of FI_STREAM_WORDS uint64. It has no
// vector types, so bindings may include it; random.h draws from it.
#ifndef FI_STREAM_H
#define FI_STREAM_H

#include <stdint.h>

#define FI_STREAM_LANES 8
#define FI_NORMAL_BLOCK (2 * FI_STREAM_LANES)
#define FI_KEY_WORDS 3
#define FI_STREAM_WORDS 56

// Eight SFC64 generators (Doty-Humphrey's, as in numpy) that step together.
typedef struct {
    uint64_t a[FI_STREAM_LANES], b[FI_STREAM_LANES], c[FI_STREAM_LANES];
    uint64_t counter;
} fi_lanes;

// The last `words_left` words and `normals_left` normals are yet to be handed out.
typedef struct {
    fi_lanes lanes;
    uint64_t words_left, normals_left, padding[5];
    uint64_t words[FI_STREAM_LANES];
    double normals[FI_NORMAL_BLOCK];
} fi_stream;

_Static_assert(sizeof(fi_stream) == FI_STREAM_WORDS * sizeof(uint64_t), "a row holds one stream");

#endif
