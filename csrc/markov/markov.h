// Markov chain transitions: the No-U-Turn sampler and random-walk Metropolis.
#ifndef FI_MARKOV_H
#define FI_MARKOV_H

#include "core/control.h"
#include "core/functions.h"
#include "simd/dispatch.h"
#include "simd/stream.h"

// The map T from whitened steps to steps of the position. It is the lower triangle of `factor`
// (dim, dim) where there is one, and otherwise diag(scale) (I + U' diag(stretch - 1) U), with the
// `rank` orthonormal rows of U in `directions`.
typedef struct {
    const double *scale;
    const double *directions;
    const double *stretch;
    size_t rank;
    const double *factor;
} fi_metric;

// The step size and its adaptation, which is off while `clock` is zero.
typedef struct {
    double step;
    double target;
    double clock;
    double last_error;
} fi_tuning;

// What is recorded with each kept draw. Counts cover all the transitions since the last one kept.
typedef struct {
    double log_density;
    double energy;
    double acceptance;
    double step;
    double evaluations;
    double depth;
    double divergences;
    double depth_limit_hits;
} fi_record;

// A stretch of one chain: `count` draws, each after `thin` transitions.
typedef struct {
    fi_point_function function;
    fi_metric metric;
    double *position;
    fi_stream *stream;
    fi_tuning *tuning;
    size_t count;
    size_t thin;
    double *points;
    double *gradients; // May be NULL.
    fi_record *records;
    fi_control *control;
    size_t kept; // Set by the kernel: below `count` after a stop or a failure.
} fi_segment;

#define FI_MAX_TREE_DEPTH 30

// The doubles of zeroed workspace that either sampler needs.
FI_KERNEL(size_t, fi_markov_workspace, (const fi_segment *segment, int max_depth));

// Each returns 0, or the status with which the density failed.
FI_KERNEL(int, fi_nuts, (fi_segment * segment, int max_depth, double *workspace));
FI_KERNEL(int, fi_metropolis, (fi_segment * segment, double *workspace));

#endif
