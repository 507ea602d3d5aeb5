// Plans exact inference: an order of elimination, and the binary junction tree that it gives.
#ifndef FI_ELIMINATION_H
#define FI_ELIMINATION_H

#include "core/network.h"
#include "simd/dispatch.h"

// An observed variable keeps its table but is no axis of any. A kept one is summed last.
enum { FI_LEFT_OUT, FI_OBSERVED, FI_SUMMED, FI_KEPT };

// Greedily takes the least (weighted fill-in + crowding * weight of the neighbours) * noise.
typedef struct {
    const int32_t *weights;
    const double *noise;
    double crowding;
} fi_heuristic;

// Writes each variable's place in the order, or -1 if it is no axis. Returns -1 without memory.
FI_KERNEL(int, fi_elimination_ranks,
          (const fi_network *network, const int32_t *roles, fi_heuristic heuristic,
           int32_t *ranks));

// Tensor v is variable v's table, and tensor count + s is the result of step s. A step multiplies
// two tensors (the second may be -1) and sums out each variable whose `summed_at` names it.
// `steps` has room for 2 * count + 1 pairs. Returns the number of steps, or -1 without memory.
FI_KERNEL(int32_t, fi_junction_tree,
          (const fi_network *network, const int32_t *roles, const int32_t *ranks, int32_t *steps,
           int32_t *summed_at, double *work));

#endif
