#include "streams/streams.h"

#include "simd/random.h"

void FI_TARGETED(fi_streams_seed)(const uint64_t *key, uint64_t index, fi_stream *stream) {
    fi_stream_seed(stream, key, index);
}

void FI_TARGETED(fi_streams_bits)(fi_stream *stream, uint64_t *out, size_t count) {
    fi_fill_bits(stream, out, count);
}

void FI_TARGETED(fi_streams_uniform)(fi_stream *stream, double *out, size_t count) {
    fi_fill_uniform(stream, out, count);
}

void FI_TARGETED(fi_streams_normal)(fi_stream *stream, double *out, size_t count) {
    fi_fill_normal(stream, out, count);
}

uint64_t FI_TARGETED(fi_streams_below)(fi_stream *stream, uint64_t bound) {
    return fi_next_below(stream, bound);
}
