// simd/random.h, for callers outside C.
#ifndef FI_STREAMS_H
#define FI_STREAMS_H

#include <stddef.h>

#include "simd/dispatch.h"
#include "simd/stream.h"

FI_KERNEL(void, fi_streams_seed, (const uint64_t *key, uint64_t index, fi_stream *stream));
FI_KERNEL(void, fi_streams_bits, (fi_stream * stream, uint64_t *out, size_t count));
FI_KERNEL(void, fi_streams_uniform, (fi_stream * stream, double *out, size_t count));
FI_KERNEL(void, fi_streams_normal, (fi_stream * stream, double *out, size_t count));
FI_KERNEL(uint64_t, fi_streams_below, (fi_stream * stream, uint64_t bound));

#endif
