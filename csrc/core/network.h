// A discrete Bayesian network as flat arrays, with parents numbered before their children.
#ifndef FI_NETWORK_H
#define FI_NETWORK_H

#include <stdint.h>

enum { FI_MAX_FAMILY = 32 };

typedef struct {
    int32_t count;
    const int32_t *sizes;        // states per variable
    const int32_t *state_start;  // running sum of the sizes
    const int32_t *family_start; // into `members`
    const int32_t *members;      // each variable's parents, then the variable itself
    const int64_t *table_start;  // into `tables`
    const double *tables;        // row-major, with an axis per member
} fi_network;

static inline const int32_t *fi_family(const fi_network *network, int32_t variable) {
    return network->members + network->family_start[variable];
}

static inline int fi_family_size(const fi_network *network, int32_t variable) {
    return network->family_start[variable + 1] - network->family_start[variable];
}

#endif
