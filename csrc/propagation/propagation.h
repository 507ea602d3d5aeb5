// Exact inference over a binary junction tree, for one row of evidence or for many.
#ifndef FI_PROPAGATION_H
#define FI_PROPAGATION_H

#include <stddef.h>

#include "core/control.h"
#include "core/network.h"
#include "simd/dispatch.h"

// As elimination.h describes. A tree serves any evidence that observes at least what it was
// planned for, and any targets within the variables that it includes.
typedef struct {
    const int32_t *ranks, *summed_at, *steps;
    int32_t step_count;
} fi_tree;

// Outputs that are NULL are not computed. An impossible row has log evidence -inf, NaN marginals,
// no counts and completions of -1.
typedef struct {
    const int16_t *codes; // (rows, variables); -1 where unobserved
    size_t rows;
    const double *likelihoods; // soft evidence for every state, at most 1; or NULL
    const uint8_t *required;   // variables to include even without an observed descendant
    double max_bytes;

    double *log_evidence; // per row; with `maximize`, the log probability of the best completion

    const int32_t *targets;
    int32_t target_count;
    double *marginals; // (rows, the targets' states end to end)

    double *joint; // of the tree's kept variables, for a single row

    const double *weights; // per row
    double *counts;        // expected counts, added to; laid out as the tables

    bool maximize;
    size_t draws;
    const double *uniforms; // (rows, draws, steps); unused with `maximize`
    int16_t *completions;   // (rows, draws, variables)
} fi_query;

typedef struct {
    double products, bytes;
} fi_workload;

// Returns 0, or the bytes that a row needs and cannot have.
FI_KERNEL(double, fi_propagate,
          (const fi_network *network, const fi_tree *tree, const fi_query *query,
           fi_control *control));

// What the query's first row would cost.
FI_KERNEL(fi_workload, fi_measure,
          (const fi_network *network, const fi_tree *tree, const fi_query *query));

#endif
