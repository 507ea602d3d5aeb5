// Approximate marginals by message passing: mean-field updates and loopy belief propagation.
#ifndef FI_BELIEFS_H
#define FI_BELIEFS_H

#include "core/control.h"
#include "core/network.h"
#include "simd/dispatch.h"

typedef struct {
    const int16_t *evidence; // per variable, or -1
    double tolerance, damping;
    int64_t max_sweeps;

    double *beliefs; // per state
    int64_t sweeps;
    double change;       // the largest in the last sweep
    double log_evidence; // the lower bound, or the Bethe estimate
} fi_iteration;

// Both return -1 without memory. For mean-field, the network's tables hold finite logarithms,
// `beliefs` is also the start, and `families` lists the tables that each variable appears in.
FI_KERNEL(int, fi_mean_field,
          (const fi_network *network, const int32_t *family_list_start, const int32_t *families,
           fi_iteration *run, fi_control *control));

FI_KERNEL(int, fi_loopy, (const fi_network *network, fi_iteration *run, fi_control *control));

#endif
