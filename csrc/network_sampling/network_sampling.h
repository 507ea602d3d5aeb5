// Draws from a Bayesian network: ancestral sampling, likelihood weighting and Gibbs sampling.
#ifndef FI_NETWORK_SAMPLING_H
#define FI_NETWORK_SAMPLING_H

#include <stddef.h>

#include "core/control.h"
#include "core/network.h"
#include "simd/dispatch.h"
#include "simd/stream.h"

// Each chunk of this many rows has a stream of its own.
enum { FI_CHUNK_ROWS = 2048 };

// Walker's alias tables. A row has 2^bits slots, and a slot holds its alias in its top `bits` bits
// and its threshold in the rest, so that probabilities resolve to 2^-32.
typedef struct {
    const int32_t *bits;
    const int64_t *slot_start;
    uint32_t *slots;
} fi_aliases;

typedef struct {
    const int16_t *evidence; // per variable; -1 where it is drawn
    const uint64_t *key;
    uint64_t first_chunk;
    size_t rows;
    char *codes; // (variables, rows), of int16 if `wide` and otherwise of int8
    ptrdiff_t variable_stride;
    bool wide;
    double *log_weights; // per row, or NULL
} fi_draws;

// Variable v's children are children[child_start[v]:child_start[v + 1]], with v's stride in each
// one's table. Only the `informed` variables, the evidence and its ancestors, count as children.
typedef struct {
    const double *log_tables;
    const int32_t *child_start, *children, *child_strides;
    const int32_t *informed;
    const int16_t *evidence;
} fi_gibbs_model;

// These two return -1 without memory.
FI_KERNEL(int, fi_fill_aliases, (const fi_network *network, fi_aliases aliases));

// Moves `states` on by `sweeps`, adding each variable's conditional distribution to `sums`.
// `least_log_entry`, over the tables at the last states, shows whether those are possible.
FI_KERNEL(int, fi_gibbs,
          (const fi_network *network, const fi_gibbs_model *model, int16_t *states, size_t sweeps,
           fi_stream *stream, double *sums, double *least_log_entry, fi_control *control));

FI_KERNEL(void, fi_draw_rows,
          (const fi_network *network, fi_aliases aliases, const fi_draws *draws,
           fi_control *control));

#endif
